//! Initialising the engine in each launch, finding this rank's place in it, and aborting it.

use crate::abi;
use crate::argument::Pointer;
use crate::error::Result;
use crate::gate::{self, Inside};
use crate::job::JOB;
use crate::libmpi::{self, EngineHandle, real};
use crate::virtual_id::comm::{duplicate, free_in_engine, return_errors};
use crate::virtual_id::{Comm, Datatype, Info, Kind, members};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use stillpoint_launch::Place;
use stillpoint_protocol::WorldRank;

/// The process that finalised the engine, or 0. A child of `fork` has a copy of the engine, and must leave it alone.
pub(super) static ENDED_IN: AtomicU32 = AtomicU32::new(0);
/// The process that initialised it.
pub(super) static RUNNING_IN: AtomicU32 = AtomicU32::new(0);

/// Whether the engine is initialised and not yet finalised.
pub fn is_running(gate: Inside) -> bool {
    JOB[gate].size.get() != 0 && ENDED_IN.load(SeqCst) == 0
}

pub(super) fn initialize(gate: Inside) -> std::result::Result<(), String> {
    let (level, mut provided) = (JOB[gate].engine_level.get(), 0i32);
    // The ranks of a resume have met already.
    let roll_call = (JOB[gate].size.get() == 0).then(Place::answer_roll_call);
    let initialized = stillpoint_engine::adopt_new_descriptors(|| {
        // SAFETY: the standard allows null for the command line.
        unsafe { real::Init_thread(gate, Pointer::NULL, std::ptr::null_mut(), level, &mut provided) }
    });
    initialized.map_err(|error| format!("MPI_Init failed with error {}", error.code()))?;
    if provided < level {
        return Err(format!("the MPI library offers thread level {provided}, and this job needs {level}"));
    }
    let world = Comm::engine_predefined(gate, abi::comm::COMM_WORLD);
    JOB[gate].world.set(world);
    libmpi::vendor::check_standard_abi(gate, world, Datatype::engine_predefined(gate, abi::datatype::BYTE))?;
    RUNNING_IN.store(std::process::id(), SeqCst);
    let saved = (JOB[gate].rank.get(), JOB[gate].size.get());
    roll_call
        .map_or_else(
            || find_place(gate),
            |roll_call| {
                let size = world_size(gate)?;
                roll_call.meet(size, || greet_all(gate).and_then(|()| find_place(gate)))
            },
        )
        .map_err(|error| libmpi::describe(gate, error))?;
    if saved.1 != 0 && saved != (JOB[gate].rank.get(), JOB[gate].size.get()) {
        let (rank, size) = (JOB[gate].rank.get(), JOB[gate].size.get());
        return Err(format!("MPI made it rank {rank} of {size}; use the mpirun that belongs to the program's MPI"));
    }
    Ok(())
}

fn world_size(gate: Inside) -> Result<u32> {
    let mut size = 0i32;
    real::Comm_size(gate, JOB[gate].world.get(), &mut size).map(|()| size as u32)
}

/// Unlike a blocking call, this cannot be mixed up with those of a rank that does not run under Stillpoint.
fn greet_all(gate: Inside) -> Result<()> {
    let mut request = real::Request::default();
    real::Ibarrier(gate, JOB[gate].world.get(), &mut request)?;
    real::Wait(gate, &mut request, &mut abi::Status::default())
}

fn find_place(gate: Inside) -> Result<()> {
    let [world, own] = [abi::comm::COMM_WORLD, abi::comm::COMM_SELF].map(|it| Comm::engine_predefined(gate, it));
    [world, own].into_iter().try_for_each(|comm| return_errors(gate, comm))?;
    let (mut rank, mut host) = (0i32, real::Comm::default());
    real::Comm_rank(gate, world, &mut rank)?;
    JOB[gate].rank.set(WorldRank(rank as u32));
    JOB[gate].size.set(world_size(gate)?);
    JOB[gate].service.set(duplicate(gate, world)?.leak());
    // MPICH 4.0 crashes in `MPI_Comm_create_group` on a communicator that was never asked for its group.
    members::local(gate, JOB[gate].service.get())?;
    real::Comm_split_type(gate, world, abi::COMM_TYPE_SHARED, 0, Info::engine_null(gate), &mut host)?;
    JOB[gate].host.replace(members::local(gate, host.lend())?.iter().collect());
    free_in_engine(gate, host);
    Ok(())
}

/// Ends the whole job with a message.
pub fn abort(gate: Inside, message: &str, status: i32) -> ! {
    // In one piece, since many ranks may fail at once.
    let line = format!("stillpoint: rank {}: {message}\n", JOB[gate].rank.get());
    eprint!("{line}");
    let_launcher_read();
    abort_silently(gate, status)
}

/// Hydra drops what is still in a rank's pipe when it hears of an abort.
fn let_launcher_read() {
    let deadline = Instant::now() + Duration::from_secs(1);
    while rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|unread| unread > 0) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn abort_silently(gate: Inside, status: i32) -> ! {
    if is_running(gate) {
        let _returns_only_if_it_fails = real::Abort(gate, JOB[gate].world.get(), status);
    }
    if gate::is_closer() {
        // SAFETY: ends the process. The program's exit handlers could wait for ever for one of its frozen threads.
        unsafe { libc::_exit(status) }
    }
    std::process::exit(status)
}

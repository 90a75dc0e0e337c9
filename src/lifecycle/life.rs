//! The engine's life: loaded at the first MPI call, initialised at each launch, finalised at the job's end.

use crate::abi::{self, Real};
use crate::error::Result;
use crate::gate;
use crate::job::JOB;
use crate::libmpi::{self, real};
use crate::messaging::{inbox, orphans, synchronous};
use crate::virtual_id::comm::{duplicate, free_in_engine, return_errors};
use crate::virtual_id::{self, Comm, Datatype, Info, Kind, Members};
use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use stillpoint_launch::{Abi, Environment, Place};
use stillpoint_protocol::WorldRank;

/// The process that finalised the engine, or 0. A child of `fork` has a copy of the engine, and must leave it alone.
static ENDED_IN: AtomicU32 = AtomicU32::new(0);
/// The process that initialised it.
static RUNNING_IN: AtomicU32 = AtomicU32::new(0);
static USERS: AtomicU32 = AtomicU32::new(0);
static HAS_SESSIONS: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Boots the first engine, so that the calls that MPI allows before `MPI_Init` work.
pub fn load() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        crate::preconditions::require_for_start();
        stillpoint_launch::lead_family();
        if let Err(reason) = libmpi::boot(&Environment::of_this_process().to_entries(), false) {
            stillpoint_launch::refuse_with_status(&reason, libc::EXIT_FAILURE);
        }
        virtual_id::load();
        virtual_id::bind();
    });
}

/// Whether the engine is initialised and not yet finalised.
pub fn is_running() -> bool {
    JOB.size.get() != 0 && ENDED_IN.load(SeqCst) == 0
}

/// Counts one more user of MPI: the world model, or a session. The first starts the job at its thread level.
pub fn join(level: i32) -> Result<()> {
    if ENDED_IN.load(SeqCst) != 0 {
        abort("MPI cannot start again after MPI_Finalize, unless a session was opened before it", abi::ERR_OTHER);
    }
    if !is_running() {
        begin(level)?;
    }
    USERS.fetch_add(1, SeqCst);
    Ok(())
}

/// From now on only the exit of the process ends the job, because another session may follow the last.
pub fn expect_sessions() {
    HAS_SESSIONS.store(true, SeqCst);
    gate::admit_many_threads();
}

pub fn leave() -> Result<()> {
    let is_last = USERS.fetch_sub(1, SeqCst) == 1;
    if is_last && (!HAS_SESSIONS.load(SeqCst) || IS_EXITING.load(SeqCst)) { end() } else { Ok(()) }
}

fn begin(level: i32) -> Result<()> {
    // The checkpoint thread takes turns with the program's. Open MPI allows that at every level, and takes needless
    // locks at all but the lowest.
    JOB.engine_level.set(if abi::ABI == Abi::OpenMpi { level } else { level.max(abi::THREAD_SERIALIZED) });
    if let Err(reason) = initialize_engine() {
        stillpoint_launch::refuse_with_status(&reason, libc::EXIT_FAILURE);
    }
    JOB.sent.get_or_init(|| (0..JOB.size.get()).map(|_| Cell::new(0)).collect());
    Comm::create_predefined()?;
    if level != abi::THREAD_MULTIPLE {
        gate::admit_one_thread();
    }
    super::start();
    Ok(())
}

pub(super) fn initialize_engine() -> std::result::Result<(), String> {
    let (level, mut provided) = (JOB.engine_level.get(), 0i32);
    // The ranks of a resume have met already.
    let roll_call = (JOB.size.get() == 0).then(Place::answer_roll_call);
    let initialized = stillpoint_engine::adopt_new_descriptors(|| real::Init_thread(0, 0, level, &mut provided));
    initialized.map_err(|error| format!("MPI_Init failed with error {}", error.code()))?;
    if provided < level {
        return Err(format!("the MPI library offers thread level {provided}, and this job needs {level}"));
    }
    let world = Comm::table().engine_predefined(abi::comm::COMM_WORLD);
    libmpi::vendor::check_standard_abi(world, Datatype::table().engine_predefined(abi::datatype::BYTE))?;
    RUNNING_IN.store(std::process::id(), SeqCst);
    let saved = (JOB.rank.get(), JOB.size.get());
    roll_call
        .map_or_else(find_place, |roll_call| {
            let size = world_size()?;
            roll_call.meet(size, || greet_all().and_then(|()| find_place()))
        })
        .map_err(libmpi::describe)?;
    if saved.1 != 0 && saved != (JOB.rank.get(), JOB.size.get()) {
        let (rank, size) = (JOB.rank.get(), JOB.size.get());
        return Err(format!("MPI made it rank {rank} of {size}; use the mpirun that belongs to the program's MPI"));
    }
    Ok(())
}

fn world_size() -> Result<u32> {
    let mut size = 0u32;
    real::Comm_size(Comm::table().engine_predefined(abi::comm::COMM_WORLD), &mut size).map(|()| size)
}

/// Unlike a blocking call, this cannot be mixed up with those of a rank that does not run under Stillpoint.
fn greet_all() -> Result<()> {
    let mut request = Real::default();
    real::Ibarrier(Comm::table().engine_predefined(abi::comm::COMM_WORLD), &mut request)?;
    real::Wait(&mut request, &mut abi::Status::default())
}

fn find_place() -> Result<()> {
    let [world, own] = [abi::comm::COMM_WORLD, abi::comm::COMM_SELF].map(|it| Comm::table().engine_predefined(it));
    [world, own].into_iter().try_for_each(return_errors)?;
    let (mut rank, mut host) = (0u32, Real::default());
    real::Comm_rank(world, &mut rank)?;
    JOB.rank.set(WorldRank(rank));
    JOB.size.set(world_size()?);
    JOB.service.set(duplicate(world)?);
    // MPICH 4.0 crashes in `MPI_Comm_create_group` on a communicator that was never asked for its group.
    Members::local(JOB.service.get())?;
    real::Comm_split_type(world, abi::COMM_TYPE_SHARED, 0, Info::engine_null(), &mut host)?;
    JOB.host.replace(Members::local(host)?.iter().collect());
    free_in_engine(host);
    Ok(())
}

/// Waits for all ranks, which can be checkpointed meanwhile, and ends the job.
fn end() -> Result<()> {
    inbox::barrier()?;
    synchronous::take_releases();
    orphans::reap();
    let ending = gate::outside(stillpoint_coordinator::finish);
    gate::run_postponed();
    super::shutdown::last_communication()?;
    gate::outside(|| ending.leave());
    real::Finalize()?;
    ENDED_IN.store(std::process::id(), SeqCst);
    if IS_EXITING.load(SeqCst) {
        gate::outside(at_exit);
    }
    Ok(())
}

/// Runs after the program's own exit handlers, any of which may call `MPI_Finalize`.
pub fn at_exit() {
    IS_EXITING.store(true, SeqCst);
    if ENDED_IN.load(SeqCst) == std::process::id() {
        stillpoint_coordinator::job_exited();
        gate::pass(|| (), |thread| stillpoint_engine::run_exit_handlers(&thread.context));
    } else if RUNNING_IN.load(SeqCst) == std::process::id() && HAS_SESSIONS.load(SeqCst) && USERS.load(SeqCst) == 0 {
        gate::pass(|| (), |_| end().unwrap_or_else(|error| abort(&libmpi::describe(error), abi::ERR_OTHER)));
    }
}

/// Ends the whole job with a message.
pub fn abort(message: &str, status: i32) -> ! {
    // In one piece, since many ranks may fail at once.
    let line = format!("stillpoint: rank {}: {message}\n", JOB.rank.get());
    eprint!("{line}");
    abort_silently(status)
}

pub fn abort_silently(status: i32) -> ! {
    if is_running() {
        let _returns_only_if_it_fails = real::Abort(Comm::table().engine_predefined(abi::comm::COMM_WORLD), status);
    }
    if gate::is_closer() {
        // SAFETY: ends the process. The program's exit handlers could wait for ever for one of its frozen threads.
        unsafe { libc::_exit(status) }
    }
    std::process::exit(status)
}

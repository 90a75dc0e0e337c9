//! MPI's part in the steps of a checkpoint and of a resume, which `stillpoint_coordinator` puts in order.

mod files;
pub mod life;
mod rebuild;
mod shutdown;
pub mod time;
mod windows;

use crate::abi;
use crate::drain::{self, Drain};
use crate::error::Result;
use crate::gate::thread::{LEDGER, Thread};
use crate::gate::{self, Backoff, Gated};
use crate::job::JOB;
use crate::libmpi::{self, real};
use crate::messaging::{synchronous, wait};
use crate::seqnum::duplication;
use crate::virtual_id::{self, Datatype, Info, Kind, Request};
use std::ffi::CString;
use std::time::{Duration, Instant};
use stillpoint_coordinator::{Footprint, Mpi, Placement};
use stillpoint_protocol::{Ledger, WorldRank};

struct Runtime {
    drain: Gated<Drain>,
}

/// Starts this rank's checkpoint thread.
pub fn start() {
    let runtime = Runtime { drain: Gated(Drain::default()) };
    if let Err(reason) = stillpoint_coordinator::start(Box::new(runtime), placement()) {
        stillpoint_launch::refuse(&reason);
    }
}

fn placement() -> Placement {
    let (rank, host) = (JOB.rank.get(), JOB.host.borrow());
    Placement {
        rank,
        size: JOB.size.get(),
        ranks_on_host: host.len() as u32,
        first_on_host: host.first().copied().unwrap_or(rank),
    }
}

impl Mpi for Runtime {
    fn ledger(&self) -> &'static Ledger {
        &LEDGER
    }

    fn nudge(&mut self) {
        // A thread that stays inside MPI for longer drives it by itself.
        const PATIENCE: Duration = Duration::from_millis(1);
        if duplication::any_unfinished() && gate::close(Instant::now() + PATIENCE) {
            if !drain::runs_program_code() {
                (0..Backoff::EAGER_POLLS).for_each(|_| duplication::poll_all());
            }
            gate::open();
        }
    }

    fn close_gate(&mut self, deadline: Instant) -> std::result::Result<(), String> {
        gate::close(deadline).then_some(()).ok_or_else(|| "a thread stays inside an MPI call".into())
    }

    fn open_gate(&mut self) {
        self.drain.0 = Drain::default();
        gate::open();
    }

    fn runs_program_code(&self) -> bool {
        drain::runs_program_code()
    }

    fn outgoing(&mut self) -> Vec<(WorldRank, Vec<u8>)> {
        drain::outgoing()
    }

    fn start_drain(&mut self, tallies: Vec<(WorldRank, Vec<u8>)>) {
        self.drain.0 = Drain::new(tallies);
    }

    fn drain_step(&mut self) -> std::result::Result<Option<String>, String> {
        windows::flush().map_err(libmpi::describe)?;
        let awaited = self.drain.0.step().map_err(libmpi::describe)?;
        if awaited.is_none() {
            files::flush()?;
        }
        Ok(awaited)
    }

    fn progress(&mut self) {
        wait::drive_engine();
        let _the_sender_of_a_lost_hold_times_out = synchronous::take_holds();
    }

    fn before_save(&mut self) -> std::result::Result<(), String> {
        files::save()?;
        windows::save().map_err(libmpi::describe)?;
        time::note_save();
        Ok(())
    }

    fn footprint(&mut self) -> Footprint {
        let engine = stillpoint_engine::footprint(&Thread::current().context);
        Footprint {
            memory: engine.memory,
            descriptors: engine.descriptors,
            threads: engine.threads,
            children: engine.children,
            shared_memory: windows::shared_memory(),
        }
    }

    fn is_foreign(&self) -> fn(usize) -> bool {
        stillpoint_engine::owns_thread
    }

    fn resume(&mut self, environment: &[CString]) -> std::result::Result<Placement, String> {
        libmpi::boot(environment, true)?;
        virtual_id::bind();
        life::initialize_engine()?;
        rebuild::everything(&self.drain.freed)?;
        time::continue_from_save();
        Ok(placement())
    }

    fn broadcast(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let mut spread = || -> Result<()> {
            let mut length = bytes.len();
            real::Bcast(&mut length, 1, Datatype::int64(), 0, JOB.service.get())?;
            bytes.resize(length, 0);
            real::Bcast(&mut bytes[..], length, Datatype::byte(), 0, JOB.service.get())
        };
        spread().unwrap_or_else(|error| life::abort(&libmpi::describe(error), abi::ERR_OTHER));
        bytes
    }

    fn gather_on_host(&mut self, bytes: Vec<u8>) -> Vec<Vec<u8>> {
        let gather = || -> Result<Vec<Vec<u8>>> {
            let (mut host, mut lengths) = (abi::Real::default(), vec![0usize; JOB.host.borrow().len()]);
            real::Comm_split_type(JOB.service.get(), abi::COMM_TYPE_SHARED, 0, Info::engine_null(), &mut host)?;
            real::Allgather(&mut bytes.len(), 1, Datatype::int64(), &mut lengths[..], 1, Datatype::int64(), host)?;
            let (mut own, room) = (bytes, lengths.iter().copied().max().unwrap_or(0).max(1));
            own.resize(room, 0);
            let mut all = vec![0u8; room * lengths.len()];
            real::Allgather(&own, room, Datatype::byte(), &mut all[..], room, Datatype::byte(), host)?;
            virtual_id::comm::free_in_engine(host);
            Ok(all.chunks(room).zip(lengths).map(|(part, length)| part[..length].to_vec()).collect())
        };
        gather().unwrap_or_else(|error| life::abort(&libmpi::describe(error), abi::ERR_OTHER))
    }

    fn close_objects(&mut self) {
        for request in Request::table().objects().filter(|request| request.pending_receive().is_some()) {
            if request.cancel().is_ok() {
                while request.poll().is_none() {}
            }
        }
        files::close_all();
        let _the_checkpoint_is_safe_already = shutdown::last_communication();
    }

    fn shut_down(&mut self, status: i32) -> ! {
        let _the_checkpoint_is_safe_already = real::Finalize();
        stillpoint_engine::run_exit_handlers(&Thread::current().context);
        // SAFETY: ends the process. The program's buffered output is in the checkpoint, and must not be written twice.
        unsafe { libc::_exit(status) }
    }
}

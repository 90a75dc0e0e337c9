//! What a checkpoint needs of the MPI side.

use std::ffi::CString;
use std::ops::Range;
use std::os::fd::RawFd;
use std::time::Instant;

use stillpoint_image::SharedMemory;
use stillpoint_protocol::{Ledger, WorldRank};

use crate::StandIns;

/// A rank's place in this launch.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub rank: WorldRank,
    pub size: u32,
    pub ranks_on_host: u32,
    /// The lowest of them, which stands for the host.
    pub first_on_host: WorldRank,
}

/// A rank's messages since the job began, to and from all ranks together.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub sent: u64,
    pub received: u64,
}

/// What belongs to the engine, and so is not saved.
#[derive(Debug, Default)]
pub struct Footprint {
    pub memory: Vec<Range<usize>>,
    pub descriptors: Vec<RawFd>,
    pub closed_sockets: Vec<(RawFd, u64)>,
    /// Whether it drives a network card, or anything else that writes to memory by itself.
    pub has_device: bool,
    pub threads: Vec<i32>,
    pub children: Vec<i32>,
    /// The memory of windows, of which each rank saves its own part.
    pub shared_memory: Vec<SharedMemory>,
}

/// Every method runs on the checkpoint thread, except the `broadcast` inside [`crate::start`].
///
/// A checkpoint calls `close_gate`, `footprint`, `outgoing`, `start_drain`, `claim_messages`, `drain_step`, `footprint`,
/// `before_save`, `footprint` again and `open_gate`. It can be abandoned between any two, and then calls just `open_gate`.
pub trait Mpi: StandIns + Send {
    fn ledger(&self) -> &'static Ledger;

    /// While rounds stall: advances what keeps this rank short of its targets while the program makes no MPI call.
    fn nudge(&mut self) {}

    /// Waits until no thread is inside MPI. On failure the gate is left open.
    fn close_gate(&mut self, deadline: Instant) -> Result<(), String>;

    fn open_gate(&mut self);

    /// Whether draining can call the program, as a pending collective with a user operation does.
    fn runs_program_code(&self) -> bool;

    fn counts(&mut self) -> Counts;

    /// Sparse tallies for other ranks, such as of unfinished synchronous sends.
    fn outgoing(&mut self) -> Vec<(WorldRank, Vec<u8>)>;

    /// Takes what all ranks addressed to this one, by sender.
    fn start_drain(&mut self, tallies: Vec<(WorldRank, Vec<u8>)>);

    /// Takes the messages that have arrived, which then count as received.
    fn claim_messages(&mut self) -> Result<(), String>;

    /// Once no message is in flight. Returns what is still awaited, or `None` once this rank has drained.
    fn drain_step(&mut self) -> Result<Option<String>, String>;

    /// Drives MPI for the others' sake, whenever this rank waits between `close_gate` and `before_save`.
    fn progress(&mut self);

    /// Every rank has drained, and the threads are frozen.
    fn before_save(&mut self) -> Result<(), String>;

    fn footprint(&mut self) -> Footprint;

    /// Tells, from its table of TLS blocks and in a signal handler, whether a thread is the engine's.
    fn is_foreign(&self) -> fn(usize) -> bool;

    /// In a restored process with its threads frozen: boots the engine, rebuilds, and passes a barrier.
    fn resume(&mut self, environment: &[CString]) -> Result<Placement, String>;

    /// Returns rank 0's bytes on every rank. Only inside [`crate::start`], and after `resume` before `open_gate`.
    fn broadcast(&mut self, bytes: Vec<u8>) -> Vec<u8>;

    /// Returns the bytes of each rank on this host. Only after `resume`, before `open_gate`.
    fn gather_on_host(&mut self, bytes: Vec<u8>) -> Vec<Vec<u8>>;

    /// The last communication of a job that stops. All ranks call it, with the gate closed and the threads frozen.
    fn close_objects(&mut self);

    /// After that: finalizes the engine and exits.
    fn shut_down(&mut self, status: i32) -> !;
}

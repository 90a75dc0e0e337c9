//! The processes of one rank: its **family**. The MPI process leads it, and the others are its relatives.
//!
//! A relative costs nothing until a checkpoint summons it. It then freezes itself, and takes the leader's orders over a
//! channel. The leader freezes from the top down, so a process is listed only once its parent can make no more.

mod badge;
mod channel;
mod gathering;
mod news;
pub mod procfs;
pub(crate) mod relative;
mod reunion;
pub(crate) mod strangers;
mod summons;
pub(crate) mod tree;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use stillpoint_interpose::{cancel, shield, spawn};

pub use self::channel::{Channel, Listener};
pub(crate) use self::gathering::Family;
pub use self::news::News;
pub(crate) use self::summons::{SIGNAL as SUMMONS, answer as summoned, is_summons};
use crate::glibc::Glibc;
use crate::layout::SCRATCH;
use crate::{allocator, signals, sys, threads};

/// The kernel's ids of a saved script's first process, and of the process that waits for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Script {
    pub supervisor: i32,
    pub root: i32,
}

/// What only the leader knows.
struct Bounds {
    script: Option<Script>,
    /// Processes that are not saved with it: those of a shell that then became it, and orphans that cannot be.
    outsiders: Vec<i32>,
    warnings: Vec<String>,
}

static BOUNDS: Mutex<Bounds> = Mutex::new(Bounds { script: None, outsiders: Vec::new(), warnings: Vec::new() });
static IS_LEADER: AtomicBool = AtomicBool::new(false);
/// The engine's memory when it had booted. A fork inherits both the memory and this.
static ENGINE_MEMORY: AtomicPtr<Vec<Range<usize>>> = AtomicPtr::new(std::ptr::null_mut());

fn bounds() -> MutexGuard<'static, Bounds> {
    BOUNDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Call at load: from now on this process can be saved with a leader.
pub fn join() {
    Glibc::get();
    bounds().outsiders = if gathering::has_children() { procfs::children(sys::process_id()) } else { Vec::new() };
    summons::listen();
    cancel::after_each(summons::listen_again);
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    badge::wear(spawn::family());
    shield::judge_by(is_outsider);
    if shield::signals() != 0 {
        shield::raise(shield::signals());
        // A supervisor has blocked them for the time that the script takes to load.
        signals::set_mask(signals::set_mask(signals::ALL) & !shield::signals());
    }
}

/// A sender that is gone was most likely a `kill` command of the family's: launchers stay.
fn is_outsider(sender: i32) -> bool {
    sender == 0 || (!includes(sender) && procfs::is_alive(sender))
}

/// A fork can fall in the middle of the checkpoint thread's work.
extern "C" fn after_fork() {
    allocator::reset_after_fork();
    threads::forget_freeze();
    summons::forget_thread();
    // SAFETY: the thread that used it is not in this process.
    unsafe { sys::unmap(SCRATCH) };
    if IS_LEADER.swap(false, Relaxed) {
        summons::listen();
        shield::raise(shield::signals());
    }
}

/// This process takes the checkpoints, and so is never summoned.
pub fn lead() {
    IS_LEADER.store(true, Relaxed);
    summons::stop_listening();
}

pub fn is_leader() -> bool {
    IS_LEADER.load(Relaxed)
}

/// Begins a family with this process, its descendants from now on, and whatever children it has made so far.
pub fn found() {
    belong_to(new_name());
}

/// 0 is the name of none.
pub fn new_name() -> u64 {
    sys::random() | 1
}

/// For a leader that a saved script has started: the family is all that descends from the supervisor.
pub fn include_script(script: Script) {
    let mut bounds = bounds();
    (bounds.script, bounds.outsiders) = (Some(script), Vec::new());
}

/// Whether the process with this id of the kernel's is in the caller's family. Async-signal-safe.
pub fn includes(process: i32) -> bool {
    badge::of(process).is_some_and(|family| family == spawn::family() || family == 0)
}

/// Whether the process with this id of the kernel's is in some job's family, or was until it ended.
pub(crate) fn is_in_a_job(process: i32) -> bool {
    let parent = || procfs::Status::of(process).filter(procfs::Status::has_ended).map(|status| status.parent);
    badge::of(process).or_else(|| badge::of(parent()?)).is_some()
}

/// Call after each boot, before the program runs on.
pub fn note_engine(memory: Vec<Range<usize>>) {
    let former = ENGINE_MEMORY.swap(Box::into_raw(Box::new(memory)), Release);
    if !former.is_null() {
        // SAFETY: it came from a box, and is read only while a checkpoint takes stock.
        drop(unsafe { Box::from_raw(former) });
    }
}

fn engine_memory() -> &'static [Range<usize>] {
    // SAFETY: it is null, or lives until the next resume.
    unsafe { ENGINE_MEMORY.load(Acquire).as_ref() }.map_or(&[], Vec::as_slice)
}

fn belong_to(family: u64) {
    spawn::set_family(family);
    badge::wear(family);
}

/// In a restored process. Two resumes of one checkpoint must not take each other's orphans, so the name is new.
pub(crate) fn resumed(family: u64, script: Option<Script>) {
    belong_to(family);
    note_engine(Vec::new());
    if is_leader() {
        *bounds() = Bounds { script, outsiders: Vec::new(), warnings: Vec::new() };
    }
}

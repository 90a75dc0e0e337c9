//! Starting other programs, which get this layer too.
//!
//! Whatever environment a caller gives to `exec`, the program gets a library in `LD_PRELOAD` and one more variable, the
//! [`carrier`]. Its constructor undoes both changes. Before `MPI_Init` the library is the runtime, since a script has
//! yet to start the MPI program. Afterwards it is a copy that exports nothing of MPI.

// Without the wrappers, only the half that reads the carrier is in use.
#![cfg_attr(not(feature = "exports"), allow(dead_code))]

mod carrier;
mod entries;
mod environment;
#[cfg(feature = "exports")]
mod exec;
mod program;
mod reserved_signals;
#[cfg(feature = "exports")]
mod shell;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::Release};

use crate::text::Text;
pub use carrier::names_family;
pub(crate) use carrier::take_up_recording;
pub use program::sanitizer_of_library;

/// The variable that tells a launched process where its launch is described. A new value means a new launch.
pub const MARKER: &str = "STILLPOINT_LAUNCHED";

const PATH_MAX: usize = libc::PATH_MAX as usize;

static FAMILY: AtomicU64 = AtomicU64::new(0);
static HAS_SPAWNED: AtomicBool = AtomicBool::new(false);
static IS_PAST_MPI_INIT: AtomicBool = AtomicBool::new(false);
static IS_DESCENDANT: AtomicBool = AtomicBool::new(false);
/// The runtime's path as the launch put it in `LD_PRELOAD`, where copies of the environment still have it.
static LAUNCHED_RUNTIME: Text<PATH_MAX> = Text::new();
static RUNTIME: Text<PATH_MAX> = Text::new();
static CHILDRENS_LIBRARY: Text<PATH_MAX> = Text::new();
/// The value of [`MARKER`] in this launch.
static LAUNCH: Text<64> = Text::new();
static SETTINGS: Text<{ 16 * PATH_MAX }> = Text::new();

pub(crate) fn on_load() {
    if carrier::receive() {
        reserved_signals::after_exec();
        program::note_loader();
    }
}

/// In a process of a launch, before `MPI_Init`: the programs that it executes get `runtime`, and can ask for `settings`.
pub fn supply_runtime(launch: &[u8], loaded_as: &[u8], runtime: &[u8], settings: &[u8]) {
    if RUNTIME.get().is_empty() {
        LAUNCHED_RUNTIME.set(loaded_as);
        RUNTIME.set(runtime);
        program::note_loader();
    }
    LAUNCH.set(launch);
    SETTINGS.set(settings);
}

/// What the process that executed this one gave to [`supply_runtime`].
pub fn inherited_settings() -> &'static [u8] {
    SETTINGS.get()
}

/// In the MPI process: from now on the programs that it executes get `library`. `runtime` is for its relatives.
pub fn supply_children(runtime: &[u8], library: &[u8]) {
    // In this order no thread reads a path while it changes.
    CHILDRENS_LIBRARY.set(library);
    IS_PAST_MPI_INIT.store(true, Release);
    set_paths(runtime, library);
}

fn set_paths(runtime: &[u8], childrens_library: &[u8]) {
    RUNTIME.set(runtime);
    CHILDRENS_LIBRARY.set(childrens_library);
    program::note_loader();
}

/// Whether this program was executed below the MPI process, after `MPI_Init`.
pub fn is_descendant() -> bool {
    IS_DESCENDANT.load(Relaxed)
}

/// The name of the tree of processes that this one belongs to, or 0. Programs that it executes inherit it.
pub fn family() -> u64 {
    FAMILY.load(Relaxed)
}

pub fn set_family(family: u64) {
    FAMILY.store(family, Relaxed);
}

/// For every wrapper that makes a process, before it does.
pub fn note_spawn() {
    HAS_SPAWNED.store(true, Relaxed);
}

/// Whether this process or an ancestor with this layer has ever made a process.
pub fn has_spawned() -> bool {
    HAS_SPAWNED.load(Relaxed)
}

/// The paths that programs executed from here get in `LD_PRELOAD`, in a form that only [`relocate`] reads.
pub fn whereabouts() -> Vec<u8> {
    [RUNTIME.get(), CHILDRENS_LIBRARY.get()].join(&0)
}

/// In a restored process that is still frozen: takes the [`whereabouts`] of the rank's MPI process, since the
/// checkpoint directory may have moved.
pub fn relocate(whereabouts: &[u8]) {
    let mut paths = whereabouts.split(|&byte| byte == 0);
    set_paths(paths.next().unwrap_or_default(), paths.next().unwrap_or_default());
}

/// For the wrapper of `syscall`: makes the call if it executes a program, and returns `-errno`.
///
/// # Safety
/// As for the system call.
#[cfg_attr(not(feature = "exports"), allow(unused_variables))]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    #[cfg(feature = "exports")]
    // SAFETY: the caller's.
    return unsafe { exec::system_call(number, arguments) };
    #[cfg(not(feature = "exports"))]
    None
}

//! How a launch has ended: each rank notes its status as it exits.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use stillpoint_directory::LaunchFolder;

/// The launch, the rank, and the process that is the rank.
static RANK: Mutex<Option<(LaunchFolder, u32, u32)>> = Mutex::new(None);

/// At load, so that the handler runs after all of the program's.
pub(crate) fn register() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note(status: c_int, _: *mut c_void) {
        if let Ok(Some((launch, rank, process))) = RANK.try_lock().as_deref()
            && *process == std::process::id()
        {
            let _then_it_counts_as_killed = launch.note_exit(*rank, status & 0xff);
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(note, std::ptr::null_mut()) };
}

pub(crate) fn note_exit_in(launch: &LaunchFolder, rank: u32) {
    if let Ok(mut slot) = RANK.try_lock() {
        *slot = Some((launch.clone(), rank, std::process::id()));
    }
}

/// Finishes the sentence "The job ended: …". `exits` are by rank.
pub fn describe_exits(exits: &[Option<i32>]) -> String {
    let failure = exits.iter().enumerate().find_map(|(rank, exit)| Some((rank, exit.filter(|&status| status != 0)?)));
    match (failure, exits.iter().position(Option::is_none)) {
        (Some((rank, status)), _) => format!("rank {rank} exited with status {status}"),
        (None, None) => "every rank exited with status 0".into(),
        (None, Some(_)) if exits.iter().all(Option::is_none) => "no rank's exit status is on record".into(),
        (None, Some(rank)) => format!("rank {rank} was killed, or left no exit status"),
    }
}

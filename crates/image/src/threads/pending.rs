//! Copies signals that are pending, and leaves them pending. The kernel shows their details only to a thread that takes
//! them, so they are taken and sent again, in order.

use stillpoint_interpose::{ids, shield};

use super::FREEZE_SIGNAL;
use crate::signals::{self, Info, Set};
use crate::{family, sys};

fn shown_in_status(thread: i32, key: &str) -> Set {
    let status = sys::read_text(format!("/proc/self/task/{thread}/status")).unwrap_or_default();
    let set = sys::field(&status, key).and_then(|set| Set::from_str_radix(set, 16).ok());
    set.unwrap_or(0) & !signals::only(FREEZE_SIGNAL)
}

/// The signals that wait for this thread alone.
pub fn of_thread(thread: i32) -> Set {
    shown_in_status(thread, "SigPnd:")
}

fn take_all(key: &str) -> Vec<Info> {
    let next = || signals::members(shown_in_status(sys::thread_id(), key)).find_map(signals::take);
    // A summons that was sent twice has served.
    std::iter::from_fn(next).filter(|info| !family::is_summons(info)).collect()
}

pub fn copy_own() -> Vec<Info> {
    let taken = take_all("SigPnd:");
    for info in &taken {
        // Taking them has made room in the queue.
        let _ = signals::send_to_thread(sys::thread_id(), info);
    }
    taken
}

/// The process's signals, less those from outside that only the freeze holds up: a scheduler's request to stop is meant
/// for this process, not for the one restored from it. `blocked` is what every thread of the program blocks.
pub fn copy_shared(blocked: Set) -> Vec<Info> {
    if signals::pending() == 0 {
        return Vec::new();
    }
    let own = take_all("SigPnd:");
    let mut shared = take_all("ShdPnd:");
    for info in &own {
        let _ = signals::send_to_thread(sys::thread_id(), info);
    }
    for info in &shared {
        let _ = signals::send_to_process(info);
    }
    let is_from_outside = |info: &Info| {
        let sender = ids::real(info.pinned().sender);
        matches!(info.code, libc::SI_USER | libc::SI_QUEUE)
            && sender != sys::process_id()
            && !family::is_in_a_job(sender)
    };
    let held_by_program = blocked & !shield::signals();
    shared.retain(|info| held_by_program & signals::only(info.signal) != 0 || !is_from_outside(info));
    shared
}

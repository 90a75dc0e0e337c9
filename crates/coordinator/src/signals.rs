//! The handler of the `--stop-on` signals, and the checkpoint thread's own signal mask.

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use stillpoint_interpose::shield;

use crate::requests::{self, Wish};

pub const RECLAIM_PERIOD: Duration = Duration::from_secs(1);

static RANK_PROCESS: AtomicI32 = AtomicI32::new(0);

/// Catches the signals in `wanted`, and gives those that only an earlier launch wanted their default.
pub fn catch(wanted: &[i32], earlier: &[i32]) {
    RANK_PROCESS.store(rustix::process::getpid().as_raw_pid(), Ordering::SeqCst);
    for &signal in earlier.iter().filter(|signal| !wanted.contains(signal)) {
        let replaced = set_action(signal, action(libc::SIG_DFL));
        if replaced.sa_sigaction != handler() {
            set_action(signal, replaced);
        }
    }
    for &signal in wanted {
        set_action(signal, action(handler()));
    }
    shield::lower(stillpoint_launch::signal_set(wanted));
}

/// Takes back the signals for which the program has installed handlers since: the user's word counts for more.
pub fn reclaim(wanted: &[i32]) {
    for &signal in wanted {
        if set_action(signal, action(handler())).sa_sigaction != handler() {
            tracing::debug!("--stop-on: replaced the program's own handler of signal {signal}");
        }
    }
}

fn handler() -> libc::sighandler_t {
    on_signal as extern "C" fn(i32) as libc::sighandler_t
}

extern "C" fn on_signal(signal: i32) {
    if rustix::process::getpid().as_raw_pid() == RANK_PROCESS.load(Ordering::SeqCst) {
        requests::wish(Wish::Stop);
    } else {
        // A forked child has no checkpoint thread, and its parent may be trying to end it.
        set_action(signal, action(libc::SIG_DFL));
        // SAFETY: `raise` is async-signal-safe.
        unsafe { libc::raise(signal) };
    }
}

/// Every signal is blocked during the handler, so no thread is frozen inside it.
fn action(handler: libc::sighandler_t) -> libc::sigaction {
    libc::sigaction { sa_sigaction: handler, sa_mask: all_signals(), sa_flags: libc::SA_RESTART, sa_restorer: None }
}

fn set_action(signal: i32, action: libc::sigaction) -> libc::sigaction {
    let mut replaced = action;
    // SAFETY: both pointers are valid, and the handler is async-signal-safe or was in place before.
    unsafe { libc::sigaction(signal, &raw const action, &raw mut replaced) };
    replaced
}

fn all_signals() -> libc::sigset_t {
    // SAFETY: a signal set is plain data, which `sigfillset` initialises.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&raw mut all);
        all
    }
}

/// For the checkpoint thread of a job that has stopped: ends the process after `limit`, should MPI's last steps hang.
pub fn exit_after(limit: Duration) {
    extern "C" fn exit(_: i32) {
        // SAFETY: it is async-signal-safe, and the checkpoint holds all that the program has not written out.
        unsafe { libc::_exit(crate::STOPPED) };
    }
    // Ignoring it drops one that the program has pending.
    set_action(libc::SIGALRM, action(libc::SIG_IGN));
    let mut others = all_signals();
    // SAFETY: the set is valid. Every other thread is frozen or the engine's, and blocks the signal.
    unsafe {
        libc::alarm(limit.as_secs() as u32);
        set_action(libc::SIGALRM, action(exit as extern "C" fn(i32) as libc::sighandler_t));
        libc::sigdelset(&raw mut others, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const others, ptr::null_mut());
    }
}

/// Threads that `spawn` makes inherit a full mask, and so never take one of the program's signals.
pub fn with_all_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    let (all, mut before) = (all_signals(), all_signals());
    // SAFETY: the sets are valid, and only this thread's mask changes.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before) };
    let result = spawn();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut()) };
    result
}

//! How a process that has no checkpoint thread gets one, for the length of a checkpoint.
//!
//! It is sent the signal that glibc keeps for cancelling threads, which no program can block or take through libc. The
//! handler starts a bare thread that libc knows nothing of. Until then, belonging to a rank costs a process nothing.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicUsize};

use rustix::io::Errno;
use stillpoint_sys::arch::thread_pointer;

use crate::arch::{bare_thread, handlers};
use crate::signals::{self, Action, Info};
use crate::sys::{self, PAGE};
use crate::threads;

pub const SIGNAL: i32 = stillpoint_sys::signals::SIGCANCEL;
/// The value of `Info::user`.
const MARK: u32 = 0x5350_5355;
const STACK_BYTES: usize = 1 << 20;
/// More than glibc's control block takes, and than the thread-local variables that lie beyond `errno`.
const MARGIN: usize = 16 * PAGE;

static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);
/// Not 0 while the thread lives: the kernel clears it.
static THREAD: AtomicI32 = AtomicI32::new(0);
/// The start of its memory, which serves again each time.
static MEMORY: AtomicUsize = AtomicUsize::new(0);

pub fn listen() {
    // Only a sandbox could forbid it, and then the checkpoint names this process.
    let _ = threads::take_over_signal(SIGNAL, enter, signals::ALL, &GLIBC_HANDLER);
}

/// After `pthread_cancel`, which may have installed glibc's handler.
pub fn listen_again() {
    if !super::is_leader() {
        listen();
    }
}

/// The engine's libc needs the signal for its own threads.
pub fn stop_listening() {
    let ours = Action::of(SIGNAL);
    if ours.handler == enter as *const () as usize {
        // SAFETY: that is glibc's handler, which takes the same arguments, or the default.
        let _ =
            unsafe { signals::set_action(SIGNAL, &Action { handler: GLIBC_HANDLER.load(Relaxed), mask: 0, ..ours }) };
    }
}

/// A fork does not copy the thread.
pub fn forget_thread() {
    THREAD.store(0, Relaxed);
}

pub fn is_summons(info: &Info) -> bool {
    (info.signal, info.user) == (SIGNAL, MARK)
}

/// Asks the process to freeze, and to open a channel to `listener`.
pub fn send(process: i32, listener: u64) -> Result<(), Errno> {
    let info = Info { signal: SIGNAL, code: libc::SI_QUEUE, user: MARK, value: listener as usize, ..Info::default() };
    let arguments = [process as usize, process as usize, SIGNAL as usize, &raw const info as usize];
    // SAFETY: the kernel reads one siginfo.
    unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, arguments) }.map(drop)
}

/// glibc's handler is reached by a jump, since a cancellation unwinds out of it.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    handlers::choose_by_mark!(offset_of!(Info, user), MARK, threads::enter_handler, GLIBC_HANDLER)
}

/// In the signal handler. A summons that cannot be answered now is sent again.
pub fn answer(listener: usize) {
    use libc::{CLONE_FILES, CLONE_FS, CLONE_SETTLS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
    if THREAD.compare_exchange(0, -1, Acquire, Relaxed).is_err() {
        return;
    }
    let shared = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    let flags = (shared | CLONE_SETTLS | libc::CLONE_PARENT_SETTID | libc::CLONE_CHILD_CLEARTID) as usize;
    // SAFETY: no other thread uses the memory. The new one inherits the handler's mask, which blocks all signals.
    let is_started = |(stack, pointer): (Range<usize>, usize)| unsafe {
        bare_thread::spawn(flags, stack.end, THREAD.as_ptr(), listener, pointer, super::relative::attend as *const ())
            > 0
    };
    if !provide_memory().is_some_and(is_started) {
        forget_thread();
    }
}

/// A stack, and a thread pointer with blank storage around it, so that `errno` and the stack guard work.
fn provide_memory() -> Option<(Range<usize>, usize)> {
    // SAFETY: libc only computes an address.
    let (own, errno) = (thread_pointer(), unsafe { libc::__errno_location() } as usize);
    let storage = (own - errno).next_multiple_of(PAGE) + MARGIN;
    if MEMORY.load(Relaxed) == 0 {
        let memory = sys::Buffer::new(STACK_BYTES + storage + MARGIN).ok()?;
        MEMORY.store(std::mem::ManuallyDrop::new(memory).as_mut_ptr() as usize, Relaxed);
    }
    let stack = MEMORY.load(Relaxed)..MEMORY.load(Relaxed) + STACK_BYTES;
    let pointer = stack.end + storage;
    // SAFETY: it lies in the memory above, which no thread uses now.
    unsafe { bare_thread::copy_control_block(pointer) };
    Some((stack, pointer))
}

//! How a process that has no checkpoint thread gets one, for the length of a checkpoint.
//!
//! It is sent the signal that glibc keeps for cancelling threads, which no program can block or take through libc. The
//! handler starts a bare thread that libc knows nothing of. Until then, belonging to a rank costs a process nothing.

use std::arch::naked_asm;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicUsize};

use rustix::io::Errno;

use crate::signals::{self, Action, Info};
use crate::sys::{self, PAGE};
use crate::threads;

pub const SIGNAL: i32 = 32;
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
    let _ = threads::take_over_signal(SIGNAL, enter, &GLIBC_HANDLER);
}

/// After `pthread_cancel`, which may have installed glibc's handler.
pub fn listen_again() {
    if !super::is_leader() {
        listen();
    }
}

/// The engine's libc needs the signal for its own threads.
pub fn stop_listening() {
    let ours = signals::action(SIGNAL);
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
    naked_asm!(
        "cmp dword ptr [rsi + {user}], {mark}; je {ours}",
        "mov rax, [rip + {glibc}]; test rax, rax; jz 2f",
        "jmp rax",
        "2: ret",
        user = const offset_of!(Info, user),
        mark = const MARK,
        ours = sym threads::enter_handler,
        glibc = sym GLIBC_HANDLER,
    )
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
        spawn(flags, stack.end, THREAD.as_ptr(), listener, pointer) > 0
    };
    if !provide_memory().is_some_and(is_started) {
        forget_thread();
    }
}

/// A stack, and a thread pointer with blank storage around it, so that `errno` and the stack guard work.
fn provide_memory() -> Option<(Range<usize>, usize)> {
    const HEADER_WORDS: usize = 7;
    const OWN_ADDRESS: [usize; 2] = [0, 2];
    let mut own = 0usize;
    // SAFETY: the kernel writes one word, and libc only computes an address.
    let errno = unsafe {
        sys::call(libc::SYS_arch_prctl, [sys::ARCH_GET_FS, &raw mut own as usize]).ok()?;
        libc::__errno_location() as usize
    };
    let storage = (own - errno).next_multiple_of(PAGE) + MARGIN;
    if MEMORY.load(Relaxed) == 0 {
        let memory = sys::Buffer::new(STACK_BYTES + storage + MARGIN).ok()?;
        MEMORY.store(std::mem::ManuallyDrop::new(memory).as_mut_ptr() as usize, Relaxed);
    }
    let stack = MEMORY.load(Relaxed)..MEMORY.load(Relaxed) + STACK_BYTES;
    let pointer = stack.end + storage;
    // SAFETY: the ABI fixes the first words of a control block, and the new one lies in the memory above.
    unsafe {
        (pointer as *mut usize).copy_from_nonoverlapping(own as *const usize, HEADER_WORDS);
        OWN_ADDRESS.into_iter().for_each(|word| (pointer as *mut usize).add(word).write(pointer));
    }
    Some((stack, pointer))
}

#[unsafe(naked)]
unsafe extern "C" fn spawn(flags: usize, stack_end: usize, id: *mut i32, listener: usize, pointer: usize) -> isize {
    naked_asm!(
        "mov r9, rcx; mov r10, rdx; mov eax, {clone}; syscall",
        "test rax, rax; jz 2f",
        "ret",
        "2: mov rdi, r9; call {attend}",
        "xor edi, edi; mov eax, {exit}; syscall",
        clone = const libc::SYS_clone,
        exit = const libc::SYS_exit,
        attend = sym super::relative::attend,
    )
}

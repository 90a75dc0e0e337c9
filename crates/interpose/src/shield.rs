//! Keeps the signals that ask a job to stop from the other processes of a rank.
//!
//! Launchers signal whole process groups, and a child that died of it would be saved dead. So a handler stands in front
//! of the program's action, and drops what comes from outside the family. The program never sees that handler.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::raw;

const SA_RESTORER: u64 = 0x0400_0000;

/// Bit `n - 1` stands for signal `n`.
static SIGNALS: AtomicU64 = AtomicU64::new(0);
static IS_RAISED: AtomicBool = AtomicBool::new(false);
/// The kernel's `sigaction` of the program's, by signal.
static BEHIND: [[AtomicU64; 4]; 32] = [const { [const { AtomicU64::new(0) }; 4] }; 32];
static IS_OUTSIDER: OnceLock<fn(i32) -> bool> = OnceLock::new();

/// The handler, the flags, the restorer and the mask.
type Action = [u64; 4];

pub fn signals() -> u64 {
    SIGNALS.load(SeqCst)
}

/// `is_outsider` gets the kernel's id of a sender, in a signal handler.
pub fn judge_by(is_outsider: fn(i32) -> bool) {
    IS_OUTSIDER.get_or_init(|| is_outsider);
}

/// Shields this process from these signals, in place of any others.
pub fn raise(signals: u64) {
    lower(signals);
    IS_RAISED.store(true, SeqCst);
    members().for_each(cover);
}

/// For the process that acts on the signals. Its children are to be shielded from them.
pub fn lower(signals: u64) {
    if IS_RAISED.swap(false, SeqCst) {
        members().for_each(uncover);
    }
    SIGNALS.store(signals, SeqCst);
}

/// For the functions that read or change a signal's action.
pub fn around<T>(signal: c_int, change: impl FnOnce() -> T) -> T {
    if !IS_RAISED.load(SeqCst) || !members().any(|member| member == signal) {
        return change();
    }
    raw::undisturbed(|| {
        uncover(signal);
        let result = change();
        cover(signal);
        result
    })
}

fn members() -> impl Iterator<Item = c_int> {
    (1..BEHIND.len() as c_int).filter(|signal| signals() >> (signal - 1) & 1 == 1)
}

fn exchange(signal: c_int, new: Option<&Action>) -> Action {
    let (mut old, new) = (Action::default(), new.map_or(0, |new| new.as_ptr() as usize));
    // SAFETY: the kernel reads and writes one action, whose addresses are ours or were the signal's before.
    unsafe { raw::call(libc::SYS_rt_sigaction, [signal as usize, new, old.as_mut_ptr() as usize, 8]) };
    old
}

fn behind(signal: c_int) -> Action {
    BEHIND[signal as usize].each_ref().map(|word| word.load(SeqCst))
}

fn cover(signal: c_int) {
    let action @ [handler, flags, _, mask] = exchange(signal, None);
    if ![libc::SIG_IGN as u64, front as *const () as u64].contains(&handler) {
        BEHIND[signal as usize].iter().zip(action).for_each(|(word, value)| word.store(value, SeqCst));
        // A signal that is dropped must not fail a `read`.
        let added = (libc::SA_SIGINFO | libc::SA_RESTART) as u64 | SA_RESTORER;
        let flags = flags & !(libc::SA_RESETHAND as u32 as u64) | added;
        // Unwinders look for a function at the byte before a return address.
        exchange(signal, Some(&[front as *const () as u64, flags, return_from_signal as *const () as u64 + 1, mask]));
    }
}

fn uncover(signal: c_int) {
    if exchange(signal, None)[0] == front as *const () as u64 {
        exchange(signal, Some(&behind(signal)));
    }
}

/// Unwinders know a signal frame by these exact instructions.
///
/// # Safety
/// Only the return from a signal handler may reach it.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() {
    std::arch::naked_asm!("nop", ".byte 0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0 # mov rax, SYS_rt_sigreturn", "syscall")
}

/// Fails a call that waited, as it would have failed under the program's own flags.
fn cancel_restart(registers: &mut [i64; 23]) {
    use libc::*;
    const SYSCALL_BYTES: i64 = 2;
    let transfers = [SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg];
    let others = [SYS_wait4, SYS_waitid, SYS_accept, SYS_accept4, SYS_connect, SYS_openat, SYS_flock, SYS_futex];
    let [number, next, after_call] = [REG_RAX, REG_RIP, REG_RCX].map(|register| registers[register as usize]);
    // The instruction leaves its own end in rcx, and the kernel steps back over it to restart.
    if after_call == next + SYSCALL_BYTES && (transfers.contains(&number) || others.contains(&number)) {
        registers[REG_RIP as usize] = after_call;
        registers[REG_RAX as usize] = -i64::from(EINTR);
    }
}

unsafe extern "C-unwind" fn front(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel has filled it in, and these two codes come with a sender.
    let sender = unsafe { matches!((*info).si_code, libc::SI_USER | libc::SI_QUEUE).then(|| (*info).si_pid()) };
    // SAFETY: as above. The terminal's signals are the kernel's, and go to the whole group too.
    let is_terminals =
        unsafe { (*info).si_code } == libc::SI_KERNEL && signal != libc::SIGALRM && signal != libc::SIGXCPU;
    if is_terminals || sender.zip(IS_OUTSIDER.get()).is_some_and(|(sender, is_outsider)| is_outsider(sender)) {
        return;
    }
    let [handler, flags, ..] = behind(signal);
    if handler == libc::SIG_DFL as u64 {
        uncover(signal);
        // SAFETY: the calls take no pointer. The signal is blocked until this handler returns.
        unsafe { raw::call(libc::SYS_tkill, [raw::call(libc::SYS_gettid, []) as usize, signal as usize]) };
        return;
    }
    if flags & libc::SA_RESETHAND as u32 as u64 != 0 {
        BEHIND[signal as usize][0].store(libc::SIG_DFL as u64, SeqCst);
    }
    if flags & libc::SA_RESTART as u64 == 0 {
        // SAFETY: the kernel has passed the context of this thread.
        cancel_restart(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs });
    }
    type Handler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: it was the signal's handler. One of a single argument ignores the rest.
    unsafe { std::mem::transmute::<u64, Handler>(handler)(signal, info, context) }
}

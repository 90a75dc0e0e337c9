//! The handler of the freezing signal.
//!
//! The signal is the one with which glibc spreads `setuid` to all threads, so no program can block it or wait for it
//! through libc. Ours are told apart by their sender's fields, and the others go to glibc's handler.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use rustix::io::Errno;
use stillpoint_interpose::{ids, locks};
use stillpoint_sys::arch::signal_restorer;
use stillpoint_sys::signals::SA_RESTORER;

use super::FREEZE_SIGNAL;
use super::interrupted::{self, Continuation};
use super::parked::Parked;
use crate::arch::frame::{Frame, Layouts};
use crate::arch::handlers;
use crate::signals::{self, Action, Info};
use crate::{family, sys};

/// Values of `Info::user`.
const FREEZE: u32 = 0x5350_465a;
const TRANSPLANT: u32 = 0x5350_5450;

static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The signals that the handler does not block.
static LET_PASS: AtomicU64 = AtomicU64::new(0);

/// The handler stays for good, since a signal can arrive after its freeze has given up.
///
/// It blocks no signal that the process ignores. Linux drops such a one only if the thread that it aims at does not block
/// it. Otherwise it wakes another, and so ends an `epoll_wait` or a `semop` there with `EINTR`.
pub fn install() -> Result<(), Errno> {
    let ignored = ignored_by_program();
    LET_PASS.store(ignored, Ordering::Relaxed);
    take_over(FREEZE_SIGNAL, enter, !ignored, &GLIBC_HANDLER)
}

/// False if the program has given one of those signals a handler since [`install`].
pub fn blocks_every_handler() -> bool {
    LET_PASS.load(Ordering::Relaxed) & !ignored_by_program() == 0
}

fn ignored_by_program() -> signals::Set {
    signals::ignored() & !signals::only(FREEZE_SIGNAL) & !signals::only(family::SUMMONS)
}

/// Gives `signal` a handler that ends in [`enter`], or in glibc's own, which goes to `displaced`.
pub fn take_over(
    signal: i32,
    handler: unsafe extern "C" fn(),
    mask: signals::Set,
    displaced: &AtomicUsize,
) -> Result<(), Errno> {
    let handler = handler as usize;
    let former = Action::of(signal).handler;
    if former != handler && former > libc::SIG_IGN {
        displaced.store(former, Ordering::Relaxed);
    }
    let flags = (libc::SA_SIGINFO | libc::SA_RESTART) as u64 | SA_RESTORER;
    let restorer = signal_restorer();
    // SAFETY: both addresses are code written for these roles.
    unsafe { signals::set_action(signal, &Action { handler, flags, restorer, mask }) }
}

pub fn ask_to_freeze(thread: i32) -> Result<(), Errno> {
    send(thread, FREEZE, 0)
}

fn send(thread: i32, purpose: u32, value: usize) -> Result<(), Errno> {
    let sender = sys::process_id();
    let info = Info { signal: FREEZE_SIGNAL, code: libc::SI_QUEUE, sender, user: purpose, value, ..Info::default() };
    signals::send_to_thread(thread, &info)
}

// A continued wait runs in assembly and before the return from the signal: `restart_syscall` works only until then, and
// `pthread_cancel` has to unwind through it. A second freeze during the wait drops its own frame and comes back to the first
// one's, so a long sleep does not pile up frames.
handlers::define_freeze_entry!(handle, Continuation, interrupted::NO_CALL);

unsafe extern "C" {
    #[link_name = "stillpoint_freeze_enter"]
    pub fn enter();
    #[link_name = "stillpoint_freeze_unmasked"]
    fn unmasked();
    #[link_name = "stillpoint_freeze_waited"]
    fn waited();
}

/// Returns the continuation in whose frame the entry code goes on.
unsafe extern "C" fn handle(signal: i32, info: &Info, frame: *mut Frame, own: *mut Continuation) -> *mut Continuation {
    let is_ours = info.code == libc::SI_QUEUE && info.sender == sys::process_id();
    // SAFETY: the kernel made the frame, and the entry code the room for a continuation. A transplant's value points into
    // the frames of this thread that sent it.
    unsafe {
        own.write(Continuation::none(frame));
        match (info.user, GLIBC_HANDLER.load(Ordering::Relaxed)) {
            (FREEZE, _) if is_ours => return freeze(frame, own),
            _ if signal == family::SUMMONS => {
                family::summoned(info.value);
                return freeze(frame, own);
            }
            (TRANSPLANT, _) if is_ours => {
                let (saved, layouts) = *(info.value as *const (&Frame, &Layouts));
                (*frame).copy_from(saved, layouts);
            }
            (_, 0) => {}
            (_, glibc) => {
                std::mem::transmute::<usize, extern "C" fn(i32, &Info, *mut Frame)>(glibc)(signal, info, frame)
            }
        }
    }
    own
}

/// # Safety
/// The arguments must be those of the running handler.
unsafe fn freeze(frame: *mut Frame, own: *mut Continuation) -> *mut Continuation {
    let frozen_at = sys::now();
    // SAFETY: the caller's promise. Between those labels, the stack pointer is the address of a continuation.
    let (continuation, program) = unsafe {
        let (at, waited) = ((*frame).instruction_pointer(), waited as *const () as usize);
        let was_continuing =
            (unmasked as *const () as usize..waited).contains(&at) || (at == waited && (*frame).was_interrupted());
        let continuation =
            if was_continuing { &mut *((*frame).stack_pointer() as *mut Continuation) } else { &mut *own };
        let program = &mut *continuation.frame;
        (continuation, program)
    };

    let parked = Parked::new(program.instruction_pointer(), program.is_in_system_call(), program.mask);
    parked.wait_for_thaw();
    if parked.is_main() {
        // Signals aim at this thread, which blocks them all if it was summoned or restored.
        signals::unblock(ignored_by_program() & !program.mask);
    }

    if !continuation.is_waiting() {
        continuation.adopt(program, parked.sample.get(), frozen_at);
    }
    let layouts = parked.restored.get();
    if layouts.is_some() {
        continuation.restored(sys::now() - frozen_at);
        locks::thread_resumed();
    }
    // A wrapper's guarded call has to translate its ids anew, so it starts again by itself.
    let restart = ids::restart_point(program.instruction_pointer(), program.was_interrupted())
        .filter(|_| layouts.is_some() || !continuation.is_waiting());
    let cares = continuation.is_waiting() || restart.is_some() || parked.is_main();
    let handler_will_run = cares && interrupted::claim_signals(program.mask);
    continuation.prepare(handler_will_run);
    if let Some(restart) = restart.filter(|_| !(handler_will_run && program.was_interrupted())) {
        *continuation = Continuation::none(continuation.frame);
        // SAFETY: a guarded call can start again from there.
        unsafe { program.continue_at(restart) };
    }
    parked.release_followers();
    drop(parked);

    match layouts {
        Some(layouts) if !continuation.is_waiting() => transplant(program, &layouts),
        Some(layouts) if layouts.saved != layouts.current => program.drop_extended_state(),
        _ => {}
    }
    continuation
}

/// Goes back to the program through a frame of this kernel's making. Returns only if no signal can be queued.
fn transplant(saved: &Frame, layouts: &Layouts) {
    let request = (saved, layouts);
    saved.touch_tiles();
    if send(sys::thread_id(), TRANSPLANT, &raw const request as usize).is_ok() {
        signals::unblock(signals::only(FREEZE_SIGNAL));
    }
}

//! The host's only per-thread storage: a record at the bottom of a TLS segment whose size the boot chooses.

use crate::lenders::Lender;
use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicUsize, Ordering};
use stillpoint_engine_host::{Record, raw};

global_asm!(
    ".pushsection .tbss.padding,\"awT\",@nobits",
    ".balign 64",
    ".globl stillpoint_padding",
    ".hidden stillpoint_padding",
    "stillpoint_padding:",
    ".zero 64",
    ".popsection",
);

/// Before `main`, when the loader already allocates, any zeroed part of the segment does for a record.
static OFFSET: AtomicUsize = AtomicUsize::new(size_of::<Record>());

pub fn set_offset(offset: usize) {
    // SAFETY: only names the segment, which keeps the linker from dropping it.
    unsafe { asm!("lea {}, [rax + stillpoint_padding@TPOFF]", out(reg) _, options(nostack, nomem)) };
    OFFSET.store(offset, Ordering::Relaxed);
}

#[inline]
pub fn own() -> *mut Record {
    (raw::thread_pointer() - OFFSET.load(Ordering::Relaxed)) as *mut Record
}

/// The state of this thread's lender, which nobody else uses meanwhile. Null on a thread that the engine made.
#[inline]
pub fn lender() -> *mut Lender {
    // SAFETY: every thread that runs engine code has a record.
    unsafe { (*own()).lender.cast() }
}

//! Reaches the functions that this crate replaces.
//!
//! All are looked up at load, because later another thread may be changing the loader's list.

pub mod parts;
mod symbols;

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Declares `NEXT`, the record of the next definition of this name.
macro_rules! declare_next {
    ($name:ident) => {
        #[used]
        #[unsafe(link_section = "stillpoint_next")]
        pub static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
    };
}

/// The next definition of this name, in its current version, as a pointer of this type. Needs an `unsafe` block.
macro_rules! next {
    ($name:ident: fn($($parameter:ty),* $(,)?) $(-> $result:ty)?) => {{
        declare_next!($name);
        // A thread may be cancelled inside it.
        std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?>(NEXT.address())
    }};
}

/// Assembly reads the address, which is 0 until it is known.
#[repr(C)]
pub struct Next {
    address: AtomicUsize,
    name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicUsize::new(0) }
    }

    /// Another library's constructor can call a wrapper before ours has run.
    #[inline(always)]
    pub fn address(&self) -> usize {
        match self.address.load(Ordering::Relaxed) {
            0 => self.look_up(),
            address => address,
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self) -> usize {
        let address = symbols::after_ours(self.name);
        self.address.store(address.unwrap_or(0), Ordering::Relaxed);
        address.unwrap_or(missing as *const () as usize)
    }
}

/// A program that probes for a function finds our wrapper, even if this glibc lacks it.
extern "C" fn missing() -> isize {
    crate::raw::finish(-libc::ENOSYS as isize)
}

pub fn look_up_all() {
    unsafe extern "Rust" {
        static __start_stillpoint_next: [Next; 0];
        static __stop_stillpoint_next: [Next; 0];
    }
    parts::load();
    let (start, stop) = ((&raw const __start_stillpoint_next).addr(), (&raw const __stop_stillpoint_next).addr());
    for entry in (start..stop).step_by(size_of::<Next>()) {
        // SAFETY: the linker puts these two symbols around the section, which holds nothing else.
        let next = unsafe { &*(entry as *const Next) };
        next.address.store(next.address(), Ordering::Relaxed);
    }
}

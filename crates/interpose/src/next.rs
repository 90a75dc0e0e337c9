//! Reaches the functions that this crate replaces.
//!
//! All are looked up at load, because `dlsym` waits for the loader's lock and clears `dlerror`.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The next definition of this name, in its default version, as a pointer of this type. Needs an `unsafe` block.
macro_rules! next {
    ($name:ident: fn($($parameter:ty),* $(,)?) $(-> $result:ty)?) => {{
        #[used]
        #[unsafe(link_section = "stillpoint_next")]
        static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
        // A thread may be cancelled inside it.
        std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?>(NEXT.address())
    }};
}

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
    fn look_up(&self) -> usize {
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) } as usize;
        self.address.store(address, Ordering::Relaxed);
        address
    }
}

pub fn look_up_all() {
    unsafe extern "Rust" {
        static __start_stillpoint_next: [Next; 0];
        static __stop_stillpoint_next: [Next; 0];
    }
    let (start, stop) = ((&raw const __start_stillpoint_next).addr(), (&raw const __stop_stillpoint_next).addr());
    for entry in (start..stop).step_by(size_of::<Next>()) {
        // SAFETY: the linker puts these two symbols around the section, which holds nothing else.
        unsafe { &*(entry as *const Next) }.address();
    }
    // SAFETY: clears the error that a function which this glibc lacks leaves for the program to find.
    unsafe { libc::dlerror() };
}

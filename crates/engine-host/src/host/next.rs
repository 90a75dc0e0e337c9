//! Reaches the libc functions that the host replaces.
//!
//! All are looked up at the start, because `dlsym` waits for the loader's lock and clears `dlerror`.

use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicUsize, Ordering};

/// libc's function of this name, as a pointer of this type.
macro_rules! next {
    ($name:ident: fn($($parameter:ty),*) $(-> $result:ty)?) => {{
        #[used]
        #[unsafe(link_section = "next_functions")]
        static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
        core::mem::transmute::<usize, unsafe extern "C" fn($($parameter),*) $(-> $result)?>(NEXT.address())
    }};
}

pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicUsize::new(0) }
    }

    /// Before glibc 2.34, some functions come only with a library that is loaded later.
    pub fn address(&self) -> usize {
        if self.address.load(Ordering::Relaxed) == 0 {
            // SAFETY: the name is a C string.
            self.address.store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) } as usize, Ordering::Relaxed);
        }
        self.address.load(Ordering::Relaxed)
    }
}

pub fn look_up_all() {
    unsafe extern "Rust" {
        static __start_next_functions: [Next; 0];
        static __stop_next_functions: [Next; 0];
    }
    let (start, stop) = ((&raw const __start_next_functions).addr(), (&raw const __stop_next_functions).addr());
    for entry in (start..stop).step_by(size_of::<Next>()) {
        // SAFETY: the linker puts these two symbols around the section, which holds nothing else.
        unsafe { &*(entry as *const Next) }.address();
    }
}

/// Reports a system call's result as libc does: -1 and `errno`.
pub fn or_errno(result: Result<usize, c_int>) -> isize {
    result.map_or_else(fail, |value| value as isize)
}

pub fn fail(errno: c_int) -> isize {
    // SAFETY: the address is this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}

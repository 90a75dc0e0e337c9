//! Reaches the functions that this crate replaces.
//!
//! All are looked up at load, because `dlsym` waits for the loader's lock and clears `dlerror`.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The functions that have two versions, by prefix, with the oldest and the current one. `dlsym` gives the oldest
/// before glibc 2.36, and none of a function that is kept only for old programs.
const VERSIONS: [(&[&str], &CStr, &CStr); 8] = [
    (&["pthread_cond_"], FIRST, c"GLIBC_2.3.2"),
    (&["realpath"], FIRST, c"GLIBC_2.3"),
    (&["timer_", "nftw"], FIRST, c"GLIBC_2.3.3"),
    (&["posix_spawn"], FIRST, c"GLIBC_2.15"),
    (&["glob"], FIRST, c"GLIBC_2.27"),
    (&["sched_", "pthread_getaffinity", "pthread_setaffinity", "pthread_attr_"], c"GLIBC_2.3.3", c"GLIBC_2.3.4"),
    (&["__xstat", "__lxstat"], FIRST, FIRST),
    (&["__fxstatat"], c"GLIBC_2.4", c"GLIBC_2.4"),
];
const FIRST: &CStr = c"GLIBC_2.2.5";

/// Declares `NEXT`, the record of the next definition of this name.
macro_rules! declare_next {
    ($name:ident) => {
        #[used]
        #[unsafe(link_section = "stillpoint_next")]
        static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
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
        let name = self.name.to_bytes();
        let versions = VERSIONS.iter().find(|(prefixes, ..)| prefixes.iter().any(|it| name.starts_with(it.as_bytes())));
        // SAFETY: the names are C strings.
        let versioned = |version: &CStr| unsafe { libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), version.as_ptr()) };
        // SAFETY: as above.
        let mut address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
        if let Some((_, oldest, current)) = versions
            && (address.is_null() || address == versioned(oldest))
        {
            address = Some(versioned(current)).filter(|it| !it.is_null()).unwrap_or(address);
        }
        self.address.store(address as usize, Ordering::Relaxed);
        if address.is_null() { missing as *const () as usize } else { address as usize }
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
    let (start, stop) = ((&raw const __start_stillpoint_next).addr(), (&raw const __stop_stillpoint_next).addr());
    for entry in (start..stop).step_by(size_of::<Next>()) {
        // SAFETY: the linker puts these two symbols around the section, which holds nothing else.
        unsafe { &*(entry as *const Next) }.address();
    }
    // SAFETY: clears the error that a function which this glibc lacks leaves for the program to find.
    unsafe { libc::dlerror() };
}

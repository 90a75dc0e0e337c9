//! `mkstemp` and its kin. libc's own would make the entry before its name could be recorded.

use std::ffi::{c_char, c_int};

use super::{names, opening};
use crate::raw;

const PLACEHOLDER: &[u8; 6] = b"XXXXXX";
const LETTERS: &[u8; 62] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// Tries names until `make` finds one free.
///
/// # Safety
/// `template` must be a writable C string.
unsafe fn with_new_name(template: *mut c_char, suffix: c_int, make: impl Fn() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let length = unsafe { libc::strlen(template) };
    let start = usize::try_from(suffix).ok().and_then(|suffix| length.checked_sub(suffix + PLACEHOLDER.len()));
    // SAFETY: the six bytes lie within the string.
    let letters = start.map(|start| unsafe { template.add(start) }.cast::<[u8; 6]>());
    // SAFETY: as above.
    let Some(letters) = letters.filter(|letters| unsafe { letters.read() } == *PLACEHOLDER) else {
        return raw::finish(-libc::EINVAL as isize) as c_int;
    };
    for _ in 0..libc::TMP_MAX {
        let mut random = [0; 6];
        let _at_worst_the_name_is_taken = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty());
        // SAFETY: as above, and `errno` is this thread's.
        unsafe {
            letters.write(random.map(|byte| LETTERS[usize::from(byte) % LETTERS.len()]));
            let result = make();
            if result >= 0 || *libc::__errno_location() != libc::EEXIST {
                return result;
            }
        }
    }
    -1
}

/// # Safety
/// As for `mkostemps`.
unsafe fn new_file(template: *mut c_char, suffix: c_int, flags: c_int) -> c_int {
    let flags = flags & !libc::O_ACCMODE | libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
    // SAFETY: the caller's promise.
    unsafe { with_new_name(template, suffix, || opening::open(template as usize, flags as usize, 0o600)) }
}

macro_rules! makers {
    ($($name:ident $large:ident ($($argument:ident),*) = $suffix:expr, $flags:expr;)*) => {$(
        makers!(@one $name ($($argument),*), $suffix, $flags);
        makers!(@one $large ($($argument),*), $suffix, $flags);
    )*};
    (@one $name:ident ($($argument:ident),*), $suffix:expr, $flags:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(template: *mut c_char, $($argument: c_int),*) -> c_int {
            // SAFETY: as for libc's.
            unsafe { new_file(template, $suffix, $flags) }
        }
    };
}

makers! {
    mkstemp mkstemp64 () = 0, 0;
    mkostemp mkostemp64 (flags) = 0, flags;
    mkstemps mkstemps64 (suffix) = suffix, 0;
    mkostemps mkostemps64 (suffix, flags) = suffix, flags;
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mkdtemp(template: *mut c_char) -> *mut c_char {
    // SAFETY: as for libc's.
    let result = unsafe { with_new_name(template, 0, || names::mkdir(template as usize, 0o700)) };
    if result == 0 { template } else { std::ptr::null_mut() }
}

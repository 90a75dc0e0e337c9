//! The libraries that were parts of glibc, beside libc, before 2.34. Their calls to libc reach our wrappers.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::OnceLock;

use super::symbols;

/// The code of those that pass the kernel's ids around.
static CODE: OnceLock<[Range<usize>; 3]> = OnceLock::new();

/// Loads them all, so that every function is there to be looked up.
pub fn load() {
    // SAFETY: it returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    if version.split('.').map_while(|number| number.parse::<u32>().ok()).lt([2, 34]) {
        // SAFETY: they are glibc's own, and a handle is a library's entry in the loader's list.
        let [_, code @ ..] = [c"libutil.so.1", c"libpthread.so.0", c"librt.so.1", c"libanl.so.1"]
            .map(|name| unsafe { symbols::code_of(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY)) });
        CODE.get_or_init(|| code);
    }
}

pub fn exist() -> bool {
    CODE.get().is_some()
}

#[inline]
pub fn have_code_at(address: usize) -> bool {
    CODE.get().is_some_and(|code| code.iter().any(|range| range.contains(&address)))
}

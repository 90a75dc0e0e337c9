//! Which file the engine loads, and the idle copy of it that the program is linked with.

use crate::abi::{SONAMES, Word};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

struct IdleLibrary {
    handle: usize,
    path: CString,
}

static IDLE: OnceLock<Option<IdleLibrary>> = OnceLock::new();

fn idle() -> Option<&'static IdleLibrary> {
    IDLE.get_or_init(|| SONAMES.iter().find_map(|soname| loaded(&CString::new(*soname).ok()?))).as_ref()
}

fn loaded(soname: &CStr) -> Option<IdleLibrary> {
    /// The head of the loader's `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is checked before use, and for it `RTLD_DI_LINKMAP` yields a live map with a name.
    unsafe {
        let handle = libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return None;
        }
        Some(IdleLibrary { handle: handle as usize, path: CStr::from_ptr((*map).name).to_owned() })
    }
}

/// The address that the program uses for one of libmpi's symbols: a copy in the executable, or the idle library's.
pub fn program_symbol(name: &CStr) -> Option<Word> {
    let scopes = [libc::RTLD_DEFAULT].into_iter().chain(idle().map(|idle| idle.handle as *mut c_void));
    // SAFETY: each scope is the default one or a handle that is never closed.
    scopes.map(|scope| unsafe { libc::dlsym(scope, name.as_ptr()) } as Word).find(|&address| address != 0)
}

/// The files to try, in order. A resume follows its own environment, so that it can run on a newer library.
pub fn candidates(environment: &[CString]) -> Vec<CString> {
    let variable = |name: &[u8]| environment.iter().find_map(|entry| entry.to_bytes().strip_prefix(name));
    if let Some(path) = variable(b"STILLPOINT_LIBMPI=").filter(|path| !path.is_empty()) {
        return CString::new(path).into_iter().collect();
    }
    let is_resume = IDLE.get().is_some();
    let search_path = variable(b"LD_LIBRARY_PATH=").filter(|_| is_resume).unwrap_or_default();
    let directories = search_path.split(|&byte| byte == b':').filter(|directory| !directory.is_empty());
    let on_path =
        directories.flat_map(|directory| SONAMES.iter().map(move |name| [directory, b"/", name.as_bytes()].concat()));
    let linked = idle().map(|idle| idle.path.as_bytes().to_vec());
    let installed = SONAMES.iter().map(|name| name.as_bytes().to_vec());
    on_path.chain(linked).chain(installed).filter_map(|path| CString::new(path).ok()).collect()
}

//! The functions that look at a path, which may lie under `/proc`, or in a folder from which the job's was copied.

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};

use super::calls::call;
use super::from_libc;
use crate::ids::paths::{self, Buffer, Destination};
use crate::ids::{self, again_if_resumed, executable, records};

const CWD: usize = AT_FDCWD as usize;

/// How a function reports a failure.
pub trait Outcome: Copy {
    fn has_failed(&self) -> bool;
}

impl Outcome for c_int {
    fn has_failed(&self) -> bool {
        *self < 0
    }
}

impl Outcome for isize {
    fn has_failed(&self) -> bool {
        *self < 0
    }
}

impl Outcome for *mut c_char {
    fn has_failed(&self) -> bool {
        self.is_null()
    }
}

pub type Pointer = *mut c_char;

/// # Safety
/// `path` must be null or a C string.
#[inline(always)]
unsafe fn at_place<T: Outcome>(
    folder: usize,
    path: usize,
    follows: bool,
    call: impl Fn(*const c_char, Destination) -> T,
) -> T {
    // Any other failure would only be repeated, and some, such as `EINTR`, must not be.
    // SAFETY: `errno` is this thread's.
    let has_missed = |result: &T| result.has_failed() && matches!(unsafe { *libc::__errno_location() }, libc::ENOENT);
    // SAFETY: the caller's promise.
    again_if_resumed(|| unsafe { paths::resolve(folder as c_int, path as *const c_char, follows, &call) }, has_missed)
}

/// # Safety
/// `path` must be null or a C string.
#[inline(always)]
pub unsafe fn at_path<T: Outcome>(folder: usize, path: usize, follows: bool, call: impl Fn(usize) -> T) -> T {
    let call = |path, place| call(if follows { paths::followed(path, place) } else { path } as usize);
    // SAFETY: the caller's promise.
    unsafe { at_place(folder, path, follows, call) }
}

/// What a function that opens a file returns.
pub trait Opened: Outcome {
    const IS_STREAM: bool = false;

    fn descriptor(self) -> c_int;
}

impl Opened for c_int {
    fn descriptor(self) -> c_int {
        self
    }
}

impl Opened for isize {
    fn descriptor(self) -> c_int {
        self as c_int
    }
}

impl Opened for Pointer {
    const IS_STREAM: bool = true;

    fn descriptor(self) -> c_int {
        // SAFETY: libc has just returned the stream.
        unsafe { libc::fileno(self.cast()) }
    }
}

/// # Safety
/// `path` must be null or a C string.
#[inline(always)]
pub unsafe fn open_path<T: Opened>(folder: usize, path: usize, follows: bool, open: impl Fn(usize) -> T) -> T {
    let open = |path, place| {
        let file = open(if follows { paths::followed(path, place) } else { path } as usize);
        if place == Destination::Record && !file.has_failed() {
            records::exchange_for_copy(file.descriptor());
        }
        file
    };
    // SAFETY: the caller's promise.
    unsafe { at_place(folder, path, follows, open) }
}

fn lacks(flags: usize, flag: c_int) -> bool {
    flags as c_int & flag == 0
}

/// Each line has the names, their arguments, the folder and the path among those, and whether a last link is followed.
macro_rules! with_path {
    ($($($name:ident)+: $arguments:tt -> $result:ty: $folder:ident / $path:ident, $follows:expr;)*) => {
        $($(with_path!(@one $name $arguments $result, $folder, $path, $follows);)+)*
    };
    (@one $name:ident ($($argument:ident),*) $result:ty, $folder:ident, $path:ident, $follows:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: usize),*) -> $result {
            // SAFETY: as for libc's.
            unsafe {
                let next = next!($name: fn($(with_path!(@word $argument)),*) -> $result);
                at_path($folder, $path, $follows, |$path| next($($argument),*))
            }
        }
    };
    (@word $argument:ident) => { usize };
}

with_path! {
    access eaccess euidaccess utime utimes: (path, value) -> c_int: CWD / path, true;
    stat stat64 statfs statfs64 statvfs statvfs64: (path, status) -> c_int: CWD / path, true;
    lstat lstat64: (path, status) -> c_int: CWD / path, false;
    __xstat __xstat64: (version, path, status) -> c_int: CWD / path, true;
    __lxstat __lxstat64: (version, path, status) -> c_int: CWD / path, false;
    fstatat fstatat64 faccessat: (at, path, value, flags) -> c_int: at / path, lacks(flags, AT_SYMLINK_NOFOLLOW);
    __fxstatat __fxstatat64: (version, at, path, status, flags) -> c_int: at / path, lacks(flags, AT_SYMLINK_NOFOLLOW);
    statx: (at, path, flags, mask, status) -> c_int: at / path, lacks(flags, AT_SYMLINK_NOFOLLOW);
    utimensat: (at, path, times, flags) -> c_int: at / path, lacks(flags, AT_SYMLINK_NOFOLLOW);
    fchownat: (at, path, user, group, flags) -> c_int: at / path, lacks(flags, AT_SYMLINK_NOFOLLOW);
    chown setxattr removexattr ftw ftw64: (path, a, b, c, d) -> c_int: CWD / path, true;
    lchown lutimes lsetxattr lremovexattr nftw nftw64: (path, a, b, c, d) -> c_int: CWD / path, false;
    glob glob64: (path, flags, on_error, found) -> c_int: CWD / path, false;
    inotify_add_watch: (watcher, path, events) -> c_int: CWD / path, true;
    pathconf: (path, name) -> isize: CWD / path, true;
    getxattr listxattr: (path, a, b, c) -> isize: CWD / path, true;
    lgetxattr llistxattr: (path, a, b, c) -> isize: CWD / path, false;
    opendir: (path) -> Pointer: CWD / path, true;
}

/// Answers for the three links whose text a resume would change, and leaves the others to `read`.
///
/// # Safety
/// As for `readlinkat`.
unsafe fn read_link(folder: usize, path: usize, buffer: usize, size: usize, read: impl Fn(usize) -> isize) -> isize {
    // SAFETY: the caller's promise. The kernel has accepted the buffer by the time that it is written to.
    unsafe {
        at_place(folder, path, false, |path, place| {
            let length = read(path as usize);
            let is_stale = length > 0
                && matches!(place, Destination::OwnExecutable | Destination::OwnProcess | Destination::OwnThread);
            if !is_stale {
                return length;
            }
            let mut room = std::slice::from_raw_parts_mut(buffer as *mut u8, size);
            let id = |number| call(number, []);
            // A text that does not fit is cut short.
            let _ = match (place, executable::name()) {
                (Destination::OwnProcess, _) => write!(room, "{}", id(libc::SYS_getpid)),
                (Destination::OwnThread, _) => write!(room, "{}/task/{}", id(libc::SYS_getpid), id(libc::SYS_gettid)),
                (_, Some(name)) => room.write_all(name.to_bytes()),
                (_, None) => return length,
            };
            // Callers rely on the zeros that they put behind the text.
            let left_over = (length as usize).saturating_sub(size - room.len());
            room[..left_over].fill(0);
            (size - room.len()) as isize
        })
    }
}

macro_rules! link_readers {
    ($($name:ident($($argument:ident),*): $folder:ident / $path:ident, $buffer:ident, $size:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: usize),*) -> isize {
            // SAFETY: as for libc's.
            unsafe {
                let next = next!($name: fn($(with_path!(@word $argument)),*) -> isize);
                read_link($folder, $path, $buffer, $size, |$path| next($($argument),*))
            }
        }
    )*};
}

link_readers! {
    readlink(path, buffer, size): CWD / path, buffer, size;
    __readlink_chk(path, buffer, size, room): CWD / path, buffer, size;
    readlinkat(at, path, buffer, size): at / path, buffer, size;
    __readlinkat_chk(at, path, buffer, size, room): at / path, buffer, size;
}

/// # Safety
/// As for `realpath`, which `resolve` must be with this `buffer`.
unsafe fn real_path(path: usize, buffer: Pointer, resolve: impl Fn(*const c_char) -> Pointer) -> Pointer {
    // SAFETY: the caller's promise.
    unsafe {
        at_place(CWD, path, true, |path, place| {
            let name = executable::name().filter(|_| place == Destination::OwnExecutable);
            let result = resolve(name.map_or(path, CStr::as_ptr));
            let is_in_proc = || paths::is_in_proc(CStr::from_ptr(result).to_bytes());
            if !result.is_null() && is_in_proc() { show_ids(result, buffer.is_null()) } else { result }
        })
    }
}

/// # Safety
/// `path` must be a C string in a buffer of `PATH_MAX` bytes, or from `malloc`.
#[inline(never)]
unsafe fn show_ids(mut path: Pointer, is_allocated: bool) -> Pointer {
    let mut seen: Buffer = [0; _];
    // SAFETY: the caller's promise.
    unsafe {
        if Destination::Root.walk(CStr::from_ptr(path).to_bytes(), ids::seen, &mut seen).is_none() {
            return path;
        }
        if is_allocated {
            libc::free(path.cast());
            path = libc::strdup(seen.as_ptr().cast());
        } else {
            libc::strcpy(path, seen.as_ptr().cast());
        }
    }
    path
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn realpath(path: usize, buffer: Pointer) -> Pointer {
    // SAFETY: as for libc's.
    unsafe { real_path(path, buffer, |path| next!(realpath: fn(*const c_char, Pointer) -> Pointer)(path, buffer)) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __realpath_chk(path: usize, buffer: Pointer, room: usize) -> Pointer {
    // SAFETY: as for libc's.
    unsafe {
        let next = next!(__realpath_chk: fn(*const c_char, Pointer, usize) -> Pointer);
        real_path(path, buffer, |path| next(path, buffer, room))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn canonicalize_file_name(path: usize) -> Pointer {
    // SAFETY: as for libc's.
    unsafe { realpath(path, std::ptr::null_mut()) }
}

#[inline]
#[expect(non_upper_case_globals, reason = "they are named as in C")]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    use libc::*;
    let [first, _, third, fourth, ..] = arguments;
    let (folder, at, follows) = match number {
        SYS_stat | SYS_access | SYS_statfs => (CWD, 0, true),
        SYS_lstat | SYS_readlink => (CWD, 0, false),
        SYS_faccessat => (first, 1, true),
        SYS_newfstatat | SYS_faccessat2 => (first, 1, lacks(fourth, AT_SYMLINK_NOFOLLOW)),
        SYS_statx => (first, 1, lacks(third, AT_SYMLINK_NOFOLLOW)),
        SYS_readlinkat => (first, 1, false),
        _ => return None,
    };
    // SAFETY: as for the system call.
    unsafe {
        let call = |path| {
            let mut arguments = arguments;
            arguments[at] = path;
            from_libc(number, arguments)
        };
        Some(match number {
            SYS_readlink | SYS_readlinkat => {
                read_link(folder, arguments[at], arguments[at + 1], arguments[at + 2], call)
            }
            _ => at_path(folder, arguments[at], follows, call),
        })
    }
}

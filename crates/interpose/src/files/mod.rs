//! The wrappers of calls that change files. Each tells the undo log first.

mod contents;
mod names;
mod opening;
mod temporary;

use std::ffi::{CStr, c_char, c_int};

use stillpoint_undo::record::{At, Change, Section};

pub use self::opening::before_spawn;
use crate::ids::exports::files::{Outcome, at_path};

const CWD: usize = libc::AT_FDCWD as usize;

/// # Safety
/// `path` must be null or a C string that outlives the result.
#[inline(always)]
unsafe fn at<'a>(folder: usize, path: usize) -> Option<At<'a>> {
    // SAFETY: the caller's promise.
    (path != 0).then(|| (folder as c_int, unsafe { CStr::from_ptr(path as *const c_char) }))
}

/// Makes `call` with the path that the kernel is to get.
///
/// # Safety
/// `path` must be null or a C string.
#[inline(always)]
unsafe fn changing<T: Outcome>(folder: usize, path: usize, change: Change, call: impl Fn(usize) -> T) -> T {
    let section = Section::enter();
    // SAFETY: the caller's promise.
    unsafe {
        at_path(folder, path, change.follows, |path| {
            section.as_ref().zip(at(folder, path)).inspect(|(section, at)| section.before(*at, change));
            conclude(&section, call(path))
        })
    }
}

#[inline(always)]
fn conclude<T: Outcome>(section: &Option<Section>, result: T) -> T {
    section.as_ref().filter(|_| result.has_failed()).inspect(|section| section.after_failure());
    result
}

/// Each line has the names, their arguments, and a body in which `$next` is libc's function.
macro_rules! wrappers {
    ($next:ident: $($($name:ident)+: $arguments:tt -> $result:ty = $body:expr;)*) => {
        $($(wrappers!(@one $next $name $arguments $result, $body);)+)*
    };
    (@one $next:ident $name:ident ($($argument:ident),*) $result:ty, $body:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name($($argument: usize),*) -> $result {
            // SAFETY: as for libc's.
            unsafe {
                let $next = next!($name: fn($(wrappers!(@word $argument)),*) -> $result);
                $body
            }
        }
    };
    (@word $argument:ident) => { usize };
}
use wrappers;

/// Makes the call if it changes a file, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
#[inline]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    // SAFETY: the caller's promise.
    let result = unsafe {
        (opening::system_call(number, arguments))
            .or_else(|| names::system_call(number, arguments))
            .or_else(|| contents::system_call(number, arguments))
    }?;
    // SAFETY: `errno` is this thread's.
    Some(if result == -1 { -unsafe { *libc::__errno_location() } as isize } else { result })
}

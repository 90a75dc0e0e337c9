//! The functions that go back in a file. One of `/proc` is then read anew, and a stream may overwrite what is there.

use std::ffi::c_int;

use stillpoint_undo::record;

use crate::ids::records;

fn of_stream(stream: usize) -> c_int {
    // SAFETY: the program has passed a stream. One without a descriptor must leave `errno` as it is.
    unsafe {
        let errno = *libc::__errno_location();
        let descriptor = libc::fileno(stream as *mut libc::FILE);
        *libc::__errno_location() = errno;
        descriptor
    }
}

/// Each line has the names, their arguments, the descriptor, and when the call goes to the start.
macro_rules! rereaders {
    ($($($name:ident)+: $arguments:tt, $descriptor:expr, $is_at_start:expr;)*) => {
        $($(rereaders!(@one $name $arguments, $descriptor, $is_at_start);)+)*
    };
    (@one $name:ident ($($argument:ident),*), $descriptor:expr, $is_at_start:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: usize),*) -> isize {
            if $is_at_start {
                records::before_rereading(|| $descriptor);
            }
            // SAFETY: as for libc's.
            unsafe { next!($name: fn($(rereaders!(@word $argument)),*) -> isize)($($argument),*) }
        }
    };
    (@word $argument:ident) => { usize };
}

rereaders! {
    lseek lseek64: (file, offset, whence), file as c_int, (offset, whence as c_int) == (0, libc::SEEK_SET);
    pread pread64: (file, buffer, length, offset), file as c_int, offset == 0;
    __pread_chk __pread64_chk: (file, buffer, length, offset, room), file as c_int, offset == 0;
}

macro_rules! seekers {
    ($($($name:ident)+: $arguments:tt, $stream:ident, $is_at_start:expr;)*) => {
        $($(seekers!(@one $name $arguments, $stream, $is_at_start);)+)*
    };
    (@one $name:ident ($($argument:ident),*), $stream:ident, $is_at_start:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: usize),*) -> c_int {
            if $is_at_start {
                records::before_rereading(|| of_stream($stream));
            }
            // SAFETY: as for libc's.
            unsafe {
                let result = next!($name: fn($(rereaders!(@word $argument)),*) -> c_int)($($argument),*);
                record::with_unseen_writes(|| (of_stream($stream), libc::ftello($stream as *mut libc::FILE) as u64));
                result
            }
        }
    };
}

seekers! {
    fseek fseeko fseeko64: (stream, offset, whence), stream, (offset, whence as c_int) == (0, libc::SEEK_SET);
    fsetpos fsetpos64: (stream, position), stream, false;
    rewind: (stream), stream, true;
}

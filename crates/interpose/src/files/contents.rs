//! Cutting and overwriting a file that is open already. Writes matter only for a large file, kept block by block.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use stillpoint_undo::record::{Change, before_writing, with_unseen_writes};

use super::names::changing_file;
use super::{CWD, changing, wrappers};
use crate::ids::exports::files::Pointer;
use crate::syscall::through_libc;

/// A negative offset stands for the descriptor's own.
#[inline(always)]
fn writing(file: usize, offset: Option<usize>, count: impl FnOnce() -> usize) {
    let offset = offset.filter(|&offset| offset as i64 >= 0).map(|offset| offset as u64);
    before_writing(file as c_int, offset, || count() as u64);
}

/// # Safety
/// As for `writev`.
unsafe fn sum_of(parts: usize, count: usize) -> usize {
    // SAFETY: the caller's promise.
    let length = |index| unsafe { (parts as *const libc::iovec).add(index).read() }.iov_len;
    (0..(count as c_int).max(0) as usize).map(length).fold(0, usize::saturating_add)
}

/// # Safety
/// `offset` must be null or point to one.
unsafe fn pointed_to(offset: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe { (offset as *const usize).as_ref() }.copied()
}

/// Fortran ends each sequential write so, and most often nothing is cut.
fn cutting<T>(file: usize, length: usize, cut: impl FnOnce() -> T) -> T {
    // SAFETY: only the kernel gets the descriptor, and checks it.
    let status = (file as c_int >= 0).then(|| rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(file as c_int) }));
    match status {
        Some(Ok(status)) if status.st_size > length as i64 && status.st_nlink > 0 => {
            changing_file(file, Change::CUT, cut)
        }
        _ => cut(),
    }
}

fn allocating<T>(file: usize, mode: usize, allocate: impl FnOnce() -> T) -> T {
    if mode as c_int & !libc::FALLOC_FL_KEEP_SIZE == 0 {
        allocate()
    } else {
        changing_file(file, Change::CUT, allocate)
    }
}

/// Afterwards, so that a checkpoint in between sees either the mapping or this.
#[inline(always)]
fn mapped<T>(flags: usize, file: usize, offset: usize, mapping: T) -> T {
    if flags as c_int & (libc::MAP_SHARED | libc::MAP_ANONYMOUS) == libc::MAP_SHARED {
        with_unseen_writes(|| (file as c_int, offset as u64));
    }
    mapping
}

/// libc's own thread does the writing.
///
/// # Safety
/// `request` must be null or a request.
unsafe fn writing_later(request: usize) {
    // SAFETY: the caller's promise.
    if let Some(request) = unsafe { (request as *const libc::aiocb).as_ref() } {
        writing(request.aio_fildes as usize, Some(request.aio_offset as usize), || request.aio_nbytes);
    }
}

wrappers! { next:
    truncate truncate64: (path, length) -> c_int = changing(CWD, path, Change::CUT, |path| next(path, length));
    ftruncate ftruncate64: (file, length) -> c_int = cutting(file, length, || next(file, length));
    fallocate fallocate64: (file, mode, offset, length) -> c_int = allocating(file, mode, || next(file, mode, offset, length));
    mmap mmap64: (start, length, access, flags, file, offset) -> Pointer =
        mapped(flags, file, offset, next(start, length, access, flags, file, offset));

    write __write: (file, bytes, count) -> isize = {
        writing(file, None, || count);
        next(file, bytes, count)
    };
    pwrite pwrite64 __pwrite64: (file, bytes, count, offset) -> isize = {
        writing(file, Some(offset), || count);
        next(file, bytes, count, offset)
    };
    writev: (file, parts, count) -> isize = {
        writing(file, None, || sum_of(parts, count));
        next(file, parts, count)
    };
    pwritev pwritev64 pwritev2 pwritev64v2: (file, parts, count, offset, flags) -> isize = {
        writing(file, Some(offset), || sum_of(parts, count));
        next(file, parts, count, offset, flags)
    };
    sendfile sendfile64: (file, source, offset, count) -> isize = {
        writing(file, None, || count);
        next(file, source, offset, count)
    };
    copy_file_range splice: (source, from, file, to, count, flags) -> isize = {
        writing(file, pointed_to(to), || count);
        next(source, from, file, to, count, flags)
    };
    aio_write aio_write64: (request) -> c_int = {
        writing_later(request);
        next(request)
    };
}

#[inline]
#[expect(non_upper_case_globals, reason = "they are named as in C")]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    use libc::*;
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: as for the system call.
    unsafe {
        let call = || through_libc(number, arguments);
        match number {
            SYS_truncate => {
                return Some(changing(CWD, a, Change::CUT, |path| through_libc(number, [path, b, c, d, e, f])));
            }
            SYS_ftruncate => return Some(cutting(a, b, call)),
            SYS_fallocate => return Some(allocating(a, b, call)),
            SYS_mmap => return Some(mapped(d, e, f, call())),
            SYS_write => writing(a, None, || c),
            SYS_pwrite64 => writing(a, Some(d), || c),
            SYS_writev => writing(a, None, || sum_of(b, c)),
            SYS_pwritev | SYS_pwritev2 => writing(a, Some(d), || sum_of(b, c)),
            SYS_sendfile => writing(a, None, || d),
            SYS_copy_file_range | SYS_splice => writing(c, pointed_to(d), || e),
            _ => {}
        }
    }
    None
}

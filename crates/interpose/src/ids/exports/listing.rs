//! Lists `/proc` and `/proc/PID/task` by the program's ids.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::{MaybeUninit, offset_of};

use libc::{AT_FDCWD, DIR, dirent64};

use super::from_libc;
use crate::ids::paths::{self, Destination};
use crate::ids::table::Ids;
use crate::raw;

const NAME: usize = offset_of!(dirent64, d_name);
/// The length of a record that has room for any id.
const ROOMY: usize = 32;

/// The id that the entry should have as its name, if it has another and is listed where ids are.
///
/// # Safety
/// The entry must be whole up to the end of its name.
#[inline]
unsafe fn new_name(entry: *const dirent64, place: impl FnOnce() -> Destination) -> Option<i32> {
    let ids = Ids::current();
    if !ids.is_resumed() {
        return None;
    }
    // SAFETY: the caller's promise.
    let real = paths::parse_id(unsafe { CStr::from_ptr(entry.byte_add(NAME).cast()) }.to_bytes())?;
    Some(ids.seen(real)).filter(|&seen| seen != real && place().lists_ids())
}

/// # Safety
/// `to` must have room for [`ROOMY`] bytes, and may be `from`.
unsafe fn rename(from: *const dirent64, to: *mut dirent64, id: i32) {
    // SAFETY: the caller's promise.
    unsafe {
        to.cast::<u8>().copy_from(from.cast(), NAME);
        (&raw mut (*to).d_reclen).write_unaligned(ROOMY as u16);
        let _ = write!(std::slice::from_raw_parts_mut(to.byte_add(NAME).cast::<u8>(), ROOMY - NAME), "{id}\0");
    }
}

/// For entries whose own record is too short, by the stream's descriptor.
struct Spares([UnsafeCell<MaybeUninit<dirent64>>; 1024]);
// SAFETY: a stream is read by one thread at a time.
unsafe impl Sync for Spares {}
static SPARES: Spares = Spares([const { UnsafeCell::new(MaybeUninit::zeroed()) }; _]);

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn readdir64(stream: *mut DIR) -> *mut dirent64 {
    // SAFETY: as for libc's.
    unsafe {
        let entry = next!(readdir64: fn(*mut DIR) -> *mut dirent64)(stream);
        let place = || Destination::of_folder(libc::dirfd(stream));
        let Some(id) = (!entry.is_null()).then(|| new_name(entry, place)).flatten() else { return entry };
        let renamed = match usize::from((*entry).d_reclen) {
            ROOMY => entry,
            _ => SPARES.0[libc::dirfd(stream) as usize % SPARES.0.len()].get().cast(),
        };
        rename(entry, renamed, id);
        renamed
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn readdir(stream: *mut DIR) -> *mut dirent64 {
    // SAFETY: the same function.
    unsafe { readdir64(stream) }
}

type Filter = Option<unsafe extern "C-unwind" fn(*const dirent64) -> c_int>;
type Order = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;
type List = *mut *mut *mut dirent64;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn scandirat(at: c_int, path: *const c_char, list: List, keep: Filter, order: Order) -> c_int {
    // SAFETY: as for libc's, whose list and entries are from `malloc`.
    unsafe {
        let scan = next!(scandirat: fn(c_int, *const c_char, List, Filter, Order) -> c_int);
        paths::resolve(at, path, true, |path, place| {
            if !place.lists_ids() {
                return scan(at, path, list, keep, order);
            }
            let count = scan(at, path, list, None, None);
            let Ok(count @ 1..) = usize::try_from(count) else { return count };
            let (entries, mut kept) = (std::slice::from_raw_parts_mut(*list, count), 0);
            for index in 0..count {
                let mut entry = entries[index];
                if let Some(id) = new_name(entry, || place)
                    && let roomy = libc::realloc(entry.cast(), ROOMY)
                    && !roomy.is_null()
                {
                    entry = roomy.cast();
                    rename(entry, entry, id);
                }
                if keep.is_some_and(|keep| keep(entry) == 0) {
                    libc::free(entry.cast());
                } else {
                    entries[kept] = entry;
                    kept += 1;
                }
            }
            if order.is_some() {
                libc::qsort(entries.as_mut_ptr().cast(), kept, size_of::<usize>(), order);
            }
            kept as c_int
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn scandir(path: *const c_char, list: List, keep: Filter, order: Order) -> c_int {
    // SAFETY: as for libc's.
    unsafe { scandirat(AT_FDCWD, path, list, keep, order) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn scandir64(path: *const c_char, list: List, keep: Filter, order: Order) -> c_int {
    // SAFETY: the same function.
    unsafe { scandir(path, list, keep, order) }
}

/// # Safety
/// As for `getdents64`.
unsafe fn read_entries(folder: usize, buffer: usize, size: usize) -> isize {
    let size = size.min(c_int::MAX as usize);
    // SAFETY: the caller's promise. The kernel writes whole records.
    unsafe {
        let read = |start, size| from_libc(libc::SYS_getdents64, raw::padded([folder, start, size]));
        if !Ids::current().is_resumed() || size < 4 * ROOMY || !Destination::of_folder(folder as c_int).lists_ids() {
            return read(buffer, size);
        }
        // A record grows by a third at most, so those in the second half can move to the front.
        let (mut from, mut to) = (buffer + size / 16 * 8, buffer);
        let length = read(from, size / 2);
        let end = from + length.max(0) as usize;
        while from < end {
            let entry = from as *const dirent64;
            let length = usize::from((&raw const (*entry).d_reclen).read_unaligned());
            let id = new_name(entry, || Destination::Proc);
            match id {
                Some(id) => rename(entry, to as *mut dirent64, id),
                None => (to as *mut u8).copy_from(entry.cast(), length),
            }
            (from, to) = (from + length, to + id.map_or(length, |_| ROOMY));
        }
        if length < 0 { length } else { (to - buffer) as isize }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getdents64(folder: usize, buffer: usize, size: usize) -> isize {
    // SAFETY: as for libc's.
    raw::finish(unsafe { read_entries(folder, buffer, size) })
}

#[inline]
pub unsafe fn system_call(number: i64, [folder, buffer, size, ..]: [usize; 6]) -> Option<isize> {
    // SAFETY: as for the system call.
    (number == libc::SYS_getdents64).then(|| unsafe { read_entries(folder, buffer, size as u32 as usize) })
}

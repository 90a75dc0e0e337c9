//! The thread ids in libc's and the loader's own variables, which no wrapper gets to see.
//!
//! They are the owners of such locks as the loader's, that of POSIX aio and the locale's, and the helper thread of
//! timers. Nothing of the program's is looked at.

use std::collections::BTreeMap;

use crate::glibc::Glibc;

/// The words of a `pthread_mutex_t`, with which a `pthread_rwlock_t` could also begin.
type Words = [u32; 10];

/// The position of the owner, if this is a recursive mutex that is held, or a read-write lock that is held for writing.
fn owner_in(lock: &Words) -> Option<usize> {
    const RECURSIVE: u32 = 1;
    const IS_WRITTEN: u32 = 0b11;
    match *lock {
        [1 | 2, depth, _, users, RECURSIVE, 0, 0, 0, 0, 0] if depth > 0 && users > 0 => Some(2),
        [readers, _, 1 | 3, 1 | 3, 0, 0, _, 0, 0, 0] if readers & IS_WRITTEN == IS_WRITTEN => Some(6),
        _ => None,
    }
}

/// # Safety
/// Every other thread must be frozen.
pub unsafe fn replace(new_ids: &BTreeMap<i32, i32>) {
    let glibc = Glibc::get();
    let places = glibc.data.iter().flat_map(|data| {
        (data.start.next_multiple_of(align_of::<usize>())..data.end - size_of::<Words>() + 1)
            .step_by(align_of::<usize>())
    });
    // SAFETY: the places lie in the libraries' variables.
    let owners = places.filter_map(|at| Some(at + size_of::<u32>() * owner_in(unsafe { &*(at as *const Words) })?));
    for id in owners.chain(glibc.timer_helper_id).map(|address| address as *mut i32) {
        // SAFETY: as above, and the caller's promise.
        unsafe { new_ids.get(&*id).inspect(|&&new| *id = new) };
    }
}

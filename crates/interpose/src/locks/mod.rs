//! Locks that were held at the checkpoint.
//!
//! glibc records the kernel's id of the owner in a lock. A lock is put right only where its type is certain: when the
//! program hands it to a lock function, or a thread has it in hand or on its robust list at the restore.

#[cfg(feature = "exports")]
mod exports;
mod in_hand;
mod lock;

use self::lock::Lock;
use crate::raw;

/// The code in which a thread has checked a lock, and has yet to enter libc with it. It must not be saved there.
pub fn entry_code() -> std::ops::Range<usize> {
    #[cfg(feature = "exports")]
    return exports::entries();
    #[cfg(not(feature = "exports"))]
    return 0..0;
}

/// For each thread of a restored process, once all ids are known and before it runs on: puts right the locks that libc
/// or the kernel may look at without passing a wrapper.
pub fn thread_resumed() {
    in_hand::get().into_iter().chain(robust_mutexes()).for_each(|lock| _ = lock.refresh());
}

/// The kernel's `robust_list_head`. Bit 0 of a link marks a priority-inheriting mutex.
#[repr(C)]
struct RobustList {
    first: usize,
    offset_of_word: isize,
}

/// Those that the calling thread holds.
fn robust_mutexes() -> impl Iterator<Item = Lock> {
    const GLIBC_OFFSET: isize = -32;
    /// As far as the kernel follows the list.
    const LIMIT: usize = 2048;
    let (mut head, mut size) = (std::ptr::null::<RobustList>(), 0usize);
    // SAFETY: the kernel writes two words, of which the first is the list that this thread gave it, or null.
    let list = unsafe {
        raw::call(libc::SYS_get_robust_list, [0, &raw mut head as usize, &raw mut size as usize]);
        head.as_ref().filter(|list| list.offset_of_word == GLIBC_OFFSET)
    };
    let entry = move |link: usize| Some(link & !1).filter(|&entry| entry != head as usize && entry != 0);
    // SAFETY: each entry is the link in a mutex that this thread holds.
    let entries =
        std::iter::successors(list.and_then(|it| entry(it.first)), move |&at| entry(unsafe { *(at as *const _) }));
    // SAFETY: as above.
    entries.take(LIMIT).map(|entry| unsafe { Lock::mutex(entry.wrapping_add_signed(GLIBC_OFFSET)) })
}

//! A mutex or read-write lock of glibc's.
//!
//! The same number can be one thread's id in one launch and another's in the next. So a lock is stamped, in bytes that
//! glibc does not use for it, with the launch whose ids it holds. A new lock has 0 there, as has the first launch.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU32};

use crate::ids::table::{Ids, NO_LAUNCH, NOWHERE};
use crate::raw;

/// Offsets. The stamp is a mutex's `__elision`, which only plain ones use, and part of a read-write lock's `__pad4`.
pub const KIND: usize = 16;
pub const STAMP: usize = 22;
pub const OWNER: usize = 8;
const WORD: usize = 0;
const WRITER: usize = 24;

/// Robust and priority-inheriting mutexes have the id in the word that the kernel looks at.
const HAS_ID_IN_WORD: u32 = 0x30;
const IS_RWLOCK: usize = 1;
/// The stamp while a thread changes the ids.
const BUSY: u16 = NO_LAUNCH;

/// The address of a live lock, with its type in bit 0.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Lock(usize);

impl Lock {
    /// # Safety
    /// A mutex that knows its owner must be there for as long as the result is used.
    #[inline(always)]
    pub unsafe fn mutex(address: usize) -> Self {
        Self(address)
    }

    /// # Safety
    /// It must be 0, or the word of a lock that is still there.
    pub unsafe fn from_word(word: usize) -> Option<Self> {
        (word != 0).then_some(Self(word))
    }

    #[inline(always)]
    fn stamp(self) -> &'static AtomicU16 {
        // SAFETY: the lock is live, and the field aligned.
        unsafe { AtomicU16::from_ptr(((self.0 & !IS_RWLOCK) + STAMP) as *mut u16) }
    }

    #[inline(always)]
    fn field(self, offset: usize) -> &'static AtomicU32 {
        // SAFETY: as above.
        unsafe { AtomicU32::from_ptr(((self.0 & !IS_RWLOCK) + offset) as *mut u32) }
    }

    /// Applies `translate` to each id in the lock, and returns whether there was one.
    fn change_ids(self, translate: impl Fn(i32) -> Option<i32>) -> bool {
        // A robust mutex has numbers above all ids for its states.
        let change = |offset: usize, mask: u32| {
            let id = |field: u32| Some((field & mask) as i32).filter(|id| (1..=NOWHERE).contains(id));
            let changed = |field: u32| Some(field & !mask | translate(id(field)?)? as u32);
            let (Ok(former) | Err(former)) = self.field(offset).fetch_update(Relaxed, Relaxed, changed);
            id(former).is_some()
        };
        if self.0 & IS_RWLOCK != 0 {
            return change(WRITER, !0);
        }
        change(OWNER, !0) | (self.field(KIND).load(Relaxed) & HAS_ID_IN_WORD != 0 && change(WORD, libc::FUTEX_TID_MASK))
    }

    /// Gives the lock the ids of the present launch, whose number it returns.
    #[cold]
    pub fn refresh(self) -> u16 {
        loop {
            let (ids, stamp) = (Ids::current(), self.stamp().load(Acquire));
            let replace_stamp = |new| self.stamp().compare_exchange(stamp, new, AcqRel, Acquire).is_ok();
            let is_done = if stamp == ids.launch() || !ids.is_resumed() {
                true
            } else if stamp == BUSY {
                rustix::thread::sched_yield();
                false
            } else if !self.change_ids(|_| None) {
                replace_stamp(ids.launch())
            } else if !ids.history().any(|earlier| earlier.launch() == stamp) {
                // The owner is an older process, which knows that launch.
                true
            } else {
                raw::undisturbed(|| {
                    let is_ours = ids.is_current() && replace_stamp(BUSY);
                    if is_ours {
                        self.change_ids(|id| ids.carry(id, stamp).or_else(|| forget(ids, id)));
                        self.stamp().store(ids.launch(), Release);
                    }
                    is_ours
                })
            };
            if is_done {
                return ids.launch();
            }
        }
    }
}

/// An owner that has ended must not be taken for the thread that has its id now.
fn forget(ids: Ids, id: i32) -> Option<i32> {
    ids.known().any(|it| it.now == Some(id)).then_some(NOWHERE)
}

#[cfg(feature = "exports")]
impl Lock {
    /// The bits of a mutex's kind, of which one is set if its owner matters.
    pub const KNOWS_OWNER: u32 = HAS_ID_IN_WORD | 3;

    /// # Safety
    /// A mutex must be there for as long as the result is used.
    #[inline(always)]
    pub unsafe fn if_it_knows_owner(mutex: usize) -> Option<Self> {
        Some(Self(mutex)).filter(|it| it.field(KIND).load(Relaxed) & Self::KNOWS_OWNER != 0)
    }

    /// # Safety
    /// A read-write lock must be there for as long as the result is used.
    #[inline(always)]
    pub unsafe fn rwlock(address: usize) -> Self {
        Self(address | IS_RWLOCK)
    }

    #[inline(always)]
    pub fn word(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub fn has_stamp(self, launch: u16) -> bool {
        self.stamp().load(Acquire) == launch
    }

    /// For a thread that has got the mutex after waiting through a resume, and may have signed it with its old id.
    pub fn sign_again(self) {
        raw::undisturbed(|| {
            self.refresh();
            let id = crate::ids::own(libc::SYS_gettid);
            self.change_ids(|_| Some(id));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Identity;

    #[test]
    fn an_id_that_two_threads_have_had_is_not_mistaken() {
        const RECURSIVE: u32 = 1;
        let resume = |moves: &[(i32, i32)]| {
            let identity = |&(before, now)| Identity { seen: Ids::current().seen(before), before, now: Some(now) };
            Ids::current().succeed(&Vec::from_iter(moves.iter().map(identity)));
        };
        let owner_after_refresh = |mutex: &mut [u32; 10]| {
            // SAFETY: it is laid out as a mutex.
            unsafe { Lock::mutex(mutex.as_mut_ptr().addr()) }.refresh();
            mutex[2] as i32
        };
        let held_by = |id: u32| [1, 1, id, 1, RECURSIVE, 0, 0, 0, 0, 0];
        let (mut touched, mut untouched, mut abandoned) = (held_by(10), held_by(10), held_by(12));

        resume(&[(10, 11), (11, 12)]);
        assert_eq!([(); 2].map(|()| owner_after_refresh(&mut touched)), [11; 2]);
        assert_eq!(owner_after_refresh(&mut abandoned), NOWHERE);
        resume(&[(11, 20), (12, 10)]);
        assert_eq!([&mut touched, &mut untouched].map(owner_after_refresh), [20; 2]);
    }
}

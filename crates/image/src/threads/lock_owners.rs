//! Finds the locks in which glibc has recorded a thread's id as the owner, and gives them the thread's new id.
//!
//! glibc keeps no list of them, so restored memory is searched. A match needs a saved thread's id with the whole of a held
//! lock around it, 40 or 56 bytes whose layout the ABI fixes. No thread is frozen halfway through changing one.

use serde::{Deserialize, Serialize};

const TID_MASK: u32 = libc::FUTEX_TID_MASK;
/// The offsets of the owner, in words, in a mutex and in a read-write lock.
const MUTEX_OWNER: usize = 2;
const RWLOCK_OWNER: usize = 6;

/// A word whose low 30 bits are the id of a saved thread.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnerWord {
    pub address: usize,
    pub thread: i32,
}

impl OwnerWord {
    /// # Safety
    /// The memory must be restored and its threads frozen.
    pub unsafe fn rewrite(&self, new_id: i32) {
        // SAFETY: the word was found in writable memory.
        let word = unsafe { &mut *(self.address as *mut u32) };
        // Memory that is mapped twice is found twice.
        if *word & TID_MASK == self.thread as u32 {
            *word = *word & !TID_MASK | new_id as u32;
        }
    }
}

pub struct Search {
    /// Sorted.
    threads: Vec<u32>,
}

impl Search {
    /// How many words before and after an owner belong to its lock, at most.
    pub const REACH: usize = 8;

    pub fn new(threads: &[i32]) -> Self {
        let mut threads: Vec<u32> = threads.iter().map(|&id| id as u32).collect();
        threads.sort_unstable();
        Self { threads }
    }

    /// Looks for owners among `words[within]`. `words` will be at `address`, and `within` starts at an even index.
    pub fn scan(&self, words: &[u32], within: std::ops::Range<usize>, address: usize, found: &mut Vec<OwnerWord>) {
        const BLOCK: usize = 64;
        let (Some(&lowest), Some(&highest)) = (self.threads.first(), self.threads.last()) else { return };
        for (block, start) in words[within.clone()].chunks(BLOCK).zip(within.step_by(BLOCK)) {
            // Without a branch, this first look is vectorised.
            if !block.iter().fold(false, |any, word| any | (word.wrapping_sub(lowest) <= highest - lowest)) {
                continue;
            }
            for index in (start..start + block.len()).step_by(2) {
                if self.threads.binary_search(&words[index]).is_ok() {
                    let owner = |at: usize| OwnerWord { address: address + 4 * at, thread: words[index] as i32 };
                    found.extend(owner_words(words, index).into_iter().flatten().map(owner));
                }
            }
        }
    }
}

/// The indices of the words that name the owner, if `words[index]` is the owner of a lock.
fn owner_words(words: &[u32], index: usize) -> [Option<usize>; 2] {
    const RECURSIVE: u32 = 1;
    const ERROR_CHECKING: u32 = 2;
    const ROBUST: u32 = 16;
    const INHERITS_PRIORITY: u32 = 32;
    const SHARED: u32 = 128;
    const NO_ELISION: u32 = 512;
    const PLAUSIBLE_COUNT: u32 = 1 << 16;

    let around = |owner: usize, length: usize| words.get(index.checked_sub(owner)?..index - owner + length);
    if let Some(&[lock, depth @ ..PLAUSIBLE_COUNT, owner, 1..PLAUSIBLE_COUNT, kind, 0, ref links @ ..]) =
        around(MUTEX_OWNER, 10)
    {
        let (kind, is_linked) = (kind & !(SHARED | NO_ELISION), links != [0; 4]);
        if matches!((lock, kind, depth), (1 | 2, RECURSIVE, 1..) | (1 | 2, ERROR_CHECKING, 0)) && !is_linked {
            return [Some(index), None];
        }
        let protocol = kind & !0b11;
        let is_robust = protocol & !INHERITS_PRIORITY == ROBUST;
        if lock & TID_MASK == owner && (if is_linked { is_robust } else { protocol == INHERITS_PRIORITY }) {
            return [Some(index), Some(index - MUTEX_OWNER)];
        }
    }
    match around(RWLOCK_OWNER, 14) {
        // In its write phase, and locked for writing.
        Some(&[readers, ..PLAUSIBLE_COUNT, 1 | 3, 1 | 3, 0, 0, _, 0 | 1, 0, 0, 0, 0, 0..=2, _]) if readers & 3 == 3 => {
            [Some(index), None]
        }
        _ => [None, None],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_in<T>(value: &T) -> usize {
        // SAFETY: the tests pass plain, aligned data.
        let words = unsafe { std::slice::from_raw_parts((&raw const *value).cast(), size_of::<T>() / 4) };
        let mut found = Vec::new();
        Search::new(&[crate::sys::thread_id()]).scan(words, 0..words.len(), 0, &mut found);
        found.len()
    }

    #[test]
    fn only_held_locks_match() {
        let (mut mutex, mut rwlock) = (libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, libc::PTHREAD_RWLOCK_INITIALIZER);
        assert_eq!((found_in(&mutex), found_in(&rwlock)), (0, 0));
        // SAFETY: both are initialised.
        unsafe { assert_eq!(libc::pthread_mutex_lock(&mut mutex) | libc::pthread_rwlock_wrlock(&mut rwlock), 0) };
        assert_eq!((found_in(&mutex), found_in(&rwlock)), (1, 1));
    }

    #[test]
    fn data_that_equals_the_id_does_not_match() {
        let id = crate::sys::thread_id() as u32;
        assert_eq!(found_in(&[id; 64]), 0);
        assert_eq!(found_in(&[1, 1, id, 1, 1, 1, 1, 1, 1, 1]), 0);
        assert_eq!(found_in(&[0, 0, id, 0, 0, 0, id, 0, 0, 0, 0, 0, 0, 0]), 0);
    }
}

//! A map for wrappers: it takes no lock, and never calls `malloc` or gives memory back.
//!
//! Reading a value while it is written can give a mix of both. Each user has a reason why that does not matter.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

const BLOCK: usize = 32;
const FREE: usize = 0;
const RESERVED: usize = usize::MAX;

/// Keys are neither 0 nor `usize::MAX`. Values are plain numbers.
pub struct Table<T> {
    keys: [AtomicUsize; BLOCK],
    values: UnsafeCell<[MaybeUninit<T>; BLOCK]>,
    more: AtomicPtr<Self>,
}

// SAFETY: values are only copied in and out, and one is in place before its key is.
unsafe impl<T: Copy + Send> Sync for Table<T> {}

impl<T: Copy> Table<T> {
    pub const fn new() -> Self {
        let values = UnsafeCell::new([MaybeUninit::uninit(); BLOCK]);
        Self { keys: [const { AtomicUsize::new(FREE) }; BLOCK], values, more: AtomicPtr::new(ptr::null_mut()) }
    }

    pub fn get(&self, key: usize) -> Option<T> {
        // SAFETY: a place with a key has a value.
        self.find(key).map(|(_, value)| unsafe { value.read_volatile() })
    }

    /// False if there is no memory for it.
    pub fn set(&self, key: usize, value: T) -> bool {
        let Some((place, room)) = self.find(key).or_else(|| self.reserve()) else { return false };
        // SAFETY: the room belongs to this key.
        unsafe { room.write_volatile(value) };
        place.store(key, SeqCst);
        true
    }

    pub fn remove(&self, key: usize) {
        self.find(key).inspect(|(place, _)| place.store(FREE, SeqCst));
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, T)> {
        self.places().filter_map(|(place, value)| match place.load(SeqCst) {
            FREE | RESERVED => None,
            // SAFETY: a place with a key has a value.
            key => Some((key, unsafe { value.read_volatile() })),
        })
    }

    fn find(&self, key: usize) -> Option<(&AtomicUsize, *mut T)> {
        self.places().find(|(place, _)| place.load(SeqCst) == key).filter(|_| !matches!(key, FREE | RESERVED))
    }

    fn reserve(&self) -> Option<(&AtomicUsize, *mut T)> {
        loop {
            let mut free = self.places().filter(|(place, _)| place.load(SeqCst) == FREE);
            if let Some(taken) = free.find(|(place, _)| place.compare_exchange(FREE, RESERVED, SeqCst, SeqCst).is_ok())
            {
                return Some(taken);
            }
            let protection = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: it replaces nothing. Zeroes are an empty table.
            let block = unsafe { mmap_anonymous(ptr::null_mut(), size_of::<Self>(), protection, MapFlags::PRIVATE) };
            let block = block.ok()?.cast();
            self.blocks().find(|last| last.more.compare_exchange(ptr::null_mut(), block, SeqCst, SeqCst).is_ok());
        }
    }

    fn blocks(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: a block is never unmapped.
        std::iter::successors(Some(self), |block| unsafe { block.more.load(SeqCst).as_ref() })
    }

    fn places(&self) -> impl Iterator<Item = (&AtomicUsize, *mut T)> {
        self.blocks().flat_map(|block| {
            block.keys.iter().enumerate().map(|(index, key)| (key, block.values.get().cast::<T>().wrapping_add(index)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_under_many_threads_and_uses_free_places_again() {
        let table = Table::<usize>::new();
        std::thread::scope(|scope| {
            for first in [1, 101, 201, 301] {
                let table = &table;
                scope.spawn(move || assert!((first..first + 100).all(|key| table.set(key, 2 * key))));
            }
        });
        assert!((1..=400).all(|key| table.get(key) == Some(2 * key)));
        let blocks = table.blocks().count();
        (1..=200).for_each(|key| table.remove(key));
        assert!((301..=600).all(|key| table.set(key, key)));
        assert_eq!((table.get(1), table.get(301), table.get(FREE)), (None, Some(301), None));
        assert_eq!((table.entries().count(), table.blocks().count()), (400, blocks));
    }
}

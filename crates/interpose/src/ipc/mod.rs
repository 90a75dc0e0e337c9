//! System V's shared memory, semaphores and message queues, whose ids a resume does not change either.
//!
//! No descriptor shows that a process uses one, so the wrappers note each id that passes them.

// Without the wrappers, nothing is noted.
#![cfg_attr(not(feature = "exports"), allow(dead_code))]

#[cfg(feature = "exports")]
mod exports;
mod undo;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use serde::{Deserialize, Serialize};

#[cfg(feature = "exports")]
pub(crate) use self::exports::system_call;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Memory = 1,
    Semaphores,
    Queue,
}

const KINDS: [Kind; 3] = [Kind::Memory, Kind::Semaphores, Kind::Queue];

/// An object's id as the program knows it, and the kernel's in this launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renaming {
    pub kind: Kind,
    pub seen: i32,
    pub real: i32,
}

#[derive(Default)]
struct Table {
    renamings: Vec<Renaming>,
    bequest: String,
}

/// One that is replaced is leaked, since a thread may have been frozen while it read the last.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());
/// A kind and the program's id in each word, or 0. There is room for as many segments as a host usually allows.
static USED: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];
/// The words beyond have never been set.
static USED_LENGTH: AtomicUsize = AtomicUsize::new(0);
static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

fn table() -> Option<&'static Table> {
    // SAFETY: it is null or leaked.
    unsafe { TABLE.load(SeqCst).as_ref() }
}

fn renamings() -> &'static [Renaming] {
    table().map_or(&[], |table| &table.renamings)
}

/// An id that is not in the table stays as it is, unless it is one of the table's results. Then it gets the one that
/// the table has set free, so no two objects ever share an id.
fn translate(kind: Kind, id: i32, pair: fn(&Renaming) -> (i32, i32)) -> i32 {
    let renamings = renamings();
    let pairs = || renamings.iter().filter(|it| it.kind == kind).map(pair);
    let backwards = |&id: &i32| pairs().find(|&(_, to)| to == id).map(|(from, _)| from);
    let freed = || std::iter::successors(Some(id), backwards).last().unwrap_or(id);
    pairs().find(|&(from, _)| from == id).map_or_else(freed, |(_, to)| to)
}

pub fn seen(kind: Kind, real: i32) -> i32 {
    translate(kind, real, |it| (it.real, it.seen))
}

fn real(kind: Kind, seen: i32) -> i32 {
    translate(kind, seen, |it| (it.seen, it.real))
}

fn word(kind: Kind, seen: i32) -> u64 {
    (kind as u64) << 32 | u64::from(seen as u32)
}

fn used() -> &'static [AtomicU64] {
    &USED[..USED_LENGTH.load(SeqCst)]
}

fn note(kind: Kind, seen: i32) {
    let word = word(kind, seen);
    if seen < 0 || used().iter().any(|slot| slot.load(SeqCst) == word) {
        return;
    }
    let take = |(index, slot): (usize, &AtomicU64)| {
        USED_LENGTH.fetch_max(index + 1, SeqCst);
        slot.compare_exchange(0, word, SeqCst, SeqCst).is_ok()
    };
    if !USED.iter().enumerate().any(take) {
        HAS_OVERFLOWED.store(true, SeqCst);
    }
}

fn forget(kind: Kind, seen: i32) {
    used().iter().filter(|slot| slot.load(SeqCst) == word(kind, seen)).for_each(|slot| slot.store(0, SeqCst));
}

/// The kernel's ids of the objects that this process has used, and that may still exist. `None` if they were too many.
pub fn in_use() -> Option<Vec<(Kind, i32)>> {
    let object = |slot: &AtomicU64| {
        let (word, kind) = (slot.load(SeqCst), |word: u64| KINDS.into_iter().find(|&it| it as u64 == word >> 32));
        kind(word).map(|kind| (kind, real(kind, word as i32)))
    };
    (!HAS_OVERFLOWED.load(SeqCst)).then(|| used().iter().filter_map(object).collect())
}

/// In a restored process that is still frozen, once the objects have their saved state.
pub fn resume(renamings: &[Renaming]) {
    if renamings != self::renamings() {
        install(renamings.to_vec());
    }
    // What had been removed by the checkpoint must not be taken for a stranger's object of this host.
    let is_saved = |slot: &&AtomicU64| renamings.iter().any(|it| word(it.kind, it.seen) == slot.load(SeqCst));
    used().iter().filter(|slot| !is_saved(slot)).for_each(|slot| slot.store(0, SeqCst));
    undo::register_all();
}

fn install(renamings: Vec<Renaming>) {
    let bequest = renamings.iter().map(|it| format!("{} {} {} ", it.kind as u8, it.seen, it.real)).collect();
    TABLE.store(Box::leak(Box::new(Table { renamings, bequest })), SeqCst);
}

/// What a program that this process executes has to [`inherit`].
pub fn bequest() -> &'static [u8] {
    table().map_or(b"", |table| table.bequest.as_bytes())
}

pub fn inherit(bequest: &[u8]) {
    let numbers: Vec<i32> = String::from_utf8_lossy(bequest).split(' ').map_while(|it| it.parse().ok()).collect();
    let renaming = |&[kind, seen, real]: &[i32; 3]| {
        Some(Renaming { kind: KINDS.into_iter().find(|&it| it as i32 == kind)?, seen, real })
    };
    if !numbers.is_empty() {
        install(numbers.as_chunks().0.iter().filter_map(renaming).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_objects_share_an_id() {
        inherit(b"2 5 6 2 6 9 2 3 3 1 9 1 ");
        let seen_ids: Vec<_> = (0..12).map(|id| seen(Kind::Semaphores, id)).collect();
        assert_eq!(seen_ids, [0, 1, 2, 3, 4, 9, 5, 7, 8, 6, 10, 11]);
        assert!((0..12).all(|id| real(Kind::Semaphores, seen_ids[id as usize]) == id));
        assert_eq!((real(Kind::Memory, 9), real(Kind::Queue, 9)), (1, 9));
    }
}

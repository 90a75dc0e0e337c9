//! What `SEM_UNDO` will give back when this process ends. The kernel does not show it, so it is counted here.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64};

use super::{HAS_OVERFLOWED, Kind};
use crate::{ids, raw};

/// The program's id of a set and a semaphore's number, plus one; and the sum of the operations on it.
static SUMS: [(AtomicU64, AtomicI32); 256] = [const { (AtomicU64::new(0), AtomicI32::new(0)) }; 256];
/// A forked child owes nothing.
static DEBTOR: AtomicI32 = AtomicI32::new(0);

fn sums() -> &'static [(AtomicU64, AtomicI32)] {
    let own = ids::seen(ids::own(libc::SYS_getpid));
    if DEBTOR.swap(own, SeqCst) != own {
        SUMS.iter().for_each(|(_, sum)| sum.store(0, SeqCst));
    }
    &SUMS
}

fn key(set: i32, number: u16) -> u64 {
    (u64::from(set as u32) << 16 | u64::from(number)) + 1
}

pub fn count(set: i32, number: u16, operation: i16) {
    let key = key(set, number);
    let is_its =
        |slot: &AtomicU64| slot.compare_exchange(0, key, SeqCst, SeqCst).unwrap_or_else(|other| other ^ key) == 0;
    match sums().iter().find(|(slot, _)| is_its(slot)) {
        Some((_, sum)) => drop(sum.fetch_add(operation.into(), SeqCst)),
        None => HAS_OVERFLOWED.store(true, SeqCst),
    }
}

/// Setting a semaphore clears its sums.
pub fn clear(set: i32, numbers: std::ops::RangeInclusive<u16>) {
    let keys = key(set, *numbers.start())..=key(set, *numbers.end());
    SUMS.iter().filter(|(slot, _)| keys.contains(&slot.load(SeqCst))).for_each(|(_, sum)| sum.store(0, SeqCst));
}

/// Tells the kernel of a sum, with two operations that leave the value as it is.
pub fn register(set: i32, number: u16, sum: i16) {
    let undone = libc::sembuf { sem_num: number, sem_op: sum, sem_flg: (libc::SEM_UNDO | libc::IPC_NOWAIT) as i16 };
    let opposite = libc::sembuf { sem_op: sum.wrapping_neg(), sem_flg: libc::IPC_NOWAIT as i16, ..undone };
    let operations = if sum > 0 { [undone, opposite] } else { [opposite, undone] };
    // SAFETY: the kernel reads two operations. It fails for a set that is gone.
    unsafe {
        raw::call(libc::SYS_semop, [super::real(Kind::Semaphores, set) as usize, operations.as_ptr() as usize, 2])
    };
}

/// In a restored process, which has its id back.
pub fn register_all() {
    for (slot, sum) in sums().iter().filter(|(_, sum)| sum.load(SeqCst) != 0) {
        let key = slot.load(SeqCst) - 1;
        register((key >> 16) as i32, key as u16, sum.load(SeqCst) as i16);
    }
}

//! Freed communicators leave nothing behind: not in memory, and not in the next drain.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stillpoint_kvdb::{Command, Kvdb, Memory};
use stillpoint_protocol::{Gid, Ledger, Participant, Rounds, Step, WorldRank};

const SIZE: u32 = 1024;
const MOST_ALIVE: usize = 64;

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES_IN_USE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES_IN_USE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The batches of a drain in which this rank is alone.
fn batches_of_a_drain(ledger: &Ledger) -> Vec<Vec<Command>> {
    let participant = Participant { namespace: "drain", rank: WorldRank(0), size: 1, timeout: Duration::MAX };
    let (mut store, mut batches) = (Memory::new(), Vec::new());
    let mut rounds = Rounds::begin(ledger, &participant, Duration::ZERO);
    loop {
        match rounds.step(Duration::ZERO) {
            Step::Exchange(batch) => {
                rounds.receive(store.execute(&batch));
                batches.push(batch);
            }
            Step::Done(Ok(_)) => break ledger.end_drain(),
            step => panic!("{step:?}"),
        }
    }
    batches
}

#[test]
fn a_million_communicators_leave_nothing_behind() {
    let ledger = Ledger::new();
    let caller = ledger.add_caller();
    let first_drain = batches_of_a_drain(&ledger);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut alive = VecDeque::with_capacity(MOST_ALIVE);
    let (before, mut peak) = (BYTES_IN_USE.load(Relaxed), 0);
    for made in 0..1_000_000 {
        alive.push_back(ledger.register(Gid::new(made, SIZE, WorldRank(rng.u32(..SIZE))), rng.u32(1..=SIZE)));
        peak = peak.max(BYTES_IN_USE.load(Relaxed).saturating_sub(before));
        if alive.len() == MOST_ALIVE {
            let clock = alive.swap_remove_back(rng.usize(..MOST_ALIVE)).unwrap();
            assert!(ledger.try_begin(&caller, Some(&clock)));
            ledger.release(&clock);
            caller.end();
        }
    }
    println!("at most {peak} bytes for {MOST_ALIVE} live communicators");
    assert!(peak <= 256 * MOST_ALIVE, "{peak} bytes");

    alive.iter().for_each(|clock| ledger.release(clock));
    assert_eq!(ledger.clocks(), 0);
    assert_eq!(batches_of_a_drain(&ledger), first_drain);
}

//! What the program and its signal handlers tell the checkpoint thread.
//!
//! These run outside the MPI gate. No thread is frozen while it holds `FENCES`, so none is caught
//! about to ring a descriptor that a restored process no longer has.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stillpoint_protocol::Ledger;

use crate::alarm::WAKE;

/// How often a thread that waits to enter a fence asks again.
const PARKED_PERIOD: Duration = Duration::from_micros(200);

static WISHES: AtomicU8 = AtomicU8::new(0);
static ENDING: AtomicBool = AtomicBool::new(false);
static FENCES: Mutex<Fences> = Mutex::new(Fences { depth: 0, ledger: None });

/// In order of strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Wish {
    Checkpoint = 1,
    Stop = 2,
}

pub struct Fences {
    /// Counted here too, since fences can be entered before `MPI_Init` has given us the ledger.
    depth: u64,
    ledger: Option<&'static Ledger>,
}

/// Asks for a checkpoint, and returns without waiting: this rank may have to run on before there can
/// be one. Returns false before `MPI_Init` and after `MPI_Finalize`.
pub fn request(stop: bool) -> bool {
    let fences = exclude_freezing();
    let is_possible = fences.ledger.is_some() && !is_ending();
    if is_possible {
        wish(if stop { Wish::Stop } else { Wish::Checkpoint });
    }
    is_possible
}

/// No checkpoint is taken until the matching [`fence_leave`]. Waits for one that has all but begun.
pub fn fence_enter() {
    while !exclude_freezing().try_enter() {
        std::thread::sleep(PARKED_PERIOD);
    }
}

pub fn fence_leave() {
    let mut fences = exclude_freezing();
    if fences.depth == 0 {
        return tracing::warn!("the program left a fence that it had not entered");
    }
    fences.depth -= 1;
    if let Some(ledger) = fences.ledger {
        ledger.leave_fence();
    }
}

impl Fences {
    fn try_enter(&mut self) -> bool {
        let has_entered = self.ledger.is_none_or(Ledger::try_enter_fence);
        self.depth += u64::from(has_entered);
        has_entered
    }
}

pub fn exclude_freezing() -> MutexGuard<'static, Fences> {
    FENCES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts to take requests, and honours the fences that were entered before `MPI_Init`.
pub fn open(ledger: &'static Ledger) {
    let mut fences = exclude_freezing();
    for _ in 0..fences.depth {
        assert!(ledger.try_enter_fence(), "no drain has begun yet");
    }
    fences.ledger = Some(ledger);
}

/// Async-signal-safe.
pub fn wish(wish: Wish) {
    WISHES.fetch_max(wish as u8, Ordering::SeqCst);
    WAKE.ring();
}

pub fn take_wish() -> Option<Wish> {
    WAKE.silence();
    let strongest = WISHES.swap(0, Ordering::SeqCst);
    [Wish::Checkpoint, Wish::Stop].into_iter().find(|&wish| wish as u8 == strongest)
}

pub fn end() {
    let _fences = exclude_freezing();
    ENDING.store(true, Ordering::SeqCst);
    WAKE.ring();
}

pub fn is_ending() -> bool {
    ENDING.load(Ordering::SeqCst)
}

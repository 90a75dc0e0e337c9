//! The calls that stand-ins have made void, and that this rank has to make again outside their own wrappers.

use super::blocking::wait_in_engine;
use super::input;
use super::nonblocking::{self, Pending};
use super::scratch::Scratch;
use super::turn::{self, Turn};
use crate::error::Result;
use crate::gate::thread::LEDGER;
use crate::gate::{self, Backoff, Gated, Inside, gated};
use crate::messaging::{orphans, wait};
use crate::seqnum::section;
use crate::virtual_id::request::{Work, status_of};
use crate::virtual_id::{Comm, Object, Ref, Request};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use stillpoint_protocol::stand_in::Entry;

pub(super) enum Repeat {
    /// A nonblocking one that the program has not completed.
    Pending(Ref<Request>),
    /// A reduction that it has left.
    Left(Ref<Comm>, Entry),
}

/// By their serial numbers.
static REPEATS: Gated<RefCell<BTreeMap<u64, Repeat>>> = gated!(RefCell::new(BTreeMap::new()));
/// The nonblocking repetitions of reductions that were left. The program has no reason to drive them.
static UNATTENDED: Gated<RefCell<Vec<Ref<Request>>>> = gated!(RefCell::new(Vec::new()));
static NEEDS_TENDING: AtomicBool = AtomicBool::new(false);

pub(super) fn add(gate: Inside, serial: u64, repeat: Repeat) {
    NEEDS_TENDING.fetch_or(repeat.is_unattended(), Relaxed);
    REPEATS[gate].borrow_mut().insert(serial, repeat);
    gate::owe(gate, make_all);
}

fn make_all(gate: Inside) {
    let mut backoff = Backoff::long();
    while let Some(comm) = next_comm(gate, |_| true) {
        match turn::try_take(&comm) {
            Some(turn) => make_next(gate, turn, || gate.thread().caller.end()),
            None => section::idle(gate, &mut backoff),
        }
    }
    LEDGER.unpark(&gate.thread().caller);
}

/// For the checkpoint thread, as it ends a pause: the program may not call MPI for a long time.
pub fn start_nonblocking(gate: Inside) {
    while let Some(comm) = next_comm(gate, Repeat::is_for_any_thread) {
        make_next(gate, turn::take_as_closer(&comm), || ());
    }
}

pub fn needs_tending() -> bool {
    NEEDS_TENDING.load(Relaxed)
}

/// For the checkpoint thread, with the gate closed.
pub fn tend(gate: Inside) {
    start_nonblocking(gate);
    let mut unattended = UNATTENDED[gate].take();
    (0..Backoff::EAGER_POLLS).for_each(|_| wait::drive_engine(gate));
    unattended.retain(|request| request.poll().is_none());
    NEEDS_TENDING.store(!unattended.is_empty() || REPEATS[gate].borrow().values().any(Repeat::is_unattended), Relaxed);
    UNATTENDED[gate].replace(unattended);
}

fn next_comm(gate: Inside, is_wanted: fn(&Repeat) -> bool) -> Option<Ref<Comm>> {
    match REPEATS[gate].borrow().values().next().filter(|&repeat| is_wanted(repeat))? {
        Repeat::Pending(request) => Some(Pending::of(request)?.comm.clone()),
        Repeat::Left(comm, _) => Some(comm.clone()),
    }
}

fn make_next(gate: Inside, turn: Turn, end_section: impl FnOnce()) {
    let Some((serial, repeat)) = REPEATS[gate].borrow_mut().pop_first() else { return };
    let has_section = matches!(turn, Turn::Begun);
    match repeat {
        Repeat::Pending(request) => {
            nonblocking::begin(&request, turn).unwrap_or_else(|error| request.finish(status_of(Err(error))));
        }
        Repeat::Left(comm, entry) if entry.shape.is_blocking => return make_blocking(comm, entry),
        Repeat::Left(comm, entry) => {
            let scratch = with_input(&comm, &entry).expect(ACCEPTED);
            let call = scratch.call;
            // SAFETY: the request keeps this closure.
            let start = move |comm: &Object<Comm>, request: &mut _| unsafe { scratch.issue(gate, comm, Some(request)) };
            let request = nonblocking::prepare(&comm, call, serial, false, Box::new(start));
            nonblocking::begin(&request, turn).expect(ACCEPTED);
            UNATTENDED[gate].borrow_mut().push(request.clone());
            orphans::adopt(request);
        }
    }
    if has_section {
        end_section();
    }
}

const ACCEPTED: &str = "the engine has accepted this reduction before";

/// It keeps the gate's lock, since no other thread knows that the communicator is in use.
fn make_blocking(comm: Ref<Comm>, entry: Entry) {
    let scratch = with_input(&comm, &entry).expect(ACCEPTED);
    // SAFETY: there is no request.
    let (result, fate) = wait_in_engine(&comm, &|| scratch.call, |way| unsafe { scratch.issue(way, &comm, None) });
    result.expect(ACCEPTED);
    match fate {
        Some(_void) => add(comm.gate(), entry.serial, Repeat::Left(comm, entry)),
        None => comm.backlog.remember(Entry { number: comm.count(), ..entry }),
    }
}

fn with_input(comm: &Object<Comm>, entry: &Entry) -> Result<Scratch> {
    let scratch = Scratch::new(comm, &entry.shape)?;
    // SAFETY: the memory is ours.
    unsafe { input::restore(comm, &scratch.call, &entry.input) }.map(|()| scratch)
}

impl Repeat {
    fn is_unattended(&self) -> bool {
        matches!(self, Self::Left(_, entry) if !entry.shape.is_blocking)
    }

    fn is_for_any_thread(&self) -> bool {
        match self {
            Self::Pending(request) => matches!(request.work, Work::Collective { calls_program: false, .. }),
            Self::Left(_, entry) => !entry.shape.is_blocking,
        }
    }
}

//! The checkpoint thread's view of a rank while the gate is held: its unfinished collectives, and its clocks.

use super::blocking::Waiter;
use super::call::Call;
use super::nonblocking::Pending;
use crate::abi;
use crate::gate::{self, Engagement, Gated, Inside, gated};
use crate::job::JOB;
use crate::messaging::wait;
use crate::virtual_id::{Comm, Kind, Object, Ref, Request};
use std::cell::{Cell, RefCell};
use stillpoint_protocol::Gid;
use stillpoint_protocol::stand_in::Operation;

pub use super::offer::offer;
pub use super::orders::{carry_out, prepare};

static ENGAGEMENTS: Gated<RefCell<Vec<Engagement>>> = gated!(RefCell::new(Vec::new()));
/// Whether driving the engine could call the program, whose threads are not frozen.
static CALLS_PROGRAM: Gated<Cell<bool>> = gated!(Cell::new(false));

/// A collective that has begun in the engine, and whose end the program has not seen.
pub(super) enum Unfinished {
    Blocking(Engagement),
    Nonblocking(Ref<Request>),
}

pub fn begin(gate: Inside, engagements: Vec<Engagement>) {
    ENGAGEMENTS[gate].replace(engagements);
    CALLS_PROGRAM[gate].set(unfinished(gate).iter().any(|it| it.calls_program(gate)));
}

pub fn end(gate: Inside) {
    ENGAGEMENTS[gate].take();
    prepare(gate, &[]);
}

/// Those with a clock that others share.
pub(super) fn communicators(gate: Inside) -> impl Iterator<Item = Ref<Comm>> {
    Comm::objects(gate).filter(|comm| comm.clock().is_some() && !comm.is_freed.get() && comm.shape.size() > 1)
}

pub fn counts(gate: Inside) -> Vec<(Gid, u64)> {
    communicators(gate).map(|comm| (comm.gid(), comm.count())).collect()
}

/// Drives the engine for the others' sake, unless a thread in it does.
pub fn progress(gate: Inside) {
    let is_free = ENGAGEMENTS[gate].borrow().iter().all(Engagement::has_returned);
    if is_free && (!CALLS_PROGRAM[gate].get() || gate::are_callbacks_muted()) {
        wait::drive_engine(gate);
    }
}

pub(super) fn engine_takes_many_threads(gate: Inside) -> bool {
    JOB[gate].engine_level.get() == abi::THREAD_MULTIPLE
}

/// Leaves out those that have a fate already.
pub(super) fn unfinished(gate: Inside) -> Vec<Unfinished> {
    let has_no_fate = |&engagement: &Engagement| {
        let fate = &waiter(&engagement).fate;
        fate.take().map(|it| fate.set(Some(it))).is_none()
    };
    let blocking = Vec::from_iter(ENGAGEMENTS[gate].borrow().iter().copied().filter(has_no_fate));
    let nonblocking = Request::objects(gate).filter(|it| it.is_in_engine() && Pending::of(it).is_some());
    blocking.into_iter().map(Unfinished::Blocking).chain(nonblocking.map(Unfinished::Nonblocking)).collect()
}

pub(super) fn waiter(engagement: &Engagement) -> &Waiter<'_> {
    // SAFETY: only `wait_in_engine` engages. Its thread stays there, and leaves gated state alone, until the hold ends.
    unsafe { &*engagement.call().cast() }
}

impl Unfinished {
    pub fn pending(request: &Request) -> &Pending {
        Pending::of(request).expect("`unfinished` has looked")
    }

    pub fn comm(&self) -> &Object<Comm> {
        match self {
            Self::Blocking(engagement) => waiter(engagement).comm,
            Self::Nonblocking(request) => &Self::pending(request).comm,
        }
    }

    pub fn call(&self) -> Call {
        match self {
            Self::Blocking(engagement) => (waiter(engagement).call)(),
            Self::Nonblocking(request) => Self::pending(request).call,
        }
    }

    /// Nothing can follow a blocking call on its communicator.
    pub fn number(&self) -> u64 {
        match self {
            Self::Blocking(_) => self.comm().count(),
            Self::Nonblocking(request) => Self::pending(request).number.get(),
        }
    }

    pub fn has_thread_in_engine(&self) -> bool {
        matches!(self, Self::Blocking(engagement) if !engagement.has_returned())
    }

    pub fn calls_program(&self, gate: Inside) -> bool {
        let is_running = self.has_thread_in_engine() || matches!(self, Self::Nonblocking(_));
        is_running && matches!(self.call().operation(gate), Some(Operation::Own { .. }))
    }
}

//! `MPI_Comm_idup`. Until the new communicator's gid has arrived, its rank has not reached its targets.
//!
//! An intercommunicator's gid comes as a message from one of its leaders. No single nonblocking collective reaches both
//! groups, and MPICH can livelock if a merged communicator is duplicated alongside.

use super::control;
use crate::abi::{Real, Status};
use crate::engine::real;
use crate::error::{Error, Result};
use crate::gate::Gated;
use crate::thread::LEDGER;
use crate::virtual_id::comm::{proposed_gid, return_errors};
use crate::virtual_id::request::{self, Operation, status_of};
use crate::virtual_id::{Comm, Datatype, Object, Ref, Request};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use stillpoint_protocol::{Clock, Gid};

static PENDING: Gated<RefCell<Vec<Ref<Request>>>> = Gated(RefCell::new(Vec::new()));
/// For the checkpoint thread, which asks from outside the gate.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// The parent's gid and count, which tell one duplication from any other.
type Occasion = (Gid, u64);

/// Gids that came while another was looked for.
static ARRIVED: Gated<RefCell<BTreeMap<Occasion, i64>>> = Gated(RefCell::new(BTreeMap::new()));

struct Duplication {
    _parent: Ref<Comm>,
    new: Ref<Comm>,
    /// Boxed, since the engine writes to it.
    gid: Box<Cell<i64>>,
    /// Until an intercommunicator's gid has come.
    awaited: Cell<Option<Occasion>>,
    steps: RefCell<Vec<Real>>,
    result: Cell<Result<()>>,
}

/// Starts to duplicate `parent` into `new`, inside a critical section on `parent`.
pub fn start(parent: &'static Object<Comm>, new: Ref<Comm>) -> Result<Ref<Request>> {
    let (gid, awaited) = (Box::new(Cell::new(proposed_gid(&parent.shape))), Cell::new(None));
    let duplication = Duplication {
        _parent: parent.share(),
        new,
        gid,
        awaited,
        steps: RefCell::default(),
        result: Cell::new(Ok(())),
    };
    let (new, gid, int64) =
        (duplication.new.engine.as_ptr() as usize, duplication.gid.as_ptr() as usize, Datatype::int64());
    duplication.step(|request| real::Comm_idup(parent, new, request));
    duplication.result.get()?;
    match &parent.shape.remote {
        None => duplication.step(|request| real::Ibcast(gid, 1, int64, 0, parent, request)),
        Some(remote) => {
            let (local, occasion) = (&parent.shape.local, (parent.gid(), parent.clock().map_or(0, Clock::count)));
            duplication.awaited.set(Some(occasion));
            if parent.rank == 0 && local.get(0) < remote.get(0) {
                let tell = |member| control::send(member, control::GID, &(occasion, duplication.gid.get()));
                duplication.record(local.iter().chain(remote.iter()).try_for_each(tell));
            }
        }
    }
    LEDGER.hold();
    UNFINISHED.fetch_add(1, SeqCst);
    let request = Request::own(parent.handle(), duplication);
    PENDING.borrow_mut().retain(|request| request.outcome().is_none());
    PENDING.borrow_mut().push(request.clone());
    Ok(request)
}

pub fn any_unfinished() -> bool {
    UNFINISHED.load(SeqCst) != 0
}

/// A drain cannot end while one is pending, whatever the program is waiting for.
pub fn poll_all() {
    let mut pending = PENDING.take();
    pending.retain(|request| request.poll().is_none());
    PENDING.borrow_mut().append(&mut pending);
}

impl Duplication {
    fn step(&self, start: impl FnOnce(&mut Real) -> Result<()>) {
        let mut request = Real::default();
        self.record(start(&mut request).map(|()| self.steps.borrow_mut().push(request)));
    }

    fn record(&self, result: Result<()>) {
        self.result.set(self.result.get().and(result));
    }

    fn has_gid(&self) -> bool {
        let Some(occasion) = self.awaited.get() else { return true };
        ARRIVED
            .borrow_mut()
            .extend(std::iter::from_fn(|| control::try_receive::<(Occasion, i64)>(None, control::GID).ok()?));
        let gid = ARRIVED.borrow_mut().remove(&occasion);
        gid.inspect(|&gid| self.gid.set(gid)).inspect(|_| self.awaited.set(None)).is_some()
    }

    fn register(&self) -> Result<()> {
        return_errors(self.new.engine.get())?;
        self.new.register(Gid(self.gid.get() as u64));
        Ok(())
    }
}

impl Operation for Duplication {
    fn poll(&self) -> Option<Status> {
        let finish = |step: &mut Real| request::test(step).map(|status| self.record(Error::check(status.error)));
        self.steps.borrow_mut().retain_mut(|step| finish(step).is_none());
        (self.steps.borrow().is_empty() && self.has_gid()).then(|| {
            let result = self.result.get().and_then(|()| self.register());
            LEDGER.unhold();
            UNFINISHED.fetch_sub(1, SeqCst);
            status_of(result)
        })
    }
}

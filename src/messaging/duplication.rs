//! `MPI_Comm_idup`. Until the new communicator's gid has arrived, its rank has not reached its targets.

use crate::abi::{self, Real, Status};
use crate::engine::real;
use crate::error::{Error, Result};
use crate::gate::Gated;
use crate::thread::LEDGER;
use crate::virtual_id::comm::{proposed_gid, return_errors};
use crate::virtual_id::request::{self, Operation, status_of};
use crate::virtual_id::{Comm, Datatype, Kind, Object, Op, Ref, Request};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use stillpoint_protocol::Gid;

static PENDING: Gated<RefCell<Vec<Ref<Request>>>> = Gated(RefCell::new(Vec::new()));
/// For the checkpoint thread, which asks from outside the gate.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

struct Duplication {
    _parent: Ref<Comm>,
    new: Ref<Comm>,
    /// Boxed, since the engine writes to them.
    gid: Box<Cell<i64>>,
    merged: Box<Cell<Real>>,
    steps: RefCell<Vec<Real>>,
    result: Cell<Result<()>>,
}

/// Starts to duplicate `parent` into `new`, inside a critical section on `parent`.
pub fn start(parent: &'static Object<Comm>, new: Ref<Comm>) -> Result<Ref<Request>> {
    let (gid, merged) = (Box::new(Cell::new(proposed_gid(&parent.shape))), Box::default());
    let duplication =
        Duplication { _parent: parent.share(), new, gid, merged, steps: RefCell::default(), result: Cell::new(Ok(())) };
    let (new, gid, int64) =
        (duplication.new.engine.as_ptr() as usize, duplication.gid.as_ptr() as usize, Datatype::int64());
    duplication.step(|request| real::Comm_idup(parent, new, request));
    duplication.result.get()?;
    match parent.merged.get() {
        None => duplication.step(|request| real::Ibcast(gid, 1, int64, 0, parent, request)),
        Some(merged) => {
            let minimum = Op::predefined(abi::op::MIN);
            duplication.step(|request| real::Comm_idup(merged, duplication.merged.as_ptr() as usize, request));
            duplication.step(|request| real::Iallreduce(abi::IN_PLACE, gid, 1, int64, minimum, merged, request));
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

    fn register(&self) -> Result<()> {
        return_errors(self.new.engine.get())?;
        self.new.merged.set(self.new.shape.remote.as_ref().map(|_| self.merged.get()));
        self.new.register(Gid(self.gid.get() as u64));
        Ok(())
    }
}

impl Operation for Duplication {
    fn poll(&self) -> Option<Status> {
        let finish = |step: &mut Real| request::test(step).map(|status| self.record(Error::check(status.error)));
        self.steps.borrow_mut().retain_mut(|step| finish(step).is_none());
        self.steps.borrow().is_empty().then(|| {
            let result = self.result.get().and_then(|()| self.register());
            LEDGER.unhold();
            UNFINISHED.fetch_sub(1, SeqCst);
            status_of(result)
        })
    }
}

//! Nonblocking accesses. A drain completes them.
//!
//! ROMIO starts each step of a collective access when it is tested, and all members must start their steps in one order.
//! So the engine has one collective of a file at a time, and the later ones wait in `File::collectives`.

use crate::abi::{Handle, Real, Status, Word};
use crate::error::Result;
use crate::gate;
use crate::messaging::wait;
use crate::seqnum::section;
use crate::virtual_id::request::{self, Operation, status_of};
use crate::virtual_id::{Datatype, File, Kind, Object, Ref, Request};
use std::cell::Cell;

/// Gets the engine's handle of the file, and must only read descriptors.
pub trait Start: FnOnce(Word, &mut Real) -> Result<()> + 'static {}
impl<F: FnOnce(Word, &mut Real) -> Result<()> + 'static> Start for F {}

struct Transfer {
    /// Until it has its turn.
    start: Cell<Option<Box<dyn Start>>>,
    engine: Cell<Option<Real>>,
    status: Cell<Option<Status>>,
    file: Handle,
    is_collective: bool,
    _datatype: Ref<Datatype>,
}

pub fn begin(
    file: &Object<File>,
    is_collective: bool,
    datatype: &'static Object<Datatype>,
    start: impl Start,
) -> Result<Ref<Request>> {
    let transfer = Transfer {
        start: Cell::new(None),
        engine: Cell::new(None),
        status: Cell::new(None),
        file: file.handle(),
        is_collective,
        _datatype: datatype.share(),
    };
    if !is_collective {
        return transfer.start_in_engine(file, start).map(|()| Request::own(file.handle(), transfer));
    }
    section::run(file.clock(), || {
        if file.collectives.borrow().is_empty() {
            transfer.start_in_engine(file, start)?;
        } else {
            transfer.start.set(Some(Box::new(start)));
        }
        let request = Request::own(file.handle(), transfer);
        file.collectives.borrow_mut().push_back(request.clone());
        Ok(request)
    })
}

/// The critical section of a blocking collective on the file, which comes after the nonblocking ones.
pub fn in_turn<R>(file: &File, work: impl FnOnce() -> R) -> R {
    let newest = file.collectives.borrow().back().cloned();
    if let Some(newest) = newest {
        wait::for_request(&newest);
    }
    section::run(file.clock(), work)
}

impl Transfer {
    fn start_in_engine(&self, file: &File, start: impl Start) -> Result<()> {
        let mut engine = Request::engine_null();
        gate::unlocked(|| start(file.real.get(), &mut engine)).map(|()| self.engine.set(Some(engine)))
    }

    /// Without a request of the engine's and without `start`, it is being started by another thread.
    fn test(&self) -> Option<Status> {
        if let Some(start) = self.start.take()
            && let Err(error) = File::find(self.file).and_then(|file| self.start_in_engine(file, start))
        {
            self.status.set(Some(status_of(Err(error))));
        }
        if self.status.get().is_none() {
            let mut engine = self.engine.get()?;
            self.status.set(request::test(&mut engine));
            self.engine.set(Some(engine));
        }
        self.status.get()
    }
}

impl Operation for Transfer {
    fn poll(&self) -> Option<Status> {
        let Some(file) = File::find(self.file).ok().filter(|_| self.is_collective) else { return self.test() };
        while self.status.get().is_none() {
            let Some(oldest) = file.collectives.borrow().front().cloned() else { return self.test() };
            oldest.operation::<Self>()?.test()?;
            file.collectives.borrow_mut().pop_front();
        }
        self.status.get()
    }

    fn settle(&self) -> Result<bool> {
        Ok(self.poll().is_some())
    }
}

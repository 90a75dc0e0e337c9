//! Polls many requests in one call into the engine.

use crate::abi::{self, Handle, Real, Status};
use crate::argument::{Pointer, Statuses};
use crate::error::Error;
use crate::gate::{self, Backoff, Gated};
use crate::job::JOB;
use crate::libmpi::real;
use crate::virtual_id::request::{Work, status_of};
use crate::virtual_id::{Kind, Object, Request};
use std::cell::Cell;

#[derive(Default)]
struct Batch {
    requests: Vec<&'static Object<Request>>,
    engine: Vec<Real>,
    indices: Vec<i32>,
    statuses: Vec<Status>,
}

const FEW: usize = 4;
/// Among more requests than this, MPICH 4.0's `MPI_Testall` can fail an assertion on any but messages.
const MOST_OF_ANY_KIND: usize = 64;

/// Kept between calls, so that they do not allocate.
static SPARE: Gated<Cell<Option<Box<Batch>>>> = Gated(Cell::new(None));

/// Gives an outcome to those that are complete.
pub fn poll(requests: impl Iterator<Item = &'static Object<Request>>) {
    let mut batch = SPARE.take().unwrap_or_default();
    batch.requests.clear();
    batch.engine.clear();
    for request in requests.map(Object::started) {
        if request.is_in_engine() {
            batch.requests.push(request);
        } else {
            request.poll();
        }
    }
    // Polling one of our own operations can have completed a request that was gathered before.
    batch.requests.retain(|request| request.is_in_engine());
    batch.engine.extend(batch.requests.iter().map(|request| request.engine.get()));
    if !batch.requests.is_empty() {
        batch.test_some();
    }
    SPARE.set(Some(batch));
}

/// The usual `MPI_Waitall`: of plain requests that soon complete. Frees them and returns true, or leaves the wait to the
/// caller.
#[inline(always)]
pub fn complete_all(handles: Pointer<Handle>, length: usize, statuses: Statuses) -> bool {
    let mut batch = SPARE.take().unwrap_or_default();
    let is_done = batch.complete_all(handles, length, statuses).is_some();
    SPARE.set(Some(batch));
    is_done
}

impl Batch {
    #[inline(always)]
    fn complete_all(&mut self, handles: Pointer<Handle>, length: usize, statuses: Statuses) -> Option<()> {
        let (null, mut receipts, mut is_done) = (Request::null(), 0, 0i32);
        let mut last_receive = None;
        self.engine.resize(length, Real::default());
        for (&handle, engine) in handles.slice(length).ok()?.iter().zip(&mut self.engine) {
            *engine = if handle == null {
                Request::engine_null()
            } else {
                let request = Request::find(handle).ok()?;
                if request.plain_receipts()? != 0 {
                    (receipts, last_receive) = (receipts + 1, Some(request.engine.get()));
                } else if !crate::libmpi::vendor::is_open_mpi()
                    && length > MOST_OF_ANY_KIND
                    && !matches!(request.work, Work::Send { .. })
                {
                    return None;
                }
                request.engine.get()
            };
        }
        // Asking about one request is far cheaper than about all, and this one is likely to complete last.
        if let Some(last) = last_receive.filter(|_| length > FEW) {
            let is_pending = |_: &u32| {
                let asked = real::Request_get_status(last, &mut is_done, abi::STATUS_IGNORE);
                asked.is_ok() && is_done == 0 && !gate::needs_attention()
            };
            (0..Backoff::EAGER_POLLS).take_while(is_pending).for_each(drop);
        }
        for polls in 1.. {
            if real::Testall(length, &mut self.engine[..], &mut is_done, statuses.for_engine()).is_err() {
                self.note_failure(handles, statuses, is_done != 0);
                return None;
            } else if is_done != 0 {
                break;
            } else if polls == Backoff::EAGER_POLLS || gate::needs_attention() {
                return None;
            }
        }
        JOB.received.set(JOB.received.get() + receipts);
        for place in (0..length).map(|index| handles.at(index)) {
            let _null_stays_null = place.read().and_then(Request::find).and_then(Object::take_back);
            place.write(null).ok()?;
        }
        Some(())
    }

    /// If the program ignores the statuses, nothing tells which request failed, and nothing needs to.
    #[cold]
    fn note_failure(&self, handles: Pointer<Handle>, statuses: Statuses, are_all_done: bool) {
        for (index, &engine) in self.engine.iter().enumerate() {
            if let Ok(request) = handles.at(index).read().and_then(Request::find)
                && (are_all_done || engine == Request::engine_null())
            {
                request.finish(statuses.at(index).read().unwrap_or(status_of(Err(Error::new(abi::ERR_IN_STATUS)))));
            }
        }
    }

    fn test_some(&mut self) {
        if self.indices.len() < self.engine.len() {
            self.indices.resize(self.engine.len(), 0);
            self.statuses.resize(self.engine.len(), Status::default());
        }
        let (length, mut done) = (self.engine.len(), abi::UNDEFINED);
        let result =
            real::Testsome(length, &mut self.engine[..], &mut done, &mut self.indices[..], &mut self.statuses[..]);
        let done = usize::try_from(done).unwrap_or(0);
        for (&index, status) in self.indices[..done].iter().zip(&mut self.statuses) {
            if result.is_ok() {
                status.error = 0;
            }
            self.requests[index as usize].finish(*status);
        }
    }
}

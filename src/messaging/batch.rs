//! Polls many requests in one call into the engine.

use crate::abi::{self, Real, Status};
use crate::engine::real;
use crate::gate::{self, Backoff, Gated};
use crate::virtual_id::{Object, Request};
use std::cell::Cell;

#[derive(Default)]
struct Batch {
    requests: Vec<&'static Object<Request>>,
    engine: Vec<Real>,
    indices: Vec<i32>,
    statuses: Vec<Status>,
}

/// Kept between calls, so that they do not allocate.
static SPARE: Gated<Cell<Option<Box<Batch>>>> = Gated(Cell::new(None));

/// Gives an outcome to those that are complete.
pub fn poll(requests: impl Iterator<Item = &'static Object<Request>>) {
    poll_repeatedly(requests, 1);
}

/// As `poll`, until it is time for a pause. Returns true as soon as all are complete.
pub fn poll_briefly(requests: impl Iterator<Item = &'static Object<Request>>) -> bool {
    poll_repeatedly(requests, Backoff::EAGER_POLLS)
}

#[inline(always)]
fn poll_repeatedly(requests: impl Iterator<Item = &'static Object<Request>>, times: u32) -> bool {
    let mut batch = SPARE.take().unwrap_or_default();
    batch.requests.clear();
    batch.engine.clear();
    let mut are_ours_complete = true;
    for request in requests.map(Object::started) {
        if request.is_in_engine() {
            batch.requests.push(request);
        } else if request.outcome().is_none() {
            are_ours_complete &= request.poll().is_some();
        }
    }
    // Polling one of our own operations can have completed a request that was gathered before.
    batch.requests.retain(|request| request.is_in_engine());
    batch.engine.extend(batch.requests.iter().map(|request| request.engine.get()));
    let mut pending = batch.requests.len();
    if batch.indices.len() < pending {
        batch.indices.resize(pending, 0);
        batch.statuses.resize(pending, Status::default());
    }
    for _ in 0..times {
        if pending == 0 {
            break;
        }
        pending -= batch.test();
        if gate::needs_attention() {
            break;
        }
    }
    SPARE.set(Some(batch));
    pending == 0 && are_ours_complete
}

impl Batch {
    /// Returns how many have completed.
    #[inline(always)]
    fn test(&mut self) -> usize {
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
        done
    }
}

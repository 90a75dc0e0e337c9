//! Requests that nobody will wait for: those that the program freed early, and our own sends.

use crate::gate::Gated;
use crate::virtual_id::{Ref, Request};
use std::cell::{Cell, RefCell};

static ORPHANS: Gated<RefCell<Vec<Ref<Request>>>> = Gated(RefCell::new(Vec::new()));
/// Twice the number that were left by the last reaping, so that it costs each request a constant time.
static NEXT_REAPING: Gated<Cell<usize>> = Gated(Cell::new(0));

/// Keeps the request until it is complete.
pub fn adopt(request: Ref<Request>) {
    if request.poll().is_none() {
        ORPHANS.borrow_mut().push(request);
    }
    if ORPHANS.borrow().len() > NEXT_REAPING.get() {
        reap();
    }
}

pub fn reap() {
    let mut orphans = ORPHANS.take();
    orphans.retain(|request| request.poll().is_none());
    NEXT_REAPING.set(2 * orphans.len());
    ORPHANS.borrow_mut().append(&mut orphans);
}

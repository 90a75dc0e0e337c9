//! Messages that have been matched and not yet received by the program: by its probe, or by a drain.

use super::span::KeptSpan;
use crate::abi::{self, Status};
use crate::argument::StatusPlace;
use crate::error::Result;
use crate::gate::{Gated, Inside, gated};
use crate::job::JOB;
use crate::libmpi::{Lent, Rank, Tag, real};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use stillpoint_protocol::WorldRank;

/// Discarded messages whose data is still on its way.
pub static UNCLAIMED: Gated<RefCell<Vec<Rc<Arrival>>>> = gated!(RefCell::new(Vec::new()));

pub struct Arrival {
    /// What a probe reports.
    pub status: Status,
    storage: RefCell<Storage>,
    /// The synchronous send that must not complete before the program receives this: its rank and ticket. Few
    /// messages have one, and there can be millions.
    pub holds: Cell<Option<Box<(WorldRank, u64)>>>,
    gate: Inside,
}

enum Storage {
    /// In the engine, behind this message handle.
    Matched(real::Message),
    /// On its way into these bytes, by this request.
    Receiving(real::Request, Vec<u8>),
    Stored(Vec<u8>),
}

impl Arrival {
    /// Matches a message in the engine, and counts it as received.
    pub fn claim(gate: Inside, source: Rank, tag: Tag, comm: Lent<real::Comm>) -> Result<Option<Rc<Self>>> {
        let (mut found, mut message, mut status) = (0i32, real::Message::default(), Status::default());
        real::Improbe(gate, source, tag, comm, &mut found, &mut message, &mut status)?;
        status.error = 0;
        Ok((found != 0).then(|| {
            JOB[gate].count_received();
            Rc::new(Self { status, storage: RefCell::new(Storage::Matched(message)), holds: Cell::new(None), gate })
        }))
    }

    pub fn claim_any(gate: Inside, comm: Lent<real::Comm>) -> Result<Option<Rc<Self>>> {
        Self::claim(gate, Rank(abi::ANY_SOURCE), Tag(abi::ANY_TAG), comm)
    }

    /// Takes what was never received on a communicator that is going, which no drain could find afterwards.
    pub fn discard_all(gate: Inside, drained: VecDeque<Rc<Self>>, comm: Lent<real::Comm>) {
        let arrived = std::iter::from_fn(|| Self::claim_any(gate, comm).ok()?);
        let mut unclaimed = UNCLAIMED[gate].borrow_mut();
        unclaimed.extend(drained.into_iter().chain(arrived));
        unclaimed.retain(|arrival| arrival.store() == Ok(false));
    }

    /// Has `receive` take the message from the engine, unless it is on its way into our memory.
    pub fn if_in_engine<R>(&self, receive: impl FnOnce(&mut real::Message) -> R) -> Option<R> {
        let Storage::Matched(message) = &mut *self.storage.borrow_mut() else { return None };
        Some(receive(message))
    }

    /// Moves the message into our own memory, as far as it goes without waiting. Returns whether it is there.
    pub fn store(&self) -> Result<bool> {
        let (gate, storage) = (self.gate, &mut *self.storage.borrow_mut());
        if let Storage::Matched(message) = storage {
            let (mut request, mut bytes) = (real::Request::default(), vec![0; self.status.bytes(gate)]);
            // SAFETY: the bytes stay with the request until it is complete, even if the arrival is dropped.
            unsafe {
                let packed = KeptSpan::of_packed(gate, &raw mut bytes[..])?;
                let (buffer, count, datatype) = packed.get().parts();
                real::Imrecv(gate, buffer, count, datatype, message, &mut request)?;
            }
            *storage = Storage::Receiving(request, bytes);
        }
        if let Storage::Receiving(request, bytes) = storage {
            let mut is_done = 0i32;
            real::Test(gate, request, &mut is_done, StatusPlace::IGNORE)?;
            if is_done != 0 {
                *storage = Storage::Stored(std::mem::take(bytes));
            }
        }
        Ok(matches!(storage, Storage::Stored(_)))
    }

    /// Stores it, and takes its bytes once they are all there.
    pub fn take_bytes(&self) -> Result<Option<Vec<u8>>> {
        self.store()?;
        let Storage::Stored(bytes) = &mut *self.storage.borrow_mut() else { return Ok(None) };
        Ok(Some(std::mem::take(bytes)))
    }
}

impl Drop for Arrival {
    /// After an error the engine may still be writing.
    fn drop(&mut self) {
        if let Storage::Receiving(_, bytes) = self.storage.get_mut() {
            std::mem::take(bytes).leak();
        }
    }
}

//! Messages that have been matched and not yet received by the program: by its probe, or by a drain.

use super::table::kind;
use super::{Comm, Datatype, Kind, Ref};
use crate::abi::{self, Real, Status};
use crate::error::Result;
use crate::gate::Gated;
use crate::job::JOB;
use crate::libmpi::real;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use stillpoint_protocol::WorldRank;

/// What an `MPI_Message` stands for. `MPI_MESSAGE_NO_PROC` has no contents.
pub struct Message(pub Option<(Ref<Comm>, Rc<Arrival>)>);

impl Kind for Message {
    kind!(Message, 12, ERR_REQUEST, message);

    fn predefine(_no_process: usize) -> Option<Self> {
        Some(Self(None))
    }
}

/// Discarded messages whose data is still on its way.
pub static UNCLAIMED: Gated<RefCell<Vec<Rc<Arrival>>>> = Gated(RefCell::new(Vec::new()));

pub struct Arrival {
    /// What a probe reports.
    pub status: Status,
    pub place: Cell<Storage>,
    pub bytes: RefCell<Vec<u8>>,
    /// The synchronous send that must not complete before the program receives this: its rank and ticket.
    pub holds: Cell<Option<(WorldRank, u64)>>,
}

#[derive(Clone, Copy)]
pub enum Storage {
    /// In the engine, behind this message handle.
    Matched(Real),
    /// On its way into `bytes`, by this request.
    Receiving(Real),
    Stored,
}

impl Arrival {
    /// Matches a message in the engine, and counts it as received.
    pub fn claim(source: i32, tag: i32, comm: Real) -> Result<Option<Rc<Self>>> {
        let (mut found, mut message, mut status) = (0i32, Real::default(), Status::default());
        real::Improbe(source, tag, comm, &mut found, &mut message, &mut status)?;
        status.error = 0;
        Ok((found != 0).then(|| {
            JOB.count_received();
            let place = Cell::new(Storage::Matched(message));
            Rc::new(Self { status, place, bytes: RefCell::default(), holds: Cell::new(None) })
        }))
    }

    /// Takes what was never received on a communicator that is going, which no drain could find afterwards.
    pub fn discard_all(drained: VecDeque<Rc<Self>>, comm: Real) {
        let arrived = std::iter::from_fn(|| Self::claim(abi::ANY_SOURCE, abi::ANY_TAG, comm).ok()?);
        let mut unclaimed = UNCLAIMED.borrow_mut();
        unclaimed.extend(drained.into_iter().chain(arrived));
        unclaimed.retain(|arrival| arrival.store() == Ok(false));
    }

    pub fn matches(&self, source: i32, tag: i32) -> bool {
        (source == abi::ANY_SOURCE || source == self.status.source) && (tag == abi::ANY_TAG || tag == self.status.tag)
    }

    /// Moves the message into our own memory, as far as it goes without waiting. Returns whether it is there.
    pub fn store(&self) -> Result<bool> {
        if let Storage::Matched(mut message) = self.place.get() {
            let (count, datatype) = Datatype::packed_bytes(self.status.bytes())?;
            let mut request = Real::default();
            self.bytes.replace(vec![0; self.status.bytes()]);
            real::Imrecv(&mut self.bytes.borrow_mut()[..], count, &datatype, &mut message, &mut request)?;
            self.place.set(Storage::Receiving(request));
        }
        if let Storage::Receiving(mut request) = self.place.get() {
            let mut is_done = 0i32;
            real::Test(&mut request, &mut is_done, abi::STATUS_IGNORE)?;
            if is_done != 0 {
                self.place.set(Storage::Stored);
            }
        }
        Ok(matches!(self.place.get(), Storage::Stored))
    }
}

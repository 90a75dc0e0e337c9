//! Counts the messages that follow a synchronous send with the same envelope, for as long as that send lives.

use super::Envelope;
use crate::gate::Gated;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use stillpoint_protocol::{Gid, WorldRank};

/// What tells a sequence of messages that cannot overtake each other: communicator, receiver and tag.
pub type Channel = (Gid, WorldRank, i32);

#[derive(Default)]
struct Traffic {
    sent: u64,
    watchers: usize,
}

static WATCHED: Gated<RefCell<BTreeMap<Channel, Traffic>>> = Gated(RefCell::new(BTreeMap::new()));
static ANY_WATCHED: Gated<Cell<bool>> = Gated(Cell::new(false));

/// A place in a channel's sequence.
pub struct Watch {
    pub channel: Channel,
    position: u64,
}

impl Watch {
    pub fn begin(channel: Channel) -> Self {
        let mut watched = WATCHED.borrow_mut();
        let traffic = watched.entry(channel).or_default();
        traffic.watchers += 1;
        ANY_WATCHED.set(true);
        Self { channel, position: traffic.sent }
    }

    pub fn followers(&self) -> u64 {
        WATCHED.borrow()[&self.channel].sent - self.position
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = WATCHED.borrow_mut();
        let traffic = watched.entry(self.channel).or_default();
        traffic.watchers -= 1;
        if traffic.watchers == 0 {
            watched.remove(&self.channel);
        }
        ANY_WATCHED.set(!watched.is_empty());
    }
}

#[inline(always)]
pub fn note_send(to: Envelope, peer: WorldRank) {
    #[cold]
    fn note(channel: Channel) {
        WATCHED.borrow_mut().entry(channel).and_modify(|traffic| traffic.sent += 1);
    }
    if ANY_WATCHED.get() {
        note((to.comm.gid(), peer, to.tag));
    }
}

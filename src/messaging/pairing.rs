//! Pairs the nth partitioned send with the nth partitioned receive of the same envelope.
//!
//! The sender picks a tag of `Comm::control` for the pair's data, and announces it to the receiver.

use super::{control, inbox};
use crate::abi;
use crate::error::{Error, Result};
use crate::gate::Gated;
use crate::job::JOB;
use crate::virtual_id::Comm;
use crate::virtual_id::attribute::Value;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use stillpoint_protocol::{Gid, WorldRank};

/// The sender, and the program's communicator and tag.
type Key = (WorldRank, Gid, i32);
type Slot = Rc<OnceCell<i32>>;

/// Each queue holds either announcements, whose slots are full, or receives, whose slots are empty.
static UNPAIRED: Gated<RefCell<BTreeMap<Key, VecDeque<Slot>>>> = Gated(RefCell::new(BTreeMap::new()));
static TAGS_IN_USE: Gated<RefCell<BTreeSet<i32>>> = Gated(RefCell::new(BTreeSet::new()));
static LAST_TAG: Gated<Cell<i32>> = Gated(Cell::new(control::FIRST_PARTITIONED));

/// One end of a pair.
pub enum End {
    Send(i32),
    Receive(Slot),
}

impl End {
    pub fn send(to: WorldRank, gid: Gid, tag: i32) -> Result<Self> {
        let own_tag = claim_tag()?;
        let end = Self::Send(own_tag);
        control::send(to, control::PAIRING, &((JOB.rank.get(), gid, tag), own_tag)).map(|()| end)
    }

    pub fn receive(from: WorldRank, gid: Gid, tag: i32) -> Result<Self> {
        take_announcements().map(|()| Self::Receive(meet((from, gid, tag), false)))
    }

    /// `None` for a receive whose send has not been heard of.
    pub fn tag(&self) -> Result<Option<i32>> {
        match self {
            Self::Send(tag) => Ok(Some(*tag)),
            Self::Receive(slot) if slot.get().is_none() => take_announcements().map(|()| slot.get().copied()),
            Self::Receive(slot) => Ok(slot.get().copied()),
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if let Self::Send(tag) = self {
            TAGS_IN_USE.borrow_mut().remove(tag);
        }
    }
}

/// Goes through all tags before it takes one again, since a freed send's data may not have been received yet.
fn claim_tag() -> Result<i32> {
    let Some(Value::Int(highest)) = Comm::world().attribute(abi::TAG_UB)? else {
        return Err(Error::new(abi::ERR_INTERN));
    };
    let mut tags = (LAST_TAG.get() + 1..highest.get()).chain(control::FIRST_PARTITIONED..LAST_TAG.get());
    let tag = tags.find(|&tag| TAGS_IN_USE.borrow_mut().insert(tag)).ok_or(Error::new(abi::ERR_INTERN))?;
    LAST_TAG.set(tag);
    Ok(tag)
}

fn take_announcements() -> Result<()> {
    while let Some((key, tag)) = inbox::try_receive(None, control::PAIRING)? {
        meet(key, true).get_or_init(|| tag);
    }
    Ok(())
}

/// The oldest slot that the other side has left, or else a new one that it will find.
fn meet(key: Key, is_announcement: bool) -> Slot {
    let mut unpaired = UNPAIRED.borrow_mut();
    let queue = unpaired.entry(key).or_default();
    if queue.front().is_none_or(|slot| slot.get().is_some() == is_announcement) {
        queue.push_back(Slot::default());
        return queue[queue.len() - 1].clone();
    }
    let slot = queue.pop_front().unwrap_or_default();
    if queue.is_empty() {
        unpaired.remove(&key);
    }
    slot
}

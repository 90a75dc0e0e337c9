//! Short messages between the wrappers of two ranks. They survive a checkpoint as the program's do.

use super::{Envelope, orphans, receive, send, wait};
use crate::abi;
use crate::error::{Error, Result};
use crate::job::JOB;
use crate::virtual_id::Comm;
use crate::virtual_id::message::Arrival;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stillpoint_protocol::WorldRank;

pub const RELEASE: i32 = 0;
const BARRIER: i32 = 1;
pub const GID: i32 = 2;
pub const FREED: i32 = 3;
pub const OVER: i32 = 4;
pub const PAIRING: i32 = 5;
/// Tags from here up carry partitioned messages.
pub const FIRST_PARTITIONED: i32 = 1024;

const GARBLED: Error = Error::new(abi::ERR_INTERN);

pub fn send(to: WorldRank, tag: i32, content: &impl Serialize) -> Result<()> {
    send_by(Envelope { rank: to.0 as i32, tag, comm: Comm::control() }, content)
}

/// On any communicator that the program has no handle of.
pub fn send_by(to: Envelope, content: &impl Serialize) -> Result<()> {
    send::start_copied(postcard::to_stdvec(content).map_err(|_| GARBLED)?, to).map(orphans::adopt)
}

pub fn try_receive<T: DeserializeOwned>(from: Option<WorldRank>, tag: i32) -> Result<Option<T>> {
    let rank = from.map_or(abi::ANY_SOURCE, |rank| rank.0 as i32);
    try_receive_by(Envelope { rank, tag, comm: Comm::control() })
}

pub fn try_receive_by<T: DeserializeOwned>(from: Envelope) -> Result<Option<T>> {
    let Some(arrival) = receive::claim(from)? else { return Ok(None) };
    // A short message comes whole with its envelope.
    while !arrival.store()? {}
    postcard::from_bytes(&arrival.bytes.borrow()).map_err(|_| GARBLED).map(Some)
}

pub fn receive<T: DeserializeOwned>(from: WorldRank, tag: i32) -> Result<T> {
    wait::until(|| try_receive(Some(from), tag).transpose(), || wait::Awaited::rank(Some(from)))
}

/// A barrier of all ranks, in which they can be checkpointed.
pub fn barrier() -> Result<()> {
    let (me, size) = (u64::from(JOB.rank.get().0), u64::from(JOB.size.get()));
    for distance in (0..u32::BITS).map(|round| 1 << round).take_while(|&distance| distance < size) {
        send(WorldRank(((me + distance) % size) as u32), BARRIER, &())?;
        receive::<()>(WorldRank(((me + size - distance) % size) as u32), BARRIER)?;
    }
    Ok(())
}

/// After the last checkpoint. UCX warns of each message that was never received.
pub fn discard_unread() {
    Arrival::discard_all(Comm::control().drained.take(), Comm::control().engine.get());
}

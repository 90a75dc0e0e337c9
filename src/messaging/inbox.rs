//! Receives the short messages of [`super::control`].

use super::control::{BARRIER, GARBLED, send};
use super::{Envelope, receive, wait};
use crate::abi;
use crate::error::Result;
use crate::job::JOB;
use crate::virtual_id::Comm;
use serde::de::DeserializeOwned;
use stillpoint_protocol::WorldRank;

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

//! Standard sends, from the program's memory or from a copy of ours.

use super::{Envelope, Span, channels, counted, wait};
use crate::abi::{Real, Status};
use crate::argument::Statuses;
use crate::error::{Error, Result};
use crate::gate;
use crate::job::JOB;
use crate::libmpi::real;
use crate::virtual_id::request::{Operation, Work};
use crate::virtual_id::{Ref, Request};
use stillpoint_protocol::WorldRank;

/// Every transport sends this many bytes without waiting for the receive. Such a send can block only until its receiver
/// makes progress, which a checkpoint sees to, so it may block in the engine.
const SURELY_EAGER: u64 = 128;

#[inline(always)]
fn post(from: Span, to: Envelope, peer: WorldRank) -> Result<Real> {
    let mut engine = Real::default();
    counted!(
        from.count,
        Isend | Isend_c(from.buffer, from.count, from.datatype, to.rank, to.tag, to.comm, &mut engine)
    )?;
    count(to, peer);
    Ok(engine)
}

#[inline(always)]
pub(super) fn count(to: Envelope, peer: WorldRank) {
    JOB.count_sent(peer);
    channels::note_send(to, peer);
}

#[inline(always)]
pub fn start(from: Span, to: Envelope) -> Result<Ref<Request>> {
    let Some(peer) = to.destination()? else { return Ok(to_nobody(to)) };
    Ok(Request::in_engine(post(from, to, peer)?, to.comm.handle(), || Work::Send { to: peer }))
}

#[cold]
pub(super) fn to_nobody(to: Envelope) -> Ref<Request> {
    Request::complete(to.comm.handle(), Status::from_nobody())
}

#[inline(always)]
pub fn blocking(from: Span, to: Envelope) -> Result<()> {
    let Some(peer) = to.destination()? else { return Ok(()) };
    if from.datatype.is_within(from.count, SURELY_EAGER) && peer != JOB.rank.get() && !gate::needs_attention() {
        real::Send(from.buffer, from.count, from.datatype, to.rank, to.tag, to.comm)?;
        count(to, peer);
        return Ok(());
    }
    let mut engine = post(from, to, peer)?;
    wait::briefly(&mut engine, Statuses::IGNORE).unwrap_or_else(|| wait_long(engine, to, peer))
}

#[cold]
fn wait_long(engine: Real, to: Envelope, peer: WorldRank) -> Result<()> {
    Error::check(wait::for_request(&Request::in_engine(engine, to.comm.handle(), || Work::Send { to: peer })).error)
}

/// A send of packed bytes that lie in our own memory.
pub struct Copied {
    send: Ref<Request>,
    _bytes: Vec<u8>,
}

pub fn start_copied(bytes: Vec<u8>, to: Envelope) -> Result<Ref<Request>> {
    let send = Span::of_packed(&raw const bytes[..], |packed| start(packed, to))?;
    Ok(Request::own(to.comm.handle(), Copied { send, _bytes: bytes }))
}

impl Operation for Copied {
    fn poll(&self) -> Option<Status> {
        self.send.poll()
    }

    fn awaits(&self) -> Option<WorldRank> {
        self.send.awaits()
    }
}

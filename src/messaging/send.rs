//! Standard sends, from the program's memory or from a copy of ours.

use super::{Envelope, Span, counted, synchronous, wait};
use crate::abi::{Real, Status};
use crate::engine::real;
use crate::error::{Error, Result};
use crate::job::JOB;
use crate::virtual_id::request::{Operation, Work};
use crate::virtual_id::{Ref, Request};
use stillpoint_protocol::WorldRank;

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
    synchronous::note_send(to, peer);
}

#[inline(always)]
pub fn start(from: Span, to: Envelope) -> Result<Ref<Request>> {
    let Some(peer) = to.destination()? else { return Ok(to_nobody(to)) };
    Ok(Request::in_engine(post(from, to, peer)?, to.comm.handle(), Work::Send { to: peer }))
}

#[cold]
pub(super) fn to_nobody(to: Envelope) -> Ref<Request> {
    Request::complete(to.comm.handle(), Status::from_nobody())
}

#[inline(always)]
pub fn blocking(from: Span, to: Envelope) -> Result<()> {
    let Some(peer) = to.destination()? else { return Ok(()) };
    let mut engine = post(from, to, peer)?;
    let status = wait::briefly(&mut engine)
        .unwrap_or_else(|| wait::for_request(&Request::in_engine(engine, to.comm.handle(), Work::Send { to: peer })));
    Error::check(status.error)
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

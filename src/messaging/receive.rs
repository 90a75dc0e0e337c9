//! Receives and probes. Drained messages are older than any in the engine, so they are looked at first.

use super::{Envelope, Span, control, counted, wait};
use crate::abi::{self, Handle, Real, Status, Word};
use crate::argument::Statuses;
use crate::error::Result;
use crate::job::JOB;
use crate::libmpi::real;
use crate::virtual_id::message::{Arrival, Storage};
use crate::virtual_id::request::{Operation, Receive, Work, status_of};
use crate::virtual_id::{Datatype, Kind, Ref, Request};
use std::cell::Cell;
use std::rc::Rc;

#[inline(always)]
fn post(into: Span, from: Envelope) -> Result<Real> {
    let mut engine = Real::default();
    let Envelope { rank, tag, comm } = from;
    counted!(into.count, Irecv | Irecv_c(into.buffer, into.count, into.datatype, rank, tag, comm, &mut engine))?;
    Ok(engine)
}

#[inline(always)]
fn posted(engine: Real, into: Span, from: Envelope) -> Ref<Request> {
    let receive = || Receive {
        buffer: into.buffer,
        count: into.count,
        datatype: into.datatype.share(),
        source: from.rank,
        tag: from.tag,
        comm: from.comm.share(),
        serial: JOB.next_serial(),
        is_cancelled: Cell::new(false),
    };
    Request::in_engine(engine, from.comm.handle(), || Work::Receive(receive()))
}

#[inline(always)]
fn goes_to_engine(from: Envelope) -> bool {
    from.rank != abi::PROC_NULL && from.comm.drained.borrow().is_empty()
}

#[inline(always)]
pub fn start(into: Span, from: Envelope) -> Result<Ref<Request>> {
    if goes_to_engine(from) { Ok(posted(post(into, from)?, into, from)) } else { start_unusual(into, from) }
}

#[cold]
fn start_unusual(into: Span, from: Envelope) -> Result<Ref<Request>> {
    if from.rank == abi::PROC_NULL {
        return Ok(Request::complete(from.comm.handle(), Status::from_nobody()));
    }
    // Arguments that the engine would refuse must not use up a message.
    real::Recv(into.buffer, into.count.min(1), into.datatype, abi::PROC_NULL, from.tag, from.comm, abi::STATUS_IGNORE)?;
    match take_drained(from) {
        Some(arrival) => deliver(arrival, into, from.comm.handle()),
        None => Ok(posted(post(into, from)?, into, from)),
    }
}

#[inline(always)]
pub fn blocking(into: Span, from: Envelope, status: Statuses) -> Result<()> {
    #[cold]
    fn slowly(engine: Option<Real>, into: Span, from: Envelope, status: Statuses) -> Result<()> {
        let request = engine.map_or_else(|| start_unusual(into, from), |engine| Ok(posted(engine, into, from)))?;
        status.report(wait::for_request(&request))
    }
    if !goes_to_engine(from) {
        return slowly(None, into, from, status);
    }
    let mut engine = post(into, from)?;
    let result = wait::briefly(&mut engine, status).inspect(|_| JOB.count_received());
    result.unwrap_or_else(|| slowly(Some(engine), into, from, status))
}

/// Posts every pending receive in a new engine, in their original order.
pub fn post_all_again() -> Result<()> {
    let mut pending: Vec<_> = Request::table().objects().filter_map(|it| Some((it, it.pending_receive()?))).collect();
    pending.sort_by_key(|(_, receive)| receive.serial);
    for (request, receive) in pending {
        let into = Span { buffer: receive.buffer, count: receive.count, datatype: receive.datatype.object() };
        request
            .engine
            .set(post(into, Envelope { rank: receive.source, tag: receive.tag, comm: receive.comm.object() })?);
    }
    Ok(())
}

fn take_drained(from: Envelope) -> Option<Rc<Arrival>> {
    let mut drained = from.comm.drained.borrow_mut();
    let position = drained.iter().position(|arrival| arrival.matches(from.rank, from.tag))?;
    drained.remove(position)
}

/// The status of the message that a receive would get now.
pub fn peek(from: Envelope) -> Result<Option<Status>> {
    if from.rank == abi::PROC_NULL {
        return Ok(Some(Status::from_nobody()));
    }
    if let Some(arrival) = from.comm.drained.borrow().iter().find(|arrival| arrival.matches(from.rank, from.tag)) {
        return Ok(Some(arrival.status));
    }
    let (mut found, mut status) = (0i32, Status::default());
    real::Iprobe(from.rank, from.tag, from.comm, &mut found, &mut status)?;
    status.error = 0;
    Ok((found != 0).then_some(status))
}

/// Takes the message that a receive would get now, so that no other can.
pub fn claim(from: Envelope) -> Result<Option<Rc<Arrival>>> {
    take_drained(from).map_or_else(|| Arrival::claim(from.rank, from.tag, from.comm.engine.get()), |it| Ok(Some(it)))
}

/// Receives a claimed message.
pub fn deliver(arrival: Rc<Arrival>, into: Span, comm: Handle) -> Result<Ref<Request>> {
    release(&arrival)?;
    if let Storage::Matched(mut message) = arrival.place.get() {
        let mut engine = Real::default();
        counted!(into.count, Imrecv | Imrecv_c(into.buffer, into.count, into.datatype, &mut message, &mut engine))?;
        return Ok(Request::in_engine(engine, comm, || Work::Transfer));
    }
    let (buffer, count, datatype) = (into.buffer, into.count, into.datatype.share());
    let request = Request::own(comm, Delivery { arrival, buffer, count, datatype });
    request.poll();
    Ok(request)
}

/// The receipt of a message that is in our memory, or on its way there.
struct Delivery {
    arrival: Rc<Arrival>,
    buffer: Word,
    count: i64,
    datatype: Ref<Datatype>,
}

impl Delivery {
    fn unpack(&self) -> Result<Option<Status>> {
        if !self.arrival.store()? {
            return Ok(None);
        }
        let into = Span { buffer: self.buffer, count: self.count, datatype: self.datatype.object() };
        let bytes = self.arrival.bytes.take();
        let mut status = Span::of_packed(&raw const bytes[..], |packed| Ok(packed.copy_to(into)))?;
        // Open MPI does not notice this in a message to oneself.
        if status.error == 0 && bytes.len() > into.size()? {
            status.error = abi::ERR_TRUNCATE;
        }
        (status.source, status.tag) = (self.arrival.status.source, self.arrival.status.tag);
        Ok(Some(status))
    }
}

impl Operation for Delivery {
    fn poll(&self) -> Option<Status> {
        self.unpack().unwrap_or_else(|error| Some(status_of(Err(error))))
    }

    fn settle(&self) -> Result<bool> {
        self.arrival.store()
    }
}

/// The program is receiving this message, so its synchronous sender may go on.
fn release(arrival: &Arrival) -> Result<()> {
    arrival.holds.take().map_or(Ok(()), |(sender, ticket)| control::send(sender, control::RELEASE, &ticket))
}

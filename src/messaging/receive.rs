//! Receives and probes. Drained messages are older than any in the engine, so they are looked at first.

use super::{Envelope, KeptSpan, Span, control, counted, synchronous, wait};
use crate::abi::{self, Handle, Status};
use crate::argument::{Pointer, StatusPlace};
use crate::error::Result;
use crate::gate::Inside;
use crate::job::JOB;
use crate::libmpi::{Count, Rank, Tag, real};
use crate::virtual_id::arrival::Arrival;
use crate::virtual_id::request::{Operation, Receive, Work, status_of};
use crate::virtual_id::{Comm, Kind, Object, Ref, Request};
use std::cell::Cell;
use std::rc::Rc;
use stillpoint_bookkeeping::matching::Pattern;

#[inline(always)]
fn post(into: Span, from: Envelope) -> Result<real::Request> {
    let ((buffer, count, datatype), (rank, tag, comm)) = (into.parts(), from.parts());
    let mut engine = real::Request::default();
    // SAFETY: the memory is a span.
    unsafe { counted!(count.0, Irecv | Irecv_c(into.gate(), buffer, count, datatype, rank, tag, comm, &mut engine)) }?;
    Ok(engine)
}

#[inline(always)]
fn posted(engine: real::Request, into: Span, from: Envelope) -> Ref<Request> {
    let gate = into.gate();
    let receive = || Receive {
        into: into.keep(),
        source: from.rank,
        tag: from.tag,
        comm: from.comm.share(),
        serial: JOB[gate].next_serial(),
        is_cancelled: Cell::new(false),
    };
    Request::in_engine(gate, engine, from.comm.handle(), || Work::Receive(receive()))
}

#[inline(always)]
fn goes_to_engine(from: Envelope) -> bool {
    from.rank != abi::PROC_NULL && from.comm.drained.borrow().is_empty()
}

#[inline(always)]
pub fn start(into: Span, from: Envelope) -> Result<Ref<Request>> {
    if goes_to_engine(from) {
        Ok(posted(post(into, from)?, into, from))
    } else {
        start_unusual(into, from.rank, from.tag, from.comm)
    }
}

/// The envelope comes in parts, so that the usual path need not put it in memory.
#[cold]
#[inline(never)]
fn start_unusual(into: Span, rank: i32, tag: i32, comm: &Object<Comm>) -> Result<Ref<Request>> {
    let from = Envelope { rank, tag, comm };
    let gate = into.gate();
    if from.rank == abi::PROC_NULL {
        return Ok(Request::complete(gate, from.comm.handle(), Status::from_nobody()));
    }
    // Arguments that the engine would refuse must not use up a message.
    let ((buffer, count, datatype), (_, tag, comm)) = (into.parts(), from.parts());
    // SAFETY: nothing comes from that rank.
    unsafe {
        real::Recv(gate, buffer, Count(count.0.min(1)), datatype, Rank(abi::PROC_NULL), tag, comm, StatusPlace::IGNORE)
    }?;
    match take_drained(from) {
        Some(arrival) => deliver(arrival, into, from.comm.handle()),
        None => Ok(posted(post(into, from)?, into, from)),
    }
}

#[inline(always)]
pub fn blocking(into: Span, from: Envelope, status: StatusPlace) -> Result<()> {
    let gate = into.gate();
    #[cold]
    fn slowly(
        engine: Option<real::Request>,
        into: Span,
        rank: i32,
        tag: i32,
        comm: &Object<Comm>,
        status: StatusPlace,
    ) -> Result<()> {
        let from = Envelope { rank, tag, comm };
        let request =
            engine.map_or_else(|| start_unusual(into, rank, tag, comm), |engine| Ok(posted(engine, into, from)))?;
        status.report(wait::for_request(&request))
    }
    if !goes_to_engine(from) {
        return slowly(None, into, from.rank, from.tag, from.comm, status);
    }
    let mut engine = post(into, from)?;
    let result = wait::briefly(gate, Pointer::to(&mut engine), status).inspect(|_| JOB[gate].count_received());
    result.unwrap_or_else(|| slowly(Some(engine), into, from.rank, from.tag, from.comm, status))
}

/// Posts every pending receive in a new engine, in their original order.
pub fn post_all_again(gate: Inside) -> Result<()> {
    let requests = Vec::from_iter(Request::objects(gate));
    let mut pending: Vec<_> = requests.iter().filter_map(|it| Some((it, it.pending_receive()?))).collect();
    pending.sort_by_key(|(_, receive)| receive.serial);
    for (request, Receive { into, source, tag, comm, .. }) in pending {
        request.set_engine(post(into.get(), Envelope { rank: *source, tag: *tag, comm })?);
    }
    Ok(())
}

/// The position of the drained message that a receive would get.
#[inline(always)]
fn first_drained(from: Envelope) -> Option<usize> {
    let drained = Some(from.comm.drained.borrow()).filter(|drained| !drained.is_empty())?;
    let unless = |given: i32, wildcard: i32| (given != wildcard).then_some(given);
    let pattern = Pattern { source: unless(from.rank, abi::ANY_SOURCE), tag: unless(from.tag, abi::ANY_TAG) };
    pattern.first_in(drained.iter().map(|arrival| (arrival.status.source, arrival.status.tag)))
}

fn take_drained(from: Envelope) -> Option<Rc<Arrival>> {
    first_drained(from).and_then(|position| from.comm.drained.borrow_mut().remove(position))
}

/// The status of the message that a receive would get now.
pub fn peek(from: Envelope) -> Result<Option<Status>> {
    if from.rank == abi::PROC_NULL {
        return Ok(Some(Status::from_nobody()));
    }
    if let Some(position) = first_drained(from) {
        return Ok(Some(from.comm.drained.borrow()[position].status));
    }
    let (mut found, mut status) = (0i32, Status::default());
    real::Iprobe(from.gate(), Rank(from.rank), Tag(from.tag), from.comm, &mut found, &mut status)?;
    status.error = 0;
    Ok((found != 0).then_some(status))
}

/// Takes the message that a receive would get now, so that no other can.
pub fn claim(from: Envelope) -> Result<Option<Rc<Arrival>>> {
    take_drained(from).map_or_else(
        || Arrival::claim(from.gate(), Rank(from.rank), Tag(from.tag), from.comm.engine()),
        |it| Ok(Some(it)),
    )
}

/// Receives a claimed message.
pub fn deliver(arrival: Rc<Arrival>, into: Span, comm: Handle) -> Result<Ref<Request>> {
    let gate = into.gate();
    release(gate, &arrival)?;
    let ((buffer, count, datatype), mut engine) = (into.parts(), real::Request::default());
    // SAFETY: the memory is a span.
    let receive = |message: &mut _| unsafe {
        counted!(count.0, Imrecv | Imrecv_c(gate, buffer, count, datatype, message, &mut engine))
    };
    if let Some(started) = arrival.if_in_engine(receive) {
        return started.map(|()| Request::in_engine(gate, engine, comm, || Work::Transfer));
    }
    let request = Request::own(gate, comm, Delivery { arrival, into: into.keep() });
    request.poll();
    Ok(request)
}

/// The receipt of a message that is in our memory, or on its way there.
struct Delivery {
    arrival: Rc<Arrival>,
    into: KeptSpan,
}

impl Delivery {
    fn unpack(&self) -> Result<Option<Status>> {
        let (Some(bytes), into) = (self.arrival.take_bytes()?, self.into.get()) else { return Ok(None) };
        // SAFETY: the bytes outlast the copy, which only reads them.
        let mut status = unsafe { KeptSpan::of_packed(into.gate(), &raw const bytes[..]) }?.get().copy_to(into);
        // Open MPI does not notice this in a message to oneself.
        if status.error == 0 && bytes.len() > into.size()? {
            status.error = abi::ERR_TRUNCATE;
        }
        (status.source, status.tag) = (self.arrival.status.source, self.arrival.status.tag);
        Ok(Some(status))
    }
}

impl Operation for Delivery {
    fn poll(&self, _: Inside) -> Option<Status> {
        self.unpack().unwrap_or_else(|error| Some(status_of(Err(error))))
    }

    fn settle(&self, _: Inside) -> Result<bool> {
        self.arrival.store()
    }
}

/// The program is receiving this message, so its synchronous sender may go on.
fn release(gate: Inside, arrival: &Arrival) -> Result<()> {
    let Some((sender, ticket)) = arrival.holds.take().map(|held| *held) else { return Ok(()) };
    // Those of other ranks would pile up in the engine, which searches through them at every receive.
    synchronous::take_releases(gate);
    control::send(gate, sender, control::RELEASE, &ticket)
}

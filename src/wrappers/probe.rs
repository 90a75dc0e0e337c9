//! Probes, and the receipt of a message that one has matched.

use crate::abi::{self, Handle, Real, Status, Word};
use crate::argument::{Pointer, Statuses};
use crate::error::{Result, require};
use crate::gate::thread::Thread;
use crate::messaging::wait::{self, Awaited};
use crate::messaging::{Envelope, Span, receive};
use crate::virtual_id::{Comm, Datatype, Kind, Message, Object, Ref, Request};

fn until_found<R>(from: Envelope, look: impl Fn(Envelope) -> Result<Option<R>>) -> Result<R> {
    let awaited = || Awaited { gid: Some(from.comm.gid()), ..Awaited::rank(from.comm.shape.peers().get(from.rank)) };
    wait::until(|| look(from).transpose(), awaited)
}

fn flag_if<R>(found: Option<R>, flag: Pointer<i32>, report: impl FnOnce(R) -> Result<()>) -> Result<()> {
    flag.write(i32::from(found.is_some()))?;
    match found {
        Some(found) => report(found)?,
        None => wait::polled_in_vain(),
    }
    Ok(())
}

pub fn probe(rank: i32, tag: i32, comm: &'static Object<Comm>, status: Statuses) -> Result<()> {
    status.report(until_found(Envelope { rank, tag, comm }, receive::peek)?)
}

pub fn iprobe(rank: i32, tag: i32, comm: &'static Object<Comm>, flag: Pointer<i32>, status: Statuses) -> Result<()> {
    flag_if(receive::peek(Envelope { rank, tag, comm })?, flag, |found| status.report(found))
}

fn claim(from: Envelope) -> Result<Option<(Handle, Status)>> {
    if from.rank == abi::PROC_NULL {
        return Ok(Some((Message::predefined(abi::message::MESSAGE_NO_PROC).handle(), Status::from_nobody())));
    }
    Ok(receive::claim(from)?.map(|arrival| {
        let status = arrival.status;
        (Ref::new(Real::default(), Message(Some((from.comm.share(), arrival)))).give(), status)
    }))
}

pub fn mprobe(
    rank: i32,
    tag: i32,
    comm: &'static Object<Comm>,
    message: Pointer<Handle>,
    status: Statuses,
) -> Result<()> {
    message.check()?;
    let (handle, found) = until_found(Envelope { rank, tag, comm }, claim)?;
    message.write(handle).and_then(|()| status.report(found))
}

pub fn improbe(
    rank: i32,
    tag: i32,
    comm: &'static Object<Comm>,
    flag: Pointer<i32>,
    message: Pointer<Handle>,
    status: Statuses,
) -> Result<()> {
    flag.check()?;
    message.write(Message::null())?;
    let report = |(handle, found)| message.write(handle).and_then(|()| status.report(found));
    flag_if(claim(Envelope { rank, tag, comm })?, flag, report)
}

fn start_receipt(into: Span, place: Pointer<Handle>) -> Result<Ref<Request>> {
    require(into.count >= 0, abi::ERR_COUNT)?;
    let message = Message::find(place.read()?)?;
    let request = match &message.0 {
        None => Request::complete(Comm::null(), Status::from_nobody()),
        Some((comm, arrival)) => {
            let request = receive::deliver(arrival.clone(), into, comm.handle())?;
            message.take_back()?;
            request
        }
    };
    place.write(Message::null()).map(|()| request)
}

pub fn mrecv(
    buffer: Word,
    count: i64,
    datatype: &'static Object<Datatype>,
    message: Pointer<Handle>,
    status: Statuses,
) -> Result<()> {
    let request = start_receipt(Span { buffer, count, datatype }, message)?;
    status.report(wait::for_request(&request)).inspect_err(|_| Thread::current().blamed.set(Some(request.comm)))
}

pub fn imrecv(
    buffer: Word,
    count: i64,
    datatype: &'static Object<Datatype>,
    message: Pointer<Handle>,
    request: Pointer<Handle>,
) -> Result<()> {
    request.check()?;
    request.write(start_receipt(Span { buffer, count, datatype }, message)?.give())
}

//! Sends in every mode, and receives: blocking, nonblocking and persistent.

use super::buffer;
use crate::abi::{self, Handle, Word};
use crate::argument::{Pointer, Statuses};
use crate::error::{Error, Result, require};
use crate::messaging::{Envelope, Span, receive, send, synchronous, wait};
use crate::virtual_id::{Comm, Datatype, Object, Ref, Request};

pub trait Mode {
    const RECEIVES: bool = false;

    fn start(span: Span, envelope: Envelope) -> Result<Ref<Request>>;
}

macro_rules! modes {
    ($($mode:ident: $start:path $(, $receives:literal)?;)*) => {$(
        pub struct $mode;

        impl Mode for $mode {
            $(const RECEIVES: bool = $receives;)?

            #[inline(always)]
            fn start(span: Span, envelope: Envelope) -> Result<Ref<Request>> {
                $start(span, envelope)
            }
        }
    )*};
}

modes!(Standard: send::start; Synchronous: synchronous::start; Buffered: buffer::send; Receive: receive::start, true;);

type DatatypeArgument = &'static Object<Datatype>;
type CommArgument = &'static Object<Comm>;

#[inline(always)]
pub fn send(
    buffer: Word,
    count: i64,
    datatype: DatatypeArgument,
    rank: i32,
    tag: i32,
    comm: CommArgument,
) -> Result<()> {
    send::blocking(Span { buffer, count, datatype }, Envelope { rank, tag, comm })
}

pub fn send_in<M: Mode>(
    buffer: Word,
    count: i64,
    datatype: DatatypeArgument,
    rank: i32,
    tag: i32,
    comm: CommArgument,
) -> Result<()> {
    let request = M::start(Span { buffer, count, datatype }, Envelope { rank, tag, comm })?;
    Error::check(wait::for_request(&request).error)
}

#[inline(always)]
pub fn recv(
    buffer: Word,
    count: i64,
    datatype: DatatypeArgument,
    rank: i32,
    tag: i32,
    comm: CommArgument,
    status: Statuses,
) -> Result<()> {
    receive::blocking(Span { buffer, count, datatype }, Envelope { rank, tag, comm }, status)
}

#[inline(always)]
pub fn isend<M: Mode>(
    buffer: Word,
    count: i64,
    datatype: DatatypeArgument,
    rank: i32,
    tag: i32,
    comm: CommArgument,
    request: Pointer<Handle>,
) -> Result<()> {
    request.check()?;
    request.write(M::start(Span { buffer, count, datatype }, Envelope { rank, tag, comm })?.give())
}

pub fn persistent<M: Mode>(
    buffer: Word,
    count: i64,
    datatype: DatatypeArgument,
    rank: i32,
    tag: i32,
    comm: CommArgument,
    request: Pointer<Handle>,
) -> Result<()> {
    request.check()?;
    require(count >= 0, abi::ERR_COUNT)?;
    require(tag >= 0 || M::RECEIVES && tag == abi::ANY_TAG, abi::ERR_TAG)?;
    if !(M::RECEIVES && rank == abi::ANY_SOURCE) {
        Envelope { rank, tag, comm }.destination()?;
    }
    let (datatype, shared) = (datatype.share(), comm.share());
    let start = move || {
        M::start(Span { buffer, count, datatype: datatype.object() }, Envelope { rank, tag, comm: shared.object() })
    };
    request.write(Request::persistent(comm.handle(), None, start).give())
}

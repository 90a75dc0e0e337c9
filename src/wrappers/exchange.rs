//! A send and a receive in one call.

use crate::abi::{Handle, Status, Word};
use crate::argument::{Pointer, Statuses};
use crate::error::Result;
use crate::messaging::{Envelope, Span, orphans, receive, send, wait};
use crate::virtual_id::request::Operation;
use crate::virtual_id::{Comm, Datatype, Object, Ref, Request};
use stillpoint_protocol::WorldRank;

struct Exchange {
    send: Ref<Request>,
    receive: Ref<Request>,
}

impl Exchange {
    /// The receive comes first, since only it can be taken back if the other half is refused.
    #[inline(always)]
    fn start(into: Span, from: Envelope, send: impl FnOnce() -> Result<Ref<Request>>) -> Result<Self> {
        let receive = receive::start(into, from)?;
        match send() {
            Ok(send) => Ok(Self { send, receive }),
            Err(error) => {
                receive.cancel()?;
                orphans::adopt(receive);
                Err(error)
            }
        }
    }

    fn wait(self, status: Statuses) -> Result<()> {
        status
            .report(wait::until(|| self.poll(), || wait::Awaited::requests([&*self.send, &*self.receive].into_iter())))
    }

    fn give(self, request: Pointer<Handle>) -> Result<()> {
        request.write(Request::own(self.receive.comm, self).give())
    }
}

impl Operation for Exchange {
    fn poll(&self) -> Option<Status> {
        let (sent, mut received) = (self.send.poll()?, self.receive.poll()?);
        if received.error == 0 {
            received.error = sent.error;
        }
        Some(received)
    }

    fn awaits(&self) -> Option<WorldRank> {
        if self.send.outcome().is_none() { self.send.awaits() } else { self.receive.awaits() }
    }
}

/// Defines the blocking and the nonblocking call, which differ only in their last parameter.
macro_rules! both_forms {
    ($blocking:ident, $nonblocking:ident, ($($parameter:ident: $type:ty),*) $start:block) => {
        pub fn $blocking($($parameter: $type,)* status: Statuses) -> Result<()> {
            $start?.wait(status)
        }

        pub fn $nonblocking($($parameter: $type,)* request: Pointer<Handle>) -> Result<()> {
            request.check()?;
            $start?.give(request)
        }
    };
}

both_forms!(sendrecv, isendrecv, (
    from: Word, send_count: i64, send_type: &'static Object<Datatype>, destination: i32, send_tag: i32,
    buffer: Word, count: i64, datatype: &'static Object<Datatype>, rank: i32, tag: i32, comm: &'static Object<Comm>
) {
    let from = Span { buffer: from, count: send_count, datatype: send_type };
    let to = Envelope { rank: destination, tag: send_tag, comm };
    Exchange::start(Span { buffer, count, datatype }, Envelope { rank, tag, comm }, || send::start(from, to))
});

both_forms!(replace, ireplace, (
    buffer: Word, count: i64, datatype: &'static Object<Datatype>, destination: i32, send_tag: i32,
    rank: i32, tag: i32, comm: &'static Object<Comm>
) {
    let (span, to) = (Span { buffer, count, datatype }, Envelope { rank: destination, tag: send_tag, comm });
    let bytes = span.pack()?;
    Exchange::start(span, Envelope { rank, tag, comm }, || send::start_copied(bytes, to))
});

//! Synchronous sends, which must not complete just because a drain took their message.
//!
//! A probe cannot tell that a message is synchronous. So at a drain the sender describes each unfinished one: its
//! communicator and tag, and how many messages with the same envelope followed it. Messages do not overtake, so that
//! finds it among those that the receiver has drained. The receiver sends HOLD, and takes the message's data only once
//! HOLD has arrived. It sends RELEASE when the program receives the message. The drain can be abandoned at any point:
//! a send that is not held completes as usual, and one that is held gets its RELEASE.

use super::channels::Watch;
use super::{Envelope, Span, control, counted, inbox, send};
use crate::abi::{self, Status};
use crate::argument::StatusPlace;
use crate::error::Result;
use crate::gate::{Gated, Inside, gated};
use crate::job::{JOB, service_tag};
use crate::libmpi::{Address, Count, Rank, real};
use crate::virtual_id::arrival::Arrival;
use crate::virtual_id::request::{self, Operation, Work};
use crate::virtual_id::{Datatype, Ref, Request};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use stillpoint_protocol::{Gid, WorldRank};

struct Ticket {
    send: Ref<Request>,
    watch: Watch,
    /// The sender's rank in the communicator.
    source: i32,
    is_held: bool,
    is_released: bool,
}

static TICKETS: Gated<RefCell<BTreeMap<u64, Ticket>>> = gated!(RefCell::new(BTreeMap::new()));
/// A HOLD message that has not arrived yet, with the ticket that it is sent from.
type Hold = (real::Request, Box<u64>);
static HOLDS: Gated<RefCell<Vec<Hold>>> = gated!(RefCell::new(Vec::new()));

/// An unfinished synchronous send, as its receiver is told of it.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub gid: Gid,
    pub source: i32,
    pub tag: i32,
    pub followers: u64,
    pub ticket: u64,
}

struct Synchronous {
    send: Ref<Request>,
    ticket: u64,
}

pub fn start(from: Span, to: Envelope) -> Result<Ref<Request>> {
    let gate = from.gate();
    let Some(peer) = to.destination()? else { return Ok(send::to_nobody(to.comm)) };
    let ((buffer, count, datatype), (rank, tag, comm)) = (from.parts(), to.parts());
    let mut engine = real::Request::default();
    // SAFETY: the memory is a span.
    unsafe { counted!(count.0, Issend | Issend_c(gate, buffer, count, datatype, rank, tag, comm, &mut engine)) }?;
    send::note(to, peer);
    let send = Request::in_engine(gate, engine, to.comm.handle(), || Work::Send { to: peer });
    let (ticket, watch, source) =
        (JOB[gate].next_serial(), Watch::begin(gate, (to.comm.gid(), peer, to.tag)), to.comm.rank);
    TICKETS[gate]
        .borrow_mut()
        .insert(ticket, Ticket { send: send.clone(), watch, source, is_held: false, is_released: false });
    Ok(Request::own(gate, to.comm.handle(), Synchronous { send, ticket }))
}

impl Operation for Synchronous {
    fn poll(&self, gate: Inside) -> Option<Status> {
        let status = self.send.poll()?;
        let is_held = || TICKETS[gate].borrow().get(&self.ticket).is_some_and(|it| it.is_held && !it.is_released);
        if is_held() {
            take_releases(gate);
        }
        (!is_held()).then_some(status)
    }

    fn awaits(&self) -> Option<WorldRank> {
        self.send.awaits()
    }
}

impl Drop for Synchronous {
    fn drop(&mut self) {
        TICKETS[self.send.gate()].borrow_mut().remove(&self.ticket);
    }
}

/// The sends that the engine has not completed, each with its receiver.
pub fn describe_unfinished(gate: Inside) -> Vec<(WorldRank, Description)> {
    let tickets = TICKETS[gate].borrow();
    let unfinished = tickets.iter().filter(|(_, ticket)| ticket.send.is_in_engine());
    let describe = |(&ticket, it): (&u64, &Ticket)| {
        let ((gid, peer, tag), followers) = (it.watch.channel, it.watch.followers());
        (peer, Description { gid, source: it.source, tag, followers, ticket })
    };
    unfinished.map(describe).collect()
}

fn update(gate: Inside, ticket: u64, change: impl FnOnce(&mut Ticket)) {
    TICKETS[gate].borrow_mut().get_mut(&ticket).map(change);
}

/// Keeps the sender of a drained message waiting until `release`.
pub fn hold(gate: Inside, arrival: &Arrival, sender: WorldRank, ticket: u64) -> Result<()> {
    if arrival.holds.replace(Some(Box::new((sender, ticket)))).is_none() {
        let (mut request, content) = (real::Request::default(), Box::new(ticket));
        let (to, tag, service) = (Rank(sender.0 as i32), service_tag::HOLD, JOB[gate].service.get());
        // SAFETY: the buffer is one such integer, and stays in `HOLDS` until the send is complete.
        unsafe {
            real::Issend(gate, Address::of(&*content), Count(1), Datatype::int64(gate), to, tag, service, &mut request)
        }?;
        HOLDS[gate].borrow_mut().push((request, content));
    }
    Ok(())
}

pub fn all_holds_have_arrived(gate: Inside) -> bool {
    let mut holds = HOLDS[gate].borrow_mut();
    holds.retain_mut(|(request, _)| request::test(gate, request).is_none());
    holds.is_empty()
}

pub fn take_holds(gate: Inside) -> Result<()> {
    loop {
        let (mut found, mut message, mut ticket) = (0i32, real::Message::default(), 0u64);
        let (anyone, service) = (Rank(abi::ANY_SOURCE), JOB[gate].service.get());
        real::Improbe(gate, anyone, service_tag::HOLD, service, &mut found, &mut message, StatusPlace::IGNORE)?;
        if found == 0 {
            return Ok(());
        }
        let into = Address::of_mut(&mut ticket);
        // SAFETY: the buffer is one such integer.
        unsafe { real::Mrecv(gate, into, Count(1), Datatype::int64(gate), &mut message, StatusPlace::IGNORE) }?;
        update(gate, ticket, |ticket| ticket.is_held = true);
    }
}

pub fn take_releases(gate: Inside) {
    while let Ok(Some(ticket)) = inbox::try_receive(gate, None, control::RELEASE) {
        update(gate, ticket, |ticket| ticket.is_released = true);
    }
}

//! Synchronous sends, which must not complete just because a drain took their message.
//!
//! A probe cannot tell that a message is synchronous. So at a drain the sender describes each unfinished one: its
//! communicator and tag, and how many messages with the same envelope followed it. Messages do not overtake, so that
//! finds it among those that the receiver has drained. The receiver sends HOLD, and takes the message's data only once
//! HOLD has arrived. It sends RELEASE when the program receives the message. The drain can be abandoned at any point:
//! a send that is not held completes as usual, and one that is held gets its RELEASE.

use super::channels::Watch;
use super::{Envelope, Span, control, counted, inbox, send};
use crate::abi::{self, Real, Status};
use crate::error::Result;
use crate::gate::Gated;
use crate::job::{JOB, service_tag};
use crate::libmpi::real;
use crate::virtual_id::message::Arrival;
use crate::virtual_id::request::{self, Operation, Work};
use crate::virtual_id::{Datatype, Object, Ref, Request};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use stillpoint_protocol::{Gid, WorldRank};

struct Ticket {
    send: &'static Object<Request>,
    watch: Watch,
    /// The sender's rank in the communicator.
    source: i32,
    is_held: bool,
    is_released: bool,
}

static TICKETS: Gated<RefCell<BTreeMap<u64, Ticket>>> = Gated(RefCell::new(BTreeMap::new()));
/// A HOLD message that has not arrived yet, with the ticket that it is sent from.
type Hold = (Real, Box<u64>);
static HOLDS: Gated<RefCell<Vec<Hold>>> = Gated(RefCell::new(Vec::new()));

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
    let Some(peer) = to.destination()? else { return Ok(send::to_nobody(to)) };
    let mut engine = Real::default();
    counted!(
        from.count,
        Issend | Issend_c(from.buffer, from.count, from.datatype, to.rank, to.tag, to.comm, &mut engine)
    )?;
    send::count(to, peer);
    let send = Request::in_engine(engine, to.comm.handle(), || Work::Send { to: peer });
    let (ticket, watch, source) = (JOB.next_serial(), Watch::begin((to.comm.gid(), peer, to.tag)), to.comm.rank);
    TICKETS
        .borrow_mut()
        .insert(ticket, Ticket { send: send.object(), watch, source, is_held: false, is_released: false });
    Ok(Request::own(to.comm.handle(), Synchronous { send, ticket }))
}

impl Operation for Synchronous {
    fn poll(&self) -> Option<Status> {
        let status = self.send.poll()?;
        let is_held = || TICKETS.borrow().get(&self.ticket).is_some_and(|it| it.is_held && !it.is_released);
        if is_held() {
            take_releases();
        }
        (!is_held()).then_some(status)
    }

    fn awaits(&self) -> Option<WorldRank> {
        self.send.awaits()
    }
}

impl Drop for Synchronous {
    fn drop(&mut self) {
        TICKETS.borrow_mut().remove(&self.ticket);
    }
}

/// The sends that the engine has not completed, each with its receiver.
pub fn describe_unfinished() -> Vec<(WorldRank, Description)> {
    let tickets = TICKETS.borrow();
    let unfinished = tickets.iter().filter(|(_, ticket)| ticket.send.is_in_engine());
    let describe = |(&ticket, it): (&u64, &Ticket)| {
        let ((gid, peer, tag), followers) = (it.watch.channel, it.watch.followers());
        (peer, Description { gid, source: it.source, tag, followers, ticket })
    };
    unfinished.map(describe).collect()
}

fn update(ticket: u64, change: impl FnOnce(&mut Ticket)) {
    TICKETS.borrow_mut().get_mut(&ticket).map(change);
}

/// Keeps the sender of a drained message waiting until `release`.
pub fn hold(arrival: &Arrival, sender: WorldRank, ticket: u64) -> Result<()> {
    if arrival.holds.replace(Some((sender, ticket))).is_none() {
        let (mut request, mut content) = (Real::default(), Box::new(ticket));
        let (to, tag) = (sender.0 as i32, service_tag::HOLD);
        real::Issend(&mut *content, 1, Datatype::int64(), to, tag, JOB.service.get(), &mut request)?;
        HOLDS.borrow_mut().push((request, content));
    }
    Ok(())
}

pub fn all_holds_have_arrived() -> bool {
    let mut holds = HOLDS.borrow_mut();
    holds.retain_mut(|(request, _)| request::test(request).is_none());
    holds.is_empty()
}

pub fn take_holds() -> Result<()> {
    loop {
        let (mut found, mut message, mut ticket) = (0i32, Real::default(), 0u64);
        real::Improbe(
            abi::ANY_SOURCE,
            service_tag::HOLD,
            JOB.service.get(),
            &mut found,
            &mut message,
            abi::STATUS_IGNORE,
        )?;
        if found == 0 {
            return Ok(());
        }
        real::Mrecv(&mut ticket, 1, Datatype::int64(), &mut message, abi::STATUS_IGNORE)?;
        update(ticket, |ticket| ticket.is_held = true);
    }
}

pub fn take_releases() {
    while let Ok(Some(ticket)) = inbox::try_receive(None, control::RELEASE) {
        update(ticket, |ticket| ticket.is_released = true);
    }
}

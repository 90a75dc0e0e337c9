//! Waiting by polling, so that a checkpoint can fall between any two polls.

use crate::abi::{self, Real, Status};
use crate::argument::Statuses;
use crate::error::Result;
use crate::gate::thread::{LEDGER, Thread};
use crate::gate::{self, Backoff};
use crate::job::{JOB, service_tag};
use crate::libmpi::real;
use crate::seqnum::duplication;
use crate::virtual_id::request::Work;
use crate::virtual_id::{Comm, Kind, Object, Request};
use stillpoint_protocol::{Gid, Peers, WorldRank};

/// Who has to act before a wait can end. A drain lets those ranks run on.
pub struct Awaited {
    pub gid: Option<Gid>,
    /// `None` if it could be anyone.
    pub ranks: Option<Vec<WorldRank>>,
}

impl Awaited {
    pub fn rank(rank: Option<WorldRank>) -> Self {
        Self { gid: None, ranks: rank.map(|rank| vec![rank]) }
    }

    pub fn requests<'a>(requests: impl Iterator<Item = &'a Object<Request>>) -> Self {
        let pending: Vec<_> =
            requests.filter(|request| request.outcome().is_none() && !request.is_inactive()).collect();
        let gid = pending.first().and_then(|request| Comm::find(request.comm).ok()).map(|comm| comm.gid());
        // The clocks already draw the other members into a collective.
        let needs_peer = pending.into_iter().filter(|request| !matches!(request.work, Work::Collective { .. }));
        Self { gid, ranks: needs_peer.map(|request| request.awaits()).collect() }
    }
}

/// Polls an engine request that has no descriptor, for as long as no checkpoint and no other thread needs a turn.
#[inline(always)]
pub fn briefly(engine: &mut Real, status: Statuses) -> Option<Result<()>> {
    let (mut is_done, status) = (0i32, status.for_engine());
    for _ in 0..Backoff::EAGER_POLLS {
        let result = real::Test(&mut *engine, &mut is_done, status);
        if is_done != 0 || result.is_err() {
            return Some(result);
        }
        if gate::needs_attention() {
            break;
        }
    }
    None
}

#[inline(always)]
pub fn for_request(request: &Object<Request>) -> Status {
    until(|| request.poll(), || Awaited::requests([request].into_iter()))
}

/// Polls until there is a result. A checkpoint and a resume can happen between two polls.
#[inline(always)]
pub fn until<R>(mut poll: impl FnMut() -> Option<R>, awaited: impl Fn() -> Awaited) -> R {
    let (mut backoff, mut has_told) = (Backoff::default(), false);
    loop {
        if let Some(result) = poll() {
            if has_told {
                Thread::current().caller.waits_for(None, Peers::None);
            }
            return result;
        }
        if LEDGER.is_draining() {
            tell(&awaited());
            has_told = true;
        }
        backoff.pause();
    }
}

#[cold]
fn tell(awaited: &Awaited) {
    duplication::poll_all();
    Thread::current().caller.waits_for(awaited.gid, awaited.ranks.as_deref().map_or(Peers::Unknown, Peers::Ranks));
}

/// Runs a constructor that blocks until `ranks` make it too, although no clock draws them on.
pub fn meeting<R>(ranks: &[WorldRank], construct: impl FnOnce() -> R) -> R {
    let caller = &Thread::current().caller;
    caller.waits_for(None, Peers::Ranks(ranks));
    let made = construct();
    caller.waits_for(None, Peers::None);
    made
}

/// A test or a probe of the program's found nothing.
#[inline(always)]
pub fn polled_in_vain() {
    Thread::current().caller.polled();
    if LEDGER.is_draining() {
        duplication::poll_all();
    }
}

/// Lets the engine move other ranks' traffic along.
pub fn drive_engine() {
    let (mut found, tag) = (0i32, service_tag::NEVER_SENT);
    let _only_its_progress_matters =
        real::Iprobe(abi::ANY_SOURCE, tag, JOB.service.get(), &mut found, abi::STATUS_IGNORE);
}

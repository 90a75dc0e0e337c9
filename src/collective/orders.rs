//! Carries out this rank's part of a plan, on the checkpoint thread. All members have promised to, so it only waits for
//! what is sure to come.

use super::blocking::Fate;
use super::hold::{self, Unfinished};
use super::input;
use super::pieces::Pieces;
use super::repeat::{self, Repeat};
use super::scratch::Scratch;
use super::slack::Slack;
use crate::abi;
use crate::error::{Error, Result};
use crate::gate::{Gated, Inside, gated};
use crate::libmpi::{Argument, InOut, real};
use crate::virtual_id::backlog::{Lease, Made, Owed};
use crate::virtual_id::{Comm, Object, request};
use std::cell::RefCell;
use std::collections::BTreeMap;
use stillpoint_protocol::Gid;
use stillpoint_protocol::stand_in::{Order, Shape, Verdict};

/// By the gid and the number of each call.
static SLACK: Gated<RefCell<BTreeMap<(Gid, u64), Slack>>> = gated!(RefCell::new(BTreeMap::new()));

/// Before any rank carries its orders out.
pub fn prepare(gate: Inside, orders: &[Order]) {
    let steps = orders.iter().flat_map(|order| order.steps.iter().map(|step| ((order.gid, step.number), step)));
    let unfinished = by_number(gate);
    let slack = steps.filter_map(|(key, step)| Some((key, Slack::keep(unfinished.get(&key)?, &step.verdict))));
    SLACK[gate].replace(slack.collect());
}

fn by_number(gate: Inside) -> BTreeMap<(Gid, u64), Unfinished> {
    hold::unfinished(gate).into_iter().map(|it| ((it.comm().gid(), it.number()), it)).collect()
}

/// The program's operations are muted. After an error the job cannot go on.
pub fn carry_out(gate: Inside, orders: &[Order]) -> Result<()> {
    let comms = BTreeMap::from_iter(hold::communicators(gate).map(|comm| (comm.gid(), comm)));
    let (unfinished, mut slack) = (by_number(gate), SLACK[gate].take());
    let await_return = |gid: Gid| {
        while unfinished.range((gid, 0)..=(gid, u64::MAX)).next_back().is_some_and(|it| it.1.has_thread_in_engine()) {
            std::thread::yield_now();
        }
    };
    let occupying =
        unfinished.iter().filter(|it| it.1.has_thread_in_engine() && !hold::engine_takes_many_threads(gate));
    let occupied_by = Vec::from_iter(occupying.map(|(&(gid, _), _)| gid));
    let mut made = Vec::new();
    for order in orders {
        let stand_ins = order.steps.iter().filter_map(|step| Some((step.stand_in.as_ref()?, &step.verdict)));
        let make = |(shape, verdict)| {
            occupied_by.iter().copied().chain([order.gid]).for_each(await_return);
            stand_in(&comms[&order.gid], shape, verdict)
        };
        made.push(stand_ins.map(make).collect::<Result<Vec<_>>>()?);
    }
    orders.iter().for_each(|order| await_return(order.gid));
    for (order, made) in orders.iter().zip(made) {
        let comm = &comms[&order.gid];
        let mut journal = BTreeMap::from_iter(comm.backlog.take_journal().map(|entry| (entry.number, entry)));
        let mut repeats = 0;
        for step in order.steps.iter().filter(|step| step.stand_in.is_none()) {
            repeats += usize::from(step.verdict == Verdict::Void);
            if let Some(call) = unfinished.get(&(order.gid, step.number)) {
                judge(call, &step.verdict, slack.remove(&(order.gid, step.number)).unwrap_or_default())?;
            } else {
                let entry = journal.remove(&step.number).ok_or(Error::new(abi::ERR_INTERN))?;
                repeat::add(gate, entry.serial, Repeat::Left(comm.clone(), entry));
            }
        }
        comm.clock().inspect(|clock| clock.advance(made.len() as u64));
        comm.backlog.add(made, repeats);
    }
    Ok(())
}

fn stand_in(comm: &Object<Comm>, shape: &Shape, verdict: &Verdict) -> Result<Option<Made>> {
    let (gate, scratch, mut request) = (comm.gate(), Scratch::new(comm, shape)?, real::Request::default());
    // SAFETY: it is complete before the scratch memory goes.
    unsafe { scratch.issue(gate, comm, (!shape.is_blocking).then_some(&mut request)) }?;
    if !shape.is_blocking {
        complete(gate, crate::argument::Pointer::to(&mut request))?;
    }
    let Some(owed) = owed(gate, verdict) else { return Ok(None) };
    Ok(Some(Made { kind: shape.kind, received: scratch.received(comm, &owed)?, owed }))
}

fn judge(unfinished: &Unfinished, verdict: &Verdict, slack: Slack) -> Result<()> {
    let (comm, call) = (unfinished.comm(), unfinished.call());
    if let Unfinished::Nonblocking(request) = unfinished {
        // SAFETY: it is in the engine, and every thread that polls it has paused.
        complete(comm.gate(), unsafe { request.engine_place() })?;
    }
    // SAFETY: a blocking call has returned by now, and its thread is held.
    unsafe { slack.put_back() };
    let pieces = || owed(comm.gate(), verdict).map(|owed| Pieces::of_waiter(comm, &call, owed));
    match unfinished {
        Unfinished::Blocking(engagement) => {
            hold::waiter(engagement).fate.set(Some(Box::new(pieces().map_or(Fate::Void, Fate::Valid))));
        }
        Unfinished::Nonblocking(request) => {
            request.set_collective_in_engine(false);
            let pending = Unfinished::pending(request);
            if let Some(pieces) = pieces() {
                pending.pieces.get_or_init(|| pieces);
                return Ok(());
            }
            if let Some(input) = pending.input.as_ref().filter(|_| call.is_in_place()) {
                // SAFETY: it is in place.
                unsafe { input::restore(comm, &call, input) }?;
            }
            repeat::add(comm.gate(), pending.serial, Repeat::Pending(request.clone()));
        }
    }
    Ok(())
}

fn owed(gate: Inside, verdict: &Verdict) -> Option<Owed> {
    let Verdict::Valid { owing, tag } = verdict else { return None };
    Some(Owed { by: owing.clone(), lease: tag.map(|tag| Lease::new(gate, tag)) })
}

fn complete(gate: Inside, engine: impl Argument<InOut<real::Request>> + Copy) -> Result<()> {
    loop {
        match request::test(gate, engine) {
            Some(status) => return Error::check(status.error),
            None => std::thread::yield_now(),
        }
    }
}

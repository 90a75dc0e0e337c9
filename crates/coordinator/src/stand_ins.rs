//! The talks by which all ranks agree on stand-ins for stragglers, between two rounds of a drain.
//!
//! Invariant: all members carry a plan out, or none does. A file in the launch's folder decides, and the KVDB merely
//! carries the news. Before that, any rank may drop out, and the others time out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use stillpoint_kvdb::{Command, Error, Kvdb, Reply};
use stillpoint_protocol::Gid;
use stillpoint_protocol::stand_in::{Offer, Order, plan};

use crate::keys;
use crate::session::Session;

/// A thread that stays in another call for longer takes its rank's clocks out of these talks.
const TIME_TO_HOLD: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PERIOD: Duration = Duration::from_millis(200);
const HIGHEST_COUNT: u64 = i64::MAX as u64;

/// Those between `hold` and `let_go` are called only while the gate is held.
pub trait StandIns {
    /// Stops the program's threads outside MPI, or where they wait in a collective. On failure they run on.
    fn hold(&mut self, deadline: Instant) -> bool;

    fn clocks(&mut self) -> Vec<(Gid, u64)>;

    fn offer(&mut self, lowest: &BTreeMap<Gid, u64>) -> Offer;

    /// Precedes `carry_out` on every rank, and may not be followed by it.
    fn prepare(&mut self, orders: &[Order]);

    fn carry_out(&mut self, orders: &[Order]);

    fn progress_while_held(&mut self);

    fn let_go(&mut self);

    /// After a drain that was given up before the gate was closed. Otherwise opening it does the same.
    fn start_repetitions(&mut self);

    /// Whether other ranks may be waiting for a repetition of which this rank's program knows nothing.
    fn has_repetitions_to_tend(&self) -> bool;

    /// Between checkpoints, for as long as there are any.
    fn tend_repetitions(&mut self);
}

struct Talks<'a> {
    /// `None` if this rank could not be held, and only listens.
    mpi: Option<&'a mut dyn StandIns>,
    session: &'a mut Session,
    checkpoint: u64,
    /// Of the present plan, and unique in the checkpoint.
    name: String,
}

/// All ranks call it in the same round. Plans follow each other for as long as they level anything.
pub fn level_clocks(mpi: &mut dyn StandIns, session: &mut Session, checkpoint: u64, round: u64) {
    let is_held = mpi.hold(Instant::now() + TIME_TO_HOLD);
    let mut talks = Talks { mpi: is_held.then_some(mpi), session, checkpoint, name: String::new() };
    for pass in 0.. {
        talks.name = format!("stand-ins-{checkpoint}-{round}-{pass}");
        if !talks.one_plan().unwrap_or(false) {
            break;
        }
    }
    talks.mpi.into_iter().for_each(StandIns::let_go);
}

impl Talks<'_> {
    /// Returns whether it was carried out. A store that fails here fails the next round too.
    fn one_plan(&mut self) -> Result<bool, Error> {
        let lowest = self.find_skewed()?;
        let Some(orders) = self.get_orders(&lowest)? else { return Ok(false) };
        self.mpi.iter_mut().for_each(|mpi| mpi.prepare(&orders));
        if !self.decide() {
            return Ok(false);
        }
        // Rank 0 does not serve the store while it stands in.
        let _all_know_where_to_look = self.arrive("heard", self.session.is_leader());
        if let Some(mpi) = self.mpi.as_mut().filter(|_| !orders.is_empty()) {
            mpi.carry_out(&orders);
        }
        let stood_in = orders.iter().flat_map(|order| &order.steps).filter(|step| step.stand_in.is_some()).count();
        if stood_in > 0 {
            tracing::debug!("rank {}: checkpoint {} stood in for {stood_in}", self.session.rank(), self.checkpoint);
        }
        self.meet("done", self.session.launch.settings.drain_timeout, Vec::new(), Vec::new())?;
        if self.session.is_leader() {
            self.session.launch.history.forget_decision(&self.name);
        }
        Ok(true)
    }

    /// The lowest count of each of this rank's clocks whose members differ.
    fn find_skewed(&mut self) -> Result<BTreeMap<Gid, u64>, Error> {
        let clocks = self.mpi.as_mut().map(|mpi| mpi.clocks()).unwrap_or_default();
        let (mut writes, mut reads) = (Vec::new(), Vec::new());
        for (table, is_mirrored) in [("highest", false), ("lowest", true)].into_iter().filter(|_| !clocks.is_empty()) {
            let encode = |count| if is_mirrored { HIGHEST_COUNT - count } else { count };
            let entries = clocks.iter().map(|&(gid, count)| (gid.0, encode(count))).collect();
            writes.push(Command::Raise { key: self.key(table), entries });
            reads.push(Command::Lookup { key: self.key(table), fields: clocks.iter().map(|it| it.0.0).collect() });
        }
        let mut tables = self.meet("held", PATIENCE, writes, reads)?.into_iter().map(Reply::into_numbers);
        let mut next_table = || tables.next().unwrap_or(Ok(Vec::new()));
        let (highest, lowest) = (next_table()?, next_table()?.into_iter().map(|code| HIGHEST_COUNT - code));
        let ranges = clocks.into_iter().zip(lowest.zip(highest));
        Ok(ranges.filter(|(_, (lowest, highest))| lowest < highest).map(|(it, (lowest, _))| (it.0, lowest)).collect())
    }

    /// `None` if nobody has any.
    fn get_orders(&mut self, lowest: &BTreeMap<Gid, u64>) -> Result<Option<Vec<Order>>, Error> {
        let offer = self.mpi.as_mut().map(|mpi| mpi.offer(lowest)).filter(|offer| !offer.standings.is_empty());
        let post = offer.map(|offer| Command::Append { key: self.key("offers"), value: keys::encode(&offer) });
        let collect = Command::Range { key: self.key("offers"), start: 0, limit: u32::MAX };
        let reads = Vec::from_iter(self.session.is_leader().then_some(collect));
        let mut writes = Vec::new();
        if let Some(offers) = self.meet("offered", PATIENCE, Vec::from_iter(post), reads)?.pop() {
            let offers = offers.into_values()?.iter().map(|it| keys::decode(it)).collect::<Result<Vec<Offer>, _>>()?;
            for (rank, orders) in plan(&offers) {
                writes
                    .push(Command::Set { key: self.key(format_args!("orders/{rank}")), value: keys::encode(&orders) });
            }
        }
        let count = Command::Add { key: self.key("given"), amount: writes.len() as u64 };
        writes.extend(self.session.is_leader().then_some(count));
        let own = Command::Get { key: self.key(format_args!("orders/{}", self.session.rank())) };
        let reads = vec![Command::Add { key: self.key("given"), amount: 0 }, own];
        let [given, own] = self.meet("planned", PATIENCE, writes, reads)?.try_into().or(Err(Error::Garbled))?;
        let (given, own) = (given.into_number()?, own.into_value()?);
        if given == 0 {
            return Ok(None);
        }
        own.map_or(Ok(Vec::new()), |own| keys::decode(&own)).map(Some)
    }

    /// A rank that has come this far is bound by the answer.
    fn decide(&mut self) -> bool {
        let key = self.key("decision");
        if self.session.is_leader() {
            let is_ready = self.meet("ready", PATIENCE, Vec::new(), Vec::new()).is_ok();
            let goes_ahead = is_ready && self.propose_to_go_ahead();
            let _the_file_tells_them =
                self.session.store.ask(Command::Publish { key, value: keys::encode(&goes_ahead) });
            return goes_ahead;
        }
        let mut heard = self.arrive("ready", false).ok().and_then(|()| self.hear(&key, PATIENCE));
        let mut has_warned = false;
        loop {
            if let Some(decision) = heard.or_else(|| self.session.launch.history.decide(&self.name, false).ok()?) {
                return decision;
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("rank {} waits until it can reach the KVDB or the directory", self.session.rank());
            }
            std::thread::sleep(RETRY_PERIOD);
            heard = self.session.store.reconnect().ok().and_then(|()| self.hear(&key, Duration::ZERO));
        }
    }

    fn hear(&mut self, key: &str, timeout: Duration) -> Option<bool> {
        let reply = self.session.store.ask(Command::Await { key: key.into(), timeout });
        keys::decode(&reply.and_then(Reply::into_value).ok()??).ok()
    }

    /// Nobody else proposes that. The first proposal wins.
    fn propose_to_go_ahead(&self) -> bool {
        loop {
            match self.session.launch.history.decide(&self.name, true) {
                Ok(decision) => return decision.unwrap_or(false),
                Err(_) => std::thread::sleep(RETRY_PERIOD),
            }
        }
    }

    fn arrive(&mut self, barrier: &str, waits: bool) -> Result<(), Error> {
        if waits {
            return self.meet(barrier, PATIENCE, Vec::new(), Vec::new()).map(drop);
        }
        self.session
            .store
            .ask(Command::Arrive { key: self.key(barrier), parties: self.session.placement.size })
            .map(drop)
    }

    /// Writes, passes the barrier, and returns the replies to `reads`.
    fn meet(
        &mut self,
        barrier: &str,
        timeout: Duration,
        mut batch: Vec<Command>,
        reads: Vec<Command>,
    ) -> Result<Vec<Reply>, Error> {
        let (key, parties) = (self.key(barrier), self.session.placement.size);
        batch.extend([Command::Arrive { key: key.clone(), parties }, Command::Await { key, timeout }]);
        let first_read = batch.len();
        batch.extend(reads);
        let mut progress = || self.mpi.iter_mut().for_each(|mpi| mpi.progress_while_held());
        let mut replies = self.session.store.execute_while(&batch, &mut progress)?;
        let read = replies.split_off(first_read);
        replies.pop().ok_or(Error::Garbled)?.into_value()?.map(|_| read).ok_or(Error::Silent)
    }

    fn key(&self, name: impl std::fmt::Display) -> String {
        keys::of_checkpoint(self.checkpoint, format_args!("{}/{name}", self.name))
    }
}

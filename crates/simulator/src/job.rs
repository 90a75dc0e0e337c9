//! Plays the MPI library and the wrappers: runs a script's threads, which call their ranks' ledgers.
//!
//! Invariant: what it knows of the job comes from the steps that threads took, never from a ledger's counts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stillpoint_protocol::{Caller, Clock, Ledger, Peers};

use crate::schedule::{Actor, Schedule};
use crate::script::{MeetingId, Op};
use crate::{Author, Comm, Mutant, Script, Thread, Wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Scheduled,
    Blocked(Wait),
    Parked,
    Finalizing,
}

struct Runner {
    caller: Arc<Caller>,
    position: usize,
    status: Status,
    nesting: i32,
    /// Some threads are several times slower than others.
    slowness: u32,
}

#[derive(Default)]
struct Attendance {
    arrived: usize,
    waiters: Vec<Thread>,
}

pub struct Job<'a> {
    pub script: Script,
    author: Option<Box<dyn Author + 'a>>,
    ledgers: &'a [Ledger],
    runners: Vec<Runner>,
    attendance: Vec<Attendance>,
    /// By rank and communicator, with how many communicators use each.
    clocks: BTreeMap<(usize, Comm), (Arc<Clock>, u32)>,
    shares_clocks: bool,
    /// Collectives that some members have begun and others have not.
    straddling: usize,
    /// How many sections and fences have been entered.
    pub entries: u64,
}

impl<'a> Job<'a> {
    pub fn new(
        script: Script,
        author: Box<dyn Author + 'a>,
        ledgers: &'a [Ledger],
        mutant: Option<Mutant>,
        schedule: &mut Schedule,
    ) -> Self {
        let runner = |thread| Runner {
            caller: ledgers[script.rank_of(thread)].add_caller(),
            position: 0,
            status: Status::Scheduled,
            nesting: 0,
            slowness: 1 << schedule.rng.u32(..3),
        };
        let mut job = Self {
            runners: (0..script.threads.len()).map(runner).collect(),
            script,
            author: Some(author),
            ledgers,
            attendance: Vec::new(),
            clocks: BTreeMap::new(),
            shares_clocks: mutant == Some(Mutant::SharedClock),
            straddling: 0,
            entries: 0,
        };
        for comm in 0..job.script.comms.len() {
            if job.script.comms[comm].is_initial {
                job.script.comms[comm].members.clone().into_iter().for_each(|rank| job.register(rank, comm));
            }
        }
        (0..job.runners.len()).for_each(|thread| job.resume(thread, Duration::ZERO, schedule));
        job
    }

    pub fn position(&self, thread: Thread) -> usize {
        self.runners[thread].position
    }

    pub fn threads_of(&self, rank: usize) -> std::ops::Range<Thread> {
        rank * self.script.threads_per_rank..(rank + 1) * self.script.threads_per_rank
    }

    /// Says why the job could not be saved as it stands, if so.
    pub fn inconsistency(&self) -> Option<String> {
        if let Some(thread) = self.runners.iter().position(|runner| runner.nesting != 0) {
            return Some(format!("thread {thread} is inside a collective, an idup or a fence"));
        }
        (self.straddling > 0).then(|| format!("{} collectives were begun by only some members", self.straddling))
    }

    pub fn write_more(&mut self) -> bool {
        self.author.as_mut().is_some_and(|author| author.write_more(&mut self.script))
    }

    /// Ends the program after what has been written so far.
    pub fn wind_up(&mut self) {
        if let Some(mut author) = self.author.take() {
            author.finish(&mut self.script);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.runners.iter().zip(&self.script.threads).all(|(runner, ops)| runner.position == ops.len())
    }

    /// Stands in for a rank's spin loops: they matter only when its ledger may have changed, or is about to be read.
    pub fn spin(&mut self, rank: usize, schedule: &mut Schedule) {
        for thread in self.threads_of(rank) {
            match self.runners[thread].status {
                Status::Parked => self.resume(thread, Duration::ZERO, schedule),
                Status::Blocked(Wait::Polling) if schedule.rng.bool() => self.runners[thread].caller.polled(),
                _ => {}
            }
        }
    }

    pub fn step(&mut self, thread: Thread, schedule: &mut Schedule) {
        let position = self.position(thread);
        while position == self.script.threads[thread].len() && self.write_more() {}
        self.attendance.resize_with(self.script.meetings.len(), Attendance::default);
        let Some(op) = self.script.threads[thread].get(position).cloned() else {
            let runner = &mut self.runners[thread];
            runner.caller.set_call(&"MPI_Finalize");
            runner.caller.waits_for(None, Peers::Unknown);
            runner.status = Status::Finalizing;
            return;
        };
        if let Err(status) = self.perform(thread, &op, schedule) {
            self.runners[thread].status = status;
            return;
        }
        self.runners[thread].position += 1;
        self.runners[thread].nesting += op.nesting();
        self.resume(thread, if let Op::Compute(duration) = op { duration } else { Duration::ZERO }, schedule);
        if op.nesting() > 0 {
            self.entries += 1;
            self.spin(self.script.rank_of(thread), schedule);
        }
    }

    fn perform(&mut self, thread: Thread, op: &Op, schedule: &mut Schedule) -> Result<(), Status> {
        let rank = self.script.rank_of(thread);
        let (ledger, caller) = (&self.ledgers[rank], &self.runners[thread].caller);
        match *op {
            Op::Compute(_) => {}
            Op::Begin { call, comm, meeting } => {
                caller.set_call(call);
                let clock = comm.map(|comm| &*self.clocks[&(rank, self.clock_key(comm))].0);
                ledger.try_begin(caller, clock).then_some(()).ok_or(Status::Parked)?;
                self.straddling += usize::from(self.attendance[meeting].arrived == 0);
                self.arrive(meeting, schedule);
                self.straddling -= usize::from(self.is_full(meeting));
            }
            Op::End => {
                caller.waits_for(None, Peers::None);
                caller.end();
            }
            Op::Arrive(meeting) => self.arrive(meeting, schedule),
            Op::Await { meeting, everyone, wait } => return self.wait(thread, meeting, everyone, wait),
            Op::Expect(ref ranks) => caller.waits_for(None, Peers::Ranks(ranks)),
            Op::Register(comm) => self.register(rank, comm),
            Op::Release(comm) => self.release(rank, comm),
            Op::Hold => ledger.hold(),
            Op::Unhold => ledger.unhold(),
            Op::EnterFence => ledger.try_enter_fence().then_some(()).ok_or(Status::Parked)?,
            Op::LeaveFence => ledger.leave_fence(),
        }
        Ok(())
    }

    fn wait(&mut self, thread: Thread, meeting: MeetingId, everyone: bool, wait: Wait) -> Result<(), Status> {
        let caller = &self.runners[thread].caller;
        let (first, arrival) = self.script.meetings[meeting].parties[0];
        if if everyone { self.is_full(meeting) } else { self.position(first) > arrival } {
            caller.waits_for(None, Peers::None);
            return Ok(());
        }
        match wait {
            Wait::Named(peer) => caller.waits_for(None, Peers::Ranks(&[peer])),
            Wait::Wildcard => caller.waits_for(None, Peers::Unknown),
            Wait::Polling => caller.polled(),
            Wait::Hidden => {}
        }
        if wait != Wait::Hidden {
            caller.set_call(if wait == Wait::Polling { &"MPI_Test" } else { &"MPI_Wait" });
        }
        self.attendance[meeting].waiters.push(thread);
        Err(Status::Blocked(wait))
    }

    fn is_full(&self, meeting: MeetingId) -> bool {
        self.attendance[meeting].arrived == self.script.meetings[meeting].expected
    }

    /// A woken thread goes on reporting its wait until its next step, as it does while a message is in flight.
    fn arrive(&mut self, meeting: MeetingId, schedule: &mut Schedule) {
        self.attendance[meeting].arrived += 1;
        let (first, arrival) = self.script.meetings[meeting].parties[0];
        if self.is_full(meeting) || self.position(first) == arrival {
            for thread in std::mem::take(&mut self.attendance[meeting].waiters) {
                self.resume(thread, Duration::ZERO, schedule);
            }
        }
    }

    fn resume(&mut self, thread: Thread, after: Duration, schedule: &mut Schedule) {
        let delay = schedule.delay(schedule.pace.step * self.runners[thread].slowness);
        self.runners[thread].status = Status::Scheduled;
        schedule.wake(Actor::Thread(thread), after + delay);
    }

    fn clock_key(&self, comm: Comm) -> Comm {
        let comms = &self.script.comms;
        let first_alike = || comms.iter().position(|other| other.members == comms[comm].members);
        self.shares_clocks.then(first_alike).flatten().unwrap_or(comm)
    }

    fn register(&mut self, rank: usize, comm: Comm) {
        let key = self.clock_key(comm);
        let comm = &self.script.comms[key];
        // Some clocks are about to outgrow 32 bits, and some the integers of a double.
        let count = [0, (1 << 32) - 2, 0, (1 << 53) - 2][key % 4];
        let new = || (self.ledgers[rank].register_from(comm.gid, comm.members.len() as u32, count), 0);
        self.clocks.entry((rank, key)).or_insert_with(new).1 += 1;
    }

    fn release(&mut self, rank: usize, comm: Comm) {
        let key = (rank, self.clock_key(comm));
        match self.clocks.remove(&key).expect("only a member frees a communicator") {
            (clock, 1) => self.ledgers[rank].release(&clock),
            (clock, users) => drop(self.clocks.insert(key, (clock, users - 1))),
        }
    }
}

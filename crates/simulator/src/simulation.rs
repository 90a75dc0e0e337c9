//! Runs a job and its drains, and checks what must hold of every drain, whatever the program.

use std::time::Duration;

use stillpoint_protocol::{Abandoned, Holdups, Ledger, Participant, Rounds, WorldRank};

use crate::agent::{Agent, Store};
use crate::job::Job;
use crate::schedule::{Actor, Schedule};
use crate::{Author, Fault, Mutant, Pace, Script, Traffic, oracle};

/// How often a drain asks its watcher whether to go on.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// How long after its timeout, and any stall, a drain must be over.
const OVERTIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// All ranks reported a cut that is none.
    Inconsistent(String),
    /// A thread entered a section after the final round.
    LeftTheCut,
    /// Some ranks reported a cut and others gave up, though none lost the store.
    SplitVerdict,
    /// A drain outlived its timeout.
    Hung,
    /// A drain was abandoned although a cut lay ahead.
    MissedTheCut(String),
    /// No thread was released, yet the drain went past the earliest cut.
    Overshot,
    /// The program could not run to its end afterwards.
    Harmed,
}

/// How one drain went.
#[derive(Debug)]
pub struct Outcome {
    /// Empty if the ranks reached a cut.
    pub abandoned: Vec<Abandoned>,
    pub duration: Duration,
    pub releases: u64,
    /// By rank.
    pub traffic: Vec<Traffic>,
    /// What rank 0 was told along the way.
    pub reports: Vec<Holdups>,
    /// Where each thread was when its rank began to drain.
    pub(crate) began_at: Vec<usize>,
    /// How many sections and fences had been entered at the cut.
    pub(crate) entries: u64,
}

pub struct Simulation<'a> {
    pub(crate) job: Job<'a>,
    pub(crate) schedule: Schedule,
    ledgers: &'a [Ledger],
    mutant: Option<Mutant>,
    drains: u64,
}

/// The state of the drain under way.
struct Drain<'a> {
    agents: Vec<Option<Agent<'a>>>,
    store: Store,
    began_at: Vec<usize>,
    unfinished: usize,
    /// The job's entries and its inconsistency, when the first rank saw the final round.
    at_first_success: Option<(u64, Option<String>)>,
}

impl<'a> Simulation<'a> {
    /// `ledgers` has a new one for each rank.
    pub fn new(
        seed: u64,
        pace: Pace,
        script: Script,
        author: impl Author + 'a,
        ledgers: &'a [Ledger],
        mutant: Option<Mutant>,
    ) -> Self {
        let mut schedule = Schedule::new(seed, pace);
        let job = Job::new(script, Box::new(author), ledgers, mutant, &mut schedule);
        Self { job, schedule, ledgers, mutant, drains: 0 }
    }

    pub fn script(&self) -> &Script {
        &self.job.script
    }

    /// Lets the program's threads run.
    pub fn run_for(&mut self, duration: Duration) {
        let limit = self.schedule.now + duration;
        while let Some(actor) = self.schedule.next_before(limit) {
            if let Actor::Thread(thread) = actor {
                self.job.step(thread, &mut self.schedule);
            }
        }
    }

    /// Ends the program where it has been written up to, and runs it there.
    pub fn run_to_end(&mut self) -> Result<(), Violation> {
        self.job.wind_up();
        self.run_for(Duration::from_secs(1 << 32));
        if self.job.is_finished() { Ok(()) } else { Err(Violation::Harmed) }
    }

    pub fn drain(&mut self, timeout: Duration) -> Result<Outcome, Violation> {
        self.drain_with(timeout, None, |_| false)
    }

    /// A drain in which `fault` befalls one rank after a delay, and which rank 0 cancels once `is_hopeless` says so.
    pub fn drain_with(
        &mut self,
        timeout: Duration,
        fault: Option<(usize, Duration, Fault)>,
        mut is_hopeless: impl FnMut(&mut Self) -> bool,
    ) -> Result<Outcome, Violation> {
        let began = self.schedule.now;
        let stall = if let Some((_, _, Fault::Stalls(stall))) = fault { stall } else { Duration::ZERO };
        let mut drain = self.announce();
        let mut next_watch = began + WATCH_INTERVAL;
        while drain.unfinished > 0 {
            match self.schedule.next_before(next_watch) {
                Some(Actor::Thread(thread)) => self.job.step(thread, &mut self.schedule),
                Some(Actor::Agent { rank, ticket }) if ticket >> 32 == self.drains => {
                    if drain.agents[rank].is_none() {
                        self.join(&mut drain, rank, timeout, fault);
                    }
                    self.step_agent(&mut drain, rank, ticket);
                }
                Some(Actor::Agent { .. }) => {}
                None if next_watch > began + timeout + stall + OVERTIME => return Err(Violation::Hung),
                None => {
                    next_watch += WATCH_INTERVAL + (next_watch - began) / 8;
                    if let Some(agent) = drain.agents[0].as_mut().filter(|_| is_hopeless(self)) {
                        agent.rounds.cancel(self.schedule.now);
                    }
                }
            }
        }
        self.conclude(drain, self.schedule.now - began, matches!(fault, Some((_, _, Fault::LosesStore))))
    }

    /// Whether the oracle finds a cut from where the threads are now.
    pub fn has_cut_ahead(&mut self) -> bool {
        let positions: Vec<usize> = (0..self.job.script.threads.len()).map(|t| self.job.position(t)).collect();
        oracle::earliest_cut(&mut self.job, &positions).is_some()
    }

    fn announce(&mut self) -> Drain<'a> {
        self.drains += 1;
        for rank in 0..self.ledgers.len() {
            let delay = self.schedule.delay(self.schedule.pace.start).min(self.schedule.pace.start);
            self.schedule.wake(Actor::Agent { rank, ticket: self.drains << 32 }, delay);
        }
        Drain {
            agents: self.ledgers.iter().map(|_| None).collect(),
            store: Store::default(),
            began_at: vec![0; self.job.script.threads.len()],
            unfinished: self.ledgers.len(),
            at_first_success: None,
        }
    }

    fn join(&self, drain: &mut Drain<'a>, rank: usize, timeout: Duration, fault: Option<(usize, Duration, Fault)>) {
        let size = self.ledgers.len() as u32;
        let participant = Participant { namespace: "drain", rank: WorldRank(rank as u32), size, timeout };
        let rounds = Rounds::begin(&self.ledgers[rank], &participant, self.schedule.now);
        let agent = drain.agents[rank].insert(Agent::new(rounds, rank, self.drains << 32, self.mutant));
        agent.fault = fault.filter(|fault| fault.0 == rank).map(|(_, after, fault)| (self.schedule.now + after, fault));
        self.job.threads_of(rank).for_each(|thread| drain.began_at[thread] = self.job.position(thread));
    }

    fn step_agent(&mut self, drain: &mut Drain<'a>, rank: usize, ticket: u64) {
        let Some(agent) = drain.agents[rank].as_mut().filter(|agent| agent.ticket == ticket) else { return };
        agent.step(&mut drain.store, &mut self.schedule);
        if let Some(result) = &agent.result {
            drain.unfinished -= 1;
            if result.is_ok() && drain.at_first_success.is_none() {
                drain.at_first_success = Some((self.job.entries, self.job.inconsistency()));
            }
        }
        self.job.spin(rank, &mut self.schedule);
    }

    fn conclude(&mut self, drain: Drain<'a>, duration: Duration, lost_store: bool) -> Result<Outcome, Violation> {
        let mut agents: Vec<Agent<'_>> = drain.agents.into_iter().flatten().collect();
        let has_cut: Vec<bool> = agents.iter().map(|agent| matches!(agent.result, Some(Ok(_)))).collect();
        let abandoned: Vec<Abandoned> = agents.iter_mut().filter_map(|agent| agent.result.take()?.err()).collect();
        match drain.at_first_success {
            Some((_, Some(why))) if abandoned.is_empty() => return Err(Violation::Inconsistent(why)),
            Some((entries, None)) if abandoned.is_empty() => {
                self.run_for(self.schedule.pace.step * 100);
                if self.job.entries != entries {
                    return Err(Violation::LeftTheCut);
                }
            }
            Some(_) if !lost_store => return Err(Violation::SplitVerdict),
            _ => {}
        }
        // A rank that gave up has to have ended its own drain.
        for rank in (0..agents.len()).filter(|&rank| has_cut[rank]) {
            self.ledgers[rank].end_drain();
            self.job.spin(rank, &mut self.schedule);
        }
        Ok(Outcome {
            abandoned,
            duration,
            releases: agents.iter().map(|agent| agent.rounds.releases()).sum(),
            reports: std::mem::take(&mut agents[0].reports),
            traffic: agents.into_iter().map(|agent| agent.traffic).collect(),
            began_at: drain.began_at,
            entries: self.job.entries,
        })
    }
}

//! Writes random legal MPI programs.
//!
//! Invariant: every few operations nothing is left open, so cuts keep coming until the endless skew begins, if any.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::script::MeetingId;
use crate::{Author, Comm, Flow, Script, Thread, Wait};

const MOST_COMMS_MADE: usize = 8;
const LONGEST_OPEN_STRETCH: usize = 8;

/// How a program ends. The numbers count operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Endless,
    /// The ranks then wait in `MPI_Finalize`.
    EndsAfter(usize),
    /// Nonblocking collectives on two communicators then stay skewed for ever.
    SkewedAfter(usize),
}

type Operation = fn(&mut RandomProgram, &mut Script);

/// Each with its greatest weight.
const OPERATIONS: [(Operation, u32); 11] = [
    (RandomProgram::collective, 12),
    (RandomProgram::message, 10),
    (RandomProgram::compute, 3),
    (RandomProgram::nonblocking_collectives, 5),
    (RandomProgram::split, 4),
    (RandomProgram::create_group, 2),
    (RandomProgram::intercomm_create, 2),
    (RandomProgram::idup, 2),
    (RandomProgram::free, 4),
    (RandomProgram::fence, 1),
    (RandomProgram::close_one, 3),
];

enum Open {
    Request(MeetingId, Vec<Thread>),
    Idup(Comm, MeetingId, Vec<Thread>),
    Fence(Thread),
}

/// Even ranks stay one ahead on the first communicator, and odd ranks on the second.
struct Skew {
    comms: [Comm; 2],
    half_begun: [MeetingId; 2],
}

pub struct RandomProgram {
    rng: Rng,
    shape: Shape,
    written: usize,
    /// Indexes into `OPERATIONS`. Each program has its own mix, and leaves some out altogether.
    menu: Vec<usize>,
    /// Whether some dependencies between ranks bypass MPI.
    hides_waits: bool,
    initial: Vec<Comm>,
    made: Vec<Comm>,
    /// The thread that last used a communicator on a rank.
    users: BTreeMap<(usize, Comm), Thread>,
    open: Vec<Open>,
    skew: Option<Skew>,
}

impl Author for RandomProgram {
    fn write_more(&mut self, script: &mut Script) -> bool {
        match self.shape {
            Shape::EndsAfter(length) if self.written >= length => {
                let was_open = !self.open.is_empty();
                self.close_all(script);
                return was_open;
            }
            Shape::SkewedAfter(length) if self.written >= length => self.skew_further(script),
            _ if self.written.is_multiple_of(LONGEST_OPEN_STRETCH) => {
                self.close_all(script);
                self.compute(script);
            }
            _ => OPERATIONS[self.menu[self.rng.usize(..self.menu.len())]].0(self, script),
        }
        self.written += 1;
        true
    }

    fn finish(&mut self, script: &mut Script) {
        self.close_all(script);
        if let Some(Skew { comms, half_begun }) = self.skew.take() {
            for rank in 0..script.ranks {
                let behind = 1 - rank % 2;
                script.start(rank * script.threads_per_rank, comms[behind], half_begun[behind]);
            }
        }
    }
}

impl RandomProgram {
    /// A program over the communicators that `script` has so far.
    pub fn new(seed: u64, script: &Script, shape: Shape) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut menu = vec![0];
        for (index, &(_, weight)) in OPERATIONS.iter().enumerate() {
            let weight = if rng.u8(..4) == 0 { 0 } else { rng.u32(1..=weight) };
            menu.extend((0..weight).map(|_| index));
        }
        Self {
            hides_waits: rng.u8(..8) == 0,
            rng,
            shape,
            written: 0,
            menu,
            initial: (0..script.comms.len()).collect(),
            made: Vec::new(),
            users: BTreeMap::new(),
            open: Vec::new(),
            skew: None,
        }
    }

    fn collective(&mut self, script: &mut Script) {
        let comm = self.any_comm();
        let threads = self.threads_on(script, comm);
        script.collective(comm, &threads, [Flow::Nobody, Flow::FromRoot, Flow::ToRoot][self.rng.usize(..3)]);
    }

    fn message(&mut self, script: &mut Script) {
        let (from, to) = (self.rng.usize(..script.threads.len()), self.rng.usize(..script.threads.len()));
        let wait = if self.rng.bool() { Wait::Named(script.world_rank_of(from)) } else { self.unnamed_wait() };
        script.message(from, to, wait, from != to && self.rng.u8(..4) == 0);
    }

    fn compute(&mut self, script: &mut Script) {
        let longest = if self.rng.u8(..16) == 0 { 50_000 } else { 300 };
        script.compute(self.rng.usize(..script.threads.len()), Duration::from_micros(self.rng.u64(..longest)));
    }

    /// Each rank starts them in its own order, and may free a communicator in between.
    fn nonblocking_collectives(&mut self, script: &mut Script) {
        let mut comms: Vec<Comm> = (0..self.rng.usize(1..=3)).map(|_| self.any_comm()).collect();
        let freed = self.rng.bool().then(|| self.take_made_comm()).flatten();
        comms.extend(freed);
        comms.sort_unstable();
        comms.dedup();
        let mut starts = Vec::new();
        for comm in comms {
            let threads = self.threads_on(script, comm);
            let meeting = script.new_meeting(threads.len());
            starts.extend(threads.iter().map(|&thread| (thread, comm, meeting)));
            if Some(comm) != freed {
                self.open.push(Open::Request(meeting, threads));
            }
        }
        self.rng.shuffle(&mut starts);
        for (thread, comm, meeting) in starts {
            if Some(comm) == freed {
                script.begin_free(thread, comm, meeting);
                script.end_free(thread, comm);
            } else {
                script.start(thread, comm, meeting);
            }
        }
    }

    fn split(&mut self, script: &mut Script) {
        let parent = self.any_comm();
        let threads = self.threads_on(script, parent);
        let mut members = script.comms[parent].members.clone();
        self.rng.shuffle(&mut members);
        if self.rng.u8(..3) > 0 {
            members.truncate(self.rng.usize(1..=members.len()));
        }
        let comm = script.split(parent, &threads, members);
        self.adopt(script, comm, &threads);
    }

    fn create_group(&mut self, script: &mut Script) {
        let mut threads: Vec<Thread> = (0..script.ranks).map(|rank| self.any_thread(script, rank)).collect();
        self.rng.shuffle(&mut threads);
        threads.truncate(self.rng.usize(1..=script.ranks));
        let comm = script.create_group(&threads);
        self.adopt(script, comm, &threads);
    }

    fn intercomm_create(&mut self, script: &mut Script) {
        let left = self.any_comm();
        let is_apart =
            |comm: &Comm| !script.comms[*comm].members.iter().any(|r| script.comms[left].members.contains(r));
        let Some(right) = self.made.iter().chain(&self.initial).copied().find(is_apart) else { return };
        let threads = [left, right].map(|comm| self.threads_on(script, comm));
        let comm = script.intercomm_create([(left, &threads[0]), (right, &threads[1])]);
        self.adopt(script, comm, &threads.concat());
    }

    fn idup(&mut self, script: &mut Script) {
        let parent = self.any_comm();
        let threads = self.threads_on(script, parent);
        let (comm, meeting) = script.idup(parent, &threads);
        self.open.push(Open::Idup(comm, meeting, threads));
    }

    /// At times an attribute's delete callback runs a collective on a communicator of some of the members.
    fn free(&mut self, script: &mut Script) {
        let Some(comm) = self.take_made_comm() else { return };
        let threads = self.threads_on(script, comm);
        let inner = self.any_comm();
        let is_member = |thread: &Thread| script.comms[inner].members.contains(&script.rank_of(*thread));
        let inner_threads: Vec<Thread> = threads.iter().copied().filter(is_member).collect();
        let has_callback = inner_threads.len() == script.comms[inner].members.len() && self.rng.bool();
        if has_callback {
            inner_threads.iter().for_each(|&thread| self.hand_over(script, inner, thread));
        }
        let meeting = script.new_meeting(threads.len());
        threads.iter().for_each(|&thread| script.begin_free(thread, comm, meeting));
        if has_callback {
            script.collective(inner, &inner_threads, Flow::Nobody);
        }
        threads.iter().for_each(|&thread| script.end_free(thread, comm));
    }

    fn fence(&mut self, script: &mut Script) {
        let thread = self.rng.usize(..script.threads.len());
        script.enter_fence(thread);
        self.open.push(Open::Fence(thread));
    }

    fn close_one(&mut self, script: &mut Script) {
        if self.open.is_empty() {
            return;
        }
        match self.open.swap_remove(self.rng.usize(..self.open.len())) {
            Open::Request(meeting, threads) => {
                threads.into_iter().for_each(|thread| script.complete(thread, meeting, self.unnamed_wait()));
            }
            Open::Idup(comm, meeting, threads) => {
                threads.iter().for_each(|&thread| script.complete_idup(thread, comm, meeting, self.unnamed_wait()));
                self.adopt(script, comm, &threads);
            }
            Open::Fence(thread) => script.leave_fence(thread),
        }
    }

    fn close_all(&mut self, script: &mut Script) {
        while !self.open.is_empty() {
            self.close_one(script);
        }
    }

    fn skew_further(&mut self, script: &mut Script) {
        let Skew { comms, half_begun } = self.skew.take().unwrap_or_else(|| self.begin_skew(script));
        let next = [(); 2].map(|()| script.new_meeting(script.ranks));
        for thread in 0..script.threads.len() {
            if thread % script.threads_per_rank > 0 {
                script.compute(thread, Duration::from_millis(5));
                continue;
            }
            let ahead = script.rank_of(thread) % 2;
            script.start(thread, comms[ahead], next[ahead]);
            script.start(thread, comms[1 - ahead], half_begun[1 - ahead]);
            half_begun.iter().for_each(|&meeting| script.complete(thread, meeting, Wait::Wildcard));
        }
        self.skew = Some(Skew { comms, half_begun: next });
    }

    fn begin_skew(&mut self, script: &mut Script) -> Skew {
        self.close_all(script);
        let threads: Vec<Thread> = (0..script.threads.len()).step_by(script.threads_per_rank).collect();
        threads.iter().for_each(|&thread| self.hand_over(script, Script::WORLD, thread));
        let comms = [(); 2].map(|()| script.split(Script::WORLD, &threads, (0..script.ranks).collect()));
        let half_begun = [(); 2].map(|()| script.new_meeting(script.ranks));
        for (rank, &thread) in threads.iter().enumerate() {
            script.start(thread, comms[rank % 2], half_begun[rank % 2]);
        }
        Skew { comms, half_begun }
    }

    fn adopt(&mut self, script: &mut Script, comm: Comm, creators: &[Thread]) {
        self.users.extend(creators.iter().map(|&thread| ((script.rank_of(thread), comm), thread)));
        self.made.push(comm);
        if self.made.len() > MOST_COMMS_MADE {
            self.free(script);
        }
    }

    fn any_comm(&mut self) -> Comm {
        let comms = if self.made.is_empty() || self.rng.u8(..3) == 0 { &self.initial } else { &self.made };
        comms[self.rng.usize(..comms.len())]
    }

    fn take_made_comm(&mut self) -> Option<Comm> {
        (!self.made.is_empty()).then(|| self.made.swap_remove(self.rng.usize(..self.made.len())))
    }

    fn any_thread(&mut self, script: &Script, rank: usize) -> Thread {
        rank * script.threads_per_rank + self.rng.usize(..script.threads_per_rank)
    }

    fn unnamed_wait(&mut self) -> Wait {
        [Wait::Wildcard, Wait::Polling, Wait::Hidden][self.rng.usize(..2 + usize::from(self.hides_waits))]
    }

    /// One thread for each member, in random order: mostly the one that used the communicator last.
    fn threads_on(&mut self, script: &mut Script, comm: Comm) -> Vec<Thread> {
        let mut threads = Vec::new();
        for rank in script.comms[comm].members.clone() {
            let last = self.users.get(&(rank, comm)).copied().filter(|_| self.rng.u8(..6) > 0);
            let thread = last.unwrap_or_else(|| self.any_thread(script, rank));
            self.hand_over(script, comm, thread);
            threads.push(thread);
        }
        self.rng.shuffle(&mut threads);
        threads
    }

    /// MPI has the program order its threads' collectives on a communicator, by means that a ledger cannot see.
    fn hand_over(&mut self, script: &mut Script, comm: Comm, thread: Thread) {
        if let Some(last) = self.users.insert((script.rank_of(thread), comm), thread).filter(|&last| last != thread) {
            script.message(last, thread, Wait::Hidden, false);
        }
    }
}

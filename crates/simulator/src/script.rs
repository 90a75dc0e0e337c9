//! An MPI program, as a list of small steps for each thread.
//!
//! Invariant: each method appends one MPI operation to all threads that take part. The order of those calls is one in
//! which the program could run even if every operation synchronised, so it cannot deadlock.

use std::time::Duration;

use stillpoint_protocol::{Gid, WorldRank};

/// An index into [`Script::threads`].
pub type Thread = usize;
/// An index into [`Script::comms`].
pub type Comm = usize;
/// An index into [`Script::meetings`].
pub type MeetingId = usize;

#[derive(Clone, Debug)]
pub enum Op {
    Compute(Duration),
    /// Enters a critical section, and arrives at the meeting.
    Begin {
        call: &'static &'static str,
        comm: Option<Comm>,
        meeting: MeetingId,
    },
    End,
    /// Arrives at a meeting that is no collective: a send or a receive.
    Arrive(MeetingId),
    /// Blocks until the meeting's first party has arrived, or all have.
    Await {
        meeting: MeetingId,
        everyone: bool,
        wait: Wait,
    },
    /// Names the ranks that the next section will need.
    Expect(Vec<WorldRank>),
    Register(Comm),
    Release(Comm),
    Hold,
    Unhold,
    EnterFence,
    LeaveFence,
}

/// What a blocked thread tells its ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Named(WorldRank),
    Wildcard,
    Polling,
    /// Nothing: the inside of a collective, a condition variable, a file.
    Hidden,
}

/// Who can leave a collective before all have entered it. The root is the first thread.
#[derive(Clone, Copy, Debug)]
pub enum Flow {
    Nobody,
    FromRoot,
    ToRoot,
}

/// One collective, or one message.
#[derive(Debug, Default)]
pub struct Meeting {
    pub expected: usize,
    /// Where each party arrives. Some may not be written yet.
    pub parties: Vec<(Thread, usize)>,
}

#[derive(Debug)]
pub struct Communicator {
    pub gid: Gid,
    /// Sorted.
    pub members: Vec<usize>,
    /// Whether it exists when the program starts.
    pub is_initial: bool,
}

#[derive(Debug)]
pub struct Script {
    pub ranks: usize,
    pub threads_per_rank: usize,
    pub threads: Vec<Vec<Op>>,
    pub meetings: Vec<Meeting>,
    pub comms: Vec<Communicator>,
    gids_made: Vec<u64>,
}

/// Writes a program on demand, so that it need not end.
pub trait Author {
    /// Appends something, or returns false if the program is complete. Every thread must get a step now and then.
    fn write_more(&mut self, script: &mut Script) -> bool;

    /// Completes the operations that are open, so that the program can end here.
    fn finish(&mut self, _script: &mut Script) {}
}

/// A program that repeats one loop body for ever.
pub struct Repeat<F>(pub F);

impl<F: FnMut(&mut Script)> Author for Repeat<F> {
    fn write_more(&mut self, script: &mut Script) -> bool {
        self.0(script);
        true
    }
}

impl Script {
    pub const WORLD: Comm = 0;

    pub fn new(ranks: usize, threads_per_rank: usize) -> Self {
        let threads = vec![Vec::new(); ranks * threads_per_rank];
        let (meetings, comms, gids_made) = (Vec::new(), Vec::new(), vec![0; ranks]);
        let mut script = Self { ranks, threads_per_rank, threads, meetings, comms, gids_made };
        script.initial_comm((0..ranks).collect());
        script
    }

    pub fn rank_of(&self, thread: Thread) -> usize {
        thread / self.threads_per_rank
    }

    pub fn world_rank_of(&self, thread: Thread) -> WorldRank {
        WorldRank(self.rank_of(thread) as u32)
    }

    pub fn initial_comm(&mut self, members: Vec<usize>) -> Comm {
        let comm = self.new_comm(members);
        self.comms[comm].is_initial = true;
        comm
    }

    pub fn compute(&mut self, thread: Thread, duration: Duration) {
        self.threads[thread].push(Op::Compute(duration));
    }

    pub fn collective(&mut self, comm: Comm, threads: &[Thread], flow: Flow) {
        let meeting = self.new_meeting(threads.len());
        for (index, &thread) in threads.iter().enumerate() {
            let (call, everyone) = match flow {
                Flow::Nobody => (&"MPI_Allreduce", true),
                Flow::FromRoot => (&"MPI_Bcast", false),
                Flow::ToRoot => (&"MPI_Reduce", true),
            };
            self.begin(thread, call, Some(comm), meeting);
            if index == 0 || !matches!(flow, Flow::ToRoot) {
                self.threads[thread].push(Op::Await { meeting, everyone, wait: Wait::Hidden });
            }
            self.threads[thread].push(Op::End);
        }
    }

    /// A message. A synchronous one blocks the sender until it is matched.
    pub fn message(&mut self, from: Thread, to: Thread, wait: Wait, is_synchronous: bool) {
        let meeting = self.new_meeting(2);
        self.arrive(from, meeting, Op::Arrive(meeting));
        self.arrive(to, meeting, Op::Arrive(meeting));
        self.threads[to].push(Op::Await { meeting, everyone: false, wait });
        if is_synchronous {
            let wait = Wait::Named(self.world_rank_of(to));
            self.threads[from].push(Op::Await { meeting, everyone: true, wait });
        }
    }

    /// One thread's start of a nonblocking collective.
    pub fn start(&mut self, thread: Thread, comm: Comm, meeting: MeetingId) {
        self.begin(thread, &"MPI_Ibarrier", Some(comm), meeting);
        self.threads[thread].push(Op::End);
    }

    pub fn complete(&mut self, thread: Thread, meeting: MeetingId, wait: Wait) {
        self.threads[thread].push(Op::Await { meeting, everyone: true, wait });
    }

    /// One thread's `MPI_Comm_free`, which returns at once. The section stays open for callbacks.
    pub fn begin_free(&mut self, thread: Thread, comm: Comm, meeting: MeetingId) {
        self.begin(thread, &"MPI_Comm_free", Some(comm), meeting);
    }

    pub fn end_free(&mut self, thread: Thread, comm: Comm) {
        self.threads[thread].extend([Op::Release(comm), Op::End]);
    }

    /// `MPI_Comm_split` with one colour, for `members`.
    pub fn split(&mut self, parent: Comm, threads: &[Thread], members: Vec<usize>) -> Comm {
        let (comm, meeting) = (self.new_comm(members), self.new_meeting(threads.len()));
        for &thread in threads {
            self.begin(thread, &"MPI_Comm_split", Some(parent), meeting);
            self.end_creation(thread, comm, meeting);
        }
        comm
    }

    pub fn create_group(&mut self, threads: &[Thread]) -> Comm {
        let (comm, meeting) = (self.new_comm(self.ranks_of(threads)), self.new_meeting(threads.len()));
        let group: Vec<_> = threads.iter().map(|&thread| self.world_rank_of(thread)).collect();
        for &thread in threads {
            self.threads[thread].push(Op::Expect(group.clone()));
            self.begin(thread, &"MPI_Comm_create_group", None, meeting);
            self.end_creation(thread, comm, meeting);
        }
        comm
    }

    /// Each side ticks its own communicator, and only its leader knows of the other side.
    pub fn intercomm_create(&mut self, sides: [(Comm, &[Thread]); 2]) -> Comm {
        let all = [sides[0].1, sides[1].1].concat();
        let (comm, meeting) = (self.new_comm(self.ranks_of(&all)), self.new_meeting(all.len()));
        for (side, (local, threads)) in sides.into_iter().enumerate() {
            let remote_leader = self.world_rank_of(sides[1 - side].1[0]);
            self.threads[threads[0]].push(Op::Expect(vec![remote_leader]));
            for &thread in threads {
                self.begin(thread, &"MPI_Intercomm_create", Some(local), meeting);
                self.end_creation(thread, comm, meeting);
            }
        }
        comm
    }

    /// Starts `MPI_Comm_idup`. [`Self::complete_idup`] must follow.
    pub fn idup(&mut self, parent: Comm, threads: &[Thread]) -> (Comm, MeetingId) {
        let (comm, meeting) = (self.new_comm(self.ranks_of(threads)), self.new_meeting(threads.len()));
        for &thread in threads {
            self.begin(thread, &"MPI_Comm_idup", Some(parent), meeting);
            self.threads[thread].extend([Op::Hold, Op::End]);
        }
        (comm, meeting)
    }

    pub fn complete_idup(&mut self, thread: Thread, comm: Comm, meeting: MeetingId, wait: Wait) {
        self.complete(thread, meeting, wait);
        self.threads[thread].extend([Op::Register(comm), Op::Unhold]);
    }

    pub fn enter_fence(&mut self, thread: Thread) {
        self.threads[thread].push(Op::EnterFence);
    }

    pub fn leave_fence(&mut self, thread: Thread) {
        self.threads[thread].push(Op::LeaveFence);
    }

    pub fn new_meeting(&mut self, expected: usize) -> MeetingId {
        self.meetings.push(Meeting { expected, parties: Vec::new() });
        self.meetings.len() - 1
    }

    fn new_comm(&mut self, mut members: Vec<usize>) -> Comm {
        let leader = members[0];
        let gid = Gid::new(self.gids_made[leader], self.ranks as u32, WorldRank(leader as u32));
        self.gids_made[leader] += 1;
        members.sort_unstable();
        self.comms.push(Communicator { gid, members, is_initial: false });
        self.comms.len() - 1
    }

    fn ranks_of(&self, threads: &[Thread]) -> Vec<usize> {
        threads.iter().map(|&thread| self.rank_of(thread)).collect()
    }

    fn begin(&mut self, thread: Thread, call: &'static &'static str, comm: Option<Comm>, meeting: MeetingId) {
        self.arrive(thread, meeting, Op::Begin { call, comm, meeting });
    }

    fn arrive(&mut self, thread: Thread, meeting: MeetingId, op: Op) {
        self.meetings[meeting].parties.push((thread, self.threads[thread].len()));
        self.threads[thread].push(op);
    }

    /// Members agree on a context before any has the communicator, but each registers it in its own time.
    fn end_creation(&mut self, thread: Thread, comm: Comm, meeting: MeetingId) {
        self.complete(thread, meeting, Wait::Hidden);
        if self.comms[comm].members.contains(&self.rank_of(thread)) {
            self.threads[thread].push(Op::Register(comm));
        }
        self.threads[thread].push(Op::End);
    }
}

impl Op {
    /// How it changes the number of things that a thread must finish before it can be checkpointed.
    pub fn nesting(&self) -> i32 {
        match self {
            Self::Begin { .. } | Self::Hold | Self::EnterFence => 1,
            Self::End | Self::Unhold | Self::LeaveFence => -1,
            _ => 0,
        }
    }
}

//! Ring election. In each round the leader either greets the ring or calls an election, which the highest token wins.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use mpi::Tag;
use mpi::topology::Process;
use mpi::traits::*;
use workloads::{Random, Workload, require, verify};

const HELLO: Tag = 0;
const ELECTION: Tag = 1;
const RESULT: Tag = 2;
const LARGEST_TOKEN: usize = 1000;
const THRESHOLD: f64 = 0.5;

/// The greater one wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    token: i32,
    rank: i32,
}

impl Candidate {
    fn if_standing(rank: i32, random: &mut Random) -> Option<Self> {
        (random.fraction() > THRESHOLD).then(|| Self { token: random.below(LARGEST_TOKEN + 1) as i32, rank })
    }
}

struct Member<'a> {
    workload: &'a Workload,
    successor: Process<'a>,
    predecessor: Process<'a>,
    random: Random,
    round: u64,
    output: Box<dyn Write>,
}

impl Member<'_> {
    fn say(&mut self, text: &str) {
        let line = format!("round {} rank {} {text}\n", self.round, self.workload.rank);
        verify(self.output.write_all(line.as_bytes()).is_ok(), "the output was written");
    }

    fn say_message(&mut self, verb: &str, tag: Tag, Candidate { rank, token }: Candidate) {
        self.say(&match tag {
            HELLO => format!("{verb} HELLO"),
            ELECTION => format!("{verb} ELECTION [{rank}, {token}]"),
            _ => format!("{verb} RESULT [{rank}, {token}]"),
        });
    }

    fn pass_on(&mut self, tag: Tag, message: Candidate) {
        self.say_message("sends", tag, message);
        let length = if tag == HELLO { 1 } else { 2 };
        self.successor.send_with_tag(&[message.rank, message.token][..length], tag);
    }

    fn received(&mut self, tag: Tag, [rank, token]: [i32; 2]) -> Candidate {
        self.say_message("receives", tag, Candidate { token, rank });
        Candidate { token, rank }
    }

    fn receive_result(&mut self) -> Candidate {
        let mut pair = [0; 2];
        self.predecessor.receive_into_with_tag(&mut pair[..], RESULT);
        self.received(RESULT, pair)
    }

    fn lead(&mut self) -> i32 {
        let rank = self.workload.rank;
        let own = Candidate::if_standing(rank, &mut self.random);
        let tag = if own.is_some() { ELECTION } else { HELLO };
        self.pass_on(tag, own.unwrap_or(Candidate { token: 0, rank }));
        self.workload.pause_a_while();
        let mut pair = [0; 2];
        mpi::request::scope(|scope| {
            let mut request = self.predecessor.immediate_receive_into_with_tag(scope, &mut pair[..], tag);
            while let Err(pending) = request.test() {
                request = pending;
            }
        });
        let winner = self.received(tag, pair);
        if tag == HELLO {
            return rank;
        }
        self.say(&format!("adopts leader {}", winner.rank));
        self.pass_on(RESULT, winner);
        self.receive_result().rank
    }

    fn follow(&mut self, leader: i32) -> i32 {
        let mut pair = [0; 2];
        let tag = self.predecessor.receive_into(&mut pair[..]).tag();
        let message = self.received(tag, pair);
        if tag == HELLO {
            self.pass_on(HELLO, message);
            return leader;
        }
        let own = Candidate::if_standing(self.workload.rank, &mut self.random);
        self.say(&own.map_or("does not stand".into(), |own| format!("stands with token {}", own.token)));
        self.pass_on(ELECTION, own.map_or(message, |own| own.max(message)));
        let winner = self.receive_result();
        self.say(&format!("adopts leader {}", winner.rank));
        self.pass_on(RESULT, winner);
        winner.rank
    }
}

/// Plays a round without messages, from copies of all ranks' random numbers.
fn predict(leader: i32, all: &mut [Random]) -> i32 {
    let Some(first) = Candidate::if_standing(leader, &mut all[leader as usize]) else { return leader };
    let others = (0..).zip(all).filter(|(rank, _)| *rank != leader);
    others.filter_map(|(rank, random)| Candidate::if_standing(rank, random)).fold(first, Candidate::max).rank
}

fn open_output(prefix: Option<OsString>, workload: &Workload) -> Box<dyn Write> {
    let Some(mut path) = prefix else { return Box::new(io::stdout()) };
    path.push(format!(".{}", workload.rank));
    Box::new(BufWriter::new(File::create(&path).unwrap_or_else(|error| {
        eprintln!("{}: {error}", path.display());
        workload.world.abort(1)
    })))
}

fn main() -> ExitCode {
    workloads::run("ring_election [LEADER [ROUNDS]] [--output PREFIX]", 10, |workload| {
        let prefix = workload.take_text("--output")?;
        let leader = workload.take_positional(0)?;
        workload.rounds = workload.take_positional(workload.rounds)?;
        workload.end_arguments()?;
        let Workload { rank, size, rounds, ref world, .. } = *workload;
        require(size >= 2, "a ring needs at least 2 ranks")?;
        require(leader < size as u64, "the leader must be one of the ranks")?;

        let mut all: Vec<_> = (0..size as u64).map(|other| workload.random_stream(other, 0)).collect();
        let mut member = Member {
            workload,
            successor: world.process_at_rank((rank + 1) % size),
            predecessor: world.process_at_rank((rank + size - 1) % size),
            random: all[rank as usize].clone(),
            round: 0,
            output: open_output(prefix, workload),
        };
        let mut leader = leader as i32;
        for round in 0..rounds {
            member.round = round;
            let expected = predict(leader, &mut all);
            leader = if rank == leader { member.lead() } else { member.follow(leader) };
            verify(leader == expected, "the rank with the best token leads");
            world.barrier();
        }
        if rank == 0 {
            println!("the leader after {rounds} rounds is rank {leader}");
        }
        verify(member.output.flush().is_ok(), "the output was written");
        Ok(())
    })
}

//! Times the shipped rounds and the count of messages against both stores on loopback, with a thread and a connection
//! for each rank. Each has sent a message to every other.
//!
//! Every rank has the world and some communicators that it shares with the rank half the job away.
//! The upper half starts one collective behind on all of them, and catches up during the drain.

#[path = "../../kvdb/tests/redis_server/mod.rs"]
mod redis_server;

use std::io::{BufRead, BufReader, stdin};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use redis_server::RedisServer;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stillpoint_coordinator::{Census, Counts};
use stillpoint_kvdb::{Address, Command, Connection, Endpoint, Error, Kvdb, NetworkServer, Reply};
use stillpoint_protocol::{Caller, Clock, Drained, Gid, Host, Ledger, Participant, WorldRank, drain};

const DRAINS: u32 = 5;
const JOBS: [(u32, u64); 5] = [(4, 1), (256, 1), (1024, 1), (1024, 100), (10_000, 1)];
/// Makes this program the embedded store's helper.
const SERVE: &str = "--serve";

struct Rank<'a> {
    store: Connection,
    ledger: &'a Ledger,
    caller: Arc<Caller>,
    /// The collectives that it has yet to begin.
    owed: Vec<Arc<Clock>>,
}

impl Rank<'_> {
    fn run_program(&mut self) {
        while self.owed.pop_if(|clock| self.ledger.try_begin(&self.caller, Some(clock))).is_some() {
            self.caller.end();
        }
    }
}

impl Kvdb for Rank<'_> {
    fn execute(&mut self, batch: &[Command]) -> Result<Vec<Reply>, Error> {
        let replies = self.store.execute(batch);
        self.run_program();
        replies
    }
}

struct Time(Instant);

impl Host for Time {
    /// The program and the rounds share one thread here.
    fn membarrier(&mut self) {}

    fn now(&mut self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&mut self, pause: Duration) {
        thread::sleep(pause);
    }
}

fn take_part(address: &Address, me: u32, size: u32, pairs: u64, together: &Barrier) -> Vec<(Duration, Drained)> {
    let ledger = Ledger::new();
    let mut clocks = vec![ledger.register(Gid::new(0, size, WorldRank(0)), size)];
    clocks.extend((1..=pairs).map(|made| ledger.register(Gid::new(made, size, WorldRank(me % (size / 2))), 2)));
    let store = Connection::open(address, &format!("{size}-{pairs}")).unwrap();
    let mut rank = Rank { store, ledger: &ledger, caller: ledger.add_caller(), owed: Vec::new() };
    let one_drain = |number: u32| {
        rank.owed.clone_from(&clocks);
        if me < size / 2 {
            rank.run_program();
        }
        let namespace = &number.to_string();
        let participant = Participant { namespace, rank: WorldRank(me), size, timeout: Duration::from_secs(60) };
        let guard = format!("{number}/");
        if me == 0 {
            rank.store.ask(Command::Set { key: guard.clone(), value: Vec::new() }).unwrap();
        }
        rank.store.guard(Some(guard));
        together.wait();
        let mut time = Time(Instant::now());
        let drained = drain(&ledger, &mut rank, &participant, &mut time).unwrap();
        let census = Census { checkpoint: number.into(), round: 0, size, deadline: time.0 + participant.timeout };
        let talked = Counts { sent: (size - 1).into(), received: (size - 1).into() };
        assert_eq!(census.count(talked, Vec::new(), |batch| rank.store.execute(batch)).unwrap(), 0);
        let took = time.now();
        assert!(rank.owed.is_empty(), "rank {me} is behind after the drain");
        ledger.end_drain();
        (took, drained)
    };
    (0..DRAINS).map(one_drain).collect()
}

/// In a process of its own, which holds its own ends of the connections, and ends with its standard input.
fn start_embedded() -> (Child, Address) {
    let mut helper = process::Command::new(std::env::current_exe().unwrap());
    let mut helper = helper.arg(SERVE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(helper.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (helper, Address::Network(Endpoint::from_text(&line).unwrap()))
}

fn main() {
    setrlimit(Resource::Nofile, Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) })
        .unwrap();
    if std::env::args().any(|argument| argument == SERVE) {
        let mut server = NetworkServer::on(Ipv4Addr::LOCALHOST.into()).unwrap();
        println!("{}", server.endpoint().to_text());
        return server.serve(&[stdin().as_fd()], None).unwrap();
    }
    println!("| Store | Ranks | Communicators a rank | Drain, median | Range | Rounds | Round trips a rank |");
    println!("|---|---|---|---|---|---|---|");
    let (mut helper, embedded) = start_embedded();
    time_drains("Embedded", &embedded);
    helper.wait().unwrap();
    let redis = RedisServer::start();
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "12000"]).exec(&mut redis.client()).unwrap();
    time_drains("Redis", &redis.address());
}

fn time_drains(store: &str, address: &Address) {
    for (size, pairs) in JOBS {
        let together = &Barrier::new(size as usize);
        let by_rank: Vec<_> = thread::scope(|scope| {
            let ranks = (0..size).map(|me| scope.spawn(move || take_part(address, me, size, pairs, together)));
            ranks.collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect()
        });
        let slowest = |number: usize| by_rank.iter().map(|drains| drains[number].0).max().unwrap();
        let mut times: Vec<_> = (0..DRAINS as usize).map(slowest).collect();
        times.sort();
        let most =
            |count: fn(&Drained) -> u64| by_rank.iter().flatten().map(|(_, drained)| count(drained)).max().unwrap();
        println!(
            "| {store} | {size} | {} | {:.1?} | {:.1?} to {:.1?} | {} | {} |",
            pairs + 1,
            times[times.len() / 2],
            times[0],
            times[times.len() - 1],
            most(|drained| drained.rounds),
            most(|drained| drained.round_trips),
        );
    }
}

//! The master: it orders the replicas, changes the chain on a seeded schedule, and checks the outcome.

use std::collections::VecDeque;

use workloads::{Workload, verify};

use crate::message::{Message, post, receive};
use crate::{KEYS, MASTER, Table, get};

#[derive(Default)]
struct Master {
    replicas: i32,
    /// Oldest first.
    chain: Vec<i32>,
    outside: VecDeque<i32>,
    increments: u64,
    all_increments: u64,
    is_configured: bool,
    done: i32,
    /// By replica. The master's own place holds the sum of what the clients added.
    tables: Vec<Table>,
}

impl Master {
    fn serve_until(&mut self, condition: impl Fn(&Self) -> bool) {
        while !condition(self) {
            let (message, from) = receive();
            let is_replica = from <= self.replicas;
            match message {
                Message::Where => {
                    post(from, Message::Ends { head: self.chain[0], tail: self.chain[self.chain.len() - 1] })
                }
                Message::Progress => self.increments += 1,
                Message::Configured => self.is_configured = true,
                Message::Entry { key, value } => {
                    *self.tables[if is_replica { from } else { MASTER } as usize].entry(key).or_default() += value;
                }
                Message::Done { xid } => {
                    verify(
                        !is_replica || xid == Some(self.all_increments as i64),
                        "each increment got exactly one xid",
                    );
                    self.done += 1;
                }
                _ => verify(false, "the master gets only messages for the master"),
            }
        }
    }

    fn order(&mut self, replica: i32, message: Message) {
        self.is_configured = false;
        post(replica, message);
        self.serve_until(|master| master.is_configured);
    }

    /// Joins the replica at `position` to the one before it, which learns of it first. Either may be missing.
    fn mend_link(&mut self, position: usize) {
        for at in position.saturating_sub(1)..self.chain.len().min(position + 1) {
            let (predecessor, successor) = (self.chain[..at].last().copied(), self.chain.get(at + 1).copied());
            self.order(self.chain[at], Message::Configure { predecessor, successor });
        }
    }

    /// False if all are in the chain already.
    fn add_replica(&mut self) -> bool {
        let Some(replica) = self.outside.pop_front() else { return false };
        self.chain.push(replica);
        self.mend_link(self.chain.len() - 1);
        true
    }

    fn remove_replica(&mut self, position: usize) {
        self.order(self.chain[position], Message::Remove);
        self.outside.push_back(self.chain.remove(position));
        self.mend_link(position);
    }
}

pub fn run(workload: &Workload, replicas: i32) {
    let clients = workload.size - 1 - replicas;
    let all_increments = clients as u64 * workload.rounds;
    let (outside, tables) = ((1..=replicas).collect(), vec![Table::new(); replicas as usize + 1]);
    let mut master = Master { replicas, outside, all_increments, tables, ..Master::default() };
    while master.add_replica() {}

    let mut random = workload.random_stream(MASTER as u64, 0);
    let (mut due, mut removals) = (1, 0);
    while due < all_increments {
        master.serve_until(|master| master.increments >= due);
        if master.outside.is_empty() || (master.chain.len() > 1 && random.below(2) == 0) {
            master.remove_replica(random.below(master.chain.len()));
            removals += 1;
        } else {
            master.add_replica();
        }
        due += 1 + random.below(8) as u64;
    }
    while master.add_replica() {}
    master.serve_until(|master| master.done == clients);
    (1..=replicas).for_each(|replica| post(replica, Message::Stop));
    master.serve_until(|master| master.done == clients + replicas);

    for key in KEYS {
        let added = get(&master.tables[MASTER as usize], key);
        verify(master.tables.iter().all(|table| get(table, key) == added), "each replica counted each increment once");
        println!("{key} = {added}");
    }
    let head = master.chain[0];
    println!(
        "{replicas} replicas agree on {all_increments} increments after {removals} removals; the head is rank {head}"
    );
}

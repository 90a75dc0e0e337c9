//! A client: in each round it increments a key, then reads it.

use workloads::{Workload, verify};

use crate::message::{Message, post, post_table, receive};
use crate::{KEYS, MASTER, Table, get};

struct Ends {
    head: i32,
    tail: i32,
}

impl Ends {
    fn call(&mut self, request: Message, once_sent: impl FnOnce()) -> i64 {
        let mut once_sent = Some(once_sent);
        loop {
            post(if matches!(request, Message::Get { .. }) { self.tail } else { self.head }, request.clone());
            if let Some(action) = once_sent.take() {
                action();
            }
            if let (Message::Answer { value }, _) = receive() {
                return value;
            }
            post(MASTER, Message::Where);
            if let (Message::Ends { head, tail }, _) = receive() {
                *self = Self { head, tail };
            }
        }
    }
}

pub fn run(workload: &Workload) {
    let mut random = workload.random_stream(workload.rank as u64, 0);
    let mut ends = Ends { head: 1, tail: 1 };
    let (mut added, mut least) = (Table::new(), Table::new());
    for request in 1..=workload.rounds as i64 {
        let (key, delta) = (KEYS[random.below(KEYS.len())], 1 + random.below(100) as i64);
        ends.call(Message::Increment { key: key.into(), delta, request }, || workload.pause_a_while());
        *added.entry(key.into()).or_default() += delta;
        post(MASTER, Message::Progress);
        let value = ends.call(Message::Get { key: key.into() }, || ());
        verify(value >= get(&least, key) + delta, "a read shows every acknowledged increment");
        least.insert(key.into(), value);
    }
    post_table(MASTER, &added);
    post(MASTER, Message::Done { xid: None });
}

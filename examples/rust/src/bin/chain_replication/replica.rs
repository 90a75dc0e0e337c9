//! A replica: it applies updates on receipt, and keeps each until the tail has acknowledged it.

use std::collections::{BTreeMap, VecDeque};

use workloads::verify;

use crate::message::{Message, Update, post, post_table, receive};
use crate::{MASTER, Table, get};

#[derive(Default)]
struct Replica {
    is_member: bool,
    predecessor: Option<i32>,
    successor: Option<i32>,
    hears_predecessor: bool,
    feeds_successor: bool,
    table: Table,
    /// `None` until it has a table.
    xid: Option<i64>,
    acknowledged: i64,
    /// By client: its newest request in the table.
    seen: BTreeMap<i32, i64>,
    /// By client: the xid whose acknowledgement answers it.
    awaited: BTreeMap<i32, i64>,
    sent: VecDeque<Update>,
}

impl Replica {
    fn last_xid(&self) -> i64 {
        self.xid.unwrap_or(0)
    }

    fn is_head(&self) -> bool {
        self.is_member && self.predecessor.is_none()
    }

    fn is_tail(&self) -> bool {
        self.is_member && self.successor.is_none() && self.xid.is_some()
    }

    fn settle(&mut self, xid: i64) {
        if xid > self.acknowledged {
            self.acknowledged = xid;
            self.sent.retain(|update| update.xid > xid);
            if let Some(predecessor) = self.predecessor {
                post(predecessor, Message::Ack { xid });
            }
        }
        self.awaited.retain(|&client, &mut awaited| {
            if awaited <= self.acknowledged {
                post(client, Message::Answer { value: 0 });
            }
            awaited > self.acknowledged
        });
    }

    fn apply(&mut self, update: Update) {
        if update.xid <= self.last_xid() {
            return;
        }
        verify(update.xid == self.last_xid() + 1, "updates arrive in order");
        self.xid = Some(update.xid);
        self.seen.insert(update.client, update.request);
        self.table.insert(update.key.clone(), update.value);
        if let Some(successor) = self.successor.filter(|_| self.feeds_successor) {
            post(successor, Message::Update(update.clone()));
        }
        self.sent.push_back(update);
    }

    fn increment(&mut self, key: String, delta: i64, client: i32, request: i64) {
        if self.seen.get(&client).is_none_or(|seen| request > *seen) {
            let value = get(&self.table, &key) + delta;
            self.apply(Update { key, value, xid: self.last_xid() + 1, client, request });
        }
        self.awaited.insert(client, self.last_xid());
    }

    fn leave_chain(&mut self) {
        // In place of the broken connection that a client would notice.
        std::mem::take(self).awaited.into_keys().for_each(|client| post(client, Message::Refusal));
        post(MASTER, Message::Configured);
    }

    fn configure(&mut self, predecessor: Option<i32>, successor: Option<i32>) {
        let has_new_predecessor = predecessor != self.predecessor;
        self.feeds_successor &= successor == self.successor;
        self.hears_predecessor &= !has_new_predecessor;
        (self.is_member, self.predecessor, self.successor) = (true, predecessor, successor);
        if self.is_head() {
            self.xid.get_or_insert(0);
        }
        match predecessor.filter(|_| has_new_predecessor) {
            Some(predecessor) => post(predecessor, Message::Sync { xid: self.xid, acknowledged: self.acknowledged }),
            None => post(MASTER, Message::Configured),
        }
    }

    fn bring_up_to_date(&mut self, successor: i32, xid: Option<i64>, acknowledged: i64) {
        self.settle(acknowledged);
        if xid.is_none() {
            post_table(successor, &self.table);
            self.seen.iter().for_each(|(&client, &request)| post(successor, Message::Seen { client, request }));
        }
        post(successor, Message::Synced { xid: xid.unwrap_or(self.last_xid()) });
        self.sent.iter().for_each(|update| post(successor, Message::Update(update.clone())));
        self.feeds_successor = true;
    }

    fn handle(&mut self, message: Message, from: i32) {
        match message {
            Message::Increment { key, delta, request } if self.is_head() => self.increment(key, delta, from, request),
            Message::Get { key } if self.is_tail() => post(from, Message::Answer { value: get(&self.table, &key) }),
            Message::Increment { .. } | Message::Get { .. } => post(from, Message::Refusal),
            Message::Update(update) if Some(from) == self.predecessor && self.hears_predecessor => self.apply(update),
            Message::Ack { xid } if Some(from) == self.successor && self.feeds_successor => self.settle(xid),
            Message::Update(_) | Message::Ack { .. } => {}
            Message::Configure { predecessor, successor } => self.configure(predecessor, successor),
            Message::Remove => self.leave_chain(),
            Message::Sync { xid, acknowledged } => self.bring_up_to_date(from, xid, acknowledged),
            Message::Entry { key, value } => _ = self.table.insert(key, value),
            Message::Seen { client, request } => _ = self.seen.insert(client, request),
            Message::Synced { xid } => {
                (self.xid, self.hears_predecessor) = (Some(xid), true);
                post(MASTER, Message::Configured);
            }
            _ => verify(false, "a replica gets only messages for replicas"),
        }
        self.settle(if self.is_tail() { self.last_xid() } else { self.acknowledged });
    }
}

pub fn run(replicas: i32) {
    let (mut replica, mut has_stopped, mut byes) = (Replica::default(), false, 0);
    // `Bye` is the last message from each replica, so none is left in flight at the end.
    while byes < replicas {
        match receive() {
            (Message::Bye, _) => byes += 1,
            (Message::Stop, _) => {
                has_stopped = true;
                (1..=replicas).for_each(|other| post(other, Message::Bye));
            }
            _ if has_stopped => {}
            (message, from) => replica.handle(message, from),
        }
    }
    post_table(MASTER, &replica.table);
    post(MASTER, Message::Done { xid: replica.xid });
}

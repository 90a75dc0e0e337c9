//! What the ranks say to each other. All of it is received with wildcards.

use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

use crate::Table;

const NONE: i64 = -1;

/// An increment as the head numbered it, with the key's new value.
#[derive(Clone)]
pub struct Update {
    pub key: String,
    pub value: i64,
    pub xid: i64,
    pub client: i32,
    pub request: i64,
}

#[derive(Clone)]
pub enum Message {
    // Client and replica.
    Increment { key: String, delta: i64, request: i64 },
    Get { key: String },
    Answer { value: i64 },
    Refusal,
    // Client and master.
    Where,
    Ends { head: i32, tail: i32 },
    Progress,
    // Master and replica.
    Configure { predecessor: Option<i32>, successor: Option<i32> },
    Remove,
    Configured,
    Stop,
    // Replica and replica.
    Update(Update),
    Ack { xid: i64 },
    Sync { xid: Option<i64>, acknowledged: i64 },
    Seen { client: i32, request: i64 },
    Synced { xid: i64 },
    Bye,
    // A table, for a successor or as a final report to the master.
    Entry { key: String, value: i64 },
    Done { xid: Option<i64> },
}

/// On the wire a message is its tag, four numbers and a key.
type Numbers = [i64; 4];

impl Message {
    fn encode(&self) -> (i32, Numbers, &str) {
        let rank = |rank: &Option<i32>| rank.map_or(NONE, i64::from);
        match self {
            Self::Increment { key, delta, request } => (0, [*delta, *request, 0, 0], key),
            Self::Get { key } => (1, [0; 4], key),
            Self::Answer { value } => (2, [*value, 0, 0, 0], ""),
            Self::Refusal => (3, [0; 4], ""),
            Self::Where => (4, [0; 4], ""),
            Self::Ends { head, tail } => (5, [(*head).into(), (*tail).into(), 0, 0], ""),
            Self::Progress => (6, [0; 4], ""),
            Self::Configure { predecessor, successor } => (7, [rank(predecessor), rank(successor), 0, 0], ""),
            Self::Remove => (8, [0; 4], ""),
            Self::Configured => (9, [0; 4], ""),
            Self::Stop => (10, [0; 4], ""),
            Self::Update(update) => (11, [update.value, update.xid, update.client.into(), update.request], &update.key),
            Self::Ack { xid } => (12, [*xid, 0, 0, 0], ""),
            Self::Sync { xid, acknowledged } => (13, [xid.unwrap_or(NONE), *acknowledged, 0, 0], ""),
            Self::Seen { client, request } => (14, [(*client).into(), *request, 0, 0], ""),
            Self::Synced { xid } => (15, [*xid, 0, 0, 0], ""),
            Self::Bye => (16, [0; 4], ""),
            Self::Entry { key, value } => (17, [*value, 0, 0, 0], key),
            Self::Done { xid } => (18, [xid.unwrap_or(NONE), 0, 0, 0], ""),
        }
    }

    fn decode(tag: i32, [first, second, third, fourth]: Numbers, key: String) -> Self {
        let optional = |number| (number != NONE).then_some(number);
        let rank = |number| optional(number).map(|rank| rank as i32);
        match tag {
            0 => Self::Increment { key, delta: first, request: second },
            1 => Self::Get { key },
            2 => Self::Answer { value: first },
            3 => Self::Refusal,
            4 => Self::Where,
            5 => Self::Ends { head: first as i32, tail: second as i32 },
            6 => Self::Progress,
            7 => Self::Configure { predecessor: rank(first), successor: rank(second) },
            8 => Self::Remove,
            9 => Self::Configured,
            10 => Self::Stop,
            11 => Self::Update(Update { key, value: first, xid: second, client: third as i32, request: fourth }),
            12 => Self::Ack { xid: first },
            13 => Self::Sync { xid: optional(first), acknowledged: second },
            14 => Self::Seen { client: first as i32, request: second },
            15 => Self::Synced { xid: first },
            16 => Self::Bye,
            17 => Self::Entry { key, value: first },
            18 => Self::Done { xid: optional(first) },
            _ => unreachable!("no message has the tag {tag}"),
        }
    }
}

/// Buffered, because two ranks often send to each other at once.
pub fn post(to: i32, message: Message) {
    let (tag, numbers, key) = message.encode();
    let bytes = [numbers.map(i64::to_le_bytes).as_flattened(), key.as_bytes()].concat();
    SimpleCommunicator::world().process_at_rank(to).buffered_send_with_tag(&bytes[..], tag);
}

pub fn post_table(to: i32, table: &Table) {
    table.iter().for_each(|(key, &value)| post(to, Message::Entry { key: key.clone(), value }));
}

/// The next message from anyone, and its sender.
pub fn receive() -> (Message, i32) {
    let (bytes, status) = SimpleCommunicator::world().any_process().receive_vec::<u8>();
    let (numbers, key) = bytes.split_at(size_of::<Numbers>());
    let numbers = std::array::from_fn(|at| i64::from_le_bytes(numbers.as_chunks().0[at]));
    (Message::decode(status.tag(), numbers, String::from_utf8_lossy(key).into()), status.source_rank())
}

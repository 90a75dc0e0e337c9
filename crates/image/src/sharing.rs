//! What ranks that share an object do alike, whether it is a file or one of System V's.
//!
//! At a resume the owner makes the object, and posts a loan. A rank that borrows it must be in the same realm.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::descriptors::Error;
use crate::sys;

/// Where the ranks of a resume leave notes for each other.
pub trait Board {
    /// Posts `value` unless the topic has one, and returns the one that it has now.
    fn post(&mut self, topic: &str, value: Vec<u8>) -> io::Result<Vec<u8>>;

    fn read(&mut self, topic: &str) -> io::Result<Option<Vec<u8>>>;
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    /// A rank.
    pub owner: u32,
    /// Tells the owner's objects apart.
    pub key: usize,
    pub is_borrowed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Loan {
    pub realm: String,
    pub process: i32,
    /// A descriptor of that process, or a System V id.
    pub number: i32,
}

impl Loan {
    pub fn new(realm: String, number: i32) -> Self {
        Self { realm, process: sys::process_id(), number }
    }
}

impl Share {
    pub fn offer(&self, board: &mut dyn Board, kind: &str, loan: &Loan) -> Result<(), Error> {
        let loan = postcard::to_stdvec(loan).expect("a loan has nothing that cannot be encoded");
        board.post(&self.topic(kind), loan).map(drop).map_err(cannot_talk)
    }

    pub fn look_up(&self, board: &mut dyn Board, kind: &str) -> Result<Loan, Error> {
        let loan = board.read(&self.topic(kind)).map_err(cannot_talk)?;
        let missing = || Error::Refused(format!("rank {} has not made the memory that it shared again", self.owner));
        loan.and_then(|loan| postcard::from_bytes(&loan).ok()).ok_or_else(missing)
    }

    pub fn misplaced(&self, what: &str) -> Error {
        Error::Refused(format!(
            "it shares {what} with rank {}, which is now on another host; place the ranks that shared a host on one \
             host again",
            self.owner
        ))
    }

    fn topic(&self, kind: &str) -> String {
        format!("{kind}/{}/{}", self.owner, self.key)
    }
}

/// Ranks that were on different hosts may each have had an object of one name, and then cannot share a host now.
pub fn claim_name(board: &mut dyn Board, realm: &str, name: &str, former_host: u32) -> Result<(), Error> {
    let topic = format!("name/{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{realm} {name}").as_bytes()));
    if board.post(&topic, former_host.to_le_bytes().into()).map_err(cannot_talk)? == former_host.to_le_bytes() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "it and a rank of another host each had their own {name}, and are now on one host; place the ranks as they were"
    )))
}

/// The running kernel, and something within it.
pub fn realm(within: Option<u64>) -> String {
    format!("{} {within:?}", sys::read_text("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim())
}

pub fn namespace(kind: &str) -> Option<u64> {
    Some(rustix::fs::stat(format!("/proc/self/ns/{kind}")).ok()?.st_ino)
}

/// Adds `span` to those that are `saved`, unless one of them covers it.
pub fn claim(saved: &mut Vec<Range<u64>>, span: Range<u64>) -> bool {
    let is_new = !saved.iter().any(|other| other.start <= span.start && span.end <= other.end);
    saved.extend(is_new.then_some(span));
    is_new
}

fn cannot_talk(cause: io::Error) -> Error {
    Error::Io { action: "reach the other ranks".into(), cause }
}

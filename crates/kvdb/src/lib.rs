//! The key-value store that ranks meet in: one trait, over an embedded store or a Redis server.
//!
//! A batch of commands is one round trip. Once a connection is open, using it calls nothing of libc
//! that locks or allocates, so it works while the program's threads are frozen.
//!
//! Coming next, with these signatures:
//! `enum Address { Embedded { socket: PathBuf }, Redis { url: String /* no password */, password: Option<RawFd> /* memfd */ } }`,
//! `Connection::open(&Address, namespace: &str) -> Result<Connection, Error>` (implements `Kvdb`),
//! `Connection::host(&Address, namespace)` (rank 0: also serves the embedded store, with no thread, whenever it waits),
//! `split_password(url: &str) -> Result<(String, Option<String>), Error>`.

mod command;
mod error;
mod memory;

pub use command::{Command, Reply};
pub use error::Error;
pub use memory::Memory;

pub trait Kvdb {
    /// Runs `batch` in order, in one round trip, and returns one reply for each command.
    fn execute(&mut self, batch: &[Command]) -> Result<Vec<Reply>, Error>;

    /// Runs a single command.
    fn ask(&mut self, command: Command) -> Result<Reply, Error> {
        self.execute(&[command])?.pop().ok_or(Error::Garbled)
    }
}

//! Communication that a checkpoint can interrupt.
//!
//! Invariant: outside a critical section no thread blocks in the engine until another rank makes a call, and every
//! message on a communicator that has a descriptor is counted once by its sender and once by its receiver.

pub mod batch;
mod channels;
pub mod control;
pub mod inbox;
pub mod orphans;
pub mod pairing;
pub mod receive;
pub mod send;
pub mod synchronous;
pub mod wait;

use crate::abi::{self, Status, Word};
use crate::argument::length;
use crate::error::{Error, Result};
use crate::job::{JOB, service_tag};
use crate::libmpi::real;
use crate::virtual_id::{Comm, Datatype, Object};
use stillpoint_protocol::WorldRank;

/// Calls the engine's ordinary function, or its large-count form if `$count` needs that.
macro_rules! counted {
    ($count:expr, $ordinary:ident | $large:ident ($($argument:expr),*)) => {
        match i32::try_from($count) {
            #[cfg(not(feature = "openmpi"))]
            Err(_) => real::$large($($argument),*),
            _ => real::$ordinary($($argument),*),
        }
    };
}
pub(crate) use counted;

/// The memory that a message comes from or goes to.
#[derive(Clone, Copy)]
pub struct Span {
    pub buffer: Word,
    pub count: i64,
    pub datatype: &'static Object<Datatype>,
}

/// Where a message goes, or which ones a receive takes.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub rank: i32,
    pub tag: i32,
    pub comm: &'static Object<Comm>,
}

impl Span {
    pub fn size(self) -> Result<usize> {
        length(self.datatype.size()?.checked_mul(self.count).ok_or(Error::new(abi::ERR_COUNT))?)
    }

    /// Gives `work` a span over these packed bytes.
    pub fn of_packed<R>(bytes: *const [u8], work: impl FnOnce(Self) -> Result<R>) -> Result<R> {
        let (count, datatype) = Datatype::packed_bytes(bytes.len())?;
        work(Self { buffer: bytes.cast::<u8>() as Word, count, datatype: datatype.object() })
    }

    pub fn pack(self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size()?];
        Self::of_packed(&raw mut bytes[..], |packed| Error::check(self.copy_to(packed).error))?;
        Ok(bytes)
    }

    /// Copies as a message to oneself does, with the status and the error that its receiver would get.
    pub fn copy_to(self, to: Self) -> Status {
        let (me, tag, comm, mut status) =
            (JOB.rank.get().0 as i32, service_tag::LOOPBACK, JOB.service.get(), Status::empty());
        status.error = Error::code_of(counted!(
            self.count.max(to.count),
            Sendrecv
                | Sendrecv_c(
                    self.buffer,
                    self.count,
                    self.datatype,
                    me,
                    tag,
                    to.buffer,
                    to.count,
                    to.datatype,
                    me,
                    tag,
                    comm,
                    &mut status
                )
        ));
        status
    }
}

impl Envelope {
    /// The rank that it names, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn destination(self) -> Result<Option<WorldRank>> {
        match self.comm.shape.peers().get(self.rank) {
            None if self.rank != abi::PROC_NULL => Err(Error::RANK),
            peer => Ok(peer),
        }
    }
}

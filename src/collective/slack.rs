//! Keeps what a waiter's slots hold, before a stand-in fills them with scratch data.
//!
//! The libraries let a member send less than its peer makes room for, although the standard forbids it. A stand-in cannot
//! know that, and so would spoil the rest of the slot.

use super::call::Direction;
use super::hold::Unfinished;
use crate::abi::Word;
use stillpoint_protocol::stand_in::Verdict;

const MOST_BYTES: usize = 64 << 20;

/// The address and the contents of each slot.
#[derive(Default)]
pub(super) struct Slack(Vec<(Word, Vec<u8>)>);

impl Slack {
    /// Asks the engine nothing, and so passes over slots of derived datatypes.
    pub fn keep(unfinished: &Unfinished, verdict: &Verdict) -> Self {
        let (comm, call) = (unfinished.comm(), unfinished.call());
        if call.kind.is_reduction() {
            return Self::default();
        }
        let comes_again = |peer| match verdict {
            Verdict::Void => true,
            Verdict::Valid { owing, .. } => owing.binary_search(&peer).is_ok(),
        };
        let pieces = call.pieces(comm, Direction::Taking).into_iter().filter(|&(peer, _)| comes_again(peer));
        let mut room = MOST_BYTES;
        let slots = pieces.filter_map(|(_, piece)| {
            let (address, length) = piece.dense_memory(comm.gate())?;
            room = room.checked_sub(length)?;
            let mut bytes = vec![0; length];
            // SAFETY: the slot is there. What the engine writes to it meanwhile is sent again.
            unsafe { std::ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), length) };
            Some((address, bytes))
        });
        Self(slots.collect())
    }

    /// # Safety
    /// The engine is done with the call, and the program has not seen its end.
    pub unsafe fn put_back(self) {
        for (address, bytes) in self.0 {
            // SAFETY: the caller's.
            unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        }
    }
}

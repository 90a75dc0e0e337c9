//! Copies of the counts and offsets of a call that outlives its wrapper.
//!
//! The libraries read them at once, so programs reuse them, although the standard forbids it. Stillpoint may need them later.

use super::call::{Call, Direction, Integers, slots};
use crate::abi::Word;
use crate::virtual_id::Comm;

/// Each has room for integers of either width.
pub struct Arrays {
    _copies: Vec<Vec<i64>>,
    /// The counts and the offsets of the side that gives, and then of the one that takes.
    pub addresses: [Word; 4],
}

impl Call {
    /// From now on it refers to copies of the arrays that are significant on this rank.
    ///
    /// # Safety
    /// The result lasts as long as the call is used.
    pub unsafe fn copy_arrays(&mut self, comm: &Comm) -> Arrays {
        let length = |direction| match self.first_piece(comm, direction) {
            _ if direction == Direction::Giving && self.is_in_place() && !self.kind.has_root() => 0,
            _ if self.kind.is_reduction() => comm.shape.local.len(),
            Some(_) if self.kind.is_among_neighbors() => slots(self.kind, comm, direction).len(),
            Some(_) => comm.peers.len(),
            None => 0,
        };
        let (given, taken, mut copies) = (length(Direction::Giving), length(Direction::Taking), Vec::new());
        let copy = |(Integers { address, is_wide }, length): (&mut Integers, usize)| {
            if *address != 0 && length > 0 {
                let (mut copy, bytes) = (vec![0i64; length], length * if *is_wide { 8 } else { 4 });
                // SAFETY: the standard gives a significant array this length.
                unsafe { std::ptr::copy_nonoverlapping(*address as *const u8, copy.as_mut_ptr().cast(), bytes) };
                *address = copy.as_ptr() as Word;
                copies.push(copy);
            }
            *address
        };
        let Self { from, into, .. } = self;
        let all = [
            (&mut from.counts, given),
            (&mut from.offsets, given),
            (&mut into.counts, taken),
            (&mut into.offsets, taken),
        ];
        let addresses = all.map(copy);
        Arrays { _copies: copies, addresses }
    }
}

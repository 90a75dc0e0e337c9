//! A collective's arguments, and the pieces that they describe.

use crate::abi::{self, Handle, Word};
use crate::error::Result;
use crate::gate::Inside;
use crate::messaging::Span;
use crate::virtual_id::{Comm, Datatype, Kind as _, Object, Op, Ref};
use stillpoint_protocol::WorldRank;
use stillpoint_protocol::stand_in::Kind;

#[derive(Clone, Copy)]
pub struct Call {
    pub(super) kind: Kind,
    pub(super) from: Side,
    pub(super) into: Side,
    pub(super) root: i32,
    pub(super) op: Handle,
}

/// A buffer, with one slot or with one for each peer.
#[derive(Clone, Copy)]
pub struct Side {
    pub buffer: Word,
    /// Of each slot, unless there are `counts`.
    pub count: i64,
    pub counts: Integers,
    pub offsets: Integers,
    pub types: Types,
}

/// An array, or null.
#[derive(Clone, Copy)]
pub struct Integers {
    pub address: Word,
    pub is_wide: bool,
}

#[derive(Clone, Copy)]
pub enum Types {
    One(Handle),
    /// With these, offsets are in bytes.
    Each(*const [Handle]),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Giving,
    Taking,
}

impl Integers {
    pub const NONE: Self = Self { address: 0, is_wide: false };
}

impl Side {
    #[inline(always)]
    pub fn alike(buffer: Word, count: i64, datatype: Handle) -> Self {
        Self { buffer, count, counts: Integers::NONE, offsets: Integers::NONE, types: Types::One(datatype) }
    }

    /// # Safety
    /// The side is a [`Call`]'s, and has this slot for this rank.
    #[inline(always)]
    unsafe fn read(integers: Integers, slot: usize) -> Option<i64> {
        let Integers { address, is_wide } = Some(integers).filter(|it| it.address != 0)?;
        // SAFETY: the caller's.
        Some(unsafe {
            match is_wide {
                true => (address as *const i64).add(slot).read_unaligned(),
                false => (address as *const i32).add(slot).read_unaligned().into(),
            }
        })
    }
}

/// One slot of a call's side, which this rank uses.
#[derive(Clone, Copy)]
pub struct Piece<'call> {
    side: &'call Side,
    pub slot: usize,
}

impl<'call> Piece<'call> {
    #[inline(always)]
    pub fn count(self) -> i64 {
        // SAFETY: only a call makes a piece.
        unsafe { Side::read(self.side.counts, self.slot) }.unwrap_or(self.side.count)
    }

    #[inline(always)]
    pub fn datatype(self, gate: Inside) -> Result<&'call Object<Datatype>> {
        // SAFETY: a call's arrays and datatypes last as long as it is used.
        unsafe {
            match self.side.types {
                Types::One(handle) => Datatype::peek(gate, handle),
                Types::Each(handles) => Datatype::peek(gate, (&*handles).get(self.slot).copied().unwrap_or_default()),
            }
        }
    }

    /// Asks the engine nothing. `None` for an argument that it would refuse, and before [`Call::learn_sizes`].
    #[inline(always)]
    pub fn bytes(self, gate: Inside) -> Option<u64> {
        match u64::try_from(self.count()).ok()? {
            0 => Some(0),
            count => count.checked_mul(self.datatype(gate).ok()?.known_size()?),
        }
    }

    fn address(self, extent: i64) -> Word {
        let unit = if matches!(self.side.types, Types::Each(_)) { 1 } else { extent };
        // SAFETY: only a call makes a piece.
        let offset = unsafe { Side::read(self.side.offsets, self.slot) }.unwrap_or(self.slot as i64 * self.side.count);
        self.side.buffer.wrapping_add_signed(offset.wrapping_mul(unit) as isize)
    }

    /// Its address and length, if its bytes lie in a row. Asks the engine nothing.
    pub fn dense_memory(self, gate: Inside) -> Option<(Word, usize)> {
        let datatype = self.datatype(gate).ok().filter(|it| it.is_dense() && self.side.buffer != 0)?;
        Some((self.address(datatype.known_extent()), self.bytes(gate)? as usize))
    }

    pub fn span(self, gate: Inside) -> Result<Span<'call>> {
        let datatype = if self.count() == 0 { Datatype::byte(gate) } else { self.datatype(gate)? };
        let buffer = self.address(datatype.extent()?.1);
        // SAFETY: the standard puts the slot there.
        Ok(unsafe { Span::new(buffer, self.count(), datatype) })
    }
}

/// The peer behind each slot of a side that has many. `None` stands for `MPI_PROC_NULL`.
pub fn slots(kind: Kind, comm: &Comm, direction: Direction) -> Vec<Option<WorldRank>> {
    if !kind.is_among_neighbors() {
        return comm.peers.iter().map(Some).collect();
    }
    let Some(topology) = &comm.shape.topology else { return Vec::new() };
    let (sources, destinations) = topology.neighbors(comm.rank);
    let ranks = if direction == Direction::Giving { destinations } else { sources };
    ranks.into_iter().map(|rank| comm.peers.get(rank?)).collect()
}

impl Call {
    /// # Safety
    /// The arguments are what the standard asks of this kind of call, on the communicator that it is used with. They and
    /// their objects last as long as it is used.
    #[inline(always)]
    pub unsafe fn new(kind: Kind, from: Side, into: Side, root: i32, op: Handle) -> Self {
        Self { kind, from, into, root, op }
    }

    #[inline(always)]
    pub(super) fn is_in_place(&self) -> bool {
        let buffer = if self.kind.flows_from_root() { self.into.buffer } else { self.from.buffer };
        buffer == abi::IN_PLACE as Word && !matches!(self.kind, Kind::Barrier | Kind::Bcast)
    }

    #[inline(always)]
    pub(super) fn is_root(&self, comm: &Comm) -> bool {
        self.kind.has_root() && self.root == if comm.shape.remote.is_some() { abi::ROOT } else { comm.rank }
    }

    /// As the others in the root's group of an intercommunicator are.
    pub(super) fn is_idle(&self, comm: &Comm) -> bool {
        self.kind.has_root() && self.root == abi::PROC_NULL && comm.shape.remote.is_some()
    }

    /// Whether data go that way between this rank and the root alone.
    #[inline(always)]
    fn is_with_root(&self, direction: Direction) -> bool {
        if direction == Direction::Giving { self.kind.flows_to_root() } else { self.kind.flows_from_root() }
    }

    /// The slot that this rank has that way, or the first of them. `None` if nothing goes that way.
    #[inline(always)]
    pub(super) fn first_piece(&self, comm: &Comm, direction: Direction) -> Option<Piece<'_>> {
        let is_used = match self.is_with_root(direction) {
            true => self.root >= 0 && !(self.is_root(comm) && (self.is_in_place() || self.kind == Kind::Bcast)),
            false => !self.kind.has_root() || self.is_root(comm),
        };
        is_used.then(|| match direction {
            Direction::Taking => Piece { side: &self.into, slot: 0 },
            Direction::Giving if !self.is_in_place() || self.kind.has_root() => Piece { side: &self.from, slot: 0 },
            Direction::Giving if self.kind.gives_many() => Piece { side: &self.into, slot: 0 },
            Direction::Giving => Piece { side: &self.into, slot: comm.rank as usize },
        })
    }

    /// Of a call that moves data, with the peer of each. What stays in place is left out.
    pub(super) fn pieces(&self, comm: &Comm, direction: Direction) -> Vec<(WorldRank, Piece<'_>)> {
        let Some(first) = self.first_piece(comm, direction) else { return Vec::new() };
        if self.is_with_root(direction) {
            return Vec::from_iter(comm.peers.get(self.root).map(|root| (root, first)));
        }
        let has_many = direction == Direction::Taking || self.kind.gives_many();
        let stays = self.is_in_place() || matches!(self.kind, Kind::Barrier | Kind::Bcast);
        let left_out = comm.shape.local.get(comm.rank).filter(|_| stays);
        let peers = slots(self.kind, comm, direction).into_iter().enumerate().filter(|(_, peer)| *peer != left_out);
        peers.filter_map(|(slot, peer)| Some((peer?, if has_many { Piece { slot, ..first } } else { first }))).collect()
    }

    /// Each member's part of `MPI_Reduce_scatter`, or what this rank takes from each in a call among all.
    pub(super) fn taken_slots(&self, comm: &Comm) -> impl Iterator<Item = Piece<'_>> {
        let members = if self.kind.is_reduction() { &comm.shape.local } else { &comm.peers };
        let has_slots = !self.kind.is_among_neighbors() && !self.kind.flows_from_root();
        let is_used = has_slots && self.first_piece(comm, Direction::Taking).is_some();
        (0..if is_used { members.len() } else { 0 }).map(|slot| Piece { side: &self.into, slot })
    }

    /// What a member gives to a reduction, as a side with one slot.
    #[inline(always)]
    pub(super) fn operand(&self, comm: &Comm) -> Operand {
        let count = match self.kind.scatters_a_reduction() {
            true => self.taken_slots(comm).map(Piece::count).fold(0, i64::saturating_add),
            false => self.from.count,
        };
        let buffer = if self.is_in_place() { self.into.buffer } else { self.from.buffer };
        Operand(Side { buffer, count, counts: Integers::NONE, ..self.from })
    }

    /// Those in arrays are kept with their array.
    pub(super) fn datatypes(&self, gate: Inside) -> [Option<Ref<Datatype>>; 2] {
        [self.from.types, self.into.types].map(|types| match types {
            Types::One(handle) => Datatype::find(gate, handle).ok(),
            Types::Each(_) => None,
        })
    }

    /// The engine cannot be asked once a thread waits in it. An operation learns its datatype too.
    pub(super) fn learn_sizes(&self, gate: Inside) {
        for side in [&self.from, &self.into] {
            let slots = if let Types::Each(handles) = side.types { handles.len() } else { 1 };
            for datatype in (0..slots).filter_map(|slot| Piece { side, slot }.datatype(gate).ok()) {
                let _the_call_reports_it = datatype.size();
            }
        }
        if let Types::One(datatype) = self.from.types
            && self.kind.is_reduction()
            && let Ok(op) = Op::find(gate, self.op)
        {
            op.expect(datatype);
        }
    }
}

pub struct Operand(Side);

impl Operand {
    #[inline(always)]
    pub fn piece(&self) -> Piece<'_> {
        Piece { side: &self.0, slot: 0 }
    }

    #[inline(always)]
    pub fn buffer(&self) -> Word {
        self.0.buffer
    }
}

//! Partitioned communication: one message on our own communicator, which leaves once every partition is ready.
//!
//! The nth send and the nth receive with the same envelope belong together. Both derive their tag from that, without
//! a handshake, since neither side may need the other's help to start.

use crate::abi::{self, Handle, Status, Word};
use crate::argument::{Pointer, length};
use crate::error::{Error, Result, require};
use crate::gate::Gated;
use crate::messaging::{Envelope, Span, control, receive, send, wait};
use crate::virtual_id::attribute::Value;
use crate::virtual_id::request::Operation;
use crate::virtual_id::{Comm, Datatype, Info, Object, Ref, Request};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use stillpoint_protocol::{Gid, WorldRank};

/// Whether it sends, and to or from whom.
type Direction = (bool, Option<WorldRank>);

struct Channels {
    made: BTreeMap<(Direction, Gid, i32), u64>,
    tags_in_use: BTreeSet<(Direction, i32)>,
}

static CHANNELS: Gated<RefCell<Channels>> =
    Gated(RefCell::new(Channels { made: BTreeMap::new(), tags_in_use: BTreeSet::new() }));

struct Channel {
    direction: Direction,
    own_tag: i32,
    buffer: Word,
    count: i64,
    datatype: Ref<Datatype>,
    partitions: usize,
    rank: i32,
    tag: i32,
}

/// A tag that no live channel in this direction has. Those of one communicator differ unless there are very many.
fn claim_tag(direction: Direction, gid: Gid, tag: i32) -> Result<i32> {
    let Some(Value::Int(highest)) = Comm::world().attribute(abi::TAG_UB)? else {
        return Err(Error::new(abi::ERR_INTERN));
    };
    let channels = &mut *CHANNELS.borrow_mut();
    let made = channels.made.entry((direction, gid, tag)).or_default();
    let key = (gid.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16) + tag as u64 * 4099 + *made;
    let own_tag = control::FIRST_PARTITIONED + (key % (highest.get() - control::FIRST_PARTITIONED) as u64) as i32;
    if !channels.tags_in_use.insert((direction, own_tag)) {
        tracing::error!("two live partitioned requests with one peer cannot be told apart: give one another tag");
        return Err(Error::new(abi::ERR_INTERN));
    }
    *made += 1;
    Ok(own_tag)
}

impl Drop for Channel {
    fn drop(&mut self) {
        CHANNELS.borrow_mut().tags_in_use.remove(&(self.direction, self.own_tag));
    }
}

/// One use of a channel, from its start to its completion.
struct Round {
    channel: Rc<Channel>,
    unready: Cell<usize>,
    message: OnceCell<Ref<Request>>,
}

impl Round {
    fn start_if_ready(&self) -> Result<()> {
        if self.unready.get() == 0 {
            let Channel { direction: (sends, peer), own_tag, buffer, count, ref datatype, .. } = *self.channel;
            let span = Span { buffer, count, datatype: datatype.object() };
            let rank = peer.map_or(abi::PROC_NULL, |peer| peer.0 as i32);
            let envelope = Envelope { rank, tag: own_tag, comm: Comm::control() };
            let message = if sends { send::start(span, envelope) } else { receive::start(span, envelope) }?;
            self.message.get_or_init(|| message);
        }
        Ok(())
    }

    fn has(&self, partition: i32) -> bool {
        usize::try_from(partition).is_ok_and(|partition| partition < self.channel.partitions)
    }
}

impl Operation for Round {
    fn poll(&self) -> Option<Status> {
        let mut status = self.message.get()?.poll()?;
        (status.source, status.tag) = (self.channel.rank, self.channel.tag);
        Some(status)
    }

    fn awaits(&self) -> Option<WorldRank> {
        self.message.get()?.awaits()
    }
}

pub fn init<const SENDS: bool>(
    buffer: Word,
    partitions: i32,
    size: i64,
    datatype: &'static Object<Datatype>,
    rank: i32,
    tag: i32,
    comm: &'static Object<Comm>,
    _hints: Option<&Object<Info>>,
    request: Pointer<Handle>,
) -> Result<()> {
    request.check()?;
    require(tag >= 0, abi::ERR_TAG)?;
    let partitions = length(partitions)?;
    let count = length(size)?.checked_mul(partitions).and_then(|count| i64::try_from(count).ok());
    let count =
        count.filter(|&count| cfg!(feature = "mpich") || count <= i32::MAX.into()).ok_or(Error::new(abi::ERR_COUNT))?;
    let direction = (SENDS, Envelope { rank, tag, comm }.destination()?);
    let (own_tag, datatype) = (claim_tag(direction, comm.gid(), tag)?, datatype.share());
    let (channel, comm) =
        (Rc::new(Channel { direction, own_tag, buffer, count, datatype, partitions, rank, tag }), comm.handle());
    let start = move || {
        let unready = Cell::new(if SENDS { partitions } else { 0 });
        let round = Round { channel: channel.clone(), unready, message: OnceCell::new() };
        round.start_if_ready().map(|()| Request::own(comm, round))
    };
    request.write(Request::persistent(comm, None, start).give())
}

fn mark_ready(request: &'static Object<Request>, partitions: impl Iterator<Item = i32>) -> Result<()> {
    let round = request.started().operation::<Round>().ok_or(Error::REQUEST)?;
    for partition in partitions {
        require(round.has(partition), abi::ERR_ARG)?;
        round.unready.set(round.unready.get().checked_sub(1).ok_or(Error::REQUEST)?);
        round.start_if_ready()?;
    }
    Ok(())
}

pub fn ready(partition: i32, request: &'static Object<Request>) -> Result<()> {
    ready_range(partition, partition, request)
}

pub fn ready_range(first: i32, last: i32, request: &'static Object<Request>) -> Result<()> {
    mark_ready(request, first..=last)
}

pub fn ready_list(count: i32, partitions: Pointer<i32>, request: &'static Object<Request>) -> Result<()> {
    mark_ready(request, partitions.slice(length(count)?)?.iter().copied())
}

pub fn arrived(request: Option<&'static Object<Request>>, partition: i32, flag: Pointer<i32>) -> Result<()> {
    let Some(request) = request.filter(|request| !request.is_inactive()) else { return flag.write(1) };
    require(request.started().operation::<Round>().ok_or(Error::REQUEST)?.has(partition), abi::ERR_ARG)?;
    let has_arrived = request.poll().is_some();
    if !has_arrived {
        wait::polled_in_vain();
    }
    flag.write(i32::from(has_arrived))
}

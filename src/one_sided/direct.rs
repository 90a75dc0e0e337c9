//! Accesses to a window whose every part this process can address. Each is complete when it returns.

use crate::abi::{self, Word};
use crate::error::{Error, Result, require};
use crate::libmpi::real;
use crate::messaging::{Span, counted};
use crate::virtual_id::{Datatype, Object, Op, Win};
use std::sync::atomic::Ordering::{Acquire, Release};

/// The memory at the target, whose `buffer` is a displacement, as this process addresses it.
pub fn locate(win: &Win, rank: i32, span: Span) -> Result<Span> {
    let part = win.parts[rank as usize];
    let offset = i128::from(span.buffer as i64) * i128::from(part.unit);
    if span.size()? != 0 {
        let ((_, extent), (first, length)) = (span.datatype.extent()?, span.datatype.true_extent()?);
        let (start, stretch) = (offset + i128::from(first), i128::from(extent) * i128::from(span.count - 1));
        let end = start + stretch.max(0) + i128::from(length);
        require(start + stretch.min(0) >= 0 && end <= i128::from(part.size), abi::ERR_RMA_RANGE)?;
    }
    Ok(Span { buffer: part.base.wrapping_add(offset as Word), ..span })
}

pub fn copy(from: Span, to: Span) -> Result<()> {
    let size = from.size()?;
    let is_plain = std::ptr::eq(from.datatype, to.datatype) && from.datatype.position().is_some();
    if size == 0 {
        return Ok(());
    }
    if !(is_plain && from.count <= to.count && from.datatype.extent()?.1 * from.count == size as i64) {
        return Error::check(from.copy_to(to).error);
    }
    require(from.buffer != 0 && to.buffer != 0, abi::ERR_BUFFER)?;
    // SAFETY: `locate` has checked the target's side, and the standard obliges the program to pass a valid origin.
    unsafe { std::ptr::copy(from.buffer as *const u8, to.buffer as *mut u8, size) };
    Ok(())
}

/// Runs `work` while no other process accumulates at that rank.
fn atomically(win: &Win, rank: i32, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let busy = &win.memory.line(rank).accumulating;
    while busy.swap(1, Acquire) != 0 {
        std::thread::yield_now();
    }
    let result = work();
    busy.store(0, Release);
    result
}

/// `from` is absent for `MPI_NO_OP`.
pub fn accumulate(
    win: &Win,
    rank: i32,
    from: Option<Span>,
    old: Option<Span>,
    target: Span,
    op: &Object<Op>,
) -> Result<()> {
    atomically(win, rank, || {
        old.map_or(Ok(()), |old| copy(target, old))?;
        match from {
            Some(from) if op.position() == Some(abi::op::REPLACE) => copy(from, target),
            Some(from) if from.size()? != 0 => reduce(from, target, op),
            _ => Ok(()),
        }
    })
}

/// Predefined operations apply only to arrays of predefined types.
fn reduce(from: Span, target: Span, op: &Object<Op>) -> Result<()> {
    let element = element_of(target.datatype).ok_or(Error::new(abi::ERR_TYPE))?;
    require(from.size()? <= target.size()?, abi::ERR_TRUNCATE)?;
    let count = from.size()? as i64 / element.size()?;
    let gather = |span: Span, count: i64| {
        if std::ptr::eq(span.datatype, element) {
            return Ok((span, None));
        }
        let mut room = vec![0u128; ((count * element.extent()?.1) as usize).div_ceil(size_of::<u128>())];
        let array = Span { buffer: room.as_mut_ptr() as Word, count, datatype: element };
        copy(span, array).map(|()| (array, Some(room)))
    };
    let ((input, _room), (sum, room)) =
        (gather(from, count)?, gather(target, target.size()? as i64 / element.size()?)?);
    counted!(count, Reduce_local | Reduce_local_c(input.buffer, sum.buffer, count, element, op))?;
    if room.is_some() { copy(sum, target) } else { Ok(()) }
}

fn element_of(datatype: &'static Object<Datatype>) -> Option<&'static Object<Datatype>> {
    match &datatype.parts[..] {
        [] => Some(datatype).filter(|datatype| datatype.size().is_ok_and(|size| size > 0)),
        parts => parts.iter().find_map(|part| element_of(part.object())),
    }
}

pub fn compare_and_swap(win: &Win, rank: i32, from: Span, compare: Word, old: Span, target: Span) -> Result<()> {
    let size = target.size()?;
    require(target.datatype.parts.is_empty(), abi::ERR_TYPE)?;
    require(compare != 0, abi::ERR_ARG)?;
    atomically(win, rank, || {
        // SAFETY: `locate` has checked the target, and the standard obliges the program to pass one element.
        let bytes = |address: Word| unsafe { std::slice::from_raw_parts(address as *const u8, size) };
        let is_equal = bytes(target.buffer) == bytes(compare);
        copy(target, old)?;
        if is_equal { copy(from, target) } else { Ok(()) }
    })
}

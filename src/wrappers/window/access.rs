//! The calls that move data to and from a window.

use super::epoch;
use crate::abi::{self, Handle, Real, Status, Word};
use crate::argument::{Pointer, argument};
use crate::error::{Result, require};
use crate::libmpi::real;
use crate::messaging::{Span, counted};
use crate::one_sided::direct;
use crate::virtual_id::request::Work;
use crate::virtual_id::{Datatype, Kind, Object, Op, Request, Win};

type Type = &'static Object<Datatype>;

/// The memory that an access names in the window. The span's `buffer` is the displacement.
#[derive(Clone, Copy)]
struct Target<'a> {
    win: &'a Object<Win>,
    rank: i32,
    span: Span,
}

impl Target<'_> {
    /// Returns whether the access went to the engine.
    #[inline(always)]
    fn access(
        self,
        directly: impl FnOnce(Span) -> Result<()>,
        through_engine: impl FnOnce(Real) -> Result<()>,
    ) -> Result<bool> {
        require(self.span.count >= 0, abi::ERR_COUNT)?;
        require(self.span.buffer as i64 >= 0 || self.win.flavor == abi::WIN_FLAVOR_DYNAMIC, abi::ERR_DISP)?;
        if !epoch::admit(self.win, self.rank)? {
            return Ok(false);
        }
        let Some(data) = self.win.data.get() else {
            return directly(direct::locate(self.win, self.rank, self.span)?).map(|()| false);
        };
        self.win.is_dirty.set(true);
        through_engine(data).map(|()| true)
    }

    fn start(
        self,
        place: Pointer<Handle>,
        directly: impl FnOnce(Span) -> Result<()>,
        through_engine: impl FnOnce(Real, &mut Real) -> Result<()>,
    ) -> Result<()> {
        place.check()?;
        let (mut engine, handle) = (Request::engine_null(), self.win.handle());
        let request = if self.access(directly, |data| through_engine(data, &mut engine))? {
            Request::in_engine(engine, handle, || Work::Transfer)
        } else {
            crate::one_sided::may_be_polling();
            Request::complete(handle, Status::empty())
        };
        place.write(request.give())
    }
}

fn check(op: &Object<Op>) -> Result<()> {
    require(op.position().is_some(), abi::ERR_OP)
}

/// `MPI_NO_OP` makes the origin's arguments insignificant.
fn operand(buffer: Word, count: i64, datatype: Word, op: &Object<Op>) -> Result<Option<Span>> {
    check(op)?;
    let is_significant = op.position() != Some(abi::op::NO_OP);
    is_significant.then(|| Ok(Span { buffer, count, datatype: argument(datatype)? })).transpose()
}

/// Defines an access with one buffer at the origin, and its form with a request.
macro_rules! access {
    (
        $name:ident = $ordinary:ident | $large:ident, $start:ident = $starts:ident | $starts_large:ident $(, $op:ident)?:
        $directly:expr
    ) => {
        pub fn $name(
            buffer: Word, count: i64, datatype: Type, rank: i32, at: Word, there: i64, layout: Type,
            $($op: &Object<Op>,)? win: &Object<Win>,
        ) -> Result<()> {
            $(check($op)?;)?
            let target = Target { win, rank, span: Span { buffer: at, count: there, datatype: layout } };
            let directly = |located| $directly(target, Span { buffer, count, datatype }, located $(, $op)?);
            let through_engine = |data| {
                counted!(count.max(there), $ordinary | $large(buffer, count, datatype, rank, at, there, layout, $($op,)? data))
            };
            target.access(directly, through_engine).map(drop)
        }

        pub fn $start(
            buffer: Word, count: i64, datatype: Type, rank: i32, at: Word, there: i64, layout: Type,
            $($op: &Object<Op>,)? win: &Object<Win>, request: Pointer<Handle>,
        ) -> Result<()> {
            $(check($op)?;)?
            let target = Target { win, rank, span: Span { buffer: at, count: there, datatype: layout } };
            let directly = |located| $directly(target, Span { buffer, count, datatype }, located $(, $op)?);
            target.start(request, directly, |data, new| {
                counted!(
                    count.max(there),
                    $starts | $starts_large(buffer, count, datatype, rank, at, there, layout, $($op,)? data, new)
                )
            })
        }
    };
}

access!(put = Put | Put_c, rput = Rput | Rput_c: |_, origin, located| direct::copy(origin, located));
access!(get = Get | Get_c, rget = Rget | Rget_c: |_, origin, located| direct::copy(located, origin));
access!(accumulate = Accumulate | Accumulate_c, raccumulate = Raccumulate | Raccumulate_c, op: accumulate_directly);

fn accumulate_directly(target: Target, origin: Span, located: Span, op: &Object<Op>) -> Result<()> {
    let origin = Some(origin).filter(|_| op.position() != Some(abi::op::NO_OP));
    direct::accumulate(target.win, target.rank, origin, None, located, op)
}

macro_rules! fetching_access {
    ($name:ident = $ordinary:ident | $large:ident, $method:ident $(, $request:ident, $new:ident)?) => {
        pub fn $name(
            from: Word, count: i64, datatype: Word, into: Word, results: i64, result_type: Type, rank: i32, at: Word,
            there: i64, layout: Type, op: &Object<Op>, win: &Object<Win> $(, $request: Pointer<Handle>)?
        ) -> Result<()> {
            let origin = operand(from, count, datatype, op)?;
            let (count, datatype) = origin.map_or((0, result_type), |origin| (origin.count, origin.datatype));
            let old = Span { buffer: into, count: results, datatype: result_type };
            let target = Target { win, rank, span: Span { buffer: at, count: there, datatype: layout } };
            let directly = |located| direct::accumulate(win, rank, origin, Some(old), located, op);
            let accessed = target.$method($($request,)? directly, |data $(, $new)?| {
                counted!(
                    count.max(results).max(there),
                    $ordinary | $large(
                        from, count, datatype, into, results, result_type, rank, at, there, layout, op, data $(, $new)?
                    )
                )
            });
            accessed.map(drop)
        }
    };
}

fetching_access!(get_accumulate = Get_accumulate | Get_accumulate_c, access);
fetching_access!(rget_accumulate = Rget_accumulate | Rget_accumulate_c, start, request, new);

pub fn fetch_and_op(
    from: Word,
    into: Word,
    datatype: Type,
    rank: i32,
    at: Word,
    op: &Object<Op>,
    win: &Object<Win>,
) -> Result<()> {
    let one = |buffer| Span { buffer, count: 1, datatype };
    let origin = operand(from, 1, datatype.handle().word(), op)?;
    let directly = |located| direct::accumulate(win, rank, origin, Some(one(into)), located, op);
    let through_engine = |data| real::Fetch_and_op(from, into, datatype, rank, at, op, data);
    Target { win, rank, span: one(at) }.access(directly, through_engine).map(drop)
}

pub fn compare_and_swap(
    from: Word,
    compare: Word,
    into: Word,
    datatype: Type,
    rank: i32,
    at: Word,
    win: &Object<Win>,
) -> Result<()> {
    let one = |buffer| Span { buffer, count: 1, datatype };
    let directly = |located| direct::compare_and_swap(win, rank, one(from), compare, one(into), located);
    let through_engine = |data| real::Compare_and_swap(from, compare, into, datatype, rank, at, data);
    Target { win, rank, span: one(at) }.access(directly, through_engine).map(drop)
}

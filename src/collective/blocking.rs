//! Blocking collectives. While one waits in the engine, the checkpoint thread can read it and leave it a [`Fate`].

use super::call::{Call, Side};
use super::input;
use super::issue::{issue, translate};
use super::pieces::Pieces;
use super::turn::{self, Turn};
use crate::abi::Handle;
use crate::error::Result;
use crate::gate::thread::LEDGER;
use crate::gate::{self, Engaged};
use crate::job::JOB;
use crate::virtual_id::{Comm, Object};
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use stillpoint_protocol::stand_in::{Input, Kind};

/// A stand-in for larger pieces would take much memory, so the members meet first.
const MOST_BYTES: u64 = 16 << 20;
/// Of an input that is kept on the stack.
const FEW_BYTES: usize = 256;

pub(super) struct Waiter<'a> {
    pub comm: &'a Object<Comm>,
    pub call: &'a dyn Fn() -> Call,
    pub fate: ManuallyDrop<Cell<Option<Box<Fate>>>>,
}

pub(super) enum Fate {
    Void,
    Valid(Pieces),
}

/// Runs a call whose turn has begun, and ends its section.
#[inline(always)]
pub(super) fn wait_in_engine(
    comm: &Object<Comm>,
    call: &dyn Fn() -> Call,
    run: impl FnOnce(Engaged) -> Result<()>,
) -> (Result<()>, Option<Box<Fate>>) {
    let waiter = Waiter { comm, call, fate: ManuallyDrop::new(Cell::new(None)) };
    // SAFETY: a `Waiter` is what `hold` takes it for, and this one outlasts the call.
    let result = run(unsafe { Engaged::new(comm.gate(), (&raw const waiter).cast()) });
    comm.gate().thread().caller.end();
    (result, waiter.fate.take())
}

/// For a kind without arrays. With `IS_ALONE`, the thread holds no lock, is in no other call, and has no debts.
#[inline(always)]
pub fn quickly<const IS_ALONE: bool>(comm: &Object<Comm>, call: impl Fn() -> Call) -> Result<()> {
    let (it, mut input) = (call(), MaybeUninit::<[u8; FEW_BYTES]>::uninit());
    let translated = translate(comm.gate(), &it)?;
    let most = if it.kind.is_reduction() { input::MOST_BYTES } else { MOST_BYTES };
    // In these kinds the side that takes is significant on every member.
    let size = translated.taken_type.and_then(|datatype| datatype.known_size()).filter(|&size| size <= most);
    let (bytes, clock) = (u64::from(it.into.count as u32) * size.unwrap_or(0), comm.clock());
    let is_dense = || translated.taken_type.is_some_and(|datatype| datatype.is_dense());
    // Another thread could free any other.
    let are_predefined =
        || [translated.given_type, translated.taken_type].iter().flatten().all(|it| it.position().is_some());
    let knows_given_size = || it.is_in_place() || translated.given_type.is_some_and(|it| it.known_size().is_some());
    let is_ordinary = comm.backlog.is_plain()
        && (IS_ALONE || !gate::has_debts() && are_predefined())
        && (it.kind.has_root() || it.kind.is_reduction() || it.kind == Kind::Barrier || knows_given_size())
        && translated.op.is_none_or(|op| op.commutes_if_own().is_none())
        && (it.kind == Kind::Barrier || (1..=most).contains(&bytes))
        && (!(it.kind.is_reduction() && it.is_in_place()) || is_dense() && keep_few(&it, bytes as usize, &mut input));
    let Some(clock) =
        clock.filter(|_| is_ordinary && LEDGER.try_begin_undisturbed(&comm.gate().thread().caller, clock))
    else {
        return in_ordinary_form(comm, &call);
    };
    let (result, fate) = wait_in_engine(comm, &call, |way| {
        // SAFETY: it is an ordinary call without arrays.
        unsafe { issue(if IS_ALONE { way } else { way.letting_others_in() }, comm, translated, &[], None) }
    });
    if let Some(fate) = fate {
        // SAFETY: `keep_few` has filled it for such a call.
        return unsafe { after_quickly(comm, &call, *fate, &input) };
    }
    match (it.kind, it.is_root(comm)) {
        _ if result.is_err() => {}
        (Kind::Bcast, true) => it.remember(comm, true, 0, Input::new()),
        (Kind::Bcast, false) => {}
        (Kind::Reduce, false) => {
            // The call has not changed it.
            if let Some(input) = input::keep(comm, &it) {
                it.remember(comm, true, JOB[comm.gate()].next_serial(), input);
            }
        }
        _ => comm.backlog.note_common(clock.count()),
    }
    result
}

#[inline(always)]
fn keep_few(call: &Call, bytes: usize, kept: &mut MaybeUninit<[u8; FEW_BYTES]>) -> bool {
    let fits = bytes <= FEW_BYTES && call.into.buffer != 0;
    if fits {
        // SAFETY: a dense datatype has its bytes in a row, from the buffer on.
        unsafe { std::ptr::copy_nonoverlapping(call.into.buffer as *const u8, kept.as_mut_ptr().cast(), bytes) };
    }
    fits
}

/// # Safety
/// `kept` has the input of a reduction that is in place.
#[cold]
#[inline(never)]
unsafe fn after_quickly(
    comm: &Object<Comm>,
    call: &dyn Fn() -> Call,
    fate: Fate,
    kept: &MaybeUninit<[u8; FEW_BYTES]>,
) -> Result<()> {
    if let Fate::Valid(pieces) = fate {
        return pieces.wait(comm.gate());
    }
    let it = call();
    if let Some(bytes) = it.common_bytes(comm).filter(|_| it.kind.is_reduction() && it.is_in_place()) {
        // SAFETY: the caller's.
        unsafe { input::restore(comm, &it, std::slice::from_raw_parts(kept.as_ptr().cast(), bytes as usize)) }?;
    }
    in_ordinary_form(comm, call)
}

#[cold]
#[inline(never)]
fn in_ordinary_form(comm: &Object<Comm>, call: &dyn Fn() -> Call) -> Result<()> {
    let call = call();
    // SAFETY: `quickly` takes only ordinary calls without arrays.
    run(comm, &call, &|way| unsafe { issue(way, comm, translate(comm.gate(), &call)?, &[], None) })
}

/// `make` makes the call in the engine. A checkpoint and a resume can happen before it, so it reads their handles anew.
pub fn run(comm: &Object<Comm>, call: &Call, make: &dyn Fn(Engaged) -> Result<()>) -> Result<()> {
    let (gate, is_reduction) = (comm.gate(), call.kind.is_reduction());
    // Another thread may free them meanwhile.
    let _datatypes = call.datatypes(gate);
    call.learn_sizes(gate);
    let most = if is_reduction { input::MOST_BYTES } else { MOST_BYTES };
    let is_large = comm.shape.remote.is_none() && call.common_bytes(comm).is_some_and(|bytes| bytes > most);
    if is_large {
        barrier(comm)?;
    }
    let hears_from_all = is_large || call.hears_from_all(comm);
    let may_repeat_later = !hears_from_all && call.is_repeatable_later(comm);
    let input = (is_reduction && call.is_in_place() || may_repeat_later).then(|| input::keep(comm, call)).flatten();
    loop {
        if let Turn::Made(made) = turn::take(comm) {
            return Pieces::of_straggler(comm, call, made).wait(gate);
        }
        let (result, fate) = wait_in_engine(comm, &|| *call, |way| make(way.letting_others_in()));
        result?;
        match (fate.map(|fate| *fate), &input) {
            (None, _) => break,
            (Some(Fate::Valid(pieces)), _) => return pieces.wait(gate),
            // SAFETY: it is in place.
            (Some(Fate::Void), Some(input)) if call.is_in_place() => unsafe { input::restore(comm, call, input) }?,
            (Some(Fate::Void), _) => {}
        }
    }
    if hears_from_all {
        comm.backlog.note_common(comm.count() - u64::from(is_large));
    } else if let Some(input) = input.filter(|_| may_repeat_later) {
        call.remember(comm, true, JOB[gate].next_serial(), input);
    } else if !is_reduction && !call.is_known_to_root(comm) {
        call.remember(comm, true, 0, Input::new());
    }
    Ok(())
}

pub fn barrier(comm: &Object<Comm>) -> Result<()> {
    let nothing = Side::alike(0, 0, Handle::default());
    // SAFETY: a barrier has no arguments.
    in_ordinary_form(comm, &|| unsafe { Call::new(Kind::Barrier, nothing, nothing, 0, Handle::default()) })
}

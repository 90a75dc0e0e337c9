//! Ties a window's memory to this launch: shared with the members on its host, or exposed through the engine.
//!
//! These calls are collective, and run within a critical section or while the job stands still.

use super::lock;
use crate::abi::{self, Real, Word};
use crate::error::{Error, Result, require};
use crate::gate;
use crate::job::JOB;
use crate::libmpi::real;
use crate::messaging::counted;
use crate::virtual_id::window::Part;
use crate::virtual_id::window_memory::{Memory, PAGE};
use crate::virtual_id::{Comm, Datatype, Errhandler, Info, Kind, Object, Op, Ref, Win};
use rustix::fs::Mode;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::shm::{self, OFlags};

const NO_MEMORY: Error = Error::new(abi::ERR_NO_MEM);

pub fn is_on_this_host(comm: &Comm) -> bool {
    let host = JOB.host.borrow();
    comm.shape.local.iter().all(|member| host.contains(&member))
}

pub fn allows_gaps(hints: &Info) -> bool {
    hints.get(c"alloc_shared_noncontig").as_deref() == Some(c"true")
}

/// Lays the window out, and makes it. `own.base` counts only where the program supplies the memory.
pub fn create(comm: Ref<Comm>, flavor: i32, mut own: Part, hints: Info) -> Result<Win> {
    let is_together = is_on_this_host(&comm);
    require(is_together || flavor != abi::WIN_FLAVOR_SHARED, abi::ERR_RMA_SHARED)?;
    let members = comm.shape.local.len();
    let lines = if is_together { members } else { 0 };
    let (memory, parts) = if [abi::WIN_FLAVOR_CREATE, abi::WIN_FLAVOR_DYNAMIC].contains(&flavor) {
        let size = if flavor == abi::WIN_FLAVOR_DYNAMIC { i64::MAX } else { own.size };
        (
            Memory::reserve(lines, 0, 0..0).or(Err(NO_MEMORY))?,
            Vec::from_iter((members == 1).then_some(Part { size, ..own })),
        )
    } else if is_together {
        let may_pad = flavor != abi::WIN_FLAVOR_SHARED || allows_gaps(&hints);
        let (memory, parts) = lay_out(&comm, own, may_pad)?;
        own = parts[comm.rank as usize];
        (memory, parts)
    } else {
        let memory = reserve(&comm, 0, own.size as usize, 0..own.size as usize)?;
        own.base = memory.data();
        (memory, Vec::new())
    };
    let win = Win::new(comm, flavor, own, parts, memory, hints);
    place(&win, false)?;
    open(&win).map(|()| win)
}

fn lay_out(comm: &Object<Comm>, own: Part, may_pad: bool) -> Result<(Memory, Vec<Part>)> {
    let (mine, mut all) = ([own.size, own.unit, i64::from(may_pad)], vec![[0i64; 3]; comm.shape.local.len()]);
    gate::unlocked(|| real::Allgather(&mine[..], 3, Datatype::int64(), &mut all[..], 3, Datatype::int64(), comm))?;
    let alignment = if all.iter().all(|[.., may_pad]| *may_pad != 0) { PAGE } else { 1 };
    let (mut parts, mut end) = (Vec::new(), 0usize);
    for [size, unit, _] in all {
        parts.push(Part { base: end, size, unit });
        end = end.checked_add((size as usize).next_multiple_of(alignment)).ok_or(NO_MEMORY)?;
    }
    let offset = parts[comm.rank as usize].base;
    let memory = reserve(comm, parts.len(), end, offset..offset + own.size as usize)?;
    parts.iter_mut().for_each(|part| part.base += memory.data());
    Ok((memory, parts))
}

fn reserve(comm: &Object<Comm>, lines: usize, size: usize, own: std::ops::Range<usize>) -> Result<Memory> {
    for_all(comm, Memory::reserve(lines, size, own))
}

/// Fails on every member if it failed on any. It is a barrier too.
fn for_all<T>(comm: &Object<Comm>, result: rustix::io::Result<T>) -> Result<T> {
    let (mut failed, maximum) = (i64::from(result.is_err()), Op::predefined(abi::op::MAX));
    gate::unlocked(|| real::Allreduce(abi::IN_PLACE, &mut failed, 1, Datatype::int64(), maximum, comm))?;
    result.ok().filter(|_| failed == 0).ok_or(NO_MEMORY)
}

fn is_together(win: &Win) -> bool {
    win.memory.has_lines() && is_on_this_host(&win.comm)
}

/// Gives the memory the pages that it keeps for this launch.
pub fn place(win: &Win, is_resume: bool) -> Result<()> {
    win.memory.note_restored();
    if is_together(win) && win.size() > 1 { share(win, is_resume) } else { Ok(()) }
}

pub fn open(win: &Win) -> Result<()> {
    let is_together = is_together(win);
    win.locks.set(None);
    win.data.set(None);
    if !is_together {
        let mut word: Word = 0;
        let locks = endless_epoch(|new| real::Win_allocate(8, 8, Info::engine_null(), &win.comm, &mut word, new))?;
        win.locks.set(Some((locks, word)));
    }
    if !is_together || win.parts.is_empty() {
        win.data.set(Some(expose(win)?));
    }
    lock::restore(win)?;
    gate::unlocked(|| real::Barrier(&win.comm))
}

fn share(win: &Win, has_contents: bool) -> Result<()> {
    let (comm, mut random) = (&win.comm, [0u8; 16]);
    let name = |random| format!("/stillpoint-{:032x}", u128::from_ne_bytes(random));
    let mut create = || {
        getrandom(&mut random, GetRandomFlags::empty())?;
        let file = shm::open(name(random), OFlags::CREATE | OFlags::EXCL | OFlags::RDWR, Mode::RUSR | Mode::WUSR)?;
        rustix::fs::ftruncate(file, win.memory.length() as u64)
    };
    let created = if comm.rank == 0 { create() } else { Ok(()) };
    gate::unlocked(|| real::Bcast(&mut random, 16, Datatype::byte(), 0, comm))?;
    let opened = created.and_then(|()| shm::open(name(random), OFlags::RDWR, Mode::empty()));
    let shared = for_all(comm, opened.and_then(|file| win.memory.share(&file, has_contents)));
    if comm.rank == 0 {
        let _absent_if_it_could_not_be_made = shm::unlink(name(random));
    }
    shared
}

fn expose(win: &Win) -> Result<Real> {
    let hints = win.hints.clone();
    hints.pairs.borrow_mut().retain(|(key, _)| **key != *c"no_locks");
    let (hints, Part { base, size, unit }) = (hints.to_engine()?, win.own);
    let data = endless_epoch(|new| match win.flavor {
        abi::WIN_FLAVOR_DYNAMIC => real::Win_create_dynamic(hints.0, &win.comm, new),
        _ => counted!(unit, Win_create | Win_create_c(base, size, unit, hints.0, &win.comm, new)),
    })?;
    win.attached.borrow().iter().try_for_each(|(&base, &size)| real::Win_attach(data, base, size))?;
    let (mut model, mut found) = (None::<&i32>, 0i32);
    real::Win_get_attr(data, abi::WIN_MODEL, &mut model, &mut found)?;
    win.model.set(model.copied().unwrap_or(abi::WIN_UNIFIED));
    Ok(data)
}

fn endless_epoch(make: impl FnOnce(&mut Real) -> Result<()>) -> Result<Real> {
    let mut new = Win::engine_null();
    gate::unlocked(|| make(&mut new))?;
    real::Win_set_errhandler(new, Errhandler::predefined(abi::errhandler::ERRORS_RETURN))?;
    real::Win_lock_all(abi::MODE_NOCHECK, new).map(|()| new)
}

pub fn close(win: &Win) -> Result<()> {
    let windows = [win.data.take(), win.locks.take().map(|(locks, _)| locks)];
    gate::unlocked(|| {
        windows.into_iter().flatten().try_for_each(real::Win_unlock_all)?;
        real::Barrier(&win.comm)?;
        windows.into_iter().flatten().try_for_each(|mut window| real::Win_free(&mut window))
    })
}

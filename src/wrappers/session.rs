//! Sessions, which offer the two process sets that the standard requires.

use crate::abi::{self, Handle, Real};
use crate::argument::Pointer;
use crate::error::{Error, Result};
use crate::gate;
use crate::job::JOB;
use crate::lifecycle::life;
use crate::virtual_id::{Comm, Errhandler, Group, Info, Kind, Members, Object, Ref, Session};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};

const SETS: [(&CStr, usize); 2] = [(c"mpi://WORLD", abi::comm::COMM_WORLD), (c"mpi://SELF", abi::comm::COMM_SELF)];

pub fn init(
    _hints: Option<&Object<Info>>,
    errhandler: Option<&'static Object<Errhandler>>,
    new: Pointer<Handle>,
) -> Result<()> {
    new.check()?;
    gate::exclusively(|| begin(errhandler, new))
}

fn begin(errhandler: Option<&'static Object<Errhandler>>, new: Pointer<Handle>) -> Result<()> {
    life::expect_sessions();
    // Whoever comes later may need the highest level, and the engine starts only once.
    life::join(abi::THREAD_MULTIPLE)?;
    let session = Session { errhandler: RefCell::new(Errhandler::or_fatal(errhandler)), buffer: Cell::new(None) };
    new.write(Ref::new(Real::default(), session).give())
}

pub fn finalize(place: Pointer<Handle>) -> Result<()> {
    super::handle::free::<Session>(place)?;
    life::leave()
}

fn give_pair(key: &CStr, value: &CStr, new: Pointer<Handle>) -> Result<()> {
    let info = Info::default();
    info.set(key, value);
    new.write(info.give())
}

pub fn get_info(_session: &Object<Session>, new: Pointer<Handle>) -> Result<()> {
    let is_multiple = JOB.engine_level.get() == abi::THREAD_MULTIPLE;
    give_pair(c"thread_level", if is_multiple { c"MPI_THREAD_MULTIPLE" } else { c"MPI_THREAD_SERIALIZED" }, new)
}

/// No hint changes anything.
#[cfg(feature = "openmpi")]
pub fn set_info(_session: &Object<Session>, _hints: Option<&Object<Info>>) -> Result<()> {
    Ok(())
}

pub fn set_count(_session: &Object<Session>, _hints: Option<&Object<Info>>, count: Pointer<i32>) -> Result<()> {
    count.write(SETS.len() as i32)
}

pub fn nth_set(
    _session: &Object<Session>,
    _hints: Option<&Object<Info>>,
    index: i32,
    size: Pointer<i32>,
    name: Pointer<u8>,
) -> Result<()> {
    let (set, _) = usize::try_from(index).ok().and_then(|index| SETS.get(index)).ok_or(Error::ARG)?;
    name.write_sized_text(set.to_bytes(), size)
}

fn members(name: Pointer<u8>) -> Result<Members> {
    let name = name.text()?.to_bytes();
    let (_, comm) = SETS.iter().find(|set| set.0.to_bytes().eq_ignore_ascii_case(name)).ok_or(Error::ARG)?;
    Ok(Comm::predefined(*comm).shape.local.clone())
}

pub fn set_properties(_session: &Object<Session>, name: Pointer<u8>, new: Pointer<Handle>) -> Result<()> {
    give_pair(c"mpi_size", &CString::new(members(name)?.len().to_string()).unwrap_or_default(), new)
}

pub fn group(_session: &Object<Session>, name: Pointer<u8>, new: Pointer<Handle>) -> Result<()> {
    new.write(Group::give(members(name)?))
}

//! MPI-IO: opening and closing files, and their properties.
//!
//! ROMIO has one lock for all files, and holds it through a collective. A call that takes it must not hold ours.

pub mod access;
mod transfer;
pub mod view;

use super::{communicator, constructor};
use crate::abi::{self, Handle, Real, Word};
use crate::argument::{Pointer, argument};
use crate::error::{Result, require};
use crate::gate;
use crate::libmpi::real;
use crate::seqnum::section;
use crate::virtual_id::{Comm, File, Group, Info, Kind, Object, Ref, file_location};
use std::os::unix::ffi::OsStrExt;
use stillpoint_undo::record::Change;

/// A collective call on the file. `call` gets the engine's handle, and must only read descriptors.
fn collective<R>(file: &File, call: impl FnOnce(Word) -> Result<R>) -> Result<R> {
    transfer::in_turn(file, || gate::unlocked(|| call(file.real.get())))
}

/// The program's `MPI_File` is as wide as a pointer in both ABIs, hence `Pointer<Word>`.
pub fn open(
    parent: &Object<Comm>,
    name: Pointer<u8>,
    mode: i32,
    hints: Option<&Object<Info>>,
    new: Pointer<Word>,
) -> Result<()> {
    new.write(File::null().word())?;
    let (name, hints) = (name.text()?, Info::copy_of(hints));
    require(parent.shape.remote.is_none(), abi::ERR_COMM)?;
    require(mode & abi::MODE_SEQUENTIAL == 0 || mode & abi::MODE_RDWR == 0, abi::ERR_AMODE)?;
    let comm = constructor::private_copy(parent)?;
    let file = section::run(comm.clock(), || {
        let change = change_of(mode);
        let name = file_location::prepare(name, change.filter(|_| comm.rank == 0));
        if change.is_some() {
            gate::unlocked(|| real::Barrier(&*comm))?;
        }
        let real = File::open_in_engine(&comm, &name, mode, &hints)?;
        Ok(Ref::new(Real::default(), File::new(real, comm.clone(), &name, mode, hints)))
    });
    new.write(file.inspect_err(|_| communicator::retire(&comm))?.give().word())
}

fn change_of(mode: i32) -> Option<Change> {
    let flag = |of_mpi: i32, of_libc: i32| if mode & of_mpi != 0 { of_libc } else { 0 };
    let flags = libc::O_WRONLY | flag(abi::MODE_CREATE, libc::O_CREAT) | flag(abi::MODE_EXCL, libc::O_EXCL);
    Change::of_open(flags, true).filter(|_| mode & abi::MODE_RDONLY == 0)
}

pub fn close(place: Pointer<Word>) -> Result<()> {
    let file = argument::<&Object<File>>(place.read()?)?;
    // The descriptor goes within the section, so that no checkpoint finds the file open on some members only.
    let comm = file.comm.clone();
    transfer::in_turn(file, || {
        let closed = gate::unlocked(|| real::File_close(&mut file.real.get()));
        let deleted = if file.has_mode(abi::MODE_DELETE_ON_CLOSE) { delete_closed(file) } else { Ok(()) };
        comm.retire();
        file.take_back()?;
        place.write(File::null().word()).and(closed).and(deleted)
    })
}

/// Deletes once all members have closed, and lets none go on before it is gone.
fn delete_closed(file: &File) -> Result<()> {
    let meet = || gate::unlocked(|| real::Barrier(&file.comm));
    meet()?;
    let (mut location, mut deleted) = (file.location.borrow_mut(), Ok(()));
    if file.comm.rank == 0
        && let Some(path) = location.current_path()
    {
        location.move_to(path.as_os_str().as_bytes());
        location.let_go();
        // Ranks that opened it each on their own all delete it, and all but one find it gone.
        let name = file_location::prepare(&location.engine_name(), Some(Change::REMOVAL));
        deleted = real::File_delete(&*name, Info::engine_null())
            .or_else(|error| if path.exists() { Err(error) } else { Ok(()) });
    }
    meet().and(deleted)
}

pub fn delete(name: Pointer<u8>, hints: Option<&Object<Info>>) -> Result<()> {
    let (name, hints) = (name.text()?, Info::copy_of(hints).to_engine()?);
    let name = file_location::prepare(name, Some(Change::REMOVAL));
    gate::unlocked(|| real::File_delete(&*name, hints.0))
}

pub fn set_size(file: &Object<File>, size: i64) -> Result<()> {
    collective(file, |real| real::File_set_size(real, size)).inspect(|()| file.is_dirty.set(true))
}

pub fn preallocate(file: &Object<File>, size: i64) -> Result<()> {
    collective(file, |real| real::File_preallocate(real, size)).inspect(|()| file.is_dirty.set(true))
}

pub fn size(file: &Object<File>, size: Pointer<i64>) -> Result<()> {
    real::File_get_size(file.real.get(), size)
}

pub fn sync(file: &Object<File>) -> Result<()> {
    collective(file, real::File_sync)
}

pub fn group(file: &Object<File>, group: Pointer<Handle>) -> Result<()> {
    group.check()?;
    group.write(Group::give(file.comm.shape.local.clone()))
}

pub fn mode(file: &Object<File>, mode: Pointer<i32>) -> Result<()> {
    mode.write(file.mode)
}

pub fn set_info(file: &Object<File>, hints: Option<&Object<Info>>) -> Result<()> {
    let hints = Info::copy_of(hints);
    transfer::in_turn(file, || file.apply_hints(&hints).map(|()| file.remember_hints(&hints)))
}

pub fn get_info(file: &Object<File>, new: Pointer<Handle>) -> Result<()> {
    new.check()?;
    new.write(Info::made_by(|made| gate::unlocked(|| real::File_get_info(file.real.get(), made)))?.give())
}

pub fn set_atomicity(file: &Object<File>, flag: i32) -> Result<()> {
    collective(file, |real| real::File_set_atomicity(real, flag)).map(|()| file.is_atomic.set(flag != 0))
}

pub fn atomicity(file: &Object<File>, flag: Pointer<i32>) -> Result<()> {
    flag.write(i32::from(file.is_atomic.get()))
}

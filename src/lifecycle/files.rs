//! What a checkpoint, a stop and a resume do with the files that are open through MPI-IO.

use crate::abi;
use crate::error::Result;
use crate::job::JOB;
use crate::libmpi::{self, real};
use crate::virtual_id::file::REPRESENTATIONS;
use crate::virtual_id::{Datatype, File, Kind, Object, Op};
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;

/// In the order in which all members make their collective calls on them.
fn open_files() -> Vec<&'static Object<File>> {
    let mut files: Vec<_> = File::table().objects().collect();
    files.sort_by_key(|file| file.comm.gid());
    files
}

fn failure(action: &str, file: &File, cause: impl Display) -> String {
    format!("cannot {action} {}, which is open through MPI-IO: {cause}", file.location.borrow().path().display())
}

/// Once this rank has drained: lets a file's first rank see what this one wrote, if that is on another host.
pub fn flush() -> std::result::Result<(), String> {
    for file in File::table().objects().filter(|file| file.is_dirty.get()) {
        if file.comm.shape.local.get(0).is_some_and(|first| !JOB.host.borrow().contains(&first)) {
            // By its kind, since the text of an `errno` comes from libc, and the program is frozen.
            file.location.borrow().flush().map_err(|error| failure("sync", file, error.kind()))?;
            file.is_dirty.set(false);
        }
    }
    Ok(())
}

/// Once all ranks have drained, so that the shared pointers hold still.
pub fn save() -> std::result::Result<(), String> {
    for file in File::table().objects() {
        if file.location.borrow().current_path().is_none() {
            return Err(failure("save", file, "it has been deleted, and a resume could not open it"));
        }
        save_pointers(file).map_err(|error| failure("save the position in", file, libmpi::describe(error)))?;
    }
    Ok(())
}

fn save_pointers(file: &File) -> Result<()> {
    let (mut individual, mut shared) = (0i64, 0i64);
    if file.individual.is_used.get() && !file.has_empty_view() {
        real::File_get_position(file.real.get(), &mut individual)?;
    }
    if file.shared.is_used.get() {
        real::File_get_position_shared(file.real.get(), &mut shared)?;
    }
    file.individual.saved.set(individual);
    file.shared.saved.set(shared);
    Ok(())
}

/// At a stop, so that the engine removes the files that it keeps for shared pointers.
pub fn close_all() {
    for file in open_files() {
        let _the_checkpoint_is_safe_already = real::File_close(&mut file.real.get());
    }
}

pub fn reopen_all() -> std::result::Result<(), String> {
    for (name, [read, write, extent, state]) in &*REPRESENTATIONS.borrow() {
        real::Register_datarep(&**name, read, write, extent, state).map_err(libmpi::describe)?;
    }
    let reopen_one =
        |file: &Object<File>| reopen(file).map_err(|error| failure("reopen", file, libmpi::describe(error)));
    open_files().into_iter().try_for_each(reopen_one)
}

fn reopen(file: &File) -> Result<()> {
    agree_on_path(file)?;
    let (name, hints) = (file.location.borrow().engine_name(), file.opening_hints.clone());
    // A list of the old launch's hosts would leave ROMIO with no rank to do the writing.
    hints.pairs.borrow_mut().retain(|(key, value)| **key != *c"cb_config_list" || value.to_bytes().starts_with(b"*"));
    let mode = file.mode & !(abi::MODE_CREATE | abi::MODE_EXCL | abi::MODE_APPEND);
    file.real.set(File::open_in_engine(&file.comm, &name, mode, &hints)?);
    if let Some(hints) = &*file.later_hints.borrow() {
        file.view.borrow().iter().try_for_each(|view| file.apply_view(view, hints))?;
        file.apply_hints(hints)?;
    }
    if file.is_atomic.get() {
        real::File_set_atomicity(file.real.get(), 1)?;
    }
    if file.individual.saved.get() != 0 {
        real::File_seek(file.real.get(), file.individual.saved.get(), abi::SEEK_SET)?;
    }
    // The members that asked for the shared pointer all had one answer, and the others have 0.
    let mut shared = file.shared.saved.get();
    real::Allreduce(abi::IN_PLACE, &mut shared, 1, Datatype::int64(), Op::predefined(abi::op::MAX), &file.comm)?;
    if shared != 0 { real::File_seek_shared(file.real.get(), shared, abi::SEEK_SET) } else { Ok(()) }
}

/// Only the first rank knows where the file is now: it may have been renamed, or have moved with the job's folder.
fn agree_on_path(file: &File) -> Result<()> {
    let mut location = file.location.borrow_mut();
    let mut path = location.current_path().unwrap_or_else(|| location.path().into()).into_os_string().into_vec();
    let mut length = path.len();
    real::Bcast(&mut length, 1, Datatype::int64(), 0, &file.comm)?;
    path.resize(length, 0);
    real::Bcast(&mut path[..], length, Datatype::byte(), 0, &file.comm)?;
    location.move_to(&path);
    Ok(())
}

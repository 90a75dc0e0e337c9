//! A file's view and its two pointers.

use super::super::datatype::hand_out;
use super::{collective, transfer};
use crate::abi::{self, Handle, Word};
use crate::argument::Pointer;
use crate::error::{Result, require};
use crate::gate;
use crate::libmpi::real;
use crate::virtual_id::file::{REPRESENTATIONS, View};
use crate::virtual_id::{Datatype, File, Info, Object};

pub fn set(
    file: &Object<File>,
    displacement: i64,
    element: &'static Object<Datatype>,
    pattern: &'static Object<Datatype>,
    representation: Pointer<u8>,
    hints: Option<&Object<Info>>,
) -> Result<()> {
    let (representation, hints) = (representation.text()?.to_owned(), Info::copy_of(hints));
    let mut view = View { displacement, element: element.share(), pattern: pattern.share(), representation };
    transfer::in_turn(file, || {
        if displacement == i64::from(abi::DISPLACEMENT_CURRENT) && file.has_mode(abi::MODE_SEQUENTIAL) {
            view.displacement = gate::unlocked(|| current_displacement(file))?;
        }
        file.apply_view(&view, &hints)?;
        file.view.replace(Some(view));
        file.individual.is_used.set(false);
        file.remember_hints(&hints);
        Ok(())
    })
}

/// The byte that the shared pointer is at once all members have arrived.
fn current_displacement(file: &File) -> Result<i64> {
    let (mut position, mut bytes) = (0i64, 0i64);
    real::Barrier(&file.comm)?;
    let found = real::File_get_position_shared(file.real.get(), &mut position);
    real::Barrier(&file.comm).and(found)?;
    real::File_get_byte_offset(file.real.get(), position, &mut bytes).map(|()| bytes)
}

pub fn get(
    file: &Object<File>,
    displacement: Pointer<i64>,
    element: Pointer<Handle>,
    pattern: Pointer<Handle>,
    representation: Pointer<u8>,
) -> Result<()> {
    element.check().and(pattern.check())?;
    let bytes = || Datatype::byte().share();
    let initial = || View { displacement: 0, element: bytes(), pattern: bytes(), representation: c"native".into() };
    let view = file.view.borrow().clone().unwrap_or_else(initial);
    displacement.write(view.displacement)?;
    representation.write_text(view.representation.as_bytes(), abi::MAX_DATAREP_STRING as usize - 1)?;
    element.write(hand_out(&view.element))?;
    pattern.write(hand_out(&view.pattern))
}

pub fn type_extent(file: &Object<File>, datatype: &Object<Datatype>, extent: Pointer<i64>) -> Result<()> {
    real::File_get_type_extent(file.real.get(), datatype, extent)
}

pub fn byte_offset(file: &Object<File>, offset: i64, bytes: Pointer<i64>) -> Result<()> {
    real::File_get_byte_offset(file.real.get(), offset, bytes)
}

fn require_random_access(file: &File) -> Result<()> {
    require(!file.has_mode(abi::MODE_SEQUENTIAL), abi::ERR_UNSUPPORTED_OPERATION)
}

pub fn seek(file: &Object<File>, offset: i64, whence: i32) -> Result<()> {
    require_random_access(file)?;
    file.individual.is_used.set(true);
    gate::unlocked(|| real::File_seek(file.real.get(), offset, whence))
}

/// Starts an access at the individual pointer, and moves that past it now, though the engine may get the access later.
pub fn advance(
    file: &Object<File>,
    count: i64,
    datatype: &Object<Datatype>,
    start: impl FnOnce(i64) -> Result<()>,
) -> Result<()> {
    let element = file.view.borrow().as_ref().map_or(Ok(1), |view| view.element.size())?;
    let elements = count.saturating_mul(datatype.size()?).checked_div(element).unwrap_or(0);
    if elements <= 0 || file.has_empty_view() {
        return start(0);
    }
    require_random_access(file)?;
    let mut offset = 0i64;
    real::File_get_position(file.real.get(), &mut offset)?;
    start(offset)?;
    seek(file, offset + elements, abi::SEEK_SET)
}

pub fn seek_shared(file: &Object<File>, offset: i64, whence: i32) -> Result<()> {
    require_random_access(file)?;
    collective(file, |real| real::File_seek_shared(real, offset, whence))?;
    file.shared.is_used.set(file.shared.is_used.get() || file.comm.rank == 0);
    Ok(())
}

pub fn position(file: &Object<File>, offset: Pointer<i64>) -> Result<()> {
    real::File_get_position(file.real.get(), offset)
}

pub fn shared_position(file: &Object<File>, offset: Pointer<i64>) -> Result<()> {
    real::File_get_position_shared(file.real.get(), offset)
}

/// Neither library ever calls the functions, so they need no way back to the program.
pub fn register_representation(name: Pointer<u8>, read: Word, write: Word, extent: Word, state: Word) -> Result<()> {
    let name = name.text()?;
    gate::unlocked(|| real::Register_datarep(name, read, write, extent, state))?;
    REPRESENTATIONS.borrow_mut().push((name.to_owned(), [read, write, extent, state]));
    Ok(())
}

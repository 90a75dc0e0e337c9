//! The Fortran calls that differ from C's in more than their arguments: attributes, callbacks and strings.

use super::arguments::{Handles, handle, int, integers};
use crate::abi::{self, Word};
use crate::argument::{Pointer, argument};
use crate::error::{Error, Result};
use crate::virtual_id::attribute::{Decorated, Value};
use crate::virtual_id::callback::{Callback, Convention};
use crate::virtual_id::errhandler::HandlesErrors;
use crate::virtual_id::keyval::{Callbacks, Keyval, Style};
use crate::virtual_id::{Errhandler, Info, Object, Op, Request};
use crate::wrappers::{Owner, enter, errors, generalized, reduction};
use std::ffi::CString;

fn object<T: Decorated>(number: Word) -> Result<&'static Object<T>> {
    argument(handle::<T>(number))
}

/// The object's own handler gets the error, if it has one.
pub fn owner<T: HandlesErrors>(number: Word) -> Owner {
    Owner::of::<T>(handle::<T>(number))
}

/// An `INTEGER`, or one of `MPI_ADDRESS_KIND` if it `is_wide`.
fn read(address: Word, is_wide: bool) -> Result<isize> {
    if is_wide { argument::<Pointer<isize>>(address)?.read() } else { Ok(int(address) as isize) }
}

pub fn create_keyval<T: Decorated>(copy: Word, delete: Word, keyval: Word, state: Word, is_wide: bool) -> i32 {
    enter(&"MPI_Keyval_create", Owner::default, || {
        let (state, style) = (read(state, is_wide)? as Word, Style::Fortran { is_wide });
        integers(keyval).write(Keyval::create::<T>(Callbacks { copy, delete, state, style }))
    })
}

pub fn set_attribute<T: Decorated>(owner: impl Fn() -> Owner, [of, keyval, value]: [Word; 3], is_wide: bool) -> i32 {
    enter(&"MPI_Attr_put", owner, || {
        let value = read(value, is_wide)?;
        let value = if is_wide { Value::aint(value) } else { Value::int(value as i32) };
        object::<T>(of)?.set_attribute(int(keyval) as i32, value)
    })
}

pub fn get_attribute<T: Decorated>(
    owner: impl Fn() -> Owner,
    [of, keyval, value, flag]: [Word; 4],
    is_wide: bool,
) -> i32 {
    enter(&"MPI_Attr_get", owner, || {
        let found = object::<T>(of)?.attribute(int(keyval) as i32)?.map(|found| found.for_fortran());
        integers(flag).write(i32::from(found.is_some()))?;
        match found {
            Some(found) if is_wide => argument::<Pointer<isize>>(value)?.write(found),
            Some(found) => integers(value).write(found as i32),
            None => Ok(()),
        }
    })
}

pub fn create_handler(function: Word, new: Word) -> i32 {
    let (callback, mut new) = (Callback::new(function, Convention::Fortran), Handles::<Errhandler>::one(new));
    enter(&"MPI_Errhandler_create", Owner::default, || errors::give_handler(callback, argument(new.word())?))
}

pub fn create_operation(function: Word, commutes: Word, new: Word) -> i32 {
    let (callback, mut new) = (Callback::new(function, Convention::Fortran), Handles::<Op>::one(new));
    enter(&"MPI_Op_create", Owner::default, || {
        reduction::give(callback, int(commutes) as i32, false, argument(new.word())?)
    })
}

pub fn start_generalized(query: Word, free: Word, cancel: Word, state: Word, new: Word) -> i32 {
    let mut new = Handles::<Request>::one(new);
    enter(&"MPI_Grequest_start", Owner::default, || {
        let request: Pointer<abi::Handle> = argument(new.word())?;
        generalized::start(query, free, cancel, state, request)?;
        generalized::use_fortran(argument(request.read()?.word())?)
    })
}

/// A `CHARACTER` argument: its address, and the length that follows the last argument.
pub struct Text(pub Word, pub Word);

impl Text {
    fn read(&self) -> Result<CString> {
        let bytes = argument::<Pointer<u8>>(self.0)?.slice(self.1 as u32 as usize)?;
        CString::new(bytes.trim_ascii()).or(Err(Error::new(abi::ERR_INFO_KEY)))
    }

    fn write(&self, text: &[u8]) -> Result<()> {
        let padded = text.iter().copied().chain(std::iter::repeat(b' '));
        argument::<Pointer<u8>>(self.0)?.write_all(padded.take(self.1 as u32 as usize))
    }
}

/// With `reports_length`, `room` is set to the value's length, and zero asks for nothing else.
pub fn get_info(info: Word, key: Text, room: Word, value: Text, flag: Word, reports_length: bool) -> i32 {
    enter(&"MPI_Info_get", Owner::default, || {
        let found = argument::<&Object<Info>>(handle::<Info>(info))?.get(&key.read()?);
        integers(flag).write(i32::from(found.is_some()))?;
        let Some(found) = found else { return Ok(()) };
        if !reports_length || int(room) != 0 {
            value.write(found.as_bytes())?;
        }
        if reports_length { integers(room).write(found.as_bytes().len() as i32) } else { Ok(()) }
    })
}

pub fn nth_key(info: Word, index: Word, key: Text) -> i32 {
    enter(&"MPI_Info_get_nthkey", Owner::default, || {
        let pairs = argument::<&Object<Info>>(handle::<Info>(info))?.pairs.borrow();
        key.write(pairs.get(int(index)).ok_or(Error::ARG)?.0.as_bytes())
    })
}

//! Keyvals, attributes and names, for each kind of object that has them.

use crate::abi::{self, Handle, Word};
use crate::argument::Pointer;
use crate::error::Result;
use crate::virtual_id::Object;
use crate::virtual_id::attribute::{Decorated, Keyval, Value, call_program};
use std::ffi::CString;
use std::mem::transmute;
use std::rc::Rc;

pub fn create_keyval<T: Decorated>(copy: Word, delete: Word, keyval: Pointer<i32>, state: Word) -> Result<()> {
    type Copy = Option<extern "C-unwind" fn(Handle, i32, Word, Word, &mut Word, &mut i32) -> i32>;
    type Delete = Option<extern "C-unwind" fn(Handle, i32, Word, Word) -> i32>;
    keyval.check()?;
    // SAFETY: the standard gives the arguments these types. Null, MPICH's way to do nothing, becomes `None`.
    let (copy, delete) = unsafe { (transmute::<Word, Copy>(copy), transmute::<Word, Delete>(delete)) };
    let copy = move |object, keyval, value: &Value| {
        let (mut copied, mut is_wanted, before) = (0, 0, value.for_c());
        call_program(|| copy.map_or(0, |copy| copy(object, keyval, state, before, &mut copied, &mut is_wanted)))?;
        // A value that Fortran stored stays one when C's callback passes it on unchanged.
        Ok((is_wanted != 0).then(|| if copied == before { value.clone() } else { Value::Address(copied) }))
    };
    let delete = move |object, keyval, value: &Value| {
        call_program(|| delete.map_or(0, |delete| delete(object, keyval, value.for_c(), state)))
    };
    keyval.write(Keyval::create::<T>(Rc::new(copy), Rc::new(delete)))
}

pub fn free_keyval<T: Decorated>(keyval: Pointer<i32>) -> Result<()> {
    Keyval::free::<T>(keyval.read()?)?;
    keyval.write(abi::KEYVAL_INVALID)
}

pub fn set<T: Decorated>(object: &Object<T>, keyval: i32, value: Word) -> Result<()> {
    object.set_attribute(keyval, Value::Address(value))
}

pub fn get<T: Decorated>(object: &Object<T>, keyval: i32, value: Pointer<Word>, flag: Pointer<i32>) -> Result<()> {
    let found = object.attribute(keyval)?;
    flag.write(i32::from(found.is_some()))?;
    found.map_or(Ok(()), |found| value.write(found.for_c()))
}

pub fn delete<T: Decorated>(object: &Object<T>, keyval: i32) -> Result<()> {
    object.delete_attribute(keyval)
}

const LONGEST_NAME: usize = abi::MAX_OBJECT_NAME as usize - 1;

pub fn set_name<T: Decorated>(object: &Object<T>, name: Pointer<u8>) -> Result<()> {
    let name = name.text()?.to_bytes();
    let name = CString::new(&name[..name.len().min(LONGEST_NAME)]).unwrap_or_default();
    object.renamed(&name);
    object.decorations().name.replace(Some(name));
    Ok(())
}

pub fn get_name<T: Decorated>(object: Option<&Object<T>>, name: Pointer<u8>, length: Pointer<i32>) -> Result<()> {
    let text = match object {
        Some(object) => object.decorations().name.borrow().clone().map_or_else(|| T::default_name(object), Ok)?,
        None => T::NULL_NAME.to_owned(),
    };
    length.write(name.write_text(text.as_bytes(), LONGEST_NAME)?)
}

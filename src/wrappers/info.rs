//! Info objects.

use crate::abi::{self, Handle, Word};
use crate::argument::Pointer;
use crate::error::{Error, Result, require};
use crate::libmpi::real;
use crate::virtual_id::info::EngineInfo;
use crate::virtual_id::{Info, Object};
use std::ffi::{CStr, CString};

fn key<'a>(key: Pointer<u8>) -> Result<&'a CStr> {
    let is_valid = |key: &&CStr| (1..=abi::MAX_INFO_KEY as usize).contains(&key.count_bytes());
    key.text().ok().filter(is_valid).ok_or(Error::new(abi::ERR_INFO_KEY))
}

fn give(info: Info, new: Pointer<Handle>) -> Result<()> {
    new.check()?;
    new.write(info.give())
}

pub fn create(new: Pointer<Handle>) -> Result<()> {
    give(Info::default(), new)
}

pub fn create_env(count: i32, arguments: Word, new: Pointer<Handle>) -> Result<()> {
    give(Info::of_launch(EngineInfo::made_by(|made| real::Info_create_env(count, arguments, made))?.0)?, new)
}

pub fn hardware(new: Pointer<Handle>) -> Result<()> {
    give(Info::made_by(|made| real::Get_hw_resource_info(made))?, new)
}

pub fn abi(new: Pointer<Handle>) -> Result<()> {
    give(Info::made_by(|made| real::Abi_get_info(made))?, new)
}

pub fn fortran_abi(new: Pointer<Handle>) -> Result<()> {
    give(Info::made_by(|made| real::Abi_get_fortran_info(made))?, new)
}

pub fn set_fortran_abi(info: &Object<Info>) -> Result<()> {
    real::Abi_set_fortran_info(info.to_engine()?.0)
}

pub fn dup(info: &Object<Info>, new: Pointer<Handle>) -> Result<()> {
    give(Info::clone(info), new)
}

pub fn set(info: &Object<Info>, name: Pointer<u8>, value: Pointer<u8>) -> Result<()> {
    let name = key(name)?;
    let value = value.text().ok().filter(|value| value.count_bytes() <= abi::MAX_INFO_VAL as usize);
    info.set(name, value.ok_or(Error::new(abi::ERR_INFO_VALUE))?);
    Ok(())
}

pub fn delete(info: &Object<Info>, name: Pointer<u8>) -> Result<()> {
    let name = key(name)?;
    require(info.get(name).is_some(), abi::ERR_INFO_NOKEY)?;
    info.pairs.borrow_mut().retain(|pair| *pair.0 != *name);
    Ok(())
}

fn if_found(
    info: &Info,
    name: Pointer<u8>,
    flag: Pointer<i32>,
    report: impl FnOnce(CString) -> Result<()>,
) -> Result<()> {
    let value = info.get(key(name)?);
    flag.write(i32::from(value.is_some()))?;
    value.map_or(Ok(()), report)
}

pub fn get(info: &Object<Info>, name: Pointer<u8>, room: i32, value: Pointer<u8>, flag: Pointer<i32>) -> Result<()> {
    let room = usize::try_from(room).or(Err(Error::ARG))?;
    if_found(info, name, flag, |found| value.write_text(found.as_bytes(), room).map(drop))
}

pub fn get_string(
    info: &Object<Info>,
    name: Pointer<u8>,
    size: Pointer<i32>,
    value: Pointer<u8>,
    flag: Pointer<i32>,
) -> Result<()> {
    if_found(info, name, flag, |found| value.write_sized_text(found.as_bytes(), size))
}

pub fn value_length(info: &Object<Info>, name: Pointer<u8>, length: Pointer<i32>, flag: Pointer<i32>) -> Result<()> {
    if_found(info, name, flag, |found| length.write(found.count_bytes() as i32))
}

pub fn key_count(info: &Object<Info>, count: Pointer<i32>) -> Result<()> {
    count.write(info.pairs.borrow().len() as i32)
}

pub fn nth_key(info: &Object<Info>, index: i32, name: Pointer<u8>) -> Result<()> {
    let pairs = info.pairs.borrow();
    let (key, _) = usize::try_from(index).ok().and_then(|index| pairs.get(index)).ok_or(Error::ARG)?;
    name.write_text(key.as_bytes(), abi::MAX_INFO_KEY as usize).map(drop)
}

//! Error classes and strings. The program's own live here, so that they outlast the engine.

use crate::abi;
use crate::argument::Pointer;
use crate::error::{Error, Result, require};
use crate::gate::Gated;
use crate::libmpi::{self, real};
use crate::lifecycle::life;
use crate::virtual_id::attribute::Value;
use crate::virtual_id::comm::ENVIRONMENT;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

struct Added {
    class: i32,
    text: Vec<u8>,
}

static ADDED: Gated<RefCell<BTreeMap<i32, Added>>> = Gated(RefCell::new(BTreeMap::new()));
static LAST_USED: Gated<Cell<i32>> = Gated(Cell::new(abi::ERR_LASTCODE));

pub fn class_of(code: i32) -> Result<i32> {
    let mut class = code;
    match ADDED.borrow().get(&code) {
        Some(added) => class = added.class,
        // Open MPI's codes are their own classes, and it answers only while it runs.
        None if crate::libmpi::vendor::is_open_mpi() && !life::is_running() => {}
        None => real::Error_class(code, &mut class)?,
    }
    Ok(class)
}

pub fn describe(error: Error) -> String {
    match ADDED.borrow().get(&error.code()) {
        Some(added) => String::from_utf8_lossy(&added.text).into_owned(),
        None if life::is_running() => libmpi::describe(error),
        None => format!("error {}, while MPI is not initialised", error.code()),
    }
}

pub fn class(code: i32, class: Pointer<i32>) -> Result<()> {
    class.write(class_of(code)?)
}

pub fn string(code: i32, text: Pointer<u8>, length: Pointer<i32>) -> Result<()> {
    match ADDED.borrow().get(&code) {
        Some(added) => length.write(text.write_text(&added.text, abi::MAX_ERROR_STRING as usize - 1)?),
        None => real::Error_string(code, text, length),
    }
}

fn add(class: Option<i32>, new: Pointer<i32>) -> Result<()> {
    let code = LAST_USED.get() + 1;
    new.write(code)?;
    LAST_USED.set(code);
    ADDED.borrow_mut().insert(code, Added { class: class.unwrap_or(code), text: Vec::new() });
    // In place, since the program may hold a pointer to it.
    if let Value::Int(last) =
        ENVIRONMENT.borrow_mut().entry(abi::LASTUSEDCODE).or_default().get_or_insert(Value::int(0))
    {
        last.set(code);
    }
    Ok(())
}

pub fn add_class(new: Pointer<i32>) -> Result<()> {
    add(None, new)
}

pub fn add_code(class: i32, new: Pointer<i32>) -> Result<()> {
    require(class_of(class)? == class, abi::ERR_ARG)?;
    add(Some(class), new)
}

fn set_text(code: i32, text: &[u8]) -> Result<()> {
    ADDED.borrow_mut().get_mut(&code).ok_or(Error::ARG)?.text = text.to_vec();
    Ok(())
}

pub fn add_string(code: i32, text: Pointer<u8>) -> Result<()> {
    set_text(code, text.text()?.to_bytes())
}

pub fn remove_string(code: i32) -> Result<()> {
    set_text(code, b"")
}

pub fn remove(code: i32) -> Result<()> {
    let mut added = ADDED.borrow_mut();
    require(added.iter().all(|(&other, it)| other == code || it.class != code), abi::ERR_ARG)?;
    added.remove(&code).map(drop).ok_or(Error::ARG)
}

//! The datatype calls that the table cannot describe.

use crate::abi::{self, Handle, Real, Word};
use crate::argument::Pointer;
use crate::error::{Error, Result, require};
use crate::gate::Gated;
use crate::libmpi::real;
use crate::virtual_id::{Datatype, Kind, Object, Ref};
use std::cell::RefCell;
use std::collections::BTreeMap;

/// The types of `MPI_Type_create_f90_*`, by class, precision and range. They count as predefined, and never go.
type Parameterized = BTreeMap<(&'static str, i32, i32), Ref<Datatype>>;
static PARAMETERIZED: Gated<RefCell<Parameterized>> = Gated(RefCell::new(BTreeMap::new()));

/// An argument that may be insignificant, and then anything. The engine refuses the null type where it matters.
#[inline(always)]
pub fn if_valid(handle: Word) -> Option<&'static Object<Datatype>> {
    Datatype::find(Handle::from_word(handle)).ok()
}

pub fn construct(
    new: Pointer<Handle>,
    parts: Vec<Ref<Datatype>>,
    make: impl Fn(&mut Real) -> Result<()> + 'static,
) -> Result<()> {
    new.check()?;
    new.write(Datatype::derive(parts, make)?.give())
}

pub fn dup(original: &'static Object<Datatype>, new: Pointer<Handle>) -> Result<()> {
    new.write(Datatype::null())?;
    let copy = Datatype::derive(vec![original.share()], move |new| real::Type_dup(original, new))?;
    if original.is_committed() {
        copy.commit()?;
    }
    original.copy_attributes(&copy).inspect_err(|_| copy.delete_attributes().unwrap_or_default())?;
    new.write(copy.give())
}

fn parameterized(
    key: (&'static str, i32, i32),
    new: Pointer<Handle>,
    make: impl Fn(&mut Real) -> Result<()> + 'static,
) -> Result<()> {
    let known = PARAMETERIZED.borrow().get(&key).cloned();
    let datatype = known.map_or_else(|| Datatype::derive(Vec::new(), make), Ok)?;
    new.write(PARAMETERIZED.borrow_mut().entry(key).or_insert(datatype).handle())
}

pub fn f90_real(precision: i32, range: i32, new: Pointer<Handle>) -> Result<()> {
    parameterized(("real", precision, range), new, move |new| real::Type_create_f90_real(precision, range, new))
}

pub fn f90_complex(precision: i32, range: i32, new: Pointer<Handle>) -> Result<()> {
    parameterized(("complex", precision, range), new, move |new| real::Type_create_f90_complex(precision, range, new))
}

pub fn f90_integer(range: i32, new: Pointer<Handle>) -> Result<()> {
    parameterized(("integer", 0, range), new, move |new| real::Type_create_f90_integer(range, new))
}

fn is_permanent(datatype: &Object<Datatype>) -> bool {
    datatype.position().is_some() || PARAMETERIZED.borrow().values().any(|it| it.handle() == datatype.handle())
}

fn look_up(found: Pointer<Handle>, ask: impl FnOnce(&mut Real) -> Result<()>) -> Result<()> {
    let mut engine = Datatype::engine_null();
    ask(&mut engine)?;
    found.write(Datatype::from_engine(engine).map_or_else(Datatype::null, Object::handle))
}

pub fn match_size(class: i32, size: i32, found: Pointer<Handle>) -> Result<()> {
    look_up(found, |found| real::Type_match_size(class, size, found))
}

pub fn value_index(value: &Object<Datatype>, index: &Object<Datatype>, found: Pointer<Handle>) -> Result<()> {
    look_up(found, |found| real::Type_get_value_index(value, index, found))
}

pub fn commit(place: Pointer<Handle>) -> Result<()> {
    Datatype::find(place.read()?)?.commit()
}

pub fn free(place: Pointer<Handle>) -> Result<()> {
    let datatype = Datatype::find(place.read()?)?;
    if datatype.is_given_once() {
        datatype.delete_attributes()?;
    }
    datatype.take_back()?;
    place.write(Datatype::null())
}

/// A handle that the program frees unless the type is predefined.
pub fn hand_out(datatype: &Ref<Datatype>) -> Handle {
    if is_permanent(datatype) { datatype.handle() } else { datatype.clone().give() }
}

/// The engine gives the numbers. The types that it gives stand for the descriptor's parts, in order.
fn decode(
    datatype: &Datatype,
    room: i64,
    types: Pointer<Handle>,
    ask: impl FnOnce(&mut [Real]) -> Result<()>,
) -> Result<()> {
    require(room >= datatype.parts.len() as i64, abi::ERR_ARG)?;
    let mut engine = vec![Datatype::engine_null(); datatype.parts.len()];
    ask(&mut engine)?;
    for (engine, part) in engine.iter_mut().zip(&datatype.parts) {
        if !is_permanent(part) {
            real::Type_free(engine).or(Err(Error::new(abi::ERR_INTERN)))?;
        }
    }
    types.write_all(datatype.parts.iter().map(hand_out))
}

pub fn contents(
    datatype: &Object<Datatype>,
    most_integers: i32,
    most_addresses: i32,
    most_types: i32,
    integers: Word,
    addresses: Word,
    types: Pointer<Handle>,
) -> Result<()> {
    decode(datatype, most_types.into(), types, |types| {
        real::Type_get_contents(datatype, most_integers, most_addresses, types.len(), integers, addresses, types)
    })
}

#[cfg(not(feature = "openmpi"))]
pub fn large_contents(
    datatype: &Object<Datatype>,
    most_integers: i64,
    most_addresses: i64,
    most_counts: i64,
    most_types: i64,
    integers: Word,
    addresses: Word,
    counts: Word,
    types: Pointer<Handle>,
) -> Result<()> {
    decode(datatype, most_types, types, |types| {
        let length = types.len();
        real::Type_get_contents_c(
            datatype,
            most_integers,
            most_addresses,
            most_counts,
            length,
            integers,
            addresses,
            counts,
            types,
        )
    })
}

pub extern "C" fn add_addresses(base: isize, offset: isize) -> isize {
    base.wrapping_add(offset)
}

pub extern "C" fn subtract_addresses(first: isize, second: isize) -> isize {
    first.wrapping_sub(second)
}

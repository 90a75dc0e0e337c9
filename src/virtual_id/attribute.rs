//! Attributes, their keyvals, and names. They live here, so that callbacks get the program's handles.

use super::{Kind, Object};
use crate::abi::{self, Handle, Word};
use crate::error::{Error, Result};
use crate::gate::{self, Gated};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::rc::{Rc, Weak};

/// An attribute's value. C reads one that Fortran or MPI itself stored through a pointer to it.
#[derive(Clone)]
pub enum Value {
    Address(Word),
    Int(Rc<Cell<i32>>),
    Aint(Rc<Cell<isize>>),
}

impl Value {
    pub fn int(value: i32) -> Self {
        Self::Int(Rc::new(Cell::new(value)))
    }

    pub fn for_c(&self) -> Word {
        match self {
            Self::Address(address) => *address,
            Self::Int(value) => value.as_ptr() as Word,
            Self::Aint(value) => value.as_ptr() as Word,
        }
    }
}

/// The program's callbacks, in its language's convention. Each takes the object, the keyval and the value.
pub type Copy = Rc<dyn Fn(Handle, i32, &Value) -> Result<Option<Value>>>;
pub type Delete = Rc<dyn Fn(Handle, i32, &Value) -> Result<()>>;

pub struct Keyval {
    id: i32,
    kind: Word,
    pub callbacks: RefCell<(Copy, Delete)>,
}

/// A keyval that the program has freed stays usable for as long as an attribute has it.
struct Registration {
    keyval: Weak<Keyval>,
    held_by_program: Option<Rc<Keyval>>,
}

static KEYVALS: Gated<RefCell<BTreeMap<i32, Registration>>> = Gated(RefCell::new(BTreeMap::new()));
const INVALID_KEYVAL: Error = Error::new(abi::ERR_KEYVAL);
/// Above the predefined keyvals of Open MPI, and below those of MPICH.
const FIRST_KEYVAL: i32 = 1024;

impl Keyval {
    pub fn create<T: Kind>(copy: Copy, delete: Delete) -> i32 {
        let mut keyvals = KEYVALS.borrow_mut();
        let id = keyvals.last_key_value().map_or(FIRST_KEYVAL, |(last, _)| last + 1);
        let keyval = Rc::new(Self { id, kind: T::TAG, callbacks: RefCell::new((copy, delete)) });
        keyvals.insert(id, Registration { keyval: Rc::downgrade(&keyval), held_by_program: Some(keyval) });
        id
    }

    pub fn find_any(id: i32) -> Result<Rc<Self>> {
        KEYVALS.borrow().get(&id).and_then(|known| known.keyval.upgrade()).ok_or(INVALID_KEYVAL)
    }

    fn find<T: Kind>(id: i32) -> Result<Rc<Self>> {
        Some(Self::find_any(id)?).filter(|keyval| keyval.kind == T::TAG).ok_or(INVALID_KEYVAL)
    }

    pub fn free<T: Kind>(id: i32) -> Result<()> {
        let _until_the_borrow_ends = Self::find::<T>(id)?;
        KEYVALS.borrow_mut().get_mut(&id).map(|known| known.held_by_program.take());
        Ok(())
    }

    fn delete(&self, object: Handle, value: &Value) -> Result<()> {
        let delete = self.callbacks.borrow().1.clone();
        delete(object, self.id, value)
    }
}

impl Drop for Keyval {
    fn drop(&mut self) {
        KEYVALS.borrow_mut().remove(&self.id);
    }
}

/// What the program has attached to an object.
#[derive(Default)]
pub struct Decorations {
    /// In the order in which they were set.
    attributes: RefCell<Vec<(Rc<Keyval>, Value)>>,
    pub name: RefCell<Option<CString>>,
}

pub trait Decorated: Kind {
    const NULL_NAME: &CStr;

    fn decorations(&self) -> &Decorations;

    /// For a keyval that MPI predefines for this kind, the object's attribute if it has one.
    fn predefined_attribute(_object: &Object<Self>, _keyval: i32) -> Option<Option<Value>> {
        None
    }

    fn renamed(&self, _name: &CStr) {}

    /// The name that the object has until the program gives it one.
    fn default_name(_object: &Object<Self>) -> Result<CString> {
        Ok(CString::default())
    }
}

/// Runs one of the program's attribute callbacks.
pub fn call_program(callback: impl FnOnce() -> i32) -> Result<()> {
    Error::check(gate::outside(callback))
}

impl<T: Decorated> Object<T> {
    pub fn attribute(&self, keyval: i32) -> Result<Option<Value>> {
        if let Some(value) = T::predefined_attribute(self, keyval) {
            return Ok(value);
        }
        Keyval::find::<T>(keyval)?;
        Ok(self.decorations().attributes.borrow().iter().find(|set| set.0.id == keyval).map(|set| set.1.clone()))
    }

    pub fn set_attribute(&self, keyval: i32, value: Value) -> Result<()> {
        let key = Keyval::find::<T>(keyval)?;
        self.delete_attribute(keyval)?;
        self.decorations().attributes.borrow_mut().push((key, value));
        Ok(())
    }

    pub fn delete_attribute(&self, keyval: i32) -> Result<()> {
        let key = Keyval::find::<T>(keyval)?;
        if let Some(value) = self.attribute(keyval)? {
            key.delete(self.handle(), &value)?;
            self.decorations().attributes.borrow_mut().retain(|set| set.0.id != keyval);
        }
        Ok(())
    }

    /// Deletes every attribute, newest first.
    pub fn delete_attributes(&self) -> Result<()> {
        let newest = || self.decorations().attributes.borrow().last().map(|set| set.0.id);
        std::iter::from_fn(newest).try_for_each(|keyval| self.delete_attribute(keyval))
    }

    /// Offers each attribute to a duplicate of the object.
    pub fn copy_attributes(&self, duplicate: &Self) -> Result<()> {
        let attributes = self.decorations().attributes.borrow().clone();
        for (key, value) in attributes {
            let copy = key.callbacks.borrow().0.clone();
            if let Some(value) = copy(self.handle(), key.id, &value)? {
                duplicate.decorations().attributes.borrow_mut().push((key, value));
            }
        }
        Ok(())
    }
}

/// The name that an engine call writes.
pub fn engine_name(get: impl FnOnce(&mut [u8], &mut i32) -> Result<()>) -> Result<CString> {
    let (mut name, mut length) = (vec![0; abi::MAX_OBJECT_NAME as usize + 1], 0);
    get(&mut name, &mut length)?;
    name.truncate(length as usize);
    Ok(CString::new(name).unwrap_or_default())
}

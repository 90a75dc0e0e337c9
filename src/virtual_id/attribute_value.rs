//! The value of an attribute, as each language reads it.

use crate::abi::Word;
use std::cell::Cell;
use std::rc::Rc;

/// C reads one that Fortran or MPI itself stored through a pointer to it.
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

    pub fn aint(value: isize) -> Self {
        Self::Aint(Rc::new(Cell::new(value)))
    }

    pub fn for_fortran(&self) -> isize {
        match self {
            Self::Address(address) => *address as isize,
            Self::Int(value) => value.get() as isize,
            Self::Aint(value) => value.get(),
        }
    }
}

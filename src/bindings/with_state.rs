//! MPICH's extension by which a binding gives a callback a state of its own.

use crate::abi::{Handle, Word};
use crate::argument::Pointer;
use crate::error::Result;
use crate::virtual_id::callback::{Callback, Convention};
use crate::wrappers::{errors, reduction};

pub fn create_operation(
    function: Word,
    destructor: Word,
    commutes: i32,
    state: Word,
    new: Pointer<Handle>,
) -> Result<()> {
    reduction::give(Callback::new(function, Convention::WithState { state, destructor }), commutes, true, new)
}

pub fn create_handler(function: Word, destructor: Word, state: Word, new: Pointer<Handle>) -> Result<()> {
    errors::give_handler(Callback::new(function, Convention::WithState { state, destructor }), new)
}

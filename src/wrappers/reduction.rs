//! User-defined reduction operations.

use crate::abi::{self, Handle, Word};
use crate::argument::Pointer;
use crate::error::{Result, require};
use crate::virtual_id::Op;
use crate::virtual_id::callback::{Callback, Convention};

pub fn give(callback: Callback, commutes: i32, large: bool, new: Pointer<Handle>) -> Result<()> {
    require(callback.function != 0, abi::ERR_ARG).and(new.check())?;
    new.write(Op::create(callback, commutes != 0, large)?.give())
}

pub fn create(function: Word, commutes: i32, new: Pointer<Handle>) -> Result<()> {
    give(Callback::new(function, Convention::C), commutes, false, new)
}

#[cfg(not(feature = "openmpi"))]
pub fn create_large(function: Word, commutes: i32, new: Pointer<Handle>) -> Result<()> {
    give(Callback::new(function, Convention::C), commutes, true, new)
}

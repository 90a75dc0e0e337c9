//! User-defined reduction operations.

use crate::abi::{Handle, Word};
use crate::argument::Pointer;
use crate::error::{Error, Result};
use crate::virtual_id::Op;

fn give(function: Word, commutes: i32, large: bool, new: Pointer<Handle>) -> Result<()> {
    type Function = extern "C" fn(Word, Word, Word, &mut Handle);
    // SAFETY: the standard gives the argument this type, and null becomes `None`.
    let function = unsafe { std::mem::transmute::<Word, Option<Function>>(function) }.ok_or(Error::ARG)?;
    new.check()?;
    let reduce = move |input, in_out, length, mut datatype| function(input, in_out, length, &mut datatype);
    new.write(Op::create(Box::new(reduce), commutes != 0, large)?.give())
}

pub fn create(function: Word, commutes: i32, new: Pointer<Handle>) -> Result<()> {
    give(function, commutes, false, new)
}

#[cfg(feature = "mpich")]
pub fn create_large(function: Word, commutes: i32, new: Pointer<Handle>) -> Result<()> {
    give(function, commutes, true, new)
}

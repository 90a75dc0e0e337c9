//! What other languages need beyond the C interface. The MPI's own bindings do the rest, by calling that interface.

pub mod conversion;
#[cfg(feature = "mpich")]
pub mod mpich;
#[cfg(feature = "openmpi")]
pub mod openmpi;

use crate::abi::Word;
use crate::error::Result;
use crate::virtual_id::callback::Convention;
use crate::virtual_id::{Object, Op};

pub fn use_cxx(op: &Object<Op>, other_function: Word) -> Result<()> {
    op.set_convention(Convention::Cxx(other_function));
    Ok(())
}

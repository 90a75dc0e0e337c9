//! What other languages need beyond the C interface. The MPI's own bindings do the rest, by calling that interface.

pub mod conversion;
#[cfg(feature = "openmpi")]
mod numbers;
#[cfg(feature = "openmpi")]
pub mod predefined_callbacks;

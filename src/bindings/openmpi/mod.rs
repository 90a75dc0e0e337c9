//! Open MPI's bindings take a handle for the address of its struct. Those that look inside are replaced here.

mod arguments;
pub mod cxx;
mod fortran;
mod own;
pub mod predefined;

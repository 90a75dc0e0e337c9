//! What is in the address space of this process.

pub mod maps;
pub mod pages;
pub mod survey;

//! Changes are announced as the wrappers of libc do it, and then undone.

mod calls;
mod examples;
mod job;
mod kill;
mod limits;
mod links;
mod model;
mod ranks;
mod strangers;
mod tree;

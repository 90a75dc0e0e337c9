//! The collectives that carry data, made so that a checkpoint need not wait for a member that has not begun them.
//!
//! Invariant: each call takes one turn on its communicator, and so does each repetition of one. A rank makes its
//! repetitions, in their first order, before any other collective.

mod arrays;
pub mod blocking;
mod call;
pub mod hold;
mod input;
mod issue;
pub mod meeting;
pub mod nonblocking;
mod offer;
mod orders;
mod pieces;
pub mod repeat;
mod scratch;
mod shape;
mod slack;
mod turn;

pub use call::{Call, Integers, Side, Types};

//! The engine's MPI functions, one for each line of the table, under the standard's names less `MPI_`.
//!
//! Only the number of arguments is checked. Callers pass what the standard asks for in each position.

#![allow(non_snake_case, dead_code, reason = "generated for the whole table")]

use super::Argument;
use crate::abi::{self, Word};
use crate::error::{Error, Result};
use crate::gate::thread::Thread;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static ADDRESSES: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; SYMBOLS.len()];

macro_rules! call_engine {
    ($position:literal, ($($type:ty),*), ($($word:expr),*)) => {{
        let address = ADDRESSES[$position].load(Relaxed);
        // SAFETY: `resolve` stored the engine's function of this name, which takes this many words, or `missing`.
        let function = unsafe { std::mem::transmute::<Word, extern "C" fn($($type),*) -> i32>(address) };
        Error::check(Thread::current().context.cross(move || function($($word),*)))
    }};
}

include!(concat!(env!("OUT_DIR"), "/real.rs"));

/// Stands in for what this version of the library lacks.
extern "C" fn missing() -> i32 {
    abi::ERR_UNSUPPORTED_OPERATION
}

pub(super) fn resolve() {
    for (address, name) in ADDRESSES.iter().zip(SYMBOLS) {
        address.store(super::symbol(name).unwrap_or(missing as extern "C" fn() -> i32 as Word), Relaxed);
    }
}

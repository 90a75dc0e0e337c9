//! Calling the program's own functions, each as its language expects.

use crate::abi::Word;
use crate::error::{Error, Result};
use crate::gate;
use std::cell::Cell;

/// An error handler or a reduction's function.
pub struct Callback {
    pub function: Word,
    /// The bindings make the object through the C interface, and say afterwards whose it is.
    pub convention: Cell<Convention>,
}

#[derive(Clone, Copy)]
pub enum Convention {
    C,
    /// Takes Fortran's numbers for handles.
    #[cfg_attr(not(feature = "openmpi"), expect(dead_code, reason = "their handles are those numbers"))]
    Fortran,
    /// Reached through a bridge in the C++ bindings.
    #[cfg_attr(feature = "standard", expect(dead_code, reason = "it has no such bindings"))]
    Cxx(Word),
    /// MPICH 5's bindings pass values, and a state that `destructor` frees.
    #[cfg_attr(feature = "openmpi", expect(dead_code, reason = "an extension of MPICH's"))]
    WithState {
        state: Word,
        destructor: Word,
    },
}

impl Callback {
    pub fn new(function: Word, convention: Convention) -> Self {
        Self { function, convention: Cell::new(convention) }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        if let Convention::WithState { state, destructor: destructor @ 1.. } = self.convention.get() {
            gate::on_program_thread(move || _ = call(destructor, [state]));
        }
    }
}

/// An argument by reference.
pub fn place<T>(value: &mut T) -> Word {
    std::ptr::from_mut(value).expose_provenance()
}

/// Calls a function that the program gave to MPI. The result means nothing if the function has none.
#[inline(always)]
pub fn call<const N: usize>(function: Word, arguments: [Word; N]) -> i32 {
    type Function = extern "C-unwind" fn(Word, Word, Word, Word, Word, Word, Word, Word) -> i32;
    let word = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: callers pass what the standard says the function takes. On x86-64 it ignores any further words.
    let function = unsafe { std::mem::transmute::<Word, Function>(function) };
    function(word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7))
}

/// Runs a callback that returns an error code. A checkpoint can fall inside it.
pub fn call_program(callback: impl FnOnce() -> i32) -> Result<()> {
    Error::check(gate::outside(callback))
}

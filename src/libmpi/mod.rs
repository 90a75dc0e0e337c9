//! The real MPI library: booting it, and calling it.

mod library;
pub mod real;
pub mod vendor;

#[cfg(not(feature = "standard"))]
pub use library::program_symbol;

use crate::abi::{self, Handle, Real, Word};
use crate::argument::Pointer;
use crate::error::Error;
use crate::gate::thread::Thread;
use std::ffi::{CStr, CString};

static HOST_PROGRAM: &[u8] = include_bytes!(env!("STILLPOINT_ENGINE_HOST"));

/// Starts a new engine with its library loaded and not yet initialised.
pub fn boot(environment: &[CString], is_resume: bool) -> Result<(), String> {
    if !is_resume {
        library::check_idle()?;
    }
    let libraries = library::candidates(environment, is_resume);
    let boot = stillpoint_engine::Boot { host_program: HOST_PROGRAM, libraries: &libraries, environment };
    let identified = stillpoint_engine::boot(&boot).map_err(|error| error.to_string()).and_then(|()| {
        real::resolve();
        vendor::identify()
    });
    identified.map_err(|cause| format!("cannot start the MPI library: {cause}"))
}

pub fn symbol(name: &CStr) -> Option<Word> {
    stillpoint_engine::symbol(&Thread::current().context, name)
}

/// The engine's own words for an error.
pub fn describe(error: Error) -> String {
    let (mut text, mut length) = (vec![0u8; abi::MAX_ERROR_STRING as usize], 0i32);
    match real::Error_string(error.code(), &mut text[..], &mut length) {
        Ok(()) => String::from_utf8_lossy(&text[..length as usize]).into_owned(),
        Err(_) => format!("MPI error {}", error.code()),
    }
}

/// What can be passed to the engine: a number, an engine handle, the program's pointer, or a borrow of our memory.
pub trait Argument {
    fn word(self) -> Word;
}

/// An argument that can be passed again and again, as a recorded call does.
pub trait Value {
    fn value(&self) -> Word;
}

impl<T: Value + ?Sized> Argument for &T {
    #[inline(always)]
    fn word(self) -> Word {
        self.value()
    }
}

impl<T: Value + ?Sized> Value for &T {
    #[inline(always)]
    fn value(&self) -> Word {
        (**self).value()
    }
}

impl<T: ?Sized> Argument for &mut T {
    #[inline(always)]
    fn word(self) -> Word {
        std::ptr::from_mut(self).cast::<u8>() as Word
    }
}

impl<T> Value for [T] {
    #[inline(always)]
    fn value(&self) -> Word {
        self.as_ptr() as Word
    }
}

impl<T> Value for Vec<T> {
    #[inline(always)]
    fn value(&self) -> Word {
        self.as_ptr() as Word
    }
}

impl Value for CStr {
    fn value(&self) -> Word {
        self.as_ptr() as Word
    }
}

macro_rules! plain_values {
    ($($(<$generic:ident>)? | $type:ty: $this:ident => $word:expr),*) => {$(
        impl$(<$generic>)? Value for $type {
            #[inline(always)]
            fn value(&self) -> Word {
                let $this = *self;
                $word
            }
        }

        impl$(<$generic>)? Argument for $type {
            #[inline(always)]
            fn word(self) -> Word {
                self.value()
            }
        }
    )*};
}

plain_values!(|i32: n => n as Word, |i64: n => n as Word, |Word: n => n, |Real: real => Handle(real.0).word());
plain_values!(<T>|Pointer<T>: pointer => pointer.address());

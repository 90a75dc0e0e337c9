//! MPI error codes as Rust errors.

use crate::abi;
use std::num::NonZeroI32;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Error(NonZeroI32);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const ARG: Self = Self::new(abi::ERR_ARG);
    pub const RANK: Self = Self::new(abi::ERR_RANK);
    pub const REQUEST: Self = Self::new(abi::ERR_REQUEST);

    pub const fn new(code: i32) -> Self {
        Self(NonZeroI32::new(code).expect("an error code is not MPI_SUCCESS"))
    }

    #[inline(always)]
    pub fn check(code: i32) -> Result<()> {
        NonZeroI32::new(code).map_or(Ok(()), |code| Err(Self(code)))
    }

    pub fn code(self) -> i32 {
        self.0.get()
    }

    pub fn code_of(result: Result<()>) -> i32 {
        result.map_or_else(Self::code, |()| 0)
    }
}

/// Fails with this error class unless the condition holds.
#[inline(always)]
pub fn require(condition: bool, class: i32) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(class)) }
}

//! Handles and statuses as Fortran holds them. These calls touch no descriptor, so they stay outside the gate.
//!
//! A handle that we made is a negative 32-bit number in every language. So a conversion keeps no state, and its
//! result outlives a resume.

use crate::abi::{self, Handle, Status, Word};
use crate::argument::Pointer;
use crate::error::Error;
use crate::virtual_id::Kind;
use crate::wrappers::{Owner, enter};

#[cfg(feature = "openmpi")]
use super::numbers::predefined;

/// MPICH's handles are the same numbers in both languages.
#[cfg(feature = "mpich")]
#[expect(clippy::extra_unused_type_parameters, reason = "Open MPI's depends on the kind")]
fn predefined<T>() -> &'static [Handle] {
    &[]
}

#[inline]
pub extern "C" fn to_integer<T: Kind>(handle: Handle) -> i32 {
    match u32::try_from(handle.word()) {
        Ok(ours) if cfg!(feature = "mpich") || ours >> 30 == 3 => ours as i32,
        _ => predefined::<T>().iter().position(|&known| known == handle).map_or(-1, |number| number as i32),
    }
}

#[inline]
pub fn from_integer<T: Kind>(number: i32) -> Handle {
    let known = usize::try_from(number).ok().and_then(|number| predefined::<T>().get(number));
    known.copied().unwrap_or(Handle::from_word(number as u32 as Word))
}

/// Returns a whole word, because MPICH's `MPI_File` is a pointer.
pub extern "C" fn to_handle<T: Kind>(number: i32) -> Word {
    from_integer::<T>(number).word()
}

/// In both libraries a status has the same bytes in C, as an array of integers, and as `TYPE(MPI_Status)`.
pub extern "C-unwind" fn copy_status(from: Pointer<Status>, into: Pointer<Status>) -> i32 {
    let is_ignored = [from, into].iter().any(|status| status.address() == abi::STATUS_IGNORE as Word);
    match if is_ignored { Err(Error::ARG) } else { from.read().and_then(|status| into.write(status)) } {
        Ok(()) => 0,
        failure => enter(&"the conversion of a status", Owner::default, || failure),
    }
}

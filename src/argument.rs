//! The program's arguments, given types.
//!
//! These types are made only from the arguments of an MPI call. The standard obliges the caller to pass pointers
//! that are valid for what the call does with them, so their methods are safe; null is still reported as an error.

use crate::abi::{self, Handle, Status, Word};
use crate::error::{Error, Result, require};
use std::ffi::CStr;

pub trait FromWord: Sized {
    fn from_word(word: Word) -> Result<Self>;
}

#[inline(always)]
pub fn argument<T: FromWord>(word: Word) -> Result<T> {
    T::from_word(word)
}

/// Extends an `int`, whose register may hold anything in its upper half.
#[inline(always)]
pub fn widen(word: Word) -> Word {
    word as i32 as Word
}

/// The length of an array.
pub fn length(count: impl TryInto<i64> + Copy) -> Result<usize> {
    count.try_into().ok().and_then(|count| usize::try_from(count).ok()).ok_or(Error::new(abi::ERR_COUNT))
}

macro_rules! plain_arguments {
    ($($type:ty: $word:ident => $value:expr),*) => {$(
        impl FromWord for $type {
            #[inline(always)]
            fn from_word($word: Word) -> Result<Self> {
                Ok($value)
            }
        }
    )*};
}

plain_arguments!(i32: word => word as i32, i64: word => word as i64, Word: word => word);
plain_arguments!(Handle: word => Handle::from_word(word));
plain_arguments!(Statuses: word => Statuses(if word == abi::STATUS_IGNORE as Word { 0 } else { word } as *mut Status));

/// A pointer to one `T`, or to an array, in the program's memory.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T> FromWord for Pointer<T> {
    #[inline(always)]
    fn from_word(word: Word) -> Result<Self> {
        Ok(Self(word as *mut T))
    }
}

impl<T> Pointer<T> {
    pub fn null() -> Self {
        Self(std::ptr::null_mut())
    }

    #[inline(always)]
    pub fn address(self) -> Word {
        self.0 as Word
    }
}

impl<T: Copy> Pointer<T> {
    /// Fails for null. Called before work that could not be undone if its result had nowhere to go.
    #[inline(always)]
    pub fn check(self) -> Result<()> {
        require(!self.0.is_null(), abi::ERR_ARG)
    }

    #[inline(always)]
    pub fn read(self) -> Result<T> {
        self.check()?;
        // SAFETY: not null, and valid by the module's invariant. Fortran aligns a status only as an integer.
        Ok(unsafe { self.0.read_unaligned() })
    }

    #[inline(always)]
    pub fn write(self, value: T) -> Result<()> {
        self.check()?;
        // SAFETY: not null, and valid by the module's invariant.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    #[inline(always)]
    pub fn slice<'a>(self, length: usize) -> Result<&'a [T]> {
        if length == 0 {
            return Ok(&[]);
        }
        self.check()?;
        // SAFETY: not null, and valid for the length that the call was given, by the module's invariant.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        Self(if self.0.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }

    pub fn write_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.at(index).write(value))
    }
}

impl Pointer<u8> {
    pub fn text<'a>(self) -> Result<&'a CStr> {
        self.check()?;
        // SAFETY: not null, and terminated by the module's invariant.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) })
    }

    /// Writes at most `limit` bytes and a terminator, and returns how many there were before it.
    pub fn write_text(self, text: &[u8], limit: usize) -> Result<i32> {
        let text = &text[..text.len().min(limit)];
        self.write_all(text.iter().copied().chain([0]))?;
        Ok(text.len() as i32)
    }

    /// Writes what fits in `size` bytes, and replaces that with the size that the whole text needs.
    pub fn write_sized_text(self, text: &[u8], size: Pointer<i32>) -> Result<()> {
        let room = usize::try_from(size.read()?).or(Err(Error::ARG))?;
        room.checked_sub(1).map(|limit| self.write_text(text, limit)).transpose()?;
        size.write(text.len() as i32 + 1)
    }
}

/// A place for a count: an `int`, or 64 bits in a large-count call.
#[derive(Clone, Copy)]
pub struct Counts {
    address: Word,
    large: bool,
}

impl Counts {
    pub fn new(address: Word, large: bool) -> Self {
        Self { address, large }
    }

    pub fn write(self, count: i64) -> Result<()> {
        if self.large {
            argument::<Pointer<i64>>(self.address)?.write(count)
        } else {
            argument::<Pointer<i32>>(self.address)?.write(count.try_into().unwrap_or(abi::UNDEFINED))
        }
    }
}

/// A place for one status or several, which the program may have asked to ignore.
#[derive(Clone, Copy)]
pub struct Statuses(*mut Status);

impl Statuses {
    pub const IGNORE: Self = Self(std::ptr::null_mut());

    /// For the engine to fill in.
    #[inline(always)]
    pub fn for_engine(self) -> Word {
        if self.0.is_null() { abi::STATUS_IGNORE as Word } else { self.0 as Word }
    }

    pub fn read(self) -> Option<Status> {
        Pointer(self.0).read().ok()
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        Self(Pointer(self.0).at(index).0)
    }

    /// Stores the status and returns its error. The error field stays as it was, as the standard asks.
    #[inline(always)]
    pub fn report(self, status: Status) -> Result<()> {
        if let Ok(before) = Pointer(self.0).read() {
            let mut stored = status;
            stored.error = before.error;
            Pointer(self.0).write(stored)?;
        }
        Error::check(status.error)
    }

    pub fn report_empty(self) -> Result<()> {
        self.store(Status::empty());
        Ok(())
    }

    /// Stores the status whole, for the calls that fail with `MPI_ERR_IN_STATUS`.
    #[inline(always)]
    pub fn store(self, status: Status) {
        let _ignored = Pointer(self.0).write(status);
    }
}

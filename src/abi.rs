//! What differs between the two binary interfaces: constants, the width of handles, and the status.

pub use generated::*;

#[allow(dead_code, reason = "mpi.h predefines more than the library names")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/abi.rs"));
}

/// One argument of a call. On x86-64 every MPI argument fills one integer register or stack slot.
pub type Word = usize;

#[cfg(feature = "mpich")]
mod particular {
    pub type RawHandle = u32;
    /// A predefined handle is a number, the same in the program and in the engine.
    pub type Predefined = u32;
    pub const SONAMES: &[&str] = &["libmpich.so.12", "libmpi.so.12"];

    #[repr(C)]
    #[derive(Clone, Copy, Default)]
    pub struct Status {
        pub(super) low_bytes: u32,
        pub(super) cancelled: u32,
        pub source: i32,
        pub tag: i32,
        pub error: i32,
    }

    impl Status {
        /// The lowest bit of `cancelled` is the flag; the others continue the count.
        pub fn bytes(&self) -> usize {
            self.low_bytes as usize | (self.cancelled as usize >> 1) << 32
        }
    }
}

#[cfg(feature = "openmpi")]
mod particular {
    pub type RawHandle = usize;
    /// A predefined handle is the address of this symbol, of which the program and the engine have one each.
    pub type Predefined = &'static std::ffi::CStr;
    pub const SONAMES: &[&str] = &["libmpi.so.40"];

    #[repr(C)]
    #[derive(Clone, Copy, Default)]
    pub struct Status {
        pub source: i32,
        pub tag: i32,
        pub error: i32,
        pub(super) cancelled: u32,
        pub(super) bytes: usize,
    }

    impl Status {
        pub fn bytes(&self) -> usize {
            self.bytes
        }
    }
}

pub use particular::*;

impl Status {
    /// The standard's empty status.
    pub fn empty() -> Self {
        Self { source: ANY_SOURCE, tag: ANY_TAG, ..Self::default() }
    }

    pub fn from_nobody() -> Self {
        Self { source: PROC_NULL, ..Self::empty() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled & 1 != 0
    }
}

/// A handle as the program knows it.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Handle(pub RawHandle);

/// A handle of the running engine. It means nothing after a resume.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Real(pub RawHandle);

#[allow(clippy::unnecessary_cast, reason = "a handle is narrower than a word under MPICH only")]
impl Handle {
    pub const fn from_word(word: Word) -> Self {
        Self(word as RawHandle)
    }

    pub const fn word(self) -> Word {
        self.0 as Word
    }
}

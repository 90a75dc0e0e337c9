//! Strings that need no allocator.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A static string, which is set only in a constructor, in `MPI_Init` before anything reads it, or in a frozen process.
pub struct Text<const CAPACITY: usize> {
    length: AtomicUsize,
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

// SAFETY: nobody reads it while it is set.
unsafe impl<const CAPACITY: usize> Sync for Text<CAPACITY> {}

impl<const CAPACITY: usize> Text<CAPACITY> {
    pub const fn new() -> Self {
        Self { length: AtomicUsize::new(0), bytes: UnsafeCell::new([0; CAPACITY]) }
    }

    pub fn get(&self) -> &[u8] {
        // SAFETY: the length is within the array.
        unsafe { std::slice::from_raw_parts(self.bytes.get().cast(), self.length.load(Ordering::Acquire)) }
    }

    /// What is too long leaves it empty.
    pub fn set(&self, text: &[u8]) {
        if self.get() != text {
            self.length.store(0, Ordering::Release);
            if text.len() <= CAPACITY {
                // SAFETY: it fits.
                unsafe { self.bytes.get().cast::<u8>().copy_from(text.as_ptr(), text.len()) };
                self.length.store(text.len(), Ordering::Release);
            }
        }
    }
}

/// Appends to a buffer. It goes on counting past the end, so an empty one measures what it would take.
pub struct Writer<'a> {
    buffer: &'a mut [MaybeUninit<u8>],
    length: usize,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [MaybeUninit<u8>]) -> Self {
        Self { buffer, length: 0 }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        if let Some(place) = self.buffer.get_mut(self.length..self.length + bytes.len()) {
            place.iter_mut().zip(bytes).for_each(|(place, &byte)| _ = place.write(byte));
        }
        self.length += bytes.len();
        self
    }

    pub fn put_number(&mut self, number: u64) -> &mut Self {
        if number >= 10 {
            self.put_number(number / 10);
        }
        self.put(&[b'0' + (number % 10) as u8])
    }

    /// `None` if it did not fit.
    pub fn into_bytes(self) -> Option<&'a [u8]> {
        let written = self.buffer.get(..self.length)?;
        // SAFETY: everything that was put has fitted, so these bytes are written.
        Some(unsafe { std::slice::from_raw_parts(written.as_ptr().cast(), written.len()) })
    }

    pub fn into_c_string(mut self) -> Option<&'a CStr> {
        self.put(&[0]);
        CStr::from_bytes_with_nul(self.into_bytes()?).ok()
    }
}

/// Lends at least `words` words of the stack, and not much more. Memory that a child of `vfork` mapped would stay in
/// its parent. `None` if that is more than `exec` takes.
pub fn on_stack<R>(words: usize, work: &mut dyn FnMut(&mut [MaybeUninit<usize>]) -> R) -> Option<R> {
    #[inline(never)]
    fn lend<const WORDS: usize, R>(work: &mut dyn FnMut(&mut [MaybeUninit<usize>]) -> R) -> R {
        work(&mut [const { MaybeUninit::uninit() }; WORDS])
    }
    macro_rules! smallest_of {
        ($($power:literal)*) => {$(
            if words <= 1 << $power {
                return Some(lend::<{ 1 << $power }, R>(work));
            }
        )*};
    }
    smallest_of!(8 9 10 11 12 13 14 15 16 17 18 19);
    None
}

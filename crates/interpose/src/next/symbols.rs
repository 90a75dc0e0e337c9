//! Finds a function in the libraries that were loaded after this one.
//!
//! `dlsym` would not do. Before glibc 2.34 it allocates, and an allocator such as jemalloc calls our wrappers while it
//! sets itself up. Before 2.36 it gives the oldest version of a function, and it never gives one that is kept only for
//! old programs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;

use libc::Elf64_Sym;

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const IS_OLD_VERSION: u16 = 0x8000;

/// The public part of the loader's `link_map`.
#[repr(C)]
struct Library {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: Option<&'static Library>,
}

#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: Option<&'static Library>,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: [usize; 2];
}

/// No library may be unloaded meanwhile.
pub fn after_ours(name: &CStr) -> Option<usize> {
    // SAFETY: the loader keeps the list, and each library in it is mapped.
    unsafe {
        let libraries = std::iter::successors(_r_debug.first, |library| library.next);
        let later = libraries.skip_while(|library| library.dynamic != &raw const _DYNAMIC).skip(1);
        // The vDSO has functions of libc's names, which report errors in another way.
        later.filter(|it| CStr::from_ptr(it.name) != c"linux-vdso.so.1").find_map(|library| library.function(name))
    }
}

/// The part of a library before its variables.
///
/// # Safety
/// The handle must be null, or from `dlopen`.
pub unsafe fn code_of(handle: *mut c_void) -> Range<usize> {
    // SAFETY: the caller's promise.
    unsafe { handle.cast::<Library>().as_ref() }.map_or(0..0, |library| library.base..library.dynamic.addr())
}

impl Library {
    /// # Safety
    /// The library must be mapped.
    unsafe fn table<T>(&self, tag: usize) -> Option<*const T> {
        // SAFETY: the entries end in one with the tag 0.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) }).take_while(|entry| entry[0] != 0);
        let [_, address] = { entries }.find(|entry| entry[0] == tag)?;
        // The loader relocates the entries unless they are read-only.
        Some(if address < self.base { address + self.base } else { address } as *const T)
    }

    /// # Safety
    /// The library must be mapped.
    unsafe fn function(&self, name: &CStr) -> Option<usize> {
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: this follows the library's tables as the loader does.
        unsafe {
            let (names, symbols) = (self.table::<c_char>(DT_STRTAB)?, self.table::<Elf64_Sym>(DT_SYMTAB)?);
            let (header, versions) = (self.table::<[u32; 4]>(DT_GNU_HASH)?, self.table::<u16>(DT_VERSYM));
            let [bucket_count, first_hashed, filter_words, _] = (*header).map(|word| word as usize);
            let buckets = header.add(1).cast::<u64>().add(filter_words).cast::<u32>();
            let is_last = |index: usize| *buckets.add(bucket_count + index - first_hashed) & 1 == 1;
            let first = Some(*buckets.add((hash as usize).checked_rem(bucket_count)?) as usize).filter(|&it| it != 0);
            let index = std::iter::successors(first, |&index| (!is_last(index)).then_some(index + 1))
                .filter(|&index| (*symbols.add(index)).st_shndx != 0)
                .filter(|&index| CStr::from_ptr(names.add((*symbols.add(index)).st_name as usize)) == name)
                .min_by_key(|&index| versions.map(|versions| *versions.add(index) & IS_OLD_VERSION))?;
            let symbol = &*symbols.add(index);
            let address = self.base + symbol.st_value as usize;
            let choose = std::mem::transmute::<usize, unsafe extern "C" fn() -> usize>(address);
            Some(if symbol.st_info & 0xf == STT_GNU_IFUNC { choose() } else { address })
        }
    }
}

//! Tells builds of glibc apart. Each half asks about its own.

use core::ffi::{c_int, c_void};
use core::slice;

/// The start of a GNU build id, padded with zeros.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BuildId([u8; 20]);

impl BuildId {
    /// Takes the loader's lock.
    pub fn of_own_libc() -> Self {
        let mut id = Self::default();
        // SAFETY: `visit` takes a `BuildId`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut id).cast()) };
        id
    }

    /// A build without an id equals no other.
    pub fn is_same_build(&self, other: &Self) -> bool {
        self.0 == other.0 && self.0 != [0; 20]
    }
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _size: usize, id: *mut c_void) -> c_int {
    // SAFETY: the loader describes a mapped object, and `id` is `of_own_libc`'s.
    unsafe {
        let object = &*object;
        let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let segments = |kind| {
            let of_kind = headers.iter().filter(move |header| header.p_type == kind);
            of_kind.map(|header| ((object.dlpi_addr + header.p_vaddr) as usize, header.p_memsz as usize))
        };
        let inside_libc = libc::gnu_get_libc_version() as usize;
        if !segments(libc::PT_LOAD).any(|(start, size)| (start..start + size).contains(&inside_libc)) {
            return 0;
        }
        let mut notes = segments(libc::PT_NOTE).map(|(start, size)| slice::from_raw_parts(start as *const u8, size));
        if let Some(found) = notes.find_map(build_id) {
            (*id.cast::<BuildId>()).0.iter_mut().zip(found).for_each(|(to, from)| *to = *from);
        }
    }
    1
}

fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name_size, size, kind) = (word(0)?, word(4)?, word(8)?);
        let start = 12 + name_size.next_multiple_of(4);
        if kind == NT_GNU_BUILD_ID && notes.get(12..start)? == b"GNU\0" {
            return notes.get(start..start + size);
        }
        notes = notes.get(start + size.next_multiple_of(4)..)?;
    }
}

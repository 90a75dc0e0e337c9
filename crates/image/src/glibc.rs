//! Facts about this process's glibc. Finding them takes the loader's lock, so it is done once, before any freeze.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

pub struct Glibc {
    /// The code of libc and of the loader.
    code: Vec<Range<usize>>,
    /// The code of the mutexes and read-write locks, which holds thread ids in registers.
    pub lock_code: Range<usize>,
    /// The vDSO that the program started with. libc keeps pointers into it for life.
    pub vdso: Range<usize>,
    /// The offset from the thread pointer, and the length, of the area that libc registers for restartable sequences.
    pub rseq: Option<(isize, usize)>,
    /// Whether the loader binds functions at their first call, saving vector registers in room sized for this CPU.
    pub binds_lazily: bool,
}

impl Glibc {
    pub fn get() -> &'static Self {
        static FACTS: OnceLock<Glibc> = OnceLock::new();
        FACTS.get_or_init(Self::find)
    }

    pub fn has_code_at(&self, address: usize) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    fn find() -> Self {
        let mut code = Vec::new();
        // SAFETY: `note_code` gets the vector that it expects. libc is loaded already, and stays so.
        let libc = unsafe {
            libc::dl_iterate_phdr(Some(note_code), (&raw mut code).cast());
            libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        };
        // SAFETY: the handle is live. Looking in libc itself passes over interposed functions.
        let symbol = |name: &CStr| unsafe { libc::dlsym(libc, name.as_ptr()) } as usize;
        // glibc links its thread functions in alphabetical order, each with its helpers.
        let lock_code = symbol(c"pthread_mutex_consistent").min(symbol(c"pthread_key_delete"))
            ..symbol(c"pthread_rwlockattr_destroy");
        let rseq = match (symbol(c"__rseq_offset"), symbol(c"__rseq_size")) {
            (0, _) | (_, 0) => None,
            // SAFETY: these are their types in <sys/rseq.h>.
            (offset, size) => Some(unsafe { (*(offset as *const isize), *(size as *const u32) as usize) }),
        };
        // SAFETY: clears the error that a missing symbol leaves for the program to find.
        unsafe { libc::dlerror() };
        Self {
            code,
            lock_code,
            vdso: vdso(),
            // The kernel takes no less than the original 32 bytes.
            rseq: rseq.filter(|&(_, size)| size > 0).map(|(offset, size)| (offset, size.max(32))),
            binds_lazily: std::env::var_os("LD_BIND_NOW").is_none_or(|value| value.is_empty()),
        }
    }
}

fn vdso() -> Range<usize> {
    // SAFETY: the kernel maps a whole ELF file at this address, if it gives one. Its section headers come last.
    unsafe {
        let start = libc::getauxval(libc::AT_SYSINFO_EHDR) as usize;
        let length = (start as *const libc::Elf64_Ehdr)
            .as_ref()
            .map_or(0, |elf| elf.e_shoff as usize + usize::from(elf.e_shnum) * usize::from(elf.e_shentsize));
        start..start + length.next_multiple_of(crate::sys::PAGE)
    }
}

unsafe extern "C" fn note_code(object: *mut libc::dl_phdr_info, _: usize, code: *mut c_void) -> c_int {
    // SAFETY: the loader describes a loaded object, and passes on the vector that `find` gave it.
    let (object, code) = unsafe { (&*object, &mut *code.cast::<Vec<Range<usize>>>()) };
    // SAFETY: as above.
    let (path, segments) = unsafe {
        (CStr::from_ptr(object.dlpi_name), slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()))
    };
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    if name == b"libc.so.6" || name == b"libpthread.so.0" || name.starts_with(b"ld-linux") {
        for segment in segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0) {
            let start = (object.dlpi_addr + segment.p_vaddr) as usize;
            code.push(start..start + segment.p_memsz as usize);
        }
    }
    0
}

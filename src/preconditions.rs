//! The processes that could never be saved or restored, and are refused before any work is lost.

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use stillpoint_interpose::spawn::sanitizer_of_library;

/// The addresses that the image and the engine keep for themselves.
const KEPT_ADDRESSES: Range<usize> = 0x1600_0000_0000..stillpoint_engine::ARENA.end;

/// At the program's first MPI call.
pub fn require_for_start() {
    if let Some(sanitizer) = sanitizer() {
        refuse(&format!("the program runs with {sanitizer}, whose memory cannot be saved; build it without"));
    }
    require_addresses();
}

/// In the process that is to become a saved one.
pub fn require_for_resume() {
    require_addresses();
    if let Err(reason) = stillpoint_launch::Start::require_one_thread() {
        stillpoint_launch::refuse(&reason);
    }
}

fn refuse(reason: &str) -> ! {
    stillpoint_launch::refuse_with_status(reason, libc::EXIT_FAILURE)
}

fn require_addresses() {
    if KEPT_ADDRESSES.contains(&(libc::abort as *const () as usize)) {
        refuse(
            "the stack limit puts the program's libraries at addresses that Stillpoint needs; use `ulimit -s unlimited` \
             or a limit below 64 TiB",
        );
    }
    if stillpoint_image::Allocator::is_displaced() {
        refuse("Stillpoint cannot map its heap: the addresses are taken, or `ulimit -v` is too low");
    }
}

/// Each sanitizer that matters replaces `malloc`, from a library of its own or from within the executable.
fn sanitizer() -> Option<&'static str> {
    let allocator = object_at(libc::malloc as *const () as usize)?;
    // SAFETY: takes no pointer.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)?;
    if allocator.dli_fbase == program.dli_fbase {
        return built_in_sanitizer();
    }
    // SAFETY: the name lives as long as the library.
    sanitizer_of_library(unsafe { CStr::from_ptr(allocator.dli_fname) }.to_bytes().rsplit(|&byte| byte == b'/').next()?)
}

fn object_at(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: zeros are a valid struct, which `dladdr` fills when it succeeds.
    unsafe {
        let mut found = std::mem::zeroed();
        (libc::dladdr(address as *const libc::c_void, &raw mut found) != 0).then_some(found)
    }
}

/// GCC exports none of its names, and the program may be stripped. But it has the names of its sources and variable.
fn built_in_sanitizer() -> Option<&'static str> {
    /// Those that contain another come first.
    const VARIABLES: [(&str, &str); 4] = [
        ("ASAN_OPTIONS", "AddressSanitizer"),
        ("TSAN_OPTIONS", "ThreadSanitizer"),
        ("MSAN_OPTIONS", "MemorySanitizer"),
        ("LSAN_OPTIONS", "LeakSanitizer"),
    ];
    let file = File::open("/proc/self/exe").ok()?;
    let length = file.metadata().ok()?.len() as usize;
    // SAFETY: the mapping is this function's own, and is searched only within its length.
    unsafe {
        let start = mmap(std::ptr::null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, &file, 0).ok()?;
        let has = |text: &str| !libc::memmem(start, length, text.as_ptr().cast(), text.len()).is_null();
        let found = has("sanitizer_common").then(|| VARIABLES.into_iter().find(|(variable, _)| has(variable)));
        let _stays_mapped_at_worst = munmap(start, length);
        found?.map(|(_, sanitizer)| sanitizer)
    }
}

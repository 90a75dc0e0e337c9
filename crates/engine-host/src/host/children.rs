//! The processes that the engine makes, such as the daemon of a program that runs without a launcher.

use alloc::vec::Vec;
use core::arch::naked_asm;
use core::ffi::{c_char, c_int, c_long};
use libc::pid_t;
use stillpoint_engine_host::lock::Lock;
use stillpoint_engine_host::raw;

/// Each with the time of its birth, since its id may go to one of the program's once it has been waited for.
static CHILDREN: Lock<Vec<(pid_t, u64)>> = Lock::new(Vec::new());

/// In clock ticks since the boot.
fn birth(child: pid_t) -> Option<u64> {
    const FIELDS_AFTER_NAME: usize = 20;
    let (mut path, mut line) = ([0u8; 32], [0u8; 1024]);
    // SAFETY: the path ends in a NUL, and the kernel writes no more than the line holds.
    let length = unsafe {
        libc::snprintf(path.as_mut_ptr().cast(), path.len(), c"/proc/%d/stat".as_ptr(), child);
        let file = raw::syscall(libc::SYS_open, [path.as_ptr() as usize, libc::O_CLOEXEC as usize]).ok()?;
        let length = raw::syscall(libc::SYS_read, [file, line.as_mut_ptr() as usize, line.len()]);
        let _ = raw::syscall(libc::SYS_close, [file]);
        length.ok()?
    };
    let after_name = line[..length].rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split(' ').nth(FIELDS_AFTER_NAME)?.parse().ok()
}

/// Takes and returns what `fork` returns.
fn made(child: pid_t) -> pid_t {
    if let Some(birth) = (child > 0).then(|| birth(child)).flatten() {
        CHILDREN.with(|children| children.push((child, birth)));
    }
    child
}

pub fn for_each(mut visit: impl FnMut(pid_t)) {
    CHILDREN.with(|children| {
        children.retain(|&(child, born)| birth(child) == Some(born));
        children.iter().for_each(|&(child, _)| visit(child));
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fork() -> pid_t {
    // SAFETY: as for libc's.
    made(unsafe { next!(fork: fn() -> pid_t)() })
}

/// The child overwrites the stack, so the return address waits in a register.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> pid_t {
    extern "C" fn conclude(result: c_long) -> pid_t {
        if result < 0 { crate::next::fail(-result as c_int) as pid_t } else { made(result as pid_t) }
    }
    naked_asm!("pop rdi", "mov eax, {}", "syscall", "push rdi", "mov rdi, rax", "jmp {}", const libc::SYS_vfork, sym conclude)
}

macro_rules! spawners {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(place: *mut pid_t, a: usize, b: usize, c: usize, d: usize, e: usize) -> c_int {
            let mut child = 0;
            // SAFETY: as for libc's, which allows a null place.
            unsafe {
                let error = next!($name: fn(*mut pid_t, usize, usize, usize, usize, usize) -> c_int)(&mut child, a, b, c, d, e);
                if error == 0 {
                    *place.as_mut().unwrap_or(&mut child) = made(child);
                }
                error
            }
        }
    )*};
}

spawners!(posix_spawn posix_spawnp);

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    /// glibc keeps the child's id after the `FILE` and its table of functions.
    const CHILD_OFFSET: usize = 216 + 8;
    // SAFETY: as for libc's; the stream is one of `popen`.
    unsafe {
        let stream = next!(popen: fn(*const c_char, *const c_char) -> *mut libc::FILE)(command, mode);
        if !stream.is_null() {
            crate::descriptors::opened(libc::fileno(stream));
            made(stream.byte_add(CHILD_OFFSET).cast::<pid_t>().read());
        }
        stream
    }
}

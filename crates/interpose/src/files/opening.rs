//! Opening a file, which may make it, cut it, or be the last that is seen before it is written.

use std::ffi::{CStr, c_char, c_int};

use libc::{O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use stillpoint_undo::record::{self, Change, Harm, Section};

use super::{CWD, at, wrappers};
use crate::ids::exports::files::{Opened, Pointer, open_path};
use crate::syscall::through_libc;

const CREAT: usize = (O_WRONLY | O_CREAT | O_TRUNC) as usize;

/// # Safety
/// `path` must be null or a C string.
#[inline(always)]
unsafe fn opening<T: Opened>(folder: usize, path: usize, flags: usize, open: impl Fn(usize) -> T) -> T {
    let flags = flags as c_int;
    let change = Change::of_open(flags, T::IS_STREAM);
    let section = change.and_then(|_| Section::enter());
    // SAFETY: the caller's promise.
    let open = |path| unsafe {
        let Some(at) = at(folder, path) else { return open(path) };
        section.as_ref().zip(change).inspect(|(section, change)| section.before(at, *change));
        let file = open(path);
        if !file.has_failed() {
            let descriptor = file.descriptor();
            record::note_stream(descriptor, T::IS_STREAM);
            section.as_ref().inspect(|section| section.after_open(descriptor));
            if flags & (O_WRONLY | O_TRUNC | libc::O_PATH | libc::O_DIRECTORY) == 0 {
                record::note_reading(at, descriptor);
            }
        }
        file
    };
    // SAFETY: the caller's promise.
    unsafe { open_path(folder, path, flags & libc::O_NOFOLLOW == 0, open) }
}

/// # Safety
/// `mode` must be null or a C string.
#[inline]
unsafe fn flags_of(mode: usize) -> usize {
    // SAFETY: the caller's promise.
    let mode = unsafe { at(CWD, mode) }.map_or(&[][..], |(_, mode)| mode.to_bytes());
    let has = |letter| mode.iter().take_while(|&&byte| byte != b',').any(|&byte| byte == letter);
    let (access, others) = match mode.first() {
        Some(b'w') => (O_WRONLY, O_CREAT | O_TRUNC),
        Some(b'a') => (O_WRONLY, O_CREAT | O_APPEND),
        _ => (O_RDONLY, 0),
    };
    (if has(b'+') { O_RDWR } else { access } | others | if has(b'x') { O_EXCL } else { 0 }) as usize
}

/// Without a path, `freopen` opens the stream's own file again.
///
/// # Safety
/// As for `freopen`.
unsafe fn reopening(path: usize, mode: usize, stream: usize, open: impl Fn(usize) -> Pointer) -> Pointer {
    // SAFETY: the caller's promise.
    unsafe {
        let section = Section::enter().filter(|_| path == 0);
        if let Some((section, change)) = section.as_ref().zip(Change::of_open(flags_of(mode) as c_int, true)) {
            section.before(((stream as Pointer).descriptor(), c""), change);
        }
        opening(CWD, path, flags_of(mode), open)
    }
}

/// Keeps the file whole if it is a large one, since the stream can overwrite it unseen.
///
/// # Safety
/// `stream` must be null or a stream.
unsafe fn adopted(stream: Pointer) -> Pointer {
    if !stream.is_null() {
        record::note_stream(stream.descriptor(), true);
        record::with_unseen_writes(|| (stream.descriptor(), 0));
    }
    stream
}

/// The objects of `shm_open` and `sem_open` are files that libc names itself. Their contents are saved as memory.
///
/// # Safety
/// `name` must be null or a C string.
pub(super) unsafe fn of_shared_memory<T>(
    prefix: &str,
    name: usize,
    change: Option<Change>,
    call: impl FnOnce() -> T,
) -> T {
    let section = Section::enter();
    // SAFETY: the caller's promise.
    if let (Some(section), Some(change), Some((_, name))) = (&section, change, unsafe { at(CWD, name) }) {
        let name = name.to_bytes_with_nul();
        let path =
            [b"/dev/shm/", prefix.as_bytes(), &name[name.iter().take_while(|&&byte| byte == b'/').count()..]].concat();
        CStr::from_bytes_with_nul(&path).into_iter().for_each(|path| section.before((libc::AT_FDCWD, path), change));
    }
    call()
}

fn creation_among(flags: usize) -> Option<Change> {
    (flags as c_int & O_CREAT != 0).then_some(Change::CREATION)
}

wrappers! { next:
    open open64 __open __open64 __open_2 __open64_2: (path, flags, mode) -> c_int =
        opening(CWD, path, flags, |path| next(path, flags, mode));
    openat openat64 __openat_2 __openat64_2: (at, path, flags, mode) -> c_int =
        opening(at, path, flags, |path| next(at, path, flags, mode));
    creat creat64: (path, mode) -> c_int = opening(CWD, path, CREAT, |path| next(path, mode));
    fopen fopen64 setmntent: (path, mode) -> Pointer = opening(CWD, path, flags_of(mode), |path| next(path, mode));
    freopen freopen64: (path, mode, stream) -> Pointer = reopening(path, mode, stream, |path| next(path, mode, stream));
    fdopen: (file, mode) -> Pointer = adopted(next(file, mode));
    shm_open: (name, flags, mode) -> c_int = of_shared_memory("", name, creation_among(flags), || next(name, flags, mode));
    sem_open: (name, flags, mode, value) -> Pointer =
        of_shared_memory("sem.", name, creation_among(flags), || next(name, flags, mode, value));
}

/// glibc's `posix_spawn_file_actions_t`.
#[repr(C)]
struct Actions {
    allocated: c_int,
    used: c_int,
    all: *const Action,
}

#[repr(C)]
struct Action {
    tag: c_int,
    /// A descriptor, or the path of a `chdir`.
    first: usize,
    path: *const c_char,
    flags: c_int,
    mode: libc::mode_t,
}

/// The child of `posix_spawn` opens these files inside libc. The section has to last until it has.
///
/// # Safety
/// `actions` must be null or initialised.
pub unsafe fn before_spawn(actions: *const libc::posix_spawn_file_actions_t) -> Option<Section> {
    use rustix::fs::{Mode, OFlags, openat};
    use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
    const OPEN: c_int = 2;
    const CHDIR: c_int = 3;
    const FCHDIR: c_int = 4;
    // SAFETY: the caller's promise. Only the kernel gets the descriptors, and checks them.
    unsafe {
        let actions = actions.cast::<Actions>().as_ref().filter(|actions| actions.used > 0)?;
        let actions = std::slice::from_raw_parts(actions.all, actions.used as usize);
        let section = actions.iter().any(|action| action.tag == OPEN).then(Section::enter)??;
        let (mut working, mut _opened): (c_int, Option<OwnedFd>) = (libc::AT_FDCWD, None);
        for action in actions {
            match (action.tag, Change::of_open(action.flags, false)) {
                (OPEN, Some(change)) => {
                    let harm = if change.harm == Harm::Seen { Harm::Unseen } else { change.harm };
                    section.before((working, CStr::from_ptr(action.path)), Change { harm, ..change });
                }
                (CHDIR, _) => {
                    let (within, path) =
                        (BorrowedFd::borrow_raw(working), CStr::from_ptr(action.first as *const c_char));
                    let Ok(folder) = openat(within, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { break };
                    (working, _opened) = (folder.as_raw_fd(), Some(folder));
                }
                (FCHDIR, _) => working = (action.first as c_int).max(0),
                _ => {}
            }
        }
        Some(section)
    }
}

#[inline]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    let [first, second, third, ..] = arguments;
    // SAFETY: as for the system call. `open_how` begins with the flags.
    unsafe {
        let (folder, position, flags) = match number {
            libc::SYS_open => (CWD, 0, second),
            libc::SYS_creat => (CWD, 0, CREAT),
            libc::SYS_openat => (first, 1, third),
            libc::SYS_openat2 => (first, 1, (third as *const usize).as_ref().copied().unwrap_or(0)),
            _ => return None,
        };
        Some(opening(folder, arguments[position], flags, |path| {
            let mut arguments = arguments;
            arguments[position] = path;
            through_libc(number, arguments)
        }))
    }
}

//! Making, removing and renaming entries, changing their modes, and changing the working directory.

use std::ffi::c_int;
use std::mem::offset_of;

use stillpoint_undo::record::{self, Change, Section};

use super::opening::of_shared_memory;
use super::{CWD, at, changing, conclude, wrappers};
use crate::ids::exports::files::{Outcome, at_path};
use crate::syscall::through_libc;

type Name = (usize, usize);

/// # Safety
/// The paths must be null or C strings.
unsafe fn renaming<T: Outcome>(from: Name, to: Name, flags: usize, call: impl Fn(usize, usize) -> T) -> T {
    let section = Section::enter();
    // SAFETY: the caller's promise.
    unsafe {
        at_path(from.0, from.1, false, |old| {
            at_path(to.0, to.1, false, |new| {
                if let (Some(section), Some(from), Some(to)) = (&section, at(from.0, old), at(to.0, new)) {
                    section.before_rename(from, to, flags as u32 & libc::RENAME_EXCHANGE != 0);
                }
                conclude(&section, call(old, new))
            })
        })
    }
}

/// # Safety
/// The paths must be null or C strings.
unsafe fn linking<T: Outcome>(from: Name, to: Name, flags: usize, call: impl Fn(usize, usize) -> T) -> T {
    let (section, follows) = (Section::enter(), flags as c_int & libc::AT_SYMLINK_FOLLOW != 0);
    // SAFETY: the caller's promise.
    unsafe {
        at_path(from.0, from.1, follows, |old| {
            at_path(to.0, to.1, false, |new| {
                if let (Some(section), Some(from), Some(to)) = (&section, at(from.0, old), at(to.0, new)) {
                    section.before_link(from, follows, to);
                }
                call(old, new)
            })
        })
    }
}

/// For a call on a descriptor.
pub(super) fn changing_file<T>(file: usize, change: Change, call: impl FnOnce() -> T) -> T {
    let section = Section::enter();
    section.as_ref().inspect(|section| section.before((file as c_int, c""), change));
    call()
}

/// A Unix socket's name is an entry, and `bind` fails if one is left.
///
/// # Safety
/// As for `bind`.
unsafe fn binding(address: usize, length: usize, bind: impl Fn(usize, usize) -> c_int) -> c_int {
    const PATH: usize = offset_of!(libc::sockaddr_un, sun_path);
    let (mut copy, length_given) = ([0u8; size_of::<libc::sockaddr_un>() + 1], length as u32 as usize);
    // SAFETY: the caller's promise. The copy ends in a NUL.
    unsafe {
        if address != 0 && (PATH + 1..copy.len()).contains(&length_given) {
            copy.as_mut_ptr().copy_from(address as *const u8, length_given);
        }
        if copy[..PATH] != (libc::AF_UNIX as u16).to_ne_bytes() || copy[PATH] == 0 {
            return bind(address, length);
        }
        changing(CWD, copy[PATH..].as_ptr() as usize, Change::CREATION, |_| bind(address, length))
    }
}

fn entered<T>(result: T) -> T {
    record::forget_paths();
    result
}

fn mode_change(flags: usize) -> Change {
    Change { follows: flags as c_int & libc::AT_SYMLINK_NOFOLLOW == 0, ..Change::MODE }
}

wrappers! { next:
    mkdir mkfifo: (path, mode) -> c_int = changing(CWD, path, Change::CREATION, |path| next(path, mode));
    mkdirat mkfifoat: (at, path, mode) -> c_int = changing(at, path, Change::CREATION, |path| next(at, path, mode));
    mknod: (path, mode, device) -> c_int = changing(CWD, path, Change::CREATION, |path| next(path, mode, device));
    mknodat: (at, path, mode, device) -> c_int = changing(at, path, Change::CREATION, |path| next(at, path, mode, device));
    __xmknod: (version, path, mode, device) -> c_int =
        changing(CWD, path, Change::CREATION, |path| next(version, path, mode, device));
    __xmknodat: (version, at, path, mode, device) -> c_int =
        changing(at, path, Change::CREATION, |path| next(version, at, path, mode, device));
    symlink: (target, path) -> c_int = entered(changing(CWD, path, Change::CREATION, |path| next(target, path)));
    symlinkat: (target, at, path) -> c_int = entered(changing(at, path, Change::CREATION, |path| next(target, at, path)));
    bind: (socket, address, length) -> c_int = binding(address, length, |address, length| next(socket, address, length));

    unlink rmdir remove: (path) -> c_int = changing(CWD, path, Change::REMOVAL, |path| next(path));
    unlinkat: (at, path, flags) -> c_int = changing(at, path, Change::REMOVAL, |path| next(at, path, flags));
    shm_unlink: (name) -> c_int = of_shared_memory("", name, Some(Change::REMOVAL), || next(name));
    sem_unlink: (name) -> c_int = of_shared_memory("sem.", name, Some(Change::REMOVAL), || next(name));

    rename: (old, new) -> c_int = renaming((CWD, old), (CWD, new), 0, |old, new| next(old, new));
    renameat: (from, old, to, new) -> c_int = renaming((from, old), (to, new), 0, |old, new| next(from, old, to, new));
    renameat2: (from, old, to, new, flags) -> c_int =
        renaming((from, old), (to, new), flags, |old, new| next(from, old, to, new, flags));
    link: (old, new) -> c_int = linking((CWD, old), (CWD, new), 0, |old, new| next(old, new));
    linkat: (from, old, to, new, flags) -> c_int =
        linking((from, old), (to, new), flags, |old, new| next(from, old, to, new, flags));

    chmod: (path, mode) -> c_int = changing(CWD, path, Change::MODE, |path| next(path, mode));
    fchmodat: (at, path, mode, flags) -> c_int = changing(at, path, mode_change(flags), |path| next(at, path, mode, flags));
    fchmod: (file, mode) -> c_int = changing_file(file, Change::MODE, || next(file, mode));

    chdir: (path) -> c_int = entered(at_path(CWD, path, true, |path| next(path)));
    fchdir: (folder) -> c_int = entered(next(folder));
}

#[inline]
#[expect(non_upper_case_globals, reason = "they are named as in C")]
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    use libc::*;
    let [a, b, c, d, e, _] = arguments;
    // SAFETY: as for the system call.
    unsafe {
        let with = |changes: &[(usize, usize)]| {
            let mut arguments = arguments;
            changes.iter().for_each(|&(position, path)| arguments[position] = path);
            through_libc(number, arguments)
        };
        let one = |folder, position: usize, change| {
            changing(folder, arguments[position], change, |it| with(&[(position, it)]))
        };
        Some(match number {
            SYS_mkdir | SYS_mknod => one(CWD, 0, Change::CREATION),
            SYS_mkdirat | SYS_mknodat => one(a, 1, Change::CREATION),
            SYS_symlink => entered(one(CWD, 1, Change::CREATION)),
            SYS_symlinkat => entered(one(b, 2, Change::CREATION)),
            SYS_unlink | SYS_rmdir => one(CWD, 0, Change::REMOVAL),
            SYS_unlinkat => one(a, 1, Change::REMOVAL),
            SYS_chmod => one(CWD, 0, Change::MODE),
            SYS_fchmodat => one(a, 1, Change::MODE),
            SYS_fchmod => changing_file(a, Change::MODE, || with(&[])),
            SYS_rename => renaming((CWD, a), (CWD, b), 0, |old, new| with(&[(0, old), (1, new)])),
            SYS_renameat => renaming((a, b), (c, d), 0, |old, new| with(&[(1, old), (3, new)])),
            SYS_renameat2 => renaming((a, b), (c, d), e, |old, new| with(&[(1, old), (3, new)])),
            SYS_link => linking((CWD, a), (CWD, b), 0, |old, new| with(&[(0, old), (1, new)])),
            SYS_linkat => linking((a, b), (c, d), e, |old, new| with(&[(1, old), (3, new)])),
            SYS_chdir => entered(at_path(CWD, a, true, |path| with(&[(0, path)]))),
            SYS_fchdir => entered(with(&[])),
            _ => return None,
        })
    }
}

//! Whether the loader would take our library into a program, going by the program's file.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{Elf64_Ehdr, Elf64_Phdr};
use rustix::fs::{Access, CWD, FileType, Mode, OFlags, Stat, StatVfsMountFlags};
use rustix::process::{getegid, geteuid, getgid, getuid};

use super::PATH_MAX;
use super::entries::Entries;
use crate::text::Writer;

/// Fixed by the x86-64 ABI.
const LOADER: &CStr = c"/lib64/ld-linux-x86-64.so.2";
/// The kernel's limits on a script's first line, and on scripts that interpret scripts.
const FIRST_LINE: usize = 256;
const INTERPRETERS: u32 = 5;

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_SONAME: u64 = 14;

/// The device and inode of the loader that goes with our library's libc.
static OWN_LOADER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Also whatever cannot be examined, which is mostly what cannot be executed.
    Ordinary,
    Static,
    /// It has another libc, as in a container.
    OtherLoader,
    OtherMachine,
    /// The loader would ignore our library, or the program would not start with it.
    Closed {
        obstacle: Obstacle,
        links_mpi: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// It changes its user, group or capabilities.
    Privilege,
    /// This sanitizer's library has to come first, and takes over the address space.
    Sanitizer(&'static str),
}

const PRIVILEGED: Kind = Kind::Closed { obstacle: Obstacle::Privilege, links_mpi: false };

pub fn note_loader() {
    if let Ok(loader) = rustix::fs::stat(LOADER) {
        OWN_LOADER[0].store(loader.st_dev, Relaxed);
        OWN_LOADER[1].store(loader.st_ino, Relaxed);
    }
}

fn is_own_loader(file: &Stat) -> bool {
    [file.st_dev, file.st_ino] == OWN_LOADER.each_ref().map(|part| part.load(Relaxed))
}

/// The sanitizer that a library of this file name is the runtime of. That of undefined behaviour is no trouble.
pub fn sanitizer_of_library(name: &[u8]) -> Option<&'static str> {
    const SANITIZERS: [(&[u8], &str); 5] = [
        (b"asan", "AddressSanitizer"),
        (b"hwasan", "HWAddressSanitizer"),
        (b"lsan", "LeakSanitizer"),
        (b"msan", "MemorySanitizer"),
        (b"tsan", "ThreadSanitizer"),
    ];
    let name = name.strip_prefix(b"libclang_rt.").or(name.strip_prefix(b"lib"))?;
    let stem = name.split(|byte| b".-".contains(byte)).next()?;
    SANITIZERS.iter().find(|sanitizer| sanitizer.0 == stem).map(|sanitizer| sanitizer.1)
}

/// Whether this process, with the root and the user that it has now, can read `library`.
#[inline(never)]
pub fn can_load(library: &[u8]) -> bool {
    let mut buffer = [MaybeUninit::uninit(); PATH_MAX];
    let mut path = Writer::new(&mut buffer);
    path.put(library);
    path.into_c_string().is_some_and(|path| rustix::fs::access(path, Access::READ_OK).is_ok())
}

/// For the program that `execvp` would find.
#[inline(never)]
pub fn examine_on_path(name: &CStr) -> Kind {
    if name.to_bytes().contains(&b'/') {
        return examine(CWD, name);
    }
    // SAFETY: `execvp` reads the variables too.
    let folders = unsafe { Entries::of_this_process() }.value(b"PATH").unwrap_or(b"/bin:/usr/bin");
    let mut buffer = [MaybeUninit::uninit(); PATH_MAX];
    for folder in folders.split(|&byte| byte == b':') {
        let mut path = Writer::new(&mut buffer);
        path.put(if folder.is_empty() { b"." } else { folder }).put(b"/").put(name.to_bytes());
        if let Some(path) = path.into_c_string()
            && rustix::fs::access(path, Access::EXEC_OK).is_ok()
            && rustix::fs::stat(path).is_ok_and(|file| is_regular(&file))
        {
            return examine(CWD, path);
        }
    }
    Kind::Ordinary
}

/// For the file that `descriptor` is open on, in whatever mode.
pub fn examine_descriptor(descriptor: i32) -> Kind {
    let mut buffer = [MaybeUninit::uninit(); 48];
    let mut path = Writer::new(&mut buffer);
    path.put(b"/proc/self/fd/").put_number(descriptor as u64);
    path.into_c_string().map_or(Kind::Ordinary, |path| examine(CWD, path))
}

pub fn examine(folder: BorrowedFd, path: &CStr) -> Kind {
    if geteuid() != getuid() || getegid() != getgid() {
        return PRIVILEGED;
    }
    follow(folder, path, INTERPRETERS).unwrap_or(Kind::Ordinary)
}

fn is_regular(file: &Stat) -> bool {
    FileType::from_raw_mode(file.st_mode) == FileType::RegularFile
}

fn follow(folder: BorrowedFd, path: &CStr, interpreters_left: u32) -> Option<Kind> {
    // Opening a FIFO or a device would have effects.
    let status = rustix::fs::statat(folder, path, rustix::fs::AtFlags::empty()).ok().filter(is_regular)?;
    let changes_identity = (status.st_mode & 0o4000 != 0 && status.st_uid != getuid().as_raw())
        || (status.st_mode & 0o2010 == 0o2010 && status.st_gid != getgid().as_raw());
    let Ok(file) = rustix::fs::openat(folder, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()) else {
        return changes_identity.then_some(PRIVILEGED);
    };
    let mut line = [0; FIRST_LINE + 1];
    rustix::io::pread(&file, &mut line[..FIRST_LINE], 0).ok()?;
    if let Some(rest) = line.strip_prefix(b"#!") {
        let start = 2 + rest.iter().position(|byte| !b" \t".contains(byte))?;
        let end = start + line[start..].iter().position(|byte| b" \t\n\0".contains(byte))?;
        line[end] = 0;
        return follow(CWD, CStr::from_bytes_until_nul(&line[start..]).ok()?, interpreters_left.checked_sub(1)?);
    }
    let is_privileged = (changes_identity || has_capabilities(&file)) && grants_privileges(&file);
    line.starts_with(b"\x7fELF").then_some(())?;
    match Elf(file.as_fd()).kind(is_privileged.then_some(Obstacle::Privilege)) {
        Some(closed @ Kind::Closed { .. }) => Some(closed),
        _ if is_privileged => Some(PRIVILEGED),
        _ if is_own_loader(&status) => Some(Kind::Ordinary),
        kind => kind,
    }
}

fn has_capabilities(file: &OwnedFd) -> bool {
    rustix::fs::fgetxattr(file, c"security.capability", &mut [0u8; 32]).is_ok() && !getuid().is_root()
}

fn grants_privileges(file: &OwnedFd) -> bool {
    !rustix::fs::fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOSUID))
        && !rustix::thread::no_new_privs().unwrap_or(false)
}

#[derive(Clone, Copy)]
struct Elf<'a>(BorrowedFd<'a>);

/// A type of which any bytes are a value.
trait Plain: Copy {}
impl Plain for Elf64_Ehdr {}
impl Plain for Elf64_Phdr {}
impl Plain for [u64; 2] {}
impl Plain for u8 {}

impl Elf<'_> {
    /// What lies past the file's end reads as zeros.
    fn read<T: Plain, const COUNT: usize>(self, offset: u64) -> Option<[T; COUNT]> {
        let mut items = MaybeUninit::<[T; COUNT]>::zeroed();
        // SAFETY: the memory is zeroed, and any bytes are a value of a plain type.
        unsafe {
            let bytes = std::slice::from_raw_parts_mut(items.as_mut_ptr().cast::<u8>(), size_of_val(&items));
            rustix::io::pread(self.0, bytes, offset).ok()?;
            Some(items.assume_init())
        }
    }

    fn kind(self, mut obstacle: Option<Obstacle>) -> Option<Kind> {
        let [header]: [Elf64_Ehdr; 1] = self.read(0)?;
        if header.e_ident[libc::EI_CLASS] != libc::ELFCLASS64 || header.e_machine != libc::EM_X86_64 {
            return Some(Kind::OtherMachine);
        }
        let segments: [Elf64_Phdr; 32] = self.read(header.e_phoff)?;
        let segments = segments.get(..header.e_phnum.into()).unwrap_or(&segments);
        let find = |kind| segments.iter().find(|segment| segment.p_type == kind);
        let Some(dynamic) = find(libc::PT_DYNAMIC) else { return Some(Kind::Static) };
        let Some(interpreter) = find(libc::PT_INTERP) else {
            let is_a_loader = self.values(dynamic, DT_SONAME).next().is_some();
            return Some(if is_a_loader { Kind::OtherLoader } else { Kind::Static });
        };
        let loader: [u8; FIRST_LINE] = self.read(interpreter.p_offset)?;
        let loader = CStr::from_bytes_until_nul(&loader).ok().and_then(|path| rustix::fs::stat(path).ok());
        if !loader.is_some_and(|loader| is_own_loader(&loader)) {
            return Some(Kind::OtherLoader);
        }
        let address = self.values(dynamic, DT_STRTAB).next()?;
        let strings = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).find_map(|segment| {
            address.checked_sub(segment.p_vaddr).filter(|&at| at < segment.p_filesz)?.checked_add(segment.p_offset)
        })?;
        let mut links_mpi = false;
        for name in self.values(dynamic, DT_NEEDED).filter_map(|at| self.read::<u8, 32>(strings.checked_add(at)?)) {
            obstacle = obstacle.or(sanitizer_of_library(&name).map(Obstacle::Sanitizer));
            links_mpi |= [&b"libmpi."[..], b"libmpi_", b"libmpich"].iter().any(|stem| name.starts_with(stem));
        }
        Some(obstacle.map_or(Kind::Ordinary, |obstacle| Kind::Closed { obstacle, links_mpi }))
    }

    /// Those of the dynamic section's entries that have this tag.
    fn values(self, dynamic: &Elf64_Phdr, tag: u64) -> impl Iterator<Item = u64> {
        const BATCH: usize = 32;
        let starts = (dynamic.p_offset..dynamic.p_offset.saturating_add(dynamic.p_filesz)).step_by(BATCH * 16);
        let entries = starts.map_while(move |start| self.read::<[u64; 2], BATCH>(start)).flatten();
        entries.take_while(|entry| entry[0] != 0).filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_are_told_apart() {
        note_loader();
        assert_eq!(examine_on_path(c"sh"), Kind::Ordinary);
        assert_eq!(examine(CWD, LOADER), Kind::Ordinary);
        assert_eq!(examine(CWD, c"/sbin/ldconfig"), Kind::Static);
    }

    #[test]
    fn a_sanitizer_is_known_by_its_whole_name() {
        assert_eq!(sanitizer_of_library(b"libasan.so.8"), Some("AddressSanitizer"));
        assert_eq!(sanitizer_of_library(b"libclang_rt.tsan-x86_64.so"), Some("ThreadSanitizer"));
        assert_eq!(sanitizer_of_library(b"libubsan.so.1"), None);
        assert_eq!(sanitizer_of_library(b"libasana.so"), None);
    }
}

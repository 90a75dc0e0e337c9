//! What a program's file says about the MPI that it uses. No code of the program is run to find out.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use object::read::ReadCache;
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, ReadRef, SymbolKind, elf};
use rustix::fs::Access;
use rustix::process::{getegid, geteuid};
use stillpoint_interpose::spawn::sanitizer_of_library;
use stillpoint_launch::{Abi, LOADER};

/// Finds a program as a shell would, and then, as MPI launchers do, in the working directory.
pub fn find_executable(name: &OsStr) -> Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        rustix::fs::access(name, Access::EXEC_OK).with_context(|| format!("cannot run {}", name.display()))?;
        ensure!(Path::new(name).is_file(), "cannot run {}: it is not a regular file", name.display());
        return Ok(name.into());
    }
    let search_path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&search_path)
        .chain([PathBuf::new()])
        .map(|directory| Path::new(".").join(directory).components().collect::<PathBuf>().join(name))
        .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
        .with_context(|| format!("cannot find the program {}", name.display()))
}

/// The ABI of the MPI library, or language binding of one, that has this file name.
pub fn abi_of_library(name: &str) -> Option<Abi> {
    match name.strip_prefix("libmpi")?.split_once(".so.")? {
        (_, "12") => Some(Abi::Mpich),
        (_, "40") => Some(Abi::OpenMpi),
        _ => None,
    }
}

/// Whether this is the file name of an MPI library, of whatever ABI.
pub fn is_mpi_library(name: &str) -> bool {
    ["libmpi.so", "libmpich.so", "libmpi_abi.so"].iter().any(|stem| name.starts_with(stem))
}

pub struct Library {
    pub name: String,
    /// `None` if the loader does not find it.
    pub path: Option<PathBuf>,
}

/// An x86-64 executable or shared library.
pub struct Program {
    path: PathBuf,
    data: ReadCache<File>,
}

impl Program {
    /// `None` for a script, or anything else that is not ELF.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let data = ReadCache::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
        if (&data).read_bytes_at(0, 4) != Ok(&elf::ELFMAG) {
            return Ok(None);
        }
        let machine = elf::FileHeader64::<Endianness>::parse(&data).map(|header| header.e_machine(Endianness::Little));
        ensure!(machine == Ok(elf::EM_X86_64), "{} is not an x86-64 program", path.display());
        Ok(Some(Self { path: path.to_owned(), data }))
    }

    /// The MPI that it is linked with, if any. Fails if a preloaded library could not take that one's place.
    pub fn preloadable_mpi(&self) -> Result<Option<Abi>> {
        let path = self.path.display();
        ensure!(
            !self.changes_identity()?,
            "{path} is set-user-ID or set-group-ID, so nothing can be preloaded into it"
        );
        let needed = self.needed().with_context(|| format!("{path} is not a valid ELF file"))?;
        ensure!(!needed.is_empty(), "{path} is statically linked; link it with a shared MPI library");
        if let Some(sanitizer) = needed.iter().find_map(|name| sanitizer_of_library(name.as_bytes())) {
            bail!("{path} is built with {sanitizer}, whose memory cannot be saved; build it without");
        }
        if let Some(abi) = needed.iter().find_map(|name| abi_of_library(name)) {
            return Ok(Some(abi));
        }
        let libraries = self.libraries()?;
        if let Some(abi) = libraries.iter().find_map(|library| abi_of_library(&library.name)) {
            return Ok(Some(abi));
        }
        if let Some(other) = libraries.iter().find(|library| is_mpi_library(&library.name)) {
            bail!(
                "{path} needs {}, whose ABI is neither MPICH's (libmpi.so.12) nor Open MPI's (libmpi.so.40)",
                other.name
            );
        }
        ensure!(!self.defines("PMPI_Init"), "{path} has MPI linked in statically; link it with a shared MPI library");
        Ok(None)
    }

    /// A static program may be stripped, but an MPI library names its functions in its messages.
    pub fn has_mpi_built_in(&self) -> bool {
        const NAME: &[u8] = b"MPI_Init_thread";
        let Some(needed) = self.needed().filter(|needed| !needed.iter().any(|name| is_mpi_library(name))) else {
            return false;
        };
        let has_name = |bytes: Vec<u8>| bytes.windows(NAME.len()).any(|window| window == NAME);
        self.defines("PMPI_Init") || (needed.is_empty() && std::fs::read(&self.path).is_ok_and(has_name))
    }

    /// All the libraries that it loads at its start, as the loader resolves them now.
    pub fn libraries(&self) -> Result<Vec<Library>> {
        let mut loader = Command::new(LOADER);
        loader.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD").arg(std::fs::canonicalize(&self.path)?);
        let listing = loader.output().with_context(|| format!("cannot run {LOADER}"))?.stdout;
        let lines = String::from_utf8_lossy(&listing);
        let libraries = lines.lines().filter_map(|line| {
            let line = line.trim_start().rsplit_once(" (0x").map_or(line.trim(), |(before_address, _)| before_address);
            let (name, path) = line.split_once(" => ").or(line.contains('/').then_some((line, line)))?;
            Some(Library { name: name.rsplit('/').next()?.into(), path: (path != "not found").then(|| path.into()) })
        });
        Ok(libraries.collect())
    }

    /// The names of the functions that it takes from other libraries.
    pub fn imported_functions(&self) -> Result<Vec<String>> {
        let file = ElfFile64::<Endianness, _>::parse(&self.data)?;
        let imports =
            file.dynamic_symbols().filter(|symbol| symbol.is_undefined() && symbol.kind() != SymbolKind::Data);
        Ok(imports.filter_map(|symbol| symbol.name().ok().map(str::to_owned)).collect())
    }

    fn defines(&self, name: &str) -> bool {
        ElfFile64::<Endianness, _>::parse(&self.data).is_ok_and(|file| {
            // One read of each string table; through the cache, each name would be a read of its own.
            [file.elf_symbol_table(), file.elf_dynamic_symbol_table()].into_iter().any(|table| {
                let strings = file.elf_section_table().section(table.string_section()).ok().and_then(|section| {
                    object::read::elf::SectionHeader::data(section, Endianness::Little, &self.data).ok()
                });
                table.iter().filter(|symbol| symbol.st_shndx.get(Endianness::Little) != elf::SHN_UNDEF).any(|symbol| {
                    let start = symbol.st_name.get(Endianness::Little) as usize;
                    let rest = strings.and_then(|strings| strings.get(start..)?.strip_prefix(name.as_bytes()));
                    rest.is_some_and(|rest| rest.first() == Some(&0))
                })
            })
        })
    }

    /// The `DT_NEEDED` names, through the program headers: a stripped file may have no sections.
    fn needed(&self) -> Option<Vec<String>> {
        let (data, endian) = (&self.data, Endianness::Little);
        let segments = elf::FileHeader64::<Endianness>::parse(data).ok()?.program_headers(endian, data).ok()?;
        let Some(entries) = segments.iter().find_map(|segment| segment.dynamic(endian, data).transpose()) else {
            return Some(Vec::new());
        };
        let entries = entries.ok()?;
        let values =
            |tag| entries.iter().filter(move |entry| entry.tag32(endian) == Some(tag)).map(|e| e.d_val(endian));
        let address = values(elf::DT_STRTAB).next()?;
        let strings = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
            let within =
                address.checked_sub(segment.p_vaddr(endian)).filter(|&within| within < segment.p_filesz(endian));
            within?.checked_add(segment.p_offset(endian))
        })?;
        let name_at = |offset: u64| data.read_bytes_at_until(strings.checked_add(offset)?..data.len().ok()?, 0).ok();
        values(elf::DT_NEEDED).map(|offset| Some(String::from_utf8_lossy(name_at(offset)?).into_owned())).collect()
    }

    fn changes_identity(&self) -> Result<bool> {
        let file = self.path.metadata()?;
        Ok((file.mode() & 0o4000 != 0 && file.uid() != geteuid().as_raw())
            || (file.mode() & 0o2010 == 0o2010 && file.gid() != getegid().as_raw()))
    }
}

//! `stillpoint preload`: puts a runtime in the user's cache, under a name that no other build shares.

use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::StatVfsMountFlags;
use stillpoint_launch::{Abi, fits_in_preload};

use crate::{Payload, output, run};

pub fn preload(payload: &Payload, abi: Option<Abi>) -> Result<()> {
    let abi = abi.or_else(|| run::only_abi(payload)).context("pass --mpi mpich, openmpi or standard")?;
    let runtime = payload.runtime(abi)?;
    let cache = cache_directory()?;
    // The loader skips a library that it cannot load, and the job would run without checkpoints.
    let elsewhere = |why| format!("{} {why}; set XDG_CACHE_HOME to another directory", cache.display());
    ensure!(fits_in_preload(&cache), elsewhere("has a space, colon or $ in it, which LD_PRELOAD cannot hold"));
    DirBuilder::new().recursive(true).mode(0o700).create(&cache).with_context(|| elsewhere("cannot be created"))?;
    ensure!(!rustix::fs::statvfs(&cache)?.f_flag.contains(StatVfsMountFlags::NOEXEC), elsewhere("is mounted noexec"));

    let path = cache.join(format!("libstillpoint-{}-{}.so", runtime.abi, runtime.hash));
    if !fs::read(&path).is_ok_and(|cached| cached == runtime.library) {
        write_whole(&cache, &path, runtime.library).with_context(|| format!("cannot write {}", path.display()))?;
    }
    output::print(&[path.as_os_str().as_bytes(), b"\n"].concat())
}

fn cache_directory() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = configured.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home directory; set XDG_CACHE_HOME")?.join("stillpoint"))
}

fn write_whole(directory: &Path, path: &Path, content: &[u8]) -> Result<()> {
    let draft = tempfile::NamedTempFile::new_in(directory)?;
    fs::write(&draft, content)?;
    draft.persist(path)?;
    Ok(())
}

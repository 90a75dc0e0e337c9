//! `--output`: a rank's standard output and error go to files, which are the program's own and so are rolled back.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::stdio;

use crate::Place;

/// Far above the numbers that a program gets or picks.
const MESSAGES_NUMBER: RawFd = 250;

/// The files for standard output and error, which may be one.
pub fn paths(pattern: &OsStr, place: &Place) -> Result<[PathBuf; 2]> {
    let expand = |rank: u32, stream: &str| {
        let (mut path, mut bytes) = (Vec::new(), pattern.as_bytes().iter());
        while let Some(&byte) = bytes.next() {
            match (byte == b'%').then(|| bytes.next()) {
                None | Some(Some(b'%')) => path.push(byte),
                Some(Some(b'r')) => path.extend(rank.to_string().bytes()),
                Some(Some(b's')) => path.extend(stream.bytes()),
                Some(_) => bail!("invalid --output {pattern:?}: a % must be followed by r, s or %"),
            }
        }
        Ok(PathBuf::from(OsString::from_vec(path)))
    };
    ensure!(
        place.size == Some(1) || expand(0, "")? != expand(1, "")?,
        "invalid --output {pattern:?}: it needs %r, so that each rank has files of its own"
    );
    Ok([expand(place.rank, "out")?, expand(place.rank, "err")?])
}

/// Where output goes until `MPI_Init`, if the files are those of a job that can be resumed until then.
pub fn draft(path: &Path) -> PathBuf {
    OsString::from_iter([path.as_os_str(), ".new".as_ref()]).into()
}

/// At `MPI_Init`.
pub fn replace_with_drafts(paths: &[OsString]) -> Result<()> {
    let replace = |path: &OsString| match fs::rename(draft(path.as_ref()), path) {
        // Both streams share a file, or an earlier program of the script was first.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        renamed => renamed.with_context(|| format!("--output: cannot replace {}", path.display())),
    };
    paths.iter().try_for_each(replace)
}

/// Returns the number that the launcher's standard error has now, which is where Stillpoint's messages go.
pub fn redirect([output, error]: &[PathBuf; 2]) -> Result<Option<RawFd>> {
    let open = |path: &PathBuf| {
        let create = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create(path).and_then(|_| File::options().append(true).open(path))
        };
        create().with_context(|| format!("--output: cannot write {}", path.display()))
    };
    let (output, error) = (open(output)?, open(error)?);
    let messages = rustix::io::fcntl_dupfd_cloexec(stdio::stderr(), MESSAGES_NUMBER).ok();
    messages.iter().try_for_each(|messages| rustix::io::fcntl_setfd(messages, rustix::io::FdFlags::empty()))?;
    let messages = messages.map(IntoRawFd::into_raw_fd).inspect(|&number| crate::logging::send_messages_to(number));
    stdio::dup2_stdout(output).and_then(|()| stdio::dup2_stderr(error))?;
    Ok(messages)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_gives_each_rank_its_own_files() {
        let place = Place { rank: 3, size: Some(4), ranks_on_host: None, abi: None };
        assert_eq!(paths("100%%/%r.%s".as_ref(), &place).unwrap(), ["100%/3.out", "100%/3.err"].map(PathBuf::from));
        for pattern in ["log", "%%r", "%r.%j", "%r%"] {
            assert!(paths(pattern.as_ref(), &place).unwrap_err().to_string().contains(pattern));
        }
    }
}

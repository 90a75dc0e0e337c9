//! How far an undo reaches.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Each path is absolute, and leads through no link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fence {
    pub launch: OsString,
    pub temporary: Vec<OsString>,
    /// `--undo`
    pub added: Vec<OsString>,
    /// `--no-undo`
    pub excluded: Vec<OsString>,
    /// The checkpoint directory.
    pub directory: OsString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Zone {
    Inside,
    /// Inside, and perhaps gone at the resume.
    Temporary,
    Outside,
    Excluded,
}

/// By bytes, which is several times as quick as by components, and the same for resolved paths.
fn is_under(path: &Path, root: impl AsRef<OsStr>) -> bool {
    let root = root.as_ref().as_bytes();
    path.as_os_str().as_bytes().strip_prefix(root).is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || root == b"/")
}

fn within<'a>(roots: &'a [OsString], path: &'a Path) -> impl Iterator<Item = &'a OsString> {
    roots.iter().filter(move |root| is_under(path, root))
}

impl Fence {
    pub fn zone(&self, path: &Path) -> Zone {
        let is_the_kernels = ["/proc", "/sys", "/dev"].iter().any(|root| is_under(path, root));
        if self.excludes(path) || (is_the_kernels && !is_under(path, "/dev/shm")) {
            return Zone::Excluded;
        }
        let is_launch = is_under(path, &self.launch);
        // A launch folder that would be lost only together with the checkpoints needs no copy in them.
        let is_lasting = |root: &OsString| {
            is_launch && is_under(self.launch.as_ref(), root) && is_under(self.directory.as_ref(), root)
        };
        match within(&self.temporary, path).any(|root| !is_lasting(root)) {
            true => Zone::Temporary,
            false if is_launch || within(&self.added, path).next().is_some() => Zone::Inside,
            false => Zone::Outside,
        }
    }

    pub fn excludes(&self, path: &Path) -> bool {
        is_under(path, &self.directory) || within(&self.excluded, path).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_has_its_zone() {
        let fence = |directory: &str| Fence {
            launch: "/tmp/job".into(),
            temporary: vec!["/tmp".into(), "/tmp/job/scratch".into()],
            added: vec!["/data".into()],
            excluded: vec!["/data/common.csv".into()],
            directory: directory.into(),
        };
        for (path, zone) in [
            ("/tmp/job/out", Zone::Inside),
            ("/tmp/job/scratch/a", Zone::Temporary),
            ("/tmp/jobs", Zone::Temporary),
            ("/tmp/job/ckpt/job", Zone::Excluded),
            ("/data/out", Zone::Inside),
            ("/data/common.csv", Zone::Excluded),
            ("/database", Zone::Outside),
            ("/dev/null", Zone::Excluded),
        ] {
            assert_eq!(fence("/tmp/job/ckpt").zone(path.as_ref()), zone, "{path}");
        }
        assert_eq!(fence("/home/ckpt").zone("/tmp/job/out".as_ref()), Zone::Temporary);
    }
}

//! Where a path leads once the job's folder has been copied or moved.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Pairs of a former folder and the one that stands for it now. The program may hold paths from any of its launches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Relocation(Vec<(OsString, OsString)>);

impl Relocation {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a move of the folder with these names.
    pub fn then(&self, names: &[&Path], to: &Path) -> Self {
        let step = Self(names.iter().map(|name| (name.into(), to.into())).collect());
        let earlier = self.0.iter().map(|(from, to)| (from.clone(), step.now(to.as_ref()).into()));
        let mut pairs: Vec<(OsString, OsString)> = step.0.iter().cloned().chain(earlier).collect();
        pairs.retain(|(from, _)| from != to.as_os_str());
        // The copy may lie inside the original.
        pairs.push((to.into(), to.into()));
        pairs.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
        pairs.dedup_by(|one, other| one.0 == other.0);
        Self(pairs)
    }

    /// `None` if it leads where it did.
    pub fn changed(&self, path: &Path) -> Option<PathBuf> {
        let below = |from: &OsString| {
            path.as_os_str().as_bytes().strip_prefix(from.as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]))
        };
        let (from, to, rest) = self.0.iter().find_map(|(from, to)| Some((from, to, below(from)?)))?;
        (from != to).then(|| OsStr::from_bytes(&[to.as_bytes(), rest].concat()).into())
    }

    pub fn now(&self, path: &Path) -> PathBuf {
        self.changed(path).unwrap_or_else(|| path.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_of_every_earlier_launch_lead_to_the_last_copy() {
        let first = Relocation::default().then(&["/a".as_ref(), "/alias".as_ref()], "/b".as_ref());
        let second = first.then(&["/b".as_ref()], "/b/inner".as_ref());
        for (path, now) in
            [("/a/x/", "/b/inner/x/"), ("/alias", "/b/inner"), ("/b/x", "/b/inner/x"), ("/b/inner/x", "/b/inner/x")]
        {
            assert_eq!(second.now(path.as_ref()).as_os_str(), now);
        }
        assert_eq!(second.changed("/ab".as_ref()), None);
        assert_eq!(first.then(&["/b".as_ref()], "/a".as_ref()).changed("/a/x".as_ref()), None);
    }
}

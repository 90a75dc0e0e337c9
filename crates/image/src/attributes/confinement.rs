//! What a program can do to confine itself, and a resume cannot do again. It would come back with the launcher's rights
//! and view of the system, so its checkpoint is refused.

use std::io;
use std::sync::{Mutex, PoisonError};

use xxhash_rust::xxh3::Xxh3;

use crate::sys;

/// What the program has done, and the lines of a thread's `status` that show it.
const IN_STATUS: [(&str, &[&str]); 3] = [
    ("installed a seccomp filter", &["Seccomp"]),
    ("changed its user or its groups", &["Uid:", "Gid:", "Groups:"]),
    ("changed its capabilities", &["Cap"]),
];
const NAMESPACES: [&str; 8] = ["cgroup", "ipc", "mnt", "net", "pid_for_children", "time_for_children", "user", "uts"];

#[derive(Clone, Copy)]
struct Confinement {
    status: [u64; IN_STATUS.len()],
    namespaces: [Option<FileId>; NAMESPACES.len()],
    root: Option<FileId>,
}

type FileId = (u64, u64);

static INHERITED: Mutex<Option<Confinement>> = Mutex::new(None);

pub fn note_inherited() {
    *INHERITED.lock().unwrap_or_else(PoisonError::into_inner) = Confinement::of("/proc/thread-self");
}

/// A child that was confined before it executed its program takes that for its inheritance, so its parent looks.
pub fn check(children: &[i32]) -> io::Result<()> {
    let Some(inherited) = *INHERITED.lock().unwrap_or_else(PoisonError::into_inner) else { return Ok(()) };
    let threads = sys::numbered_entries("/proc/self/task")?.into_iter();
    let threads = threads.map(|id| ("the program".to_owned(), format!("/proc/self/task/{id}")));
    let mut all = threads.chain(children.iter().map(|id| (format!("its child {id}"), format!("/proc/{id}"))));
    match all.find_map(|(who, folder)| Some((who, Confinement::of(&folder)?.change_from(&inherited)?))) {
        Some((who, deed)) => Err(io::Error::other(format!("{who} has {deed}, which a resume cannot do again"))),
        None => Ok(()),
    }
}

impl Confinement {
    /// `None` if the thread has exited.
    fn of(folder: &str) -> Option<Self> {
        let id = |name: &str| rustix::fs::stat(format!("{folder}/{name}")).ok().map(|it| (it.st_dev, it.st_ino));
        let status =
            sys::read_text(format!("{folder}/status")).ok().filter(|it| sys::field(it, "State:") != Some("Z"))?;
        let digest = |keys: &[&str]| {
            let mut hash = Xxh3::new();
            let lines = status.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
            lines.for_each(|line| hash.update(line.as_bytes()));
            hash.digest()
        };
        Some(Self {
            status: IN_STATUS.map(|(_, keys)| digest(keys)),
            namespaces: NAMESPACES.map(|name| id(&format!("ns/{name}"))),
            root: id("root"),
        })
    }

    fn change_from(&self, inherited: &Self) -> Option<String> {
        let differ = |now: Option<FileId>, then: Option<FileId>| now.zip(then).is_some_and(|(now, then)| now != then);
        let namespace = (0..NAMESPACES.len()).find(|&at| differ(self.namespaces[at], inherited.namespaces[at]));
        let line = (0..IN_STATUS.len()).find(|&at| self.status[at] != inherited.status[at]);
        (namespace.map(|at| format!("entered another {} namespace", NAMESPACES[at].trim_end_matches("_for_children"))))
            .or_else(|| differ(self.root, inherited.root).then(|| "changed its root directory".into()))
            .or_else(|| line.map(|at| IN_STATUS[at].0.into()))
    }
}

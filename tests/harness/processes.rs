//! Finds the processes of one job. Launchers give each rank a session of its own and orphans lose their parent, so
//! they are known by a variable in their environment that names the job's private folder.

use rustix::process::Pid;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const MARKER: &str = "TEST_JOB";

pub struct Process {
    pub pid: Pid,
    parent: i32,
    is_marked: bool,
    rank: Option<u32>,
}

/// The live processes that carry the job's marker, and their descendants.
pub fn of_job(folder: &Path) -> Vec<Process> {
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| inspect(&entry, folder));
    let (mut found, mut others): (Vec<_>, Vec<_>) = all.partition(|process| process.is_marked);
    let mut next = 0;
    while let Some(&Process { pid, rank, .. }) = found.get(next) {
        let children = others.extract_if(.., |other| other.parent == pid.as_raw_nonzero().get());
        found.extend(children.map(|child| Process { rank, ..child }));
        next += 1;
    }
    found
}

fn inspect(entry: &fs::DirEntry, folder: &Path) -> Option<Process> {
    let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
    let status = fs::read(entry.path().join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    if field("State:")?.starts_with('Z') && field("Threads:")? == "1" {
        return None;
    }
    let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
    let value = |name: &str| {
        environment.split(|&byte| byte == 0).find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    };
    let rank = value("PMI_RANK").or_else(|| value("OMPI_COMM_WORLD_RANK"));
    Some(Process {
        pid,
        parent: field("PPid:")?.parse().ok()?,
        is_marked: value(MARKER) == Some(folder.as_os_str().as_bytes()),
        rank: rank.and_then(|rank| str::from_utf8(rank).ok()?.parse().ok()),
    })
}

/// The ranks and all that they started, without the launcher.
pub fn of_ranks(folder: &Path) -> Vec<Pid> {
    of_job(folder).into_iter().filter(|process| process.rank.is_some()).map(|process| process.pid).collect()
}

/// The ranks in order, without the launcher and without their own children.
pub fn ranks(folder: &Path) -> Vec<Pid> {
    let mut all = of_job(folder);
    all.retain(|process| process.rank.is_some());
    all.sort_by_key(|process| process.rank);
    let is_child = |process: &Process| all.iter().any(|other| other.pid.as_raw_nonzero().get() == process.parent);
    all.iter().filter(|process| !is_child(process)).map(|process| process.pid).collect()
}

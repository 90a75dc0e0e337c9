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
    rank: Option<u32>,
}

/// The live processes that carry the job's marker. A zombie has no environment.
pub fn of_job(folder: &Path) -> Vec<Process> {
    let inspect = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let value = |name: &str| {
            environment.split(|&byte| byte == 0).find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        value(MARKER).filter(|&value| value == folder.as_os_str().as_bytes())?;
        let rank = value("PMI_RANK").or_else(|| value("OMPI_COMM_WORLD_RANK"));
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
        Some(Process { pid, parent, rank: rank.and_then(|rank| str::from_utf8(rank).ok()?.parse().ok()) })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(inspect).collect()
}

/// The ranks in order, without the launcher and without their own children.
pub fn ranks(folder: &Path) -> Vec<Pid> {
    let mut all = of_job(folder);
    all.retain(|process| process.rank.is_some());
    all.sort_by_key(|process| process.rank);
    let is_child = |process: &Process| all.iter().any(|other| other.pid.as_raw_nonzero().get() == process.parent);
    all.iter().filter(|process| !is_child(process)).map(|process| process.pid).collect()
}

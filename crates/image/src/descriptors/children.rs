//! Child processes. None can be saved, so one that the program started and has not waited for refuses the checkpoint.

use rustix::process::{WaitId, WaitIdOptions};

use super::{Error, table};

/// What MPI libraries start for a program that runs without a launcher. The next engine starts its own.
const MPI_DAEMONS: [&str; 5] = ["orted", "prted", "prte", "mpiexec", "mpiexec.hydra"];

struct Child {
    pid: i32,
    name: String,
    has_exited: bool,
}

pub fn pids() -> Vec<i32> {
    list().iter().map(|child| child.pid).collect()
}

/// `inherited` were started by the shell that then became this process.
pub fn refuse_live(inherited: &[i32]) -> Result<(), Error> {
    let is_programs = |child: &Child| !inherited.contains(&child.pid) && !MPI_DAEMONS.contains(&child.name.as_str());
    let Some(Child { pid, name, has_exited }) = list().into_iter().find(is_programs) else { return Ok(()) };
    let state = if has_exited { "has exited but has not been waited for" } else { "is running" };
    Err(Error::Refused(format!("the program's child process {pid} ({name}) {state}, and cannot be saved")))
}

fn list() -> Vec<Child> {
    // One call settles the usual case; only a process with children pays for the search.
    if rustix::process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)
        .is_err()
    {
        return Vec::new();
    }
    let (pids, _) = table::numeric_entries("/proc").unwrap_or_default();
    pids.into_iter().filter_map(read_if_child).collect()
}

fn read_if_child(pid: i32) -> Option<Child> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    let has_exited = fields.next()? == "Z";
    (fields.next()?.parse() == Ok(std::process::id())).then(|| Child { pid, name: name.into(), has_exited })
}

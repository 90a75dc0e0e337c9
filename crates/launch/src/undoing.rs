//! The ranks' parts in an undo. Rank 0 has the shared file systems, and one rank of each host has that host's own.
//!
//! Invariant: no file changes until every rank has agreed, and the launch is on record by then.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use stillpoint_directory::{Directory, JobFolder, LaunchFolder, Origin};
use stillpoint_image::Board;
use stillpoint_image::descriptors::Prospect;
use stillpoint_undo::restore::{Attic, History, Plan, Rules};
use stillpoint_undo::{Fence, Relocation, Time, host_name, refresh};

use crate::agreement::Meeting;
use crate::{Settings, recording};

/// Rank 0's view of the job's past, which all ranks go by.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    job: OsString,
    pub fence: Fence,
    pub relocation: Relocation,
    pub lives: Vec<Range<Time>>,
    /// The number that this launch gets.
    pub launch: u32,
    has_ended_in_sight: bool,
    is_forced: bool,
    attic: OsString,
    leaders_host: String,
}

/// The checkpoint to go back to, or 0 for the job's start, and when that was.
#[derive(Clone, Copy)]
pub struct Goal {
    pub number: u64,
    pub time_ms: u64,
}

/// One rank's part.
#[derive(Default)]
pub struct Undo {
    pub shared: Plan,
    pub local: Plan,
    pub warnings: Vec<String>,
}

/// What a plan restores and what it leaves, for the other ranks.
type Outlook = [Vec<OsString>; 2];

fn outlook(plan: &Plan) -> Outlook {
    [&plan.restored, &plan.left].map(|paths| paths.iter().map(Into::into).collect())
}

impl Terms {
    pub fn new(directory: &Directory, folder: &JobFolder, origin: &Origin, settings: &Settings) -> Self {
        let (launches, launch) = (folder.launches(), folder.last_launch() + 1);
        let has_saved = |launch: &LaunchFolder| launch.record().is_some_and(|record| record.checkpoints > 0);
        let since_last_save = &launches[launches.iter().rposition(has_saved).unwrap_or(0)..];
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        Self {
            job: folder.path().into(),
            fence: recording::fence(settings, origin.launch.clone(), directory),
            relocation: origin.relocation.clone(),
            lives: folder.lives(),
            launch,
            has_ended_in_sight: since_last_save.iter().all(LaunchFolder::has_ended_in_sight),
            is_forced: settings.force_undo,
            attic: directory.attic_path().join(format!("{time}-{:.4}-launch-{launch}", folder.id())).into(),
            leaders_host: host_name(),
        }
    }

    pub fn folder(&self) -> JobFolder {
        JobFolder(self.job.clone().into())
    }

    pub fn attic(&self) -> Attic {
        Attic { root: self.attic.clone().into(), launch: self.fence.launch.clone().into() }
    }

    /// Changes nothing. `is_present` tells whether a rank of this launch is on a host.
    pub fn plan(&self, goal: Goal, is_leader: bool, is_present: &mut dyn FnMut(&str) -> bool) -> Result<Undo> {
        let history = History::read(&self.folder().log(), goal.number, &self.relocation)?;
        let rules = Rules {
            fence: &self.fence,
            job: self.job.as_ref(),
            since: goal.time_ms as Time * 1_000_000,
            lives: &self.lives,
            has_ended_in_sight: self.has_ended_in_sight,
            is_copy: !self.relocation.is_empty(),
            is_forced: self.is_forced,
            last_alive: &JobFolder::last_seen,
        };
        let (mut undo, mut host) = (Undo::default(), host_name());
        if is_leader {
            let hosts = history.hosts();
            let mut absent = Vec::from_iter(hosts.iter().filter(|host| !is_present(host)));
            // A job on one host may have been carried to another, and a container gets a new name each time.
            if hosts.len() == 1 {
                host = absent.pop().cloned().unwrap_or(host);
            }
            let absent = absent.into_iter().filter(|host| history.has_lasting_changes_on(host));
            undo.warnings
                .extend(absent.map(|it| format!("changes on the disks of {it} are not undone: no rank is there")));
            undo.warnings.extend(history.warnings(&self.fence));
            undo.shared = Plan::make(&history, None, &rules)?;
        }
        undo.local = Plan::make(&history, Some(&host), &rules)?;
        undo.warnings.extend([&undo.shared.warnings[..], &undo.local.warnings].concat());
        Ok(undo)
    }

    /// All ranks call it, and get the same refusal.
    pub fn agree(&self, meeting: &mut Meeting, goal: Goal) -> Result<(Undo, Prospect)> {
        let (host, rank) = (host_name(), meeting.rank());
        let first = meeting.post(&format!("host/{host}"), rank.to_le_bytes().into())?;
        meeting.agree("hosts", Ok(()))?;
        let plan = |meeting: &mut Meeting| {
            let is_first = if host == self.leaders_host { rank == 0 } else { first == rank.to_le_bytes() };
            if !is_first {
                return Ok(Undo::default());
            }
            let mut is_present = |host: &str| meeting.read(&format!("host/{host}")).is_ok_and(|it| it.is_some());
            let undo = self.plan(goal, rank == 0, &mut is_present)?;
            meeting.post(&format!("outlook/{host}"), serde_json::to_vec(&outlook(&undo.local))?)?;
            Ok(undo)
        };
        let undo = plan(meeting);
        let undo = meeting.agree("undo-plan", undo)?;
        let shared = meeting.broadcast("outlook", || outlook(&undo.shared))?;
        let local = meeting.read(&format!("outlook/{host}"))?.ok_or_else(|| anyhow!("the KVDB has lost a key"))?;
        Ok((undo, self.prospect([shared, serde_json::from_slice(&local)?])))
    }

    fn prospect(&self, outlooks: [Outlook; 2]) -> Prospect {
        let paths = |kind: usize| outlooks.iter().flat_map(|outlook| &outlook[kind]).map(PathBuf::from).collect();
        Prospect { restored: paths(0), left: paths(1), fence: self.fence.clone(), lives: self.lives.clone() }
    }

    /// For one process that has planned all of it.
    pub fn prospect_of(&self, undo: &Undo) -> Prospect {
        self.prospect([&undo.shared, &undo.local].map(outlook))
    }

    /// All ranks call it, once rank 0 has put the launch on record.
    pub fn carry_out(&self, meeting: &mut Meeting, undo: &Undo, goal: Goal) -> Result<()> {
        undo.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let (folder, attic) = (self.folder(), self.attic());
        let apply = || {
            folder.launch(self.launch).note_host()?;
            Ok([&undo.shared, &undo.local].iter().try_for_each(|plan| plan.apply(&attic))?)
        };
        meeting.agree("undo", apply())?;
        let restarted = if meeting.rank() == 0 { folder.log().restart(goal.number) } else { Ok(()) };
        meeting.agree("undone", restarted.map_err(|error| anyhow!("cannot begin the undo log again: {error}")))?;
        let reach =
            meeting.broadcast("reach", || Vec::from_iter(undo.shared.reach().into_iter().map(OsString::from)))?;
        if host_name() != self.leaders_host {
            reach.iter().map(Path::new).chain([&*folder.log().root()]).for_each(refresh);
        }
        Ok(())
    }

    pub fn tell_of_attic(&self) {
        if Path::new(&self.attic).exists() {
            tracing::warn!("files were put back as they had been; what that took away is in {}", self.attic.display());
        }
    }
}

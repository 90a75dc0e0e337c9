//! The checkpoint thread's first steps in a restored process.
//!
//! The program's threads stay frozen until MPI is back. Nothing of the saved launch is used again: not
//! its settings, its descriptors or its KVDB.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow};
use stillpoint_directory::now_ms;
use stillpoint_image::Resumed;

use crate::coordinator::{Coordinator, Memory};
use crate::neighbours::Neighbours;
use crate::pause::Pause;
use crate::session::Session;
use crate::{requests, rounds, signals, thread};

static RESUMES: AtomicU32 = AtomicU32::new(0);

/// How many resumes lie between the program's start and this moment of it.
pub fn resumes() -> u32 {
    RESUMES.load(Relaxed)
}

impl Coordinator {
    pub fn resume(&mut self, mut resumed: Resumed, mut pause: Pause, neighbours: &Neighbours) {
        let reunited =
            self.take_up_new_launch(&resumed).and_then(|()| neighbours.reunite(pause.frozen(), self.mpi.as_mut()));
        if let Err(error) = reunited.map(|warnings| resumed.warnings.extend(warnings)) {
            tracing::error!(
                "rank {}: cannot resume from checkpoint {}: {error:#}",
                self.session.rank(),
                resumed.report.number
            );
            // SAFETY: ends the process without running the exit handlers of a frozen program.
            unsafe { libc::_exit(libc::EXIT_FAILURE) };
        }
        self.tell_of(&resumed);
        self.memory = Memory::new(&self.session, Some(resumed.report));
        pause.release(self.mpi.as_mut());
        rounds::register_for_membarrier();
    }

    fn take_up_new_launch(&mut self, resumed: &Resumed) -> Result<()> {
        self.session.store.disown();
        RESUMES.fetch_add(1, Relaxed);
        let (launch, recording) = stillpoint_launch::after_resume(resumed)?;
        self.journal.resume(recording)?;
        let placement = self.mpi.resume(&resumed.environment).map_err(|cause| anyhow!(cause))?;
        let saved = std::mem::replace(&mut self.session, Session::open(launch, placement, self.mpi.as_mut())?);
        // What was asked of the saved launch has been done.
        requests::take_wish();
        signals::catch(&self.session.launch.settings.stop_on, &saved.launch.settings.stop_on);
        stillpoint_image::family::note_engine(self.mpi.footprint().memory);
        thread::prefer_low_latency();
        Ok(())
    }

    fn tell_of(&self, resumed: &Resumed) {
        for warning in &resumed.warnings {
            tracing::warn!("rank {}: {warning}", self.session.rank());
        }
        if let Some(resumption) = self.session.launch.resumption.filter(|_| self.session.is_leader()) {
            let time = Duration::from_millis(now_ms().saturating_sub(resumption.began_ms));
            tracing::info!("resumed from checkpoint {} in {time:?}", resumption.number);
        }
    }
}

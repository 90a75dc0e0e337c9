//! Whole runs through checkpoints and resumes. None passes without evidence that each of them happened.

use super::{Job, Outcome, SKIPPED, STOPPED, Then, Window, report_skip};
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Continue,
    Stop,
    Kill,
}

impl Job {
    /// Checkpoints the job in each of its windows. It continues in the first cycle, and is stopped and resumed in
    /// each later one. A job that is to be [`killed`](Job::killed) is, in the last cycle, once the checkpoint is saved.
    /// Returns the output of all launches.
    ///
    /// With `TEST_NATIVE` set it only runs the program without Stillpoint, which tests the test.
    #[track_caller]
    pub fn through_windows(&self) -> Outcome {
        if std::env::var_os("TEST_NATIVE").is_some() {
            return self.natively_unless_skipped();
        }
        let mut history = Outcome::default();
        let (mut served, mut checkpoints) = (Vec::new(), 0);
        let mut running = self.start();
        while let Some(window) = running.next_window() {
            let fates = self.fates(window.cycle);
            for (done, &fate) in fates.iter().enumerate() {
                if done > 0 {
                    running = self.start();
                    running.await_stderr("resumed from checkpoint");
                }
                running.save(&window, if fate == Fate::Stop { Then::Stop } else { Then::Continue });
                checkpoints += 1;
                match fate {
                    Fate::Continue => {}
                    Fate::Stop => record_launch(&mut history, running.finish().expect_status(STOPPED)),
                    Fate::Kill => record_launch(&mut history, running.kill()),
                }
            }
            window.release();
            if window.cycle > 0 {
                running = self.start();
            }
            served.push(window);
        }
        let last = running.wait();
        if served.is_empty() && was_skipped(&last) {
            return last;
        }
        record_launch(&mut history, last.expect_status(0));
        assert!(history.saved().len() == checkpoints, "expected {checkpoints} checkpoints, got {history}");
        self.check_windows(&served);
        history
    }

    /// What follows each of the checkpoints in a window of this cycle.
    fn fates(&self, cycle: u32) -> &'static [Fate] {
        match cycle {
            0 => &[Fate::Continue],
            _ if !self.is_killed || cycle < self.stops => &[Fate::Stop],
            1 => &[Fate::Kill, Fate::Stop],
            _ => &[Fate::Kill],
        }
    }

    /// Stops the job with `--stop-after`, as many times as `stops` says, then lets it finish. The job has to last
    /// that long. Returns the output of all launches.
    #[track_caller]
    pub fn stop_and_resume(&self, stop_after: &str) -> Outcome {
        let mut history = Outcome::default();
        for _ in 0..self.stops {
            record_launch(&mut history, self.run(&["--stop-after", stop_after]).expect_status(STOPPED));
        }
        record_launch(&mut history, self.run(&[]).expect_status(0));
        history
    }

    #[track_caller]
    fn natively_unless_skipped(&self) -> Outcome {
        let outcome = self.spawn(self.mpirun().args(self.program())).wait();
        if was_skipped(&outcome) { outcome } else { outcome.expect_status(0) }
    }

    /// A rank counts its windows in its memory, so a process that closes one which another opened was restored,
    /// and did not start over.
    #[track_caller]
    fn check_windows(&self, served: &[Window]) {
        let cycles: BTreeSet<u32> = served.iter().map(|window| window.cycle).collect();
        assert_eq!(cycles, (0..=self.stops).collect(), "the cycles that had a window");
        for window in served {
            let (before, after) = (window.opened_by(), window.closed_by());
            assert_eq!(before.len(), self.ranks as usize, "processes that opened a window of cycle {}", window.cycle);
            assert_eq!(after.len(), self.ranks as usize, "processes that closed a window of cycle {}", window.cycle);
            match window.cycle {
                0 => assert_eq!(before, after, "the same processes continue"),
                _ => assert!(before.is_disjoint(&after), "new processes resume: {before:?}, then {after:?}"),
            }
        }
    }
}

/// Adds a launch that has to have resumed from the newest checkpoint, and to have saved one if it stopped.
#[track_caller]
fn record_launch(history: &mut Outcome, launch: Outcome) {
    let newest = Vec::from_iter(history.saved().pop());
    assert!(launch.resumed_from() == newest, "expected a resume from {newest:?}, got {launch}");
    assert!(launch.status != STOPPED || !launch.saved().is_empty(), "stopped with no checkpoint: {launch}");
    history.append(&launch);
}

fn was_skipped(outcome: &Outcome) -> bool {
    if outcome.status == SKIPPED {
        report_skip(outcome.stdout.trim());
    }
    outcome.status == SKIPPED
}

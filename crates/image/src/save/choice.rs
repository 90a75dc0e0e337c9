//! Chooses between the foreground and the background.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::headroom;
use crate::memory::huge_pages;
use crate::memory::survey::Survey;
use crate::{Mode, SaveRequest, sys};

/// Copying this much takes no longer than a fork, and the disk is not awaited.
const SMALL_BYTES: usize = 12 << 20;
/// A fork, and the faults after it, cost about as much as writing this share of the memory.
const FORK_SHARE: usize = 32;
/// What a writer needs for itself.
const WRITER_BYTES: u64 = 32 << 20;
/// A program's habits change, so a snapshot that did not pay is tried again after this many checkpoints.
const FOREGROUND_TURNS: u32 = 15;
/// More than any fault takes that copies a page. Waiting in MPI counts as system time too, and this leaves it out.
const LONGEST_FAULT: Duration = Duration::from_micros(20);

static FOREGROUND_TURNS_LEFT: AtomicU32 = AtomicU32::new(0);
static HAS_LOST_A_WRITER: AtomicBool = AtomicBool::new(false);

pub fn is_background(request: &SaveRequest, survey: &Survey, bytes_to_read: usize, staged_in_memory: u64) -> bool {
    let is_foreground_turn =
        || FOREGROUND_TURNS_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
    let is_wanted = match request.mode {
        Mode::Foreground => false,
        Mode::Background => true,
        Mode::Auto => bytes_to_read > SMALL_BYTES.max(survey.private_bytes / FORK_SHARE) && !is_foreground_turn(),
    };
    // At worst every page is copied, in every rank.
    let needed = (survey.private_bytes as u64 / 8 * 9 + WRITER_BYTES) * u64::from(request.ranks_on_host.max(1));
    is_wanted
        && !survey.areas.iter().any(|area| huge_pages::is_harmed_by_fork(&area.region))
        && !HAS_LOST_A_WRITER.load(Relaxed)
        && !would_leave_pinned_pages()
        && needed + staged_in_memory <= headroom::measure(request.granted_memory)
}

/// Whatever killed it, such as a limit that [`headroom`] cannot see, would kill the next.
pub fn note_killed_writer() {
    HAS_LOST_A_WRITER.store(true, Relaxed);
}

/// Before Linux 5.12 a fork makes pinned pages copy-on-write too. The program's next write then moves it off the page that
/// a network card goes on using.
fn would_leave_pinned_pages() -> bool {
    let has_none = |status: String| sys::field(&status, "VmPin:") == Some("0");
    !sys::is_linux_from([5, 12]) && !sys::read_text("/proc/self/status").is_ok_and(has_none)
}

/// What a process has used, by `getrusage`.
#[derive(Clone, Copy)]
pub struct Usage([i64; 18]);

impl Usage {
    pub fn new() -> Self {
        Self([0; 18])
    }

    pub fn place(&mut self) -> usize {
        self.0.as_mut_ptr() as usize
    }

    pub fn so_far() -> Self {
        let mut usage = Self::new();
        // SAFETY: the kernel writes one `struct rusage`.
        let _cannot_fail = unsafe { sys::call(libc::SYS_getrusage, [libc::RUSAGE_SELF as usize, usage.place()]) };
        usage
    }

    fn time(&self, field: usize) -> Duration {
        Duration::from_secs(self.0[field] as u64) + Duration::from_micros(self.0[field + 1] as u64)
    }

    fn user(&self) -> Duration {
        self.time(0)
    }

    fn system(&self) -> Duration {
        self.time(2)
    }

    fn faults(&self) -> u32 {
        self.0[8] as u32
    }
}

/// Estimates what the program lost while a snapshot lived for `took`, and remembers whether waiting would have cost less.
///
/// It pays for the pages that it copies, and for the writer's time if it had no processor to spare.
pub fn judge_snapshot(before: Usage, writer: Usage, took: Duration) -> Duration {
    let after = Usage::so_far();
    let (user, system) = (after.user() - before.user(), after.system() - before.system());
    let copying = system.min(LONGEST_FAULT * after.faults().wrapping_sub(before.faults()));
    let writing = writer.user() + writer.system();
    let was_busy = user + system + writing > took / 4 * 3 && user > writing / 4;
    let lost = copying + if was_busy { writing.min(took.saturating_sub(user + system)) } else { Duration::ZERO };
    // The job loses about twice that: ranks wait for each other's faults, and pages fault after the snapshot too.
    // In the foreground the writer would not have had to share its processor with the copying.
    if 2 * lost > took.saturating_sub(copying).max(writing) {
        FOREGROUND_TURNS_LEFT.store(FOREGROUND_TURNS, Relaxed);
    }
    lost
}

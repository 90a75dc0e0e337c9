//! When the next checkpoint is due, and whether the job then stops. Only rank 0 has a schedule.
//!
//! A wish to stop lasts until the job has stopped. A command is tried once, as its user gets the failure.
//! Only what may pass, such as a connection that the program holds for a moment, is waited for first.

use std::time::{Duration, Instant};

use stillpoint_launch::settings::Interval;

use crate::keys::Request;
use crate::requests::Wish;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
/// The program runs for this long between the tries at an order that meets something which may pass.
const POSTPONEMENTS_MS: [u64; 7] = [10, 40, 150, 300, 500, 1000, 1000];
/// A stop may have to wait for the checkpoint before it, or take longer than any so far.
const SAFETY_FACTOR: u32 = 2;
/// With `--interval auto`, for the first checkpoint, and at the least.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
/// What an earlier launch lost was mostly lost to a stop, which is dearer than the checkpoints to come.
const LONGEST_FIRST_INTERVAL: Duration = Duration::from_secs(600);
const LONGEST_AFTER_FAILURES: Duration = Duration::from_secs(3600);
/// So much running for each second that a checkpoint reports as lost. That is a lower estimate, by up to half.
const RUNNING_PER_LOSS: u32 = 200;

pub struct Schedule {
    interval: Option<Duration>,
    /// With `--interval auto`: what the last two checkpoints asked for. A cheap one may be followed by a dear one.
    asked_for: Option<[Duration; 2]>,
    last_wait: Duration,
    next_periodic: Option<Instant>,
    stop_at: Option<Instant>,
    deadline: Option<Deadline>,
    retry: Option<Duration>,
    once: Option<Order>,
    /// An order that waits for this time.
    postponed: Option<(Instant, Order)>,
}

/// When the job must have stopped.
struct Deadline {
    at: Instant,
    /// The program gets half of the time, however slow its checkpoints. Otherwise requeues might never get further.
    halfway: Instant,
    is_measured: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub stop: bool,
    /// The ids of the commands that wait for this checkpoint.
    pub commands: Vec<String>,
    postponements: usize,
}

impl Order {
    /// As a rank other than 0 knows it.
    pub fn announced(stop: bool) -> Self {
        Self { stop, ..Self::default() }
    }
}

impl Schedule {
    pub fn new(began: Instant, interval: Option<Interval>, stop_after: Option<Duration>) -> Self {
        let asked_for = (interval == Some(Interval::Auto)).then_some([SHORTEST_INTERVAL; 2]);
        let interval = interval.map(|interval| match interval {
            Interval::Every(time) => time,
            Interval::Auto => SHORTEST_INTERVAL,
        });
        let after = |duration: Option<Duration>| duration.map(|duration| began + duration);
        Self {
            interval,
            asked_for,
            last_wait: Duration::ZERO,
            next_periodic: after(interval),
            stop_at: after(stop_after),
            deadline: None,
            retry: None,
            once: None,
            postponed: None,
        }
    }

    /// Without the length of any checkpoint, one is taken halfway to learn it.
    pub fn stop_by(&mut self, now: Instant, left: Duration, longest: Option<Duration>) {
        self.deadline = Some(Deadline { at: now + left, halfway: now + left / 2, is_measured: false });
        self.stop_at = earlier(self.stop_at, now + left);
        match longest {
            Some(longest) => self.allow_for(longest),
            None => self.next_periodic = earlier(self.next_periodic, now + left / 2),
        }
    }

    /// Takes note of how long a checkpoint took.
    pub fn allow_for(&mut self, length: Duration) {
        if let Some(Deadline { at, halfway, is_measured }) = &mut self.deadline {
            let start = at.checked_sub(length.saturating_mul(SAFETY_FACTOR)).map_or(*halfway, |it| it.max(*halfway));
            (self.stop_at, *is_measured) = (earlier(self.stop_at, start), true);
        }
    }

    /// With `--interval auto`, for a launch whose newest checkpoint lost this much.
    pub fn begin_after(&mut self, began: Instant, lost: Duration) {
        let first = lost.saturating_mul(RUNNING_PER_LOSS).clamp(SHORTEST_INTERVAL, LONGEST_FIRST_INTERVAL);
        self.next_periodic = Some(began + first);
    }

    /// Takes note of what a checkpoint cost the program, and of how long it kept the disk busy. The time that it `waited`
    /// for the program counts only as far as it recurs.
    pub fn note_cost(&mut self, lost: Duration, waited: Duration, length: Duration) {
        let lost = lost.saturating_sub(waited) + waited.min(std::mem::replace(&mut self.last_wait, waited));
        if let Some([earlier, last]) = &mut self.asked_for {
            *earlier =
                std::mem::replace(last, lost.saturating_mul(RUNNING_PER_LOSS).max(length).max(SHORTEST_INTERVAL));
            self.interval = Some(*earlier.max(last));
        }
    }

    /// Its cost is not known, and it is likely to fail again.
    pub fn note_failure(&mut self) {
        if let Some(interval) = self.interval.as_mut().filter(|_| self.asked_for.is_some()) {
            *interval = (2 * *interval).min(LONGEST_AFTER_FAILURES).max(*interval);
        }
    }

    /// `served` is the last checkpoint that all ranks joined.
    pub fn note(&mut self, request: Request, served: u64, now: Instant) {
        match request {
            Request::Command { id, stop } => {
                let order = self.once.get_or_insert_default();
                order.stop |= stop;
                order.commands.push(id);
            }
            // While a stop is being retried, the same signal from a thousand ranks must not hurry it.
            Request::Rank { wish: Wish::Stop, .. } if self.retry.is_some() => {}
            Request::Rank { wish: Wish::Stop, .. } => self.stop_at = Some(now),
            // That rank has been saved since it asked, as when all ask at once.
            Request::Rank { after, .. } if after < served => {}
            Request::Rank { .. } => drop(self.once.get_or_insert_default()),
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        let postponed = self.postponed.as_ref().map(|(until, _)| *until);
        postponed.or(self.next_periodic.into_iter().chain(self.stop_at).min())
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Order> {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let mut order = self.once.take().or_else(|| is_due(self.next_due()).then(Order::default))?;
        if let Some((_, earlier)) = self.postponed.take() {
            order = Order {
                stop: order.stop || earlier.stop,
                commands: [earlier.commands, order.commands].concat(),
                ..earlier
            };
        }
        order.stop |= is_due(self.stop_at) || self.retry.is_some();
        Some(order)
    }

    /// Has the order tried again in a moment, unless it has been waited for long enough.
    pub fn postpone(&mut self, order: &Order, now: Instant) -> bool {
        let later = Order { postponements: order.postponements + 1, ..order.clone() };
        self.postponed = POSTPONEMENTS_MS.get(order.postponements).map(|&ms| (now + Duration::from_millis(ms), later));
        self.postponed.is_some()
    }

    /// After any checkpoint that the job outlives. The program gets a whole interval to itself.
    pub fn restart(&mut self, began: Instant, now: Instant) {
        if self.postponed.is_some() {
            return;
        }
        self.next_periodic = self.interval.map(|interval| now + interval);
        if let Some(Deadline { at, is_measured: false, .. }) = self.deadline {
            let halfway = (at.saturating_duration_since(now) / 2).max(FIRST_RETRY);
            self.next_periodic = earlier(self.next_periodic, now + halfway);
        }
        if self.retry.is_some() || self.stop_at.is_some_and(|time| time <= began) {
            let delay = self.retry.map_or(FIRST_RETRY, |last| (2 * last).min(SLOWEST_RETRY));
            (self.retry, self.stop_at) = (Some(delay), Some(now + delay));
        }
    }
}

fn earlier(time: Option<Instant>, other: Instant) -> Option<Instant> {
    time.into_iter().chain([other]).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn stops(order: Option<Order>) -> Option<bool> {
        order.map(|order| order.stop)
    }

    #[test]
    fn without_triggers_the_thread_never_wakes() {
        let mut schedule = Schedule::new(Instant::now(), None, None);
        assert_eq!((schedule.next_due(), schedule.take_due(Instant::now())), (None, None));
    }

    #[test]
    fn an_interval_counts_from_the_end_of_a_checkpoint() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, Some(Interval::Every(SECOND)), Some(60 * SECOND));
        assert_eq!(stops(schedule.take_due(start + SECOND)), Some(false));
        schedule.restart(start + SECOND, start + 5 * SECOND);
        assert_eq!(schedule.next_due(), Some(start + 6 * SECOND));
        assert_eq!(stops(schedule.take_due(start + 60 * SECOND)), Some(true));
    }

    #[test]
    fn an_automatic_interval_follows_the_dearer_of_the_last_two_checkpoints() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now, Some(Interval::Auto), None);
        assert_eq!(schedule.next_due(), Some(now + SHORTEST_INTERVAL));
        for (lost_ms, length, interval) in
            [(3000, 3, 600), (500, 1, 600), (500, 1, 100), (1, 300, 300), (1, 0, 300), (1, 0, 5)]
        {
            schedule.note_cost(Duration::from_millis(lost_ms), Duration::ZERO, length * SECOND);
            schedule.restart(now, now);
            assert_eq!(schedule.next_due(), Some(now + interval * SECOND));
        }
        schedule.note_failure();
        schedule.restart(now, now);
        assert_eq!(schedule.next_due(), Some(now + 10 * SECOND));
    }

    #[test]
    fn neither_a_stop_nor_one_long_wait_leaves_the_job_unprotected() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now, Some(Interval::Auto), None);
        schedule.begin_after(now, 30 * SECOND);
        assert_eq!(schedule.next_due(), Some(now + LONGEST_FIRST_INTERVAL));
        for (waited, interval) in [(100, 200), (0, 200), (2, 200), (3, 600)] {
            schedule.note_cost((waited + 1) * SECOND, waited * SECOND, (waited + 1) * SECOND);
            schedule.restart(now, now);
            assert_eq!(schedule.next_due(), Some(now + interval * SECOND));
        }
    }

    #[test]
    fn a_failed_checkpoint_does_not_leave_a_deadline_unmeasured() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, None, None);
        schedule.stop_by(start, 100 * SECOND, None);
        schedule.restart(start + 50 * SECOND, start + 60 * SECOND);
        assert_eq!(stops(schedule.take_due(start + 80 * SECOND)), Some(false));
    }

    #[test]
    fn a_failed_stop_is_tried_again_ever_more_slowly() {
        let mut now = Instant::now();
        let mut schedule = Schedule::new(now, None, None);
        schedule.note(Request::Rank { wish: Wish::Stop, after: 0 }, 3, now);
        for delay in [FIRST_RETRY, 2 * FIRST_RETRY, 4 * FIRST_RETRY] {
            assert_eq!(stops(schedule.take_due(now)), Some(true));
            schedule.restart(now, now);
            schedule.note(Request::Rank { wish: Wish::Stop, after: 0 }, 3, now);
            assert_eq!(schedule.next_due(), Some(now + delay));
            now += delay;
        }
    }

    #[test]
    fn a_deadline_allows_for_the_longest_checkpoint() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, None, None);
        schedule.stop_by(start, 100 * SECOND, None);
        assert_eq!(schedule.next_due(), Some(start + 50 * SECOND));
        assert_eq!(stops(schedule.take_due(start + 50 * SECOND)), Some(false));
        for (length, due) in [(5, 90), (1, 90), (20, 60)] {
            schedule.allow_for(length * SECOND);
            schedule.restart(start + 50 * SECOND, start + 55 * SECOND);
            assert_eq!(schedule.next_due(), Some(start + due * SECOND));
        }
        assert_eq!(stops(schedule.take_due(start + 60 * SECOND)), Some(true));
    }

    #[test]
    fn a_slow_checkpoint_leaves_the_program_half_of_the_time() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, None, Some(70 * SECOND));
        schedule.stop_by(start, 100 * SECOND, Some(80 * SECOND));
        assert_eq!(schedule.next_due(), Some(start + 50 * SECOND));
        assert_eq!(stops(schedule.take_due(start + 50 * SECOND)), Some(true));
    }

    #[test]
    fn a_command_is_tried_once() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now, None, None);
        schedule.note(Request::Command { id: "a".into(), stop: true }, 0, now);
        schedule.note(Request::Command { id: "b".into(), stop: false }, 0, now);
        assert_eq!(
            schedule.take_due(now),
            Some(Order { stop: true, commands: vec!["a".into(), "b".into()], postponements: 0 })
        );
        schedule.restart(now, now);
        assert_eq!(schedule.take_due(now + 3600 * SECOND), None);
    }

    #[test]
    fn what_may_pass_is_waited_for_a_few_seconds() {
        let (start, mut now) = (Instant::now(), Instant::now());
        let mut schedule = Schedule::new(now, None, None);
        schedule.note(Request::Command { id: "a".into(), stop: true }, 0, now);
        let mut order = schedule.take_due(now).unwrap();
        while schedule.postpone(&order, now) {
            schedule.restart(now, now);
            assert_eq!(schedule.take_due(now), None);
            now = schedule.next_due().unwrap();
            order = schedule.take_due(now).unwrap();
            assert_eq!((order.stop, &order.commands[..]), (true, &["a".to_owned()][..]));
        }
        assert_eq!(((now - start).as_secs(), schedule.next_due()), (3, None));
    }

    #[test]
    fn ranks_that_ask_together_get_one_checkpoint() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now, None, None);
        schedule.note(Request::Rank { wish: Wish::Checkpoint, after: 4 }, 5, now);
        assert_eq!(schedule.take_due(now), None);
        schedule.note(Request::Rank { wish: Wish::Checkpoint, after: 5 }, 5, now);
        assert_eq!(stops(schedule.take_due(now)), Some(false));
    }
}

//! Interval timers and POSIX timers. Each goes on under its id, with the time that it had left or until its date.

use std::io;

use stillpoint_interpose::clocks::DatedTimers;

use crate::sys;

const INTERVAL_TIMERS: [i32; 3] = [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];
/// A new process's timer ids count up from 0, so reaching one takes as many system calls.
const HIGHEST_TIMER_ID: i32 = 1 << 22;

/// The interval, then the time left, each as seconds and a fraction: both `itimerval` and `itimerspec`.
type Setting = [i64; 4];

#[derive(Debug)]
pub struct Timers {
    interval: [Setting; 3],
    /// By ascending id.
    posix: Vec<PosixTimer>,
    dated: DatedTimers,
}

#[derive(Debug)]
struct PosixTimer {
    id: i32,
    clock: i32,
    event: SignalEvent,
    setting: Setting,
}

/// The kernel's `struct sigevent`.
#[derive(Debug, Default, Clone, Copy)]
#[repr(C)]
struct SignalEvent {
    value: u64,
    signal: i32,
    notify: i32,
    thread: i32,
    padding: [i32; 11],
}

impl Timers {
    pub fn capture() -> io::Result<Self> {
        let mut interval = [Setting::default(); 3];
        for (which, setting) in INTERVAL_TIMERS.into_iter().zip(&mut interval) {
            // SAFETY: `setting` has the layout of the `itimerval` that the kernel writes.
            unsafe { sys::call(libc::SYS_getitimer, [which as usize, setting.as_mut_ptr() as usize]) }?;
            // While its signal is pending, a repeating timer shows no time left. Set like that, it would be off.
            if setting[2..] == [0, 0] {
                setting.copy_within(..2, 2);
            }
        }
        let listing = sys::read_text("/proc/self/timers")?;
        let mut posix = Vec::new();
        for record in listing.split_whitespace().collect::<Vec<_>>().chunks(8) {
            let mut timer = PosixTimer::parse(record).ok_or(io::ErrorKind::InvalidData)?;
            if timer.id > HIGHEST_TIMER_ID {
                return Err(io::Error::other("the program has made too many POSIX timers for one to keep its id"));
            }
            // SAFETY: `setting` has the layout of the `itimerspec` that the kernel writes.
            unsafe { sys::call(libc::SYS_timer_gettime, [timer.id as usize, &raw mut timer.setting as usize]) }?;
            posix.push(timer);
        }
        posix.sort_unstable_by_key(|timer| timer.id);
        Ok(Self { interval, posix, dated: DatedTimers::capture() })
    }

    pub fn restore(&self, new_thread_id: &dyn Fn(i32) -> Option<i32>) -> io::Result<()> {
        for (which, setting) in INTERVAL_TIMERS.into_iter().zip(&self.interval) {
            // SAFETY: `setting` has the layout of the `itimerval` that the kernel reads.
            unsafe { sys::call(libc::SYS_setitimer, [which as usize, setting.as_ptr() as usize]) }?;
        }
        self.posix.iter().try_for_each(|timer| timer.restore(new_thread_id))?;
        self.dated.restore();
        Ok(())
    }
}

impl PosixTimer {
    /// The words of such as `ID: 0 signal: 14/000000000000002a notify: signal/tid.4242 ClockID: 1`.
    fn parse(record: &[&str]) -> Option<Self> {
        let ["ID:", id, "signal:", signal, "notify:", notify, "ClockID:", clock] = *record else { return None };
        let (signal, value) = signal.split_once('/')?;
        let (how, target) = notify.split_once('/')?;
        let mut event = SignalEvent {
            value: u64::from_str_radix(value, 16).ok()?,
            signal: signal.parse().ok()?,
            notify: if how == "none" { libc::SIGEV_NONE } else { libc::SIGEV_SIGNAL },
            ..SignalEvent::default()
        };
        if let Some(thread) = target.strip_prefix("tid.") {
            (event.notify, event.thread) = (libc::SIGEV_THREAD_ID, thread.parse().ok()?);
        }
        Some(Self { id: id.parse().ok()?, clock: clock.parse().ok()?, event, setting: Setting::default() })
    }

    fn restore(&self, new_thread_id: &dyn Fn(i32) -> Option<i32>) -> io::Result<()> {
        let mut event = self.event;
        if event.notify == libc::SIGEV_THREAD_ID {
            // A thread that was not saved was the engine's, and so was its timer.
            let Some(thread) = new_thread_id(event.thread) else { return Ok(()) };
            event.thread = thread;
        }
        let clock = self.new_clock(event.thread, new_thread_id);
        loop {
            let mut id = 0i32;
            // SAFETY: the kernel reads a `sigevent` and writes an int.
            unsafe {
                sys::call(libc::SYS_timer_create, [clock as usize, &raw const event as usize, &raw mut id as usize])
            }?;
            if id == self.id {
                break;
            }
            // SAFETY: the call takes no pointer.
            unsafe { sys::call(libc::SYS_timer_delete, [id as usize]) }?;
            if id > self.id {
                return Err(io::Error::other(format!("the POSIX timer id {} is taken", self.id)));
            }
        }
        // SAFETY: `setting` has the layout of the `itimerspec` that the kernel reads.
        unsafe { sys::call(libc::SYS_timer_settime, [self.id as usize, 0, &raw const self.setting as usize]) }?;
        Ok(())
    }

    /// A negative clock is a CPU clock: `!id << 3`, plus 4 for a thread's, where id 0 is whoever made the timer. Our
    /// wrappers name that thread. If none did, the one that gets the signal stands in.
    fn new_clock(&self, signalled_thread: i32, new_thread_id: &dyn Fn(i32) -> Option<i32>) -> i32 {
        if self.clock >= 0 {
            return self.clock;
        }
        let owner = match (self.clock & 4 != 0, !(self.clock >> 3)) {
            (false, _) => 0,
            (true, 0) if signalled_thread != 0 => signalled_thread,
            (true, thread) => new_thread_id(thread).unwrap_or(sys::process_id()),
        };
        (!owner << 3) | (self.clock & 7)
    }
}

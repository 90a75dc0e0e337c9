//! Freezes a process's threads, and brings them back in a restored process.
//!
//! A frozen thread waits in a signal handler, with all of its state on its own stack, so saving memory saves the thread.
//! None is frozen inside our allocator, the vDSO, a lock function that is halfway through its work, or a call that
//! changes a file.

mod handler;
mod interrupted;
mod libc_ids;
mod parked;
mod pending;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use stillpoint_interpose::ids;
use stillpoint_sys::procfs::Stat;
use stillpoint_undo::record;

pub use self::handler::{enter as enter_handler, take_over as take_over_signal};
use self::interrupted::Sample;
pub use self::parked::forget_freeze;
use self::parked::{Arrivals, Parked};
pub use self::state::KernelState;
pub use crate::arch::frame::Layouts;
use crate::error::{Attempt, Error, Result};
use crate::glibc::Glibc;
use crate::layout::KERNEL_PAGES;
use crate::{allocator, signals, sys};

const FREEZE_SIGNAL: i32 = stillpoint_sys::signals::SIGSETXID;
/// How long to wait for a thread before looking whether it has exited.
const PATIENCE: Duration = Duration::from_millis(1);
/// How long a thread runs on to get out of a place where it cannot be saved.
const STEP: Duration = Duration::from_micros(20);

/// The threads that a restored process has to make, the saving one first.
static SAVED_THREADS: AtomicPtr<Parked> = AtomicPtr::new(std::ptr::null_mut());

/// Dropping it thaws them.
pub struct Threads {
    parked: Vec<&'static Parked>,
    arrivals: Arrivals,
    pause: Option<record::Pause>,
}

impl Threads {
    pub fn freeze(skip: &[i32], is_foreign: fn(usize) -> bool, deadline: Instant) -> Result<Self> {
        loop {
            let stays_inside = || Error::Passing("a thread stays inside a call that changes a file".into());
            let _gate = record::close_gate(deadline).ok_or_else(stays_inside)?;
            let mut threads = Self::freeze_anywhere(skip, is_foreign, deadline)?;
            if record::is_quiet() && handler::blocks_every_handler() {
                threads.pause = Some(record::Pause::begin());
                return Ok(threads);
            }
        }
    }

    fn freeze_anywhere(skip: &[i32], is_foreign: fn(usize) -> bool, deadline: Instant) -> Result<Self> {
        Glibc::get();
        handler::install().to("handle the signal that stops threads")?;
        let arrivals = Arrivals::open().ok_or_else(|| Error::Refused("the threads are frozen already".into()))?;
        let mut threads = Self { parked: Vec::new(), arrivals, pause: None };
        let mut settled: BTreeSet<i32> = skip.iter().copied().chain([sys::thread_id()]).collect();
        // Only a running thread can start another, so a listing with nobody new in it is the last.
        loop {
            let mut running = sys::numbered_entries("/proc/self/task").to("list the threads")?;
            running.retain(|id| !(settled.contains(id) || (*id == sys::process_id() && has_exited(*id))));
            if running.is_empty() {
                return Ok(threads);
            }
            if Instant::now() > deadline && !threads.parked.is_empty() {
                return Err(did_not_stop(&running));
            }
            let newly_parked = threads.parked.len();
            threads.stop(&running, deadline)?;
            let mut must_step = false;
            for thread in threads.parked.split_off(newly_parked) {
                let is_foreign = is_foreign(thread.state.get().dtv);
                if is_foreign || can_be_saved(thread) {
                    settled.insert(thread.id());
                } else {
                    must_step = true;
                }
                if !is_foreign && settled.contains(&thread.id()) {
                    threads.parked.push(thread);
                } else {
                    // SAFETY: it has left the list.
                    unsafe { thread.release(None) };
                }
            }
            if must_step {
                if Instant::now() > deadline {
                    return Err(did_not_stop(&running));
                }
                std::thread::sleep(STEP);
            }
        }
    }

    /// Returns once each of `running` has parked or exited.
    fn stop(&mut self, running: &[i32], deadline: Instant) -> Result<()> {
        let mut awaited: BTreeMap<i32, Option<Sample>> = running.iter().map(|&id| (id, Sample::take(id))).collect();
        let mut unsent = running.to_vec();
        while !awaited.is_empty() {
            // Under the allocator's lock no thread is inside it. One that parks only later may be, and is stepped on.
            let arrived = allocator::while_idle(|| {
                unsent.retain(|&id| handler::ask_to_freeze(id) == Err(Errno::AGAIN));
                self.arrivals.take(PATIENCE)
            });
            let before = awaited.len();
            for thread in arrived {
                match awaited.remove(&thread.id()) {
                    Some(sample) => {
                        thread.sample.set(sample);
                        self.parked.push(thread);
                    }
                    // SAFETY: it is in no list.
                    None => unsafe { thread.release(None) },
                }
            }
            if awaited.len() == before {
                awaited.retain(|&id, _| !has_exited(id));
                if !awaited.is_empty() && Instant::now() > deadline {
                    return Err(did_not_stop(&awaited.into_keys().collect::<Vec<_>>()));
                }
            }
        }
        Ok(())
    }

    pub fn any_inside_libc(&self) -> bool {
        self.parked.iter().any(|thread| !thread.is_in_system_call && Glibc::get().has_code_at(thread.address))
    }

    /// The ids of the frozen threads and of the caller.
    pub fn ids(&self) -> Vec<i32> {
        self.parked.iter().map(|thread| thread.id()).chain([sys::thread_id()]).collect()
    }

    /// Runs `write` on the stack that ends at `stack_end`. Returns `None` after it, and `Some` in a process restored from
    /// the memory that it saved, once all threads exist again. The caller has all signals blocked.
    ///
    /// # Safety
    /// The stack must be unused, aligned and large enough.
    pub unsafe fn suspend(&self, stack_end: usize, write: &mut dyn FnMut()) -> Result<Option<Revived>> {
        let own = Parked::new(0, false, signals::ALL);
        let all: Vec<&Parked> = [&own].into_iter().chain(self.parked.iter().copied()).collect();
        if !all.iter().all(|thread| thread.state.get().is_complete) {
            return Err(Error::Refused("this kernel was built without CONFIG_CHECKPOINT_RESTORE".into()));
        }
        if !all.iter().any(|thread| thread.is_main()) {
            return Err(Error::Refused("the program's main thread has exited".into()));
        }
        for thread in &self.parked {
            thread.pending.take();
            if pending::of_thread(thread.id()) != 0 {
                thread.copy_pending();
            }
        }
        let shared = pending::copy_shared(all.iter().fold(signals::ALL, |blocked, thread| blocked & thread.mask));
        let former_ids: Vec<i32> = all.iter().map(|thread| thread.id()).collect();
        let saved_ids = ids::Saved::capture();
        parked::link(&all);
        SAVED_THREADS.store((&raw const own).cast_mut(), Ordering::Release);

        // SAFETY: the caller's promise.
        if !unsafe { own.context.suspend(Some(stack_end), write) } {
            return Ok(None);
        }
        own.become_saved_thread();
        self.parked.iter().for_each(|thread| thread.wait_until_done());
        let new_ids = former_ids.into_iter().zip(all.iter().map(|thread| thread.id())).collect();
        Ok(Some(Revived { new_ids, saved_ids, shared }))
    }

    /// Call once the process's signal handlers are back.
    pub fn finish_restore(&self, revived: &Revived, layouts: Layouts) -> Result<()> {
        handler::install().to("handle the signal that stops threads")?;
        self.parked.iter().for_each(|thread| thread.restored.set(Some(layouts)));
        for info in &revived.shared {
            signals::send_to_process(&info.pinned()).to("queue a pending signal again")?;
        }
        revived.saved_ids.resume(revived.new_ids.iter().map(|(&before, &now)| (before, now)));
        // SAFETY: they are frozen while `self` lives.
        unsafe { libc_ids::replace(&revived.new_ids) };
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.pause = None;
        let main = self.parked.iter().position(|thread| thread.is_main()).map(|index| self.parked.swap_remove(index));
        // SAFETY: the list ends with `self`.
        unsafe {
            match main {
                Some(main) => main.release(parked::link(&self.parked)),
                None => self.parked.iter().for_each(|thread| thread.release(None)),
            }
        }
    }
}

/// The threads of a restored process.
pub struct Revived {
    new_ids: BTreeMap<i32, i32>,
    saved_ids: ids::Saved,
    shared: Vec<signals::Info>,
}

impl Revived {
    pub fn new_id(&self, saved: i32) -> Option<i32> {
        self.new_ids.get(&saved).copied()
    }
}

/// Makes the saved threads, and turns the caller into the one that had the id `main`.
///
/// # Safety
/// The caller must be the only thread of a freshly restored process.
pub unsafe fn revive(main: i32) -> ! {
    let first = SAVED_THREADS.load(Ordering::Acquire);
    // SAFETY: the records are in the restored memory, and nobody runs on their stacks. The saving thread is first, and
    // changes no link before all the others, the caller included, have reported back.
    unsafe {
        parked::list(first).skip(1).for_each(Parked::expect_back);
        let main = parked::list(first).find(|thread| thread.id() == main).map(std::ptr::from_ref);
        for thread in parked::list(first).filter(|&thread| Some(std::ptr::from_ref(thread)) != main) {
            if !thread.context.enter_in_new_thread(thread.state.get().thread_pointer) {
                give_up("the kernel refused to start one of its threads");
            }
        }
        match main {
            Some(main) => (*main).context.enter(),
            None => give_up("its main thread was not saved"),
        }
    }
}

/// For a restored process that is not whole enough to report an error in any other way.
pub fn give_up(reason: &str) -> ! {
    for part in ["stillpoint: cannot restore the process: ", reason, "\n"] {
        // SAFETY: the kernel reads the string.
        let _ = unsafe { sys::call(libc::SYS_write, [2, part.as_ptr() as usize, part.len()]) };
    }
    // SAFETY: it runs nothing more.
    unsafe { libc::_exit(1) }
}

fn can_be_saved(thread: &Parked) -> bool {
    let (glibc, at) = (Glibc::get(), &thread.address);
    !(glibc.vdso.contains(at)
        || KERNEL_PAGES.contains(at)
        || glibc.register_rooms.iter().any(|room| room.code.contains(at))
        || (glibc.code_with_ids.iter().any(|code| code.contains(at)) && !thread.is_in_system_call))
}

/// A main thread that has exited stays listed, as a zombie.
fn has_exited(thread: i32) -> bool {
    match sys::read(format!("/proc/self/task/{thread}/stat")) {
        Ok(stat) => matches!(Stat::parse(&stat).and_then(|stat| stat.field(3)), None | Some('Z' | 'X')),
        Err(error) => matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
    }
}

fn did_not_stop(threads: &[i32]) -> Error {
    let describe = |id: &i32| {
        format!("{id} ({})", sys::read_text(format!("/proc/self/task/{id}/comm")).unwrap_or_default().trim_end())
    };
    let names: Vec<String> = threads.iter().take(8).map(describe).collect();
    Error::Refused(format!(
        "thread {} did not stop in time: it is stuck in the kernel, or blocks signal {FREEZE_SIGNAL}",
        names.join(", ")
    ))
}

//! The gate that every MPI call passes, and that gives MPI's state one user at a time.
//!
//! Invariant: whoever touches a descriptor or the engine is inside the gate. That is one program thread (the standard
//! says so below `MPI_THREAD_MULTIPLE`, and a lock does at that level), or the checkpoint thread once it has closed
//! the gate and seen it empty. Passing costs two stores and a load; the closer pays for the order with `membarrier`.

pub mod thread;

use crate::gate::thread::Thread;
use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use rustix::thread::futex;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence, fence};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Any bit sends a call down the slow path. Until the thread level is known, any thread may call at any time.
static ATTENTION: AtomicU32 = AtomicU32::new(MANY_THREADS);
const CLOSED: u32 = 1;
const MANY_THREADS: u32 = 2;
const HAS_POSTPONED: u32 = 4;
/// Deeper than any wrapper, so that nothing that the closer calls waits for the gate to open.
const CLOSER_DEPTH: u32 = 1 << 16;

static LOCK: RawMutex = RawMutex::INIT;
/// Threads that are waiting for `LOCK`.
static CONTENDERS: AtomicU32 = AtomicU32::new(0);
static THREADS: Mutex<Vec<Gated<&'static Thread>>> = Mutex::new(Vec::new());
/// Threads that are joining or leaving `THREADS`, and so must not be frozen.
static ARRIVING: AtomicU32 = AtomicU32::new(0);
/// The program's code that the closer came upon, and left for one of the program's threads.
static POSTPONED: Gated<RefCell<Vec<ProgramCode>>> = Gated(RefCell::new(Vec::new()));

type ProgramCode = Box<dyn FnOnce()>;

/// State that is touched only inside the gate.
pub struct Gated<T>(pub T);

// SAFETY: the module's invariant gives the value one user at a time, and the gate orders them.
unsafe impl<T> Sync for Gated<T> {}
// SAFETY: as for `Sync`.
unsafe impl<T> Send for Gated<T> {}

impl<T> Deref for Gated<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// The usual case: a known thread, in no other call, with no checkpoint and no lock. `leave_after` must follow.
#[inline(always)]
pub fn try_pass() -> Option<&'static Thread> {
    let thread = Thread::if_attached().filter(|thread| thread.depth.load(Relaxed) == 0)?;
    thread.depth.store(1, Relaxed);
    compiler_fence(SeqCst);
    if needs_attention() { leave_after(thread, None) } else { Some(thread) }
}

#[inline(always)]
pub fn leave_after<R>(thread: &Thread, result: R) -> R {
    thread.depth.store(0, Release);
    result
}

/// Runs `work` inside the gate. `on_arrival` runs first, outside it, in a thread's first call.
#[inline(always)]
pub fn pass<R>(on_arrival: fn(), work: impl FnOnce(&'static Thread) -> R) -> R {
    let thread = Thread::if_attached().unwrap_or_else(|| arrive(on_arrival));
    let depth = thread.depth.load(Relaxed);
    thread.depth.store(depth + 1, Relaxed);
    compiler_fence(SeqCst);
    let locked = needs_attention() && begin_call(thread);
    let result = work(thread);
    if locked {
        unlock(thread);
    }
    thread.depth.store(depth, Release);
    result
}

#[inline(always)]
pub fn needs_attention() -> bool {
    ATTENTION.load(Acquire) != 0
}

/// Takes the lock if there is one to take. Returns whether it took it.
#[cold]
fn begin_call(thread: &Thread) -> bool {
    wait_out_checkpoint(thread);
    let must_lock = ATTENTION.load(Relaxed) & MANY_THREADS != 0 && !thread.holds_lock.get();
    if must_lock {
        lock(thread);
    }
    if ATTENTION.load(Relaxed) & HAS_POSTPONED != 0 && thread.depth.load(Relaxed) == 1 {
        run_postponed();
    }
    must_lock
}

fn wait_out_checkpoint(thread: &Thread) {
    // A nested call comes from a reduction's callback, inside the engine, where no checkpoint can be taken.
    while ATTENTION.load(SeqCst) & CLOSED != 0 && thread.depth.load(Relaxed) == 1 {
        thread.depth.store(0, Release);
        await_opening();
        thread.depth.store(1, Relaxed);
        fence(SeqCst);
    }
}

fn await_opening() {
    while let attention = ATTENTION.load(SeqCst)
        && attention & CLOSED != 0
    {
        let _woken_or_changed = futex::wait(&ATTENTION, futex::Flags::PRIVATE, attention, None);
    }
}

fn lock(thread: &Thread) {
    if !LOCK.try_lock() {
        CONTENDERS.fetch_add(1, Relaxed);
        LOCK.lock();
        CONTENDERS.fetch_sub(1, Relaxed);
    }
    thread.holds_lock.set(true);
}

fn unlock(thread: &Thread) {
    if thread.holds_lock.replace(false) {
        // SAFETY: the flag was set, so this thread holds the lock.
        unsafe { LOCK.unlock() };
    }
}

/// Lets other threads in while `call` blocks in the engine. It must touch no descriptor but to read handles.
#[inline(always)]
pub fn unlocked<R>(call: impl FnOnce() -> R) -> R {
    #[cold]
    fn set_lock(is_held: bool) {
        if is_held { lock(Thread::current()) } else { unlock(Thread::current()) }
    }
    let locked = Thread::current().holds_lock.get();
    if locked {
        set_lock(false);
    }
    let result = call();
    if locked {
        set_lock(true);
    }
    result
}

/// Runs the program's own code from within a wrapper. A checkpoint and a resume can happen meanwhile, so the caller
/// must hold no borrow and no engine handle across it.
pub fn outside<R>(work: impl FnOnce() -> R) -> R {
    let thread = Thread::current();
    if thread.depth.load(Relaxed) != 1 {
        return work();
    }
    let locked = thread.holds_lock.get();
    unlock(thread);
    thread.depth.store(0, Release);
    let result = work();
    thread.depth.store(1, Relaxed);
    fence(SeqCst);
    wait_out_checkpoint(thread);
    if locked {
        lock(thread);
    }
    result
}

/// For the calls that the standard lets any thread make, whatever the thread level.
pub fn exclusively<R>(work: impl FnOnce() -> R) -> R {
    let thread = Thread::current();
    if thread.holds_lock.get() {
        return work();
    }
    lock(thread);
    let result = work();
    unlock(thread);
    result
}

/// Runs the program's `code` now, or if this is the closer, at the start of the program's next call. It may need
/// anything that a frozen thread holds.
pub fn on_program_thread(code: impl FnOnce() + 'static) {
    if is_closer() {
        POSTPONED.borrow_mut().push(Box::new(code));
        ATTENTION.fetch_or(HAS_POSTPONED, SeqCst);
    } else {
        code();
    }
}

pub fn run_postponed() {
    let take_all = || {
        ATTENTION.fetch_and(!HAS_POSTPONED, SeqCst);
        POSTPONED.take()
    };
    exclusively(take_all).into_iter().for_each(outside);
}

/// The pause between two polls of a wait. The same rules hold across it as across `outside`.
#[derive(Default)]
pub struct Backoff {
    polls: u32,
}

impl Backoff {
    /// Past this many polls a peer is probably waiting for this very core.
    pub const EAGER_POLLS: u32 = 200;

    /// For a wait that is known to be long.
    pub fn long() -> Self {
        Self { polls: Self::EAGER_POLLS }
    }

    fn is_long(&self) -> bool {
        self.polls >= Self::EAGER_POLLS
    }

    pub fn pause(&mut self) {
        self.polls = self.polls.saturating_add(1);
        if self.is_long() || CONTENDERS.load(Relaxed) != 0 {
            outside(std::thread::yield_now);
        } else if ATTENTION.load(Relaxed) & CLOSED != 0 {
            outside(|| ());
        }
    }
}

/// From now on calls take turns under a lock.
pub fn admit_many_threads() {
    ATTENTION.fetch_or(MANY_THREADS, SeqCst);
}

/// For the thread that starts MPI at a level at which the program keeps its threads apart.
pub fn admit_one_thread() {
    ATTENTION.fetch_and(!MANY_THREADS, SeqCst);
}

#[cold]
fn arrive(on_arrival: fn()) -> &'static Thread {
    static DEPARTURE: OnceLock<libc::pthread_key_t> = OnceLock::new();
    let thread = change_threads(|threads| {
        let thread = Thread::attach();
        threads.push(Gated(thread));
        on_arrival();
        // A pthread key, because Rust's destructors also run for the main thread, before `atexit` handlers call MPI.
        let key = DEPARTURE.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is a valid place, and `depart` has the destructor's signature.
            assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(depart)) }, 0, "no pthread key is left");
            key
        });
        // SAFETY: the key is live, and the value is only tested for null.
        unsafe { libc::pthread_setspecific(*key, std::ptr::dangling()) };
        thread
    });
    fence(SeqCst);
    thread
}

extern "C" fn depart(_: *mut libc::c_void) {
    change_threads(|threads| {
        threads.retain(|thread| !std::ptr::eq(thread.0, Thread::current()));
        // SAFETY: the thread is in no wrapper, and `THREADS` no longer refers to its state.
        unsafe { Thread::detach() };
    });
}

fn change_threads<R>(change: impl FnOnce(&mut Vec<Gated<&'static Thread>>) -> R) -> R {
    ARRIVING.fetch_add(1, SeqCst);
    while ATTENTION.load(SeqCst) & CLOSED != 0 {
        ARRIVING.fetch_sub(1, SeqCst);
        await_opening();
        ARRIVING.fetch_add(1, SeqCst);
    }
    let result = change(&mut THREADS.lock().unwrap_or_else(PoisonError::into_inner));
    ARRIVING.fetch_sub(1, SeqCst);
    result
}

/// Every thread that has called MPI and not ended. The list holds still while the gate is closed.
pub fn threads() -> Vec<&'static Thread> {
    THREADS.lock().unwrap_or_else(PoisonError::into_inner).iter().map(|thread| thread.0).collect()
}

/// Keeps the program's threads out, and waits until none is inside. Returns false, with the gate open, if one stays.
pub fn close(deadline: Instant) -> bool {
    let closer = Thread::if_attached().unwrap_or_else(|| arrive(|| ()));
    ATTENTION.fetch_or(CLOSED, SeqCst);
    stillpoint_coordinator::membarrier();
    let is_outside = |thread: &Thread| thread.depth.load(Acquire) == 0;
    while ARRIVING.load(SeqCst) != 0 || !threads().into_iter().all(is_outside) {
        if Instant::now() > deadline {
            open();
            return false;
        }
        std::thread::sleep(Duration::from_micros(20));
    }
    closer.depth.store(CLOSER_DEPTH, Relaxed);
    stillpoint_engine::flush_program_at_exit(false);
    true
}

/// Whether the calling thread is the one that has closed the gate.
pub fn is_closer() -> bool {
    Thread::if_attached().is_some_and(|thread| thread.depth.load(Relaxed) >= CLOSER_DEPTH)
}

pub fn open() {
    stillpoint_engine::flush_program_at_exit(true);
    Thread::current().depth.store(0, Relaxed);
    ATTENTION.fetch_and(!CLOSED, SeqCst);
    let _woken = futex::wake(&ATTENTION, futex::Flags::PRIVATE, i32::MAX as u32);
}

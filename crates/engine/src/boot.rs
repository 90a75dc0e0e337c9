//! Boots an engine and chooses its crossing.
//!
//! Only the first boot of a job calls into the program's libc. Later ones run while the program's threads are
//! frozen, perhaps with its locks held.

use crate::arch::static_tls;
use crate::loan::Loan;
use crate::{Crossing, Error, call_back, elf, environment, footprint, running, signals, start, tls_reserve};
use rustix::mm::MapFlags;
use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use stillpoint_engine_host::libc_build::BuildId;
use stillpoint_engine_host::raw;
use stillpoint_engine_host::{HANDOFF, Handoff, Host, PAGE, Record, Request};
use stillpoint_sys::signals::{Action, SIGSETXID};

/// The versions of glibc on which the suite has passed with the shared crossing. See `docs/testing.md`.
const SHARED_IS_TESTED_ON: &[&CStr] = &[c"2.28", c"2.31", c"2.34", c"2.36", c"2.39", c"2.41"];

/// For the shared crossing, every engine thread's TLS is padded to the size of the program's, and cleared.
const MOST_PADDING: usize = 1 << 20;

pub struct Boot<'a> {
    /// The bytes of the executable `stillpoint-engine-host`.
    pub host_program: &'a [u8],
    /// Names or paths of the MPI library. The first that loads wins.
    pub libraries: &'a [CString],
    pub environment: &'a [CString],
}

/// Starts an engine and loads the MPI library into it, without initialising that.
///
/// The arena must be empty, as it is at the first launch and after a restore.
pub fn boot(boot: &Boot) -> Result<(), Error> {
    let program_libc = ProgramLibc::get();
    let requested = environment::requested_crossing(boot.environment)?;
    // A progress thread's callbacks use a program thread's storage, whose DTV the shared crossing keeps swapping.
    let has_progress_thread = environment::has_progress_thread(boot.environment);
    let may_share = program_libc.is_tested && !has_progress_thread && static_tls::record_offset() <= MOST_PADDING;
    let wants_shared = requested.map_or(may_share, |crossing| crossing == Crossing::Shared);

    let descriptors = footprint::open_descriptors();
    let host = start_and_wait(boot, if wants_shared { static_tls::record_offset() } else { size_of::<Record>() })?;

    let obstacle = obstacle_to_sharing(program_libc, &host);
    if let (Some(Crossing::Shared), Some(obstacle)) = (requested, obstacle) {
        return Err(Error::CannotShare(obstacle));
    }
    if wants_shared && obstacle.is_none() {
        running::choose(Crossing::Shared);
        // SAFETY: the host has answered, and nothing has crossed yet.
        unsafe { (*HANDOFF).request.around_load = Some(tls_reserve::around_load) };
    } else {
        running::choose(Crossing::Switched);
    }
    signals::wrap_installed_handlers();
    running::set_booted(true);
    footprint::adopt_all_but(descriptors);
    Ok(())
}

fn start_and_wait(boot: &Boot, record_offset: usize) -> Result<Host, Error> {
    const { assert!(size_of::<Handoff>() <= PAGE) };
    elf::map_zeros(HANDOFF as usize, PAGE, MapFlags::empty())?;
    running::set_booted(false);
    Loan::all().for_each(Loan::forget_lender);
    tls_reserve::forget_loads();
    // SAFETY: the page was just mapped, and zeros are valid for the other fields.
    unsafe { (&raw mut (*HANDOFF).request).write(Request { record_offset, flush_program, around_load: None }) };

    // The engine's libc replaces this handler when it makes its first thread.
    let setxid = Action::of(SIGSETXID);
    let arguments: Vec<&CStr> =
        [c"stillpoint-engine"].into_iter().chain(boot.libraries.iter().map(|name| &**name)).collect();
    start::start_host(boot.host_program, record_offset, &arguments, &environment::for_engine(boot.environment))?;
    // SAFETY: the host writes its answer before it sets `answered`, and not after. The handler was there before.
    let (host, failure) = unsafe {
        raw::wait_for(&(*HANDOFF).answered);
        let _ = setxid.install(SIGSETXID);
        ((*HANDOFF).host, &(*HANDOFF).failure)
    };
    host.ok_or_else(|| Error::Library(CStr::from_bytes_until_nul(failure).unwrap_or_default().to_string_lossy().into()))
}

fn obstacle_to_sharing(program_libc: &ProgramLibc, host: &Host) -> Option<&'static str> {
    if !program_libc.build.is_same_build(&host.libc_build) {
        Some("the program runs on another build of glibc than the one that is installed")
    } else if !tls_reserve::fits(host.static_tls_size) {
        Some("the engine's static thread-local storage is too large for it")
    } else {
        None
    }
}

/// A restored program keeps the libc that it started with.
struct ProgramLibc {
    build: BuildId,
    is_tested: bool,
}

impl ProgramLibc {
    fn get() -> &'static Self {
        static KNOWN: OnceLock<ProgramLibc> = OnceLock::new();
        KNOWN.get_or_init(|| {
            // SAFETY: the version is a static string.
            let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
            Self { build: BuildId::of_own_libc(), is_tested: SHARED_IS_TESTED_ON.contains(&version) }
        })
    }
}

static FLUSHES_PROGRAM: AtomicBool = AtomicBool::new(true);

/// Turn it off while the program is frozen: a stream may be locked, or have functions of the program's.
pub fn flush_program_at_exit(flushes: bool) {
    FLUSHES_PROGRAM.store(flushes, Ordering::Relaxed);
}

/// Called by the engine's `exit`.
extern "C" fn flush_program() {
    unsafe extern "C" {
        /// In glibc this closes nothing. It is the step of `exit` that flushes every stream.
        fn fcloseall() -> libc::c_int;
    }
    if FLUSHES_PROGRAM.load(Ordering::Relaxed) {
        // SAFETY: the process is ending.
        call_back(|| unsafe { fcloseall() });
    }
}

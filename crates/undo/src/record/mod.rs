//! The side of the log that runs in the program's processes, before each call that changes a file.
//!
//! A record and its change lie in one [`Section`], and no process is frozen while it is in one. So both fall in the same
//! interval. Nothing here fails the program's call: what cannot be recorded is marked in the log.

mod allowance;
mod apart;
mod checkpoint;
mod contents;
mod creations;
mod guards;
mod holds;
pub(crate) mod marks;
mod readings;
mod recent;
mod recorder;
mod renames;
mod resolve;
mod section;
mod state;
mod survey;

use std::ffi::{CStr, CString, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

pub use self::checkpoint::{Held, Unsynced, carry_over, temporary_paths};
pub use self::guards::{before_writing, is_stream, note_stream, with_unseen_writes};
pub use self::readings::note_reading;
pub use self::recent::forget_paths;
pub use self::section::{Pause, Section, close_gate, is_quiet};
pub use self::state::{bequest, config, configure, exempt_this_thread, inherit};
use crate::{Fence, Log, Relocation, Time};

/// All that a process needs in order to record. It goes to its children.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// The job's own folder in the checkpoint directory.
    pub job: OsString,
    pub interval: u64,
    pub rank: u32,
    pub fence: Fence,
    pub relocation: Relocation,
    /// A larger file is kept block by block, where its writes can be seen.
    pub largest_copy: u64,
    /// The bytes that a rank may add to one interval.
    pub allowance: u64,
    /// When the job first started.
    pub began: Time,
    pub guards: Vec<guards::Guard>,
}

impl Config {
    pub fn log(&self) -> Log {
        Log::of(self.job.as_ref())
    }
}

/// What a call may do to the file that is at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// It adds to it, or changes its mode.
    None,
    /// It overwrites it, through calls that [`before_writing`] hears of.
    Seen,
    /// It cuts it, or overwrites it unseen.
    Unseen,
    /// It takes its name.
    Removal,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub harm: Harm,
    pub follows: bool,
    pub creates: Creates,
    /// Whether the program gets a descriptor.
    pub opens: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creates {
    Never,
    IfMissing,
    /// It fails if something is there.
    Always,
}

impl Change {
    pub const CREATION: Self = Self { harm: Harm::None, follows: false, creates: Creates::Always, opens: false };
    pub const REMOVAL: Self = Self { harm: Harm::Removal, creates: Creates::Never, ..Self::CREATION };
    pub const MODE: Self = Self { follows: true, creates: Creates::Never, ..Self::CREATION };
    pub const CUT: Self = Self { harm: Harm::Unseen, ..Self::MODE };

    /// `None` if these flags of `open` change nothing. libc's streams write past every wrapper.
    #[inline]
    pub fn of_open(flags: i32, is_stream: bool) -> Option<Self> {
        let has = |flag| flags & flag == flag;
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY;
        if !(writes || has(libc::O_CREAT) || has(libc::O_TRUNC)) || has(libc::O_PATH) || has(libc::O_TMPFILE) {
            return None;
        }
        let creates = match has(libc::O_CREAT) {
            true if has(libc::O_EXCL) => Creates::Always,
            true => Creates::IfMissing,
            false => Creates::Never,
        };
        let harm = match has(libc::O_TRUNC) {
            true => Harm::Unseen,
            false if !writes || has(libc::O_APPEND) => Harm::None,
            false if is_stream => Harm::Unseen,
            false => Harm::Seen,
        };
        Some(Self { harm, follows: !has(libc::O_NOFOLLOW) && creates != Creates::Always, creates, opens: true })
    }
}

/// A path as a call gives it: relative to a descriptor, or to `AT_FDCWD`. An empty one is the descriptor's own.
pub type At<'a> = (RawFd, &'a CStr);

/// Where a path leads, if that is into a folder from which the job's was copied.
#[inline]
pub fn redirect<'a>(at: impl FnOnce() -> Option<At<'a>>, follows: bool) -> Option<CString> {
    let (relocation, at) = (state::relocation()?, at()?);
    let given = resolve::path_of(at.1);
    let changed = relocation.changed(given).or_else(|| relocation.changed(&resolve::fully(at, follows)?))?;
    CString::new(changed.into_os_string().into_vec()).ok()
}

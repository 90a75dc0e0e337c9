//! Process and thread ids as the program knows them, which a resume does not change.

mod executable;
#[cfg(feature = "exports")]
pub(crate) mod exports;
pub(crate) mod guarded;
mod paths;
#[cfg(any(feature = "exports", test))]
#[cfg_attr(not(feature = "exports"), expect(dead_code, reason = "only its translation is tested here"))]
mod records;
mod senders;
pub(crate) mod table;

use serde::{Deserialize, Serialize};

pub use self::executable::SIGNPOST;
#[cfg(feature = "exports")]
pub(crate) use self::exports::system_call;
pub use self::guarded::{call_in_launch, restart_point};
pub use self::paths::with_real_path;
pub use self::senders::{pin_sender, show_sender};
use self::table::Ids;
use crate::raw;

/// A process, thread, process group or session, over one resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    /// As the program knows it.
    pub seen: i32,
    /// The kernel's id at the checkpoint.
    pub before: i32,
    /// The kernel's id now; `None` if it is not on this host.
    pub now: Option<i32>,
}

pub(crate) fn on_load() {
    executable::settle_origin();
}

/// The id by which the program knows what the kernel calls `real`.
#[inline]
pub fn seen(real: i32) -> i32 {
    Ids::current().seen(real)
}

/// The kernel's id of what the program knows as `seen`. For one that is not on this host, an id that nothing can have.
#[inline]
pub fn real(seen: i32) -> i32 {
    Ids::current().real(seen)
}

/// The kernel's answer to a call that asks for one of the caller's ids.
#[inline]
pub(crate) fn own(call: i64) -> i32 {
    // SAFETY: these calls take no pointer.
    unsafe { raw::call(call, []) as i32 }
}

/// What a restored process needs to know of the saved one.
pub struct Saved {
    kin: [i32; 4],
}

impl Saved {
    pub fn capture() -> Self {
        executable::remember();
        Self { kin: Self::kin() }
    }

    fn kin() -> [i32; 4] {
        [libc::SYS_getpid, libc::SYS_getppid, libc::SYS_getpgid, libc::SYS_getsid].map(own)
    }

    /// In the restored process, while it is still frozen. `threads` are the kernel's ids before and now.
    pub fn resume(&self, threads: impl Iterator<Item = (i32, i32)>) {
        let ids = Ids::current();
        let mut kin = self.kin.into_iter().zip(Self::kin());
        // What lies outside the PID namespace has the id 0.
        let pairs = kin.next().into_iter().chain(threads).chain(kin).filter(|&(before, now)| before > 0 && now > 0);
        let identity = |(before, now)| Identity { seen: ids.seen(before), before, now: Some(now) };
        ids.succeed(&Vec::from_iter(pairs.map(identity)));
        executable::find_again();
    }
}

/// In a restored process that is still frozen: itself, its threads, its parent, its group and its session. Call it
/// before [`learn`].
pub fn identities() -> Vec<Identity> {
    Ids::current().known().copied().collect()
}

/// Once, in a restored process that is still frozen: adds its relatives and the other ranks. Of two with the same `seen`,
/// the one that was known first counts.
pub fn learn(others: &[Identity]) {
    Ids::current().extend(others);
}

/// In a program that a resumed process has executed. Ignores what is no table.
pub fn inherit(bequest: &[u8]) {
    str::from_utf8(bequest).ok().and_then(Ids::inherit);
}

/// Runs `create`, which returns the kernel's id of a new child, 0 in that child, or -1. Returns the id that the
/// program is to see, even if the process is saved and resumed meanwhile.
pub fn of_new_child(create: impl FnOnce() -> i32) -> i32 {
    let before = Ids::current();
    child_since(before, create())
}

fn child_since(before: Ids, child: i32) -> i32 {
    if child <= 0 {
        return child;
    }
    let seen = before.seen(child);
    if before.is_current() {
        return seen;
    }
    raw::undisturbed(|| {
        let now = Ids::current();
        let was_born_now = is_child(child) && !now.known().any(|it| it.now == Some(child));
        let mut resumes = now.history().take_while(|ids| ids.launch() != before.launch());
        let restored = resumes.find_map(|ids| ids.known().find(|it| it.before == child));
        restored.filter(|_| !was_born_now).map_or_else(|| now.seen(child), |it| it.seen)
    })
}

fn is_child(id: i32) -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: it takes no pointer, and leaves the child's status.
    unsafe { raw::call(libc::SYS_waitid, [libc::P_PID as usize, id as usize, 0, options as usize]) == 0 }
}

/// Makes `call` again if it has failed, and a resume may have fallen between its translation of an id and its use.
#[inline(always)]
pub fn again_if_resumed<T>(mut call: impl FnMut() -> T, has_failed: impl Fn(&T) -> bool) -> T {
    loop {
        let ids = Ids::current();
        let result = call();
        if ids.is_current() || !has_failed(&result) {
            return result;
        }
    }
}

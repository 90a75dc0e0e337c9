//! Resource limits. One that the program changed is set again, and a soft one that it may have relied on is not left
//! lower than it was. Both go as far as the new hard limit allows.

use std::io;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const UNLIMITED: u64 = u64::MAX;

/// What becomes of an inherited soft limit under a launcher that has a lower one.
#[derive(Clone, Copy, PartialEq)]
enum IfLower {
    Raise,
    /// The kernel sizes it by the host's memory, so a lower one is no news.
    RaiseInSilence,
    /// It is how a launch asks for a signal, or for no core file.
    Follow,
}

const RESOURCES: [(Resource, &str, IfLower); 16] = [
    (Resource::As, "address space (ulimit -v)", IfLower::Raise),
    (Resource::Core, "core files (ulimit -c)", IfLower::Follow),
    (Resource::Cpu, "CPU time (ulimit -t)", IfLower::Follow),
    (Resource::Data, "data (ulimit -d)", IfLower::Raise),
    (Resource::Fsize, "the size of files (ulimit -f)", IfLower::Raise),
    (Resource::Locks, "file locks (ulimit -x)", IfLower::RaiseInSilence),
    (Resource::Memlock, "locked memory (ulimit -l)", IfLower::Raise),
    (Resource::Msgqueue, "message queues (ulimit -q)", IfLower::Raise),
    (Resource::Nice, "the nice value (ulimit -e)", IfLower::Raise),
    (Resource::Nofile, "open files (ulimit -n)", IfLower::Raise),
    (Resource::Nproc, "processes (ulimit -u)", IfLower::RaiseInSilence),
    (Resource::Rss, "resident memory (ulimit -m)", IfLower::Follow),
    (Resource::Rtprio, "real-time priority (ulimit -r)", IfLower::Raise),
    (Resource::Rttime, "real-time CPU time (ulimit -R)", IfLower::Raise),
    (Resource::Sigpending, "pending signals (ulimit -i)", IfLower::RaiseInSilence),
    (Resource::Stack, "the stack (ulimit -s)", IfLower::Raise),
];

/// Each as soft and hard.
type PerLimit<T> = [[T; 2]; RESOURCES.len()];

/// The limits as the program found them in this launch, and which it changed in earlier ones.
static INHERITED: Mutex<Option<Limits>> = Mutex::new(None);

pub fn note_inherited() {
    remember(Default::default());
}

fn remember(changed: PerLimit<bool>) {
    *INHERITED.lock().unwrap_or_else(PoisonError::into_inner) = Some(Limits { values: current(), changed });
}

fn current() -> PerLimit<u64> {
    let limits = RESOURCES.map(|(resource, ..)| getrlimit(resource));
    limits.map(|limit| [limit.current, limit.maximum].map(|value| value.unwrap_or(UNLIMITED)))
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    values: PerLimit<u64>,
    changed: PerLimit<bool>,
}

impl Limits {
    pub fn capture() -> Self {
        let values = current();
        let unchanged = Self { values, changed: Default::default() };
        let inherited = INHERITED.lock().unwrap_or_else(PoisonError::into_inner).unwrap_or(unchanged);
        let differs =
            |at: usize, end: usize| inherited.changed[at][end] || values[at][end] != inherited.values[at][end];
        Self { values, changed: std::array::from_fn(|at| [0, 1].map(|end| differs(at, end))) }
    }

    /// Returns warnings.
    pub fn restore(&self) -> io::Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (index, [new_soft, new_hard]) in current().into_iter().enumerate() {
            let (resource, name, if_lower) = RESOURCES[index];
            let ([soft, hard], [is_own_soft, is_own_hard]) = (self.values[index], self.changed[index]);
            let hard = if is_own_hard { hard.min(new_hard) } else { new_hard };
            let wanted = match if_lower {
                _ if is_own_soft => soft,
                IfLower::Follow => new_soft,
                IfLower::Raise | IfLower::RaiseInSilence => soft.max(new_soft),
            };
            if soft > hard && (is_own_soft || if_lower == IfLower::Raise) {
                let [soft, hard] =
                    [soft, hard].map(|it| if it == UNLIMITED { "unlimited".into() } else { it.to_string() });
                warnings
                    .push(format!("the limit on {name} was {soft}, and this launch's hard limit allows only {hard}"));
            }
            let [current, maximum] = [wanted.min(hard), hard].map(|it| Some(it).filter(|&it| it != UNLIMITED));
            if [wanted.min(hard), hard] != [new_soft, new_hard] {
                setrlimit(resource, Rlimit { current, maximum })?;
            }
        }
        remember(self.changed);
        Ok(warnings)
    }
}

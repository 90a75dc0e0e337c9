//! Resource limits. A soft limit that the program changed is set again, as far as the new hard limit allows.

use std::io;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const RESOURCES: [Resource; 11] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Memlock,
    Resource::Msgqueue,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Sigpending,
    Resource::Stack,
];

type SoftLimits = [Option<u64>; RESOURCES.len()];

/// For each resource, the launcher's soft limit and whether the program has ever had another.
static INHERITED: Mutex<Option<(SoftLimits, [bool; RESOURCES.len()])>> = Mutex::new(None);

fn soft_limits() -> SoftLimits {
    RESOURCES.map(|resource| getrlimit(resource).current)
}

/// Call before the program runs.
pub fn note_inherited() {
    *INHERITED.lock().unwrap_or_else(PoisonError::into_inner) = Some((soft_limits(), Default::default()));
}

#[derive(Debug)]
pub struct Limits {
    soft: SoftLimits,
    changed: [bool; RESOURCES.len()],
}

impl Limits {
    pub fn capture() -> Self {
        let soft = soft_limits();
        let (inherited, changed) =
            INHERITED.lock().unwrap_or_else(PoisonError::into_inner).unwrap_or((soft, Default::default()));
        Self { soft, changed: std::array::from_fn(|index| changed[index] || soft[index] != inherited[index]) }
    }

    pub fn restore(&self) -> io::Result<()> {
        *INHERITED.lock().unwrap_or_else(PoisonError::into_inner) = Some((soft_limits(), self.changed));
        for (index, resource) in RESOURCES.into_iter().enumerate().filter(|(index, _)| self.changed[*index]) {
            let maximum = getrlimit(resource).maximum;
            // `None` is no limit.
            let current = [self.soft[index], maximum].into_iter().flatten().min();
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }
}

//! The environment that an executed program gets in place of its caller's.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use super::entries::{Entries, PRELOAD, Strings, value_of};
use super::program::{self, Kind, Obstacle};
use super::{CHILDRENS_LIBRARY, IS_PAST_MPI_INIT, LAUNCH, LAUNCHED_RUNTIME, MARKER, RUNTIME, carrier};
use crate::text::{Writer, on_stack};

/// What is done to a caller's environment.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Nothing,
    AddLibrary,
    /// Copies of the environment name the runtime, of which the program's loader would complain.
    RemoveRuntime,
}

impl Change {
    /// `examine` is asked only inside a launch. Fails for an MPI program that would run without checkpoints.
    pub fn choose(given: Entries, examine: impl FnOnce() -> Kind) -> Result<Self, Obstacle> {
        let begins_launch = given.value(MARKER.as_bytes()).is_some_and(|launch| launch != LAUNCH.get());
        if LAUNCHED_RUNTIME.get().is_empty() || begins_launch {
            return Ok(Self::Nothing);
        }
        let is_past_mpi_init = IS_PAST_MPI_INIT.load(Relaxed);
        // As for `ldd`, whose list would show ours.
        let only_lists_libraries = given.entry(b"LD_TRACE_LOADED_OBJECTS").is_some();
        Ok(match examine() {
            Kind::Closed { obstacle, links_mpi: true } if !is_past_mpi_init => return Err(obstacle),
            Kind::Ordinary if program::can_load(library()) && !(is_past_mpi_init && only_lists_libraries) => {
                Self::AddLibrary
            }
            // It may be a wrapper that goes on to the MPI program.
            Kind::Static if !is_past_mpi_init && program::can_load(library()) => Self::AddLibrary,
            Kind::OtherLoader if !is_past_mpi_init => Self::Nothing,
            _ if libraries_in(given).any(is_runtime) => Self::RemoveRuntime,
            _ => Self::Nothing,
        })
    }

    /// Calls `start` with the changed environment, which lies on the stack. `None` if it is too large for that.
    pub fn apply<R>(self, given: Entries, has_spawned: bool, start: &mut dyn FnMut(Strings) -> R) -> Option<R> {
        // Ids may be added between measuring and writing, by a resume or another thread.
        const SLACK: usize = 256;
        let mut measure = Writer::new(&mut []);
        self.write(&mut measure, given, has_spawned);
        let slots = given.len() + 3;
        let words = slots + (measure.length() + SLACK).div_ceil(size_of::<usize>());
        on_stack(words, &mut |space| {
            let (array, text) = space.split_at_mut(slots);
            // SAFETY: any memory is valid as uninitialised bytes.
            let mut text = Writer::new(unsafe { text.align_to_mut::<MaybeUninit<u8>>() }.1);
            self.write(&mut text, given, has_spawned);
            let mut added = text.into_bytes()?.split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
            let mut preload = added.next();
            let kept = given.iter().filter(|entry| value_of(entry, carrier::NAME).is_none());
            let mut places = array.iter_mut();
            let mut push = |entry: &[u8]| places.next().map(|place| _ = place.write(entry.as_ptr() as usize));
            for entry in kept {
                if value_of(entry, PRELOAD).is_some() { preload.take() } else { Some(entry) }.and_then(&mut push);
            }
            preload.into_iter().chain(added).try_for_each(push)?;
            places.next()?.write(0);
            Some(start(array.as_ptr().cast()))
        })?
    }

    /// Writes the entry for `LD_PRELOAD`, unless that would be empty, and then the carrier, as C strings.
    fn write(self, out: &mut Writer, given: Entries, has_spawned: bool) {
        // The user's own come first: a profiler among them calls our PMPI functions.
        let ours = (self == Self::AddLibrary).then(library);
        for (index, library) in libraries_in(given).filter(|library| !is_runtime(library)).chain(ours).enumerate() {
            if index == 0 { out.put(PRELOAD).put(b"=") } else { out.put(b":") }.put(library);
        }
        let length = out.length();
        out.put(&[0]);
        if self == Self::AddLibrary {
            carrier::write(out, has_spawned, length, given.entry(PRELOAD).unwrap_or_default());
            out.put(&[0]);
        }
    }
}

fn library() -> &'static [u8] {
    if IS_PAST_MPI_INIT.load(Relaxed) { CHILDRENS_LIBRARY.get() } else { RUNTIME.get() }
}

fn libraries_in<'a>(given: Entries<'a>) -> impl Iterator<Item = &'a [u8]> {
    given.value(PRELOAD).unwrap_or_default().split(|byte| b" :".contains(byte)).filter(|library| !library.is_empty())
}

/// The loader looks a bare file name up, and then knows the library by its path.
fn is_runtime(library: &[u8]) -> bool {
    LAUNCHED_RUNTIME.get().strip_suffix(library).is_some_and(|folder| folder.is_empty() || folder.ends_with(b"/"))
}

//! The variable that takes this layer's state across `exec`.
//!
//! It is a list of fields, each its length, a colon and its bytes. After them comes the caller's own entry for
//! `LD_PRELOAD`, if there was one, which so ends as a C string and can go back into the environment as it lies.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use stillpoint_undo::record;

use super::entries::{Entries, PRELOAD};
use super::{CHILDRENS_LIBRARY, HAS_SPAWNED, IS_DESCENDANT, IS_PAST_MPI_INIT, LAUNCH, LAUNCHED_RUNTIME};
use super::{RUNTIME, SETTINGS};
use crate::ids::table::Ids;
use crate::text::Writer;
use crate::{clocks, ids, ipc, shield};

pub const NAME: &[u8] = b"STILLPOINT_INHERITED";

/// `given_length` is that of the entry for `LD_PRELOAD` that takes the place of `callers_preload`.
pub fn write(out: &mut Writer, has_spawned: bool, given_length: usize, callers_preload: &[u8]) {
    let is_past_mpi_init = IS_PAST_MPI_INIT.load(Relaxed);
    out.put(NAME).put(b"=");
    for number in [super::family(), has_spawned.into(), is_past_mpi_init.into(), given_length as u64, shield::signals()]
    {
        out.put_number(number).put(b":");
    }
    let (runtime, settings) = if is_past_mpi_init { Default::default() } else { (RUNTIME.get(), SETTINGS.get()) };
    let paths = [LAUNCHED_RUNTIME.get(), runtime, CHILDRENS_LIBRARY.get()];
    let ids = Ids::current();
    let put_bytes = |out: &mut Writer, bytes| put_field(out, |out| _ = out.put(bytes));
    paths.into_iter().chain([LAUNCH.get(), settings]).for_each(|bytes| put_bytes(out, bytes));
    put_field(out, |out| ids.bequeath(out));
    [clocks::bequest(), ipc::bequest(), record::bequest()].into_iter().for_each(|bytes| put_bytes(out, bytes));
    out.put(callers_preload);
}

fn put_field(out: &mut Writer, put_content: impl Fn(&mut Writer)) {
    let mut measure = Writer::new(&mut []);
    put_content(&mut measure);
    put_content(out.put_number(measure.length() as u64).put(b":"));
}

static RECORDING: OnceLock<&[u8]> = OnceLock::new();

/// For the constructor. It allocates, and [`receive`] can run inside the program's `malloc`.
pub fn take_up_recording() {
    RECORDING.get().inspect(|bequest| record::inherit(bequest));
}

/// Takes up the state, and makes the environment what the caller of `exec` gave. Returns whether there was a carrier.
pub fn receive() -> bool {
    // SAFETY: no other thread changes variables before `main`.
    let entries = unsafe { Entries::of_this_process() };
    let Some((given_length, callers_preload)) = entries.value(NAME).and_then(|value| take_up(Fields(value))) else {
        return false;
    };
    // A static program in between may have put something else there.
    let is_as_given = entries.entry(PRELOAD).is_some_and(|entry| entry.len() as u64 == given_length);
    // SAFETY: `main` has not begun, and `callers_preload` is the tail of a C string that is never freed.
    unsafe {
        if is_as_given {
            Entries::replace_own(PRELOAD, Some(callers_preload).filter(|entry| !entry.is_empty()));
        }
        Entries::replace_own(NAME, None);
    }
    true
}

/// Whether `variables`, as `/proc/PID/environ` shows them, have a carrier with this family.
pub fn names_family(variables: &[u8], family: u64) -> bool {
    let mut values =
        variables.split(|&byte| byte == 0).filter_map(|entry| entry.strip_prefix(NAME)?.strip_prefix(b"="));
    values.any(|value| Fields(value).number() == Some(family))
}

fn take_up(mut fields: Fields<'static>) -> Option<(u64, &'static [u8])> {
    super::set_family(fields.number()?);
    HAS_SPAWNED.store(fields.number()? != 0, Relaxed);
    let is_past_mpi_init = fields.number()? != 0;
    IS_PAST_MPI_INIT.store(is_past_mpi_init, Relaxed);
    IS_DESCENDANT.store(is_past_mpi_init, Relaxed);
    let given_length = fields.number()?;
    shield::lower(fields.number()?);
    for path in [&LAUNCHED_RUNTIME, &RUNTIME, &CHILDRENS_LIBRARY] {
        path.set(fields.bytes()?);
    }
    LAUNCH.set(fields.bytes()?);
    SETTINGS.set(fields.bytes()?);
    ids::inherit(fields.bytes()?);
    clocks::inherit(fields.bytes()?);
    ipc::inherit(fields.bytes()?);
    let _there_is_only_one_carrier = RECORDING.set(fields.bytes()?);
    Some((given_length, fields.0))
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn number(&mut self) -> Option<u64> {
        let digits = self.0.split_off(..self.0.iter().position(|&byte| byte == b':')?)?;
        self.0.split_off_first();
        str::from_utf8(digits).ok()?.parse().ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..length as usize)
    }
}

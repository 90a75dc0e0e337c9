//! Gives the mappings of a restored process the flags that could not be set before they were moved into place.
//!
//! None of them changes what the memory holds, so one that this host denies is a warning.

use std::collections::BTreeMap;
use std::ops::Range;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::guards::MADV_GUARD_INSTALL;
use super::maps;
use super::survey::Survey;
use crate::format::Region;
use crate::sys::{self, Buffer, PAGE};

const EXECUTE_ONLY: u32 = libc::PROT_EXEC as u32;
/// The kernel keeps this much free below a stack.
const STACK_GAP: usize = 256 * PAGE;

/// The bytes that lack something, by what it is.
#[derive(Default)]
struct Shortfalls(BTreeMap<&'static str, usize>);

impl Shortfalls {
    fn unless(&mut self, is_granted: bool, range: &Range<usize>, what: &'static str) {
        if !is_granted {
            *self.0.entry(what).or_default() += range.len();
        }
    }
}

/// Call after the limits are back. Returns warnings.
///
/// # Safety
/// The process must have been restored from the save of this survey, and not yet thawed.
pub unsafe fn reapply(survey: &Survey) -> Vec<String> {
    let regions: Vec<&Region> = survey.areas.iter().map(|area| &area.region).collect();
    let (mut lacking, mut warnings) = (Shortfalls::default(), Vec::new());
    make_room_for_stack(&regions);
    compare_with_kernel(&regions, &mut lacking);

    let keyed = regions.iter().filter(|it| it.flags.protection_key != 0);
    let needed = keyed.clone().fold(0, |keys, region| keys | 1 << region.flags.protection_key);
    let has_keys = survey.settings.restore_keys(needed, || {
        for Region { range, protection, flags, .. } in keyed {
            let key = flags.protection_key.into();
            let is_set = if *protection == EXECUTE_ONLY && !survey.settings.has_key(key) {
                // The kernel takes the lowest free key for such memory. It must be the one that the threads deny.
                // SAFETY: it takes no pointer, and the key is not the program's.
                let _freed_for_an_earlier_region = unsafe { sys::call(libc::SYS_pkey_free, [key]) };
                // SAFETY: it had this protection.
                unsafe { sys::protect(range, EXECUTE_ONLY) }.is_ok()
            } else {
                // SAFETY: it had this protection and this key.
                unsafe { apply(libc::SYS_pkey_mprotect, range, [*protection as usize, key]) }
            };
            lacking.unless(is_set, range, "has lost its protection key");
        }
    });
    if !has_keys {
        warnings.push("this host cannot give the program its protection keys again".into());
    }
    // SAFETY: the caller's promise.
    regions.iter().for_each(|region| unsafe { finish(region, &mut lacking) });
    if !survey.settings.restore_future_lock() {
        warnings.push("the program's new memory is no longer locked, as mlockall asked: see `ulimit -l`".into());
    }
    warnings
        .extend(lacking.0.iter().map(|(what, bytes)| format!("{} KiB of the program's memory {what}", bytes >> 10)));
    warnings
}

/// A locked mapping takes no guards, and a sealed one takes nothing.
///
/// # Safety
/// The region must be in place, and the program frozen.
unsafe fn finish(region: &Region, lacking: &mut Shortfalls) {
    // SAFETY: each call gives the range a property that it had when it was saved, and the kernel only reads the name.
    unsafe {
        let Region { range, protection, flags, .. } = region;
        if *protection == EXECUTE_ONLY && flags.protection_key == 0 {
            lacking.unless(sys::protect(range, EXECUTE_ONLY).is_ok(), range, "can be read as well as executed");
        }
        if let Some(name) = &flags.name {
            let name = [name, &[0][..]].concat();
            let arguments = [libc::PR_SET_VMA as usize, 0, range.start, range.len(), name.as_ptr() as usize];
            let _is_only_a_label = sys::call(libc::SYS_prctl, arguments);
        }
        for guard in flags.guards.iter().filter(|guard| !apply(libc::SYS_madvise, guard, [MADV_GUARD_INSTALL, 0])) {
            let what = match sys::protect(guard, 0) {
                Ok(()) => "was a guard region, which this kernel lacks, and is protected with mprotect instead",
                Err(_) => "is no longer a guard region",
            };
            lacking.unless(false, guard, what);
        }
        if let Some(lock) = flags.lock {
            // A plain lock is set even where it then fails to fault the pages in. One on fault tells whether it is allowed.
            let is_locked = apply(libc::SYS_mlock2, range, [libc::MLOCK_ONFAULT as usize, 0]) || *protection == 0;
            apply(libc::SYS_mlock2, range, [lock as usize, 0]);
            lacking.unless(is_locked, range, "is no longer locked: see `ulimit -l`");
        }
        if flags.is_sealed {
            lacking.unless(
                apply(libc::SYS_mseal, range, [0, 0]),
                range,
                "is no longer sealed: this kernel lacks mseal",
            );
        }
    }
}

/// # Safety
/// The call must give the range a property that it had when it was saved.
unsafe fn apply(call: i64, range: &Range<usize>, [third, fourth]: [usize; 2]) -> bool {
    // SAFETY: the caller's promise.
    unsafe { sys::call(call, [range.start, range.len(), third, fourth]) }.is_ok()
}

/// Finds what the restorer asked for in vain.
fn compare_with_kernel(regions: &[&Region], lacking: &mut Shortfalls) {
    let mut mappings = None;
    for Region { range, flags, .. } in
        regions.iter().filter(|it| it.flags.huge_page.is_some() || it.flags.is_synchronous)
    {
        let mappings = mappings.get_or_insert_with(|| maps::read("smaps").unwrap_or_default());
        let has = |letter| mappings.iter().any(|it| it.range.contains(&range.start) && it.has(letter));
        let small =
            "had huge pages and now has ordinary ones: this host's pool is too small, or its Linux is before 5.16";
        lacking.unless(flags.huge_page.is_none() || has("ht"), range, small);
        lacking.unless(!flags.is_synchronous || has("sf"), range, "is no longer mapped with MAP_SYNC");
    }
}

/// The kernel places new mappings clear of the restorer's stack, not of the saved one: under `setarch -R` they begin
/// above it. Where they could block the stack, it is grown to its limit now, which takes addresses and no memory.
fn make_room_for_stack(regions: &[&Region]) {
    let Some(index) = regions.iter().rposition(|region| region.flags.grows_down) else { return };
    let stack = &regions[index].range;
    let floor = regions[..index].last().map_or(0, |below| below.range.end) + STACK_GAP;
    let limit = getrlimit(Resource::Stack).current.map_or(usize::MAX, |limit| limit as usize);
    // Some kernels, and any with `vm.overcommit_memory=1`, promise terabytes, which no later checkpoint could hold.
    let memory = sys::read_text("/proc/meminfo").ok().and_then(|text| sys::field(&text, "MemTotal:")?.parse().ok());
    let limit = limit.min(memory.map_or(1 << 30, |kib: usize| kib << 10));
    let lowest = stack.end.saturating_sub(limit).max(floor).next_multiple_of(PAGE);
    if Buffer::new(PAGE).is_ok_and(|next| next.as_ptr() as usize + PAGE + STACK_GAP <= lowest) {
        return;
    }
    let mut growth = stack.start.saturating_sub(lowest);
    // SAFETY: the kernel reads an empty name there, and grows the stack for it if it will promise that much.
    while growth > 0 && unsafe { sys::call(libc::SYS_access, [stack.start - growth, 0]) } == Err(Errno::FAULT) {
        growth = growth / 2 / PAGE * PAGE;
    }
}

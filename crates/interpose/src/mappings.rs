//! Hides from `mremap` the seams that Stillpoint leaves between mappings, and makes way for a program's `userfaultfd`.
//!
//! The kernel merges neighbours that are alike, and `mremap` resizes only one mapping. Memory that is watched by a
//! `userfaultfd` of ours, or that a resume has put in place, may never merge with what the program maps beside it.

use std::ops::Range;
use std::sync::OnceLock;

use libc::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use stillpoint_sys::arch::PAGE;
use stillpoint_sys::procfs;

use crate::raw;

static END_OWN_WATCH: OnceLock<fn()> = OnceLock::new();

/// A mapping can have only one `userfaultfd`, so `end` runs whenever the program makes one.
pub fn note_own_watch(end: fn()) {
    END_OWN_WATCH.get_or_init(|| end);
}

/// Makes the call if it is `mremap`, and returns its result or `-errno`.
///
/// # Safety
/// As for the system call.
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> Option<isize> {
    if number == libc::SYS_userfaultfd {
        END_OWN_WATCH.get().into_iter().for_each(raw::undisturbed);
    }
    // SAFETY: the caller's promise.
    (number == libc::SYS_mremap).then(|| unsafe {
        let result = raw::call(number, arguments);
        if result == -libc::EFAULT as isize { remap_across_seams(arguments) } else { result }
    })
}

#[cfg(feature = "exports")]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn mremap(old: usize, old_size: usize, size: usize, flags: i32, target: usize) -> isize {
    // SAFETY: as for libc's.
    unsafe {
        let former = *libc::__errno_location();
        let result = next!(mremap: fn(usize, usize, usize, i32, usize) -> isize)(old, old_size, size, flags, target);
        if result != -1 || *libc::__errno_location() != libc::EFAULT {
            return result;
        }
        *libc::__errno_location() = former;
        raw::finish(remap_across_seams([old, old_size, size, flags as usize, target, 0]))
    }
}

/// For a call that the kernel has found valid, but for the seams.
unsafe fn remap_across_seams([old, old_size, size, flags, target, _]: [usize; 6]) -> isize {
    let has = |flag| flags as i32 & flag != 0;
    let [old_size, size] = [old_size, size].map(|it| it.next_multiple_of(PAGE));
    let (kept, growth) = (old..old + old_size.min(size), size.saturating_sub(old_size));
    // SAFETY: together these calls do what the caller asked for.
    let call = |number, arguments: [usize; 5]| unsafe { raw::call(number, raw::padded(arguments)) };
    let unmap = |start, length| call(libc::SYS_munmap, [start, length, 0, 0, 0]);
    raw::undisturbed(|| {
        let Some((last, others)) = pieces(&kept) else { return -libc::EFAULT as isize };
        if !has(MREMAP_FIXED | MREMAP_DONTUNMAP) {
            let in_place = call(libc::SYS_mremap, [last.start, last.len(), last.len() + growth, 0, 0]);
            if in_place >= 0 || !has(MREMAP_MAYMOVE) {
                return if in_place >= 0 { old as isize } else { in_place };
            }
        }
        let room = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as usize;
        let target = if has(MREMAP_FIXED) { target as isize } else { call(libc::SYS_mmap, [0, size, 0, room, !0]) };
        let fixed = (flags as i32 | MREMAP_FIXED) as usize;
        let relocate = |piece: &Range<usize>, growth: usize| {
            let place = target as usize + (piece.start - old);
            call(libc::SYS_mremap, [piece.start, piece.len(), piece.len() + growth, fixed, place])
        };
        // Only the piece that grows can be refused memory, so it goes first.
        let grown = if target < 0 { target } else { relocate(&last, growth) };
        if grown < 0 {
            if target >= 0 && !has(MREMAP_FIXED) {
                unmap(target as usize, size);
            }
            return grown;
        }
        if old_size > size {
            unmap(kept.end, old_size - size);
        }
        others.iter().map(|piece| relocate(piece, 0)).find(|&result| result < 0).unwrap_or(target)
    })
}

/// The last and the other mappings in this range, if they are private, anonymous, alike and without a gap.
fn pieces(range: &Range<usize>) -> Option<(Range<usize>, Vec<Range<usize>>)> {
    let maps = procfs::read(c"/proc/thread-self/maps").ok()?;
    let (mut pieces, mut end, mut permissions) = (Vec::new(), range.start, None);
    for line in procfs::mappings(&maps).filter(|it| it.range.start < range.end && range.start < it.range.end) {
        let is_alike = line.inode == 0 && *permissions.get_or_insert(line.permissions) == line.permissions;
        if line.range.start > end || !is_alike {
            return None;
        }
        pieces.push(end..line.range.end.min(range.end));
        end = line.range.end;
    }
    Some((pieces.pop().filter(|_| end >= range.end)?, pieces))
}

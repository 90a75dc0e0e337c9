//! The buffers that the program has asked to leave out. Their whole pages come back as zeros.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use stillpoint_interpose::raw;

use crate::sys::PAGE;

/// In ascending order, and apart. No thread is frozen while it holds the lock.
static OMITTED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// Leaves out the pages that lie wholly in `range`, or takes in again all that it touches.
pub fn omit(range: Range<usize>, is_omitted: bool) {
    let (down, up) = (|at: usize| at / PAGE * PAGE, |at: usize| at.saturating_add(PAGE - 1) / PAGE * PAGE);
    let pages = if is_omitted { up(range.start)..down(range.end) } else { down(range.start)..up(range.end) };
    if pages.is_empty() || range.is_empty() {
        return;
    }
    raw::undisturbed(|| {
        let mut all = OMITTED.lock().unwrap_or_else(PoisonError::into_inner);
        let rests = all.iter().flat_map(|it| [it.start..it.end.min(pages.start), it.start.max(pages.end)..it.end]);
        *all = rests.filter(|rest| !rest.is_empty()).chain(is_omitted.then(|| pages.clone())).collect();
        all.sort_unstable_by_key(|range| range.start);
    });
}

/// The parts of `range`, each with whether it is left out.
pub fn divide(mut range: Range<usize>, may_be_omitted: bool) -> Vec<(Range<usize>, bool)> {
    let mut parts = Vec::new();
    // A fork may have copied the lock while it was held, and then all is saved.
    for omitted in OMITTED.try_lock().iter().flat_map(|all| all.iter()).filter(|_| may_be_omitted) {
        let [start, end] = [omitted.start, omitted.end].map(|bound| bound.clamp(range.start, range.end));
        parts.extend([(range.start..start, false), (start..end, true)]);
        range.start = end;
    }
    parts.push((range, false));
    parts.retain(|(part, _)| !part.is_empty());
    parts
}

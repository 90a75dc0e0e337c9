//! Finds the earliest cut that a job can still reach, from the text of its program alone.
//!
//! It knows nothing of clocks. A cut is a position for each thread such that no thread is inside a section, an idup or
//! a fence; every collective is begun by all its members or by none; and every finished wait has what it waited for.
//! Each condition only ever pushes positions on, so applying them until none does gives the earliest cut.

use crate::job::Job;
use crate::script::Op;
use crate::{Script, Thread};

/// Past this many operations that were not yet written, there is taken to be no cut. Where a random program has
/// cuts at all, it has one every few operations.
const HORIZON: usize = 64;

struct Search<'j, 'a> {
    job: &'j mut Job<'a>,
    cut: Vec<usize>,
    unchecked: Vec<Thread>,
    writes_left: usize,
}

/// The earliest cut at or after `from`.
pub fn earliest_cut(job: &mut Job<'_>, from: &[usize]) -> Option<Vec<usize>> {
    let mut search = Search { job, cut: from.to_vec(), unchecked: (0..from.len()).collect(), writes_left: HORIZON };
    let mut checked = vec![0; from.len()];
    let mut nesting = vec![0; from.len()];
    while let Some(thread) = search.unchecked.pop() {
        while checked[thread] < search.cut[thread] || nesting[thread] > 0 {
            let position = checked[thread];
            search.write_until(|script| position < script.threads[thread].len())?;
            let op = search.job.script.threads[thread][position].clone();
            search.include_causes(&op)?;
            nesting[thread] += op.nesting();
            checked[thread] += 1;
        }
        search.cut[thread] = checked[thread];
    }
    Some(search.cut)
}

/// How many sections and fences all threads have entered at `positions`.
pub fn entries(script: &Script, positions: &[usize]) -> u64 {
    let ops = script.threads.iter().zip(positions).flat_map(|(ops, &position)| &ops[..position]);
    ops.filter(|op| op.nesting() > 0).count() as u64
}

impl Search<'_, '_> {
    fn include_causes(&mut self, op: &Op) -> Option<()> {
        let (meeting, everyone) = match *op {
            Op::Begin { meeting, .. } => (meeting, true),
            Op::Await { meeting, everyone, .. } => (meeting, everyone),
            _ => return Some(()),
        };
        let needed = if everyone { self.job.script.meetings[meeting].expected } else { 1 };
        self.write_until(|script| script.meetings[meeting].parties.len() >= needed)?;
        for &(thread, arrival) in &self.job.script.meetings[meeting].parties[..needed] {
            if self.cut[thread] <= arrival {
                self.cut[thread] = arrival + 1;
                self.unchecked.push(thread);
            }
        }
        Some(())
    }

    fn write_until(&mut self, is_written: impl Fn(&Script) -> bool) -> Option<()> {
        while !is_written(&self.job.script) {
            self.writes_left = self.writes_left.checked_sub(1)?;
            self.job.write_more().then_some(())?;
        }
        Some(())
    }
}

//! The CPU time of the process and of its children. Each thread sees to its own.

use std::io;

use stillpoint_interpose::clocks::usage::{self, Usage, Used};

use crate::sys;

#[derive(Debug)]
pub struct CpuTime(Vec<Used>);

impl CpuTime {
    pub fn capture(children: &[i32]) -> Self {
        let children = children.iter().flat_map(|&child| Used::by_child(child, of_subtree(child)));
        Self(children.chain(Used::by_process()).collect())
    }

    pub fn restore(&self) -> io::Result<()> {
        usage::forget_processes();
        if self.0.iter().all(Used::restore) { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
    }
}

pub fn children_of(process: impl std::fmt::Display) -> Vec<i32> {
    let threads = sys::numbered_entries(&format!("/proc/{process}/task")).unwrap_or_default();
    let lists = threads.iter().filter_map(|id| sys::read_text(format!("/proc/{process}/task/{id}/children")).ok());
    lists.collect::<String>().split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn of_subtree(process: i32) -> Usage {
    let stat = sys::read_text(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_ascii_whitespace();
    let own = Usage::from_stat(&fields.map(|field| field.parse().unwrap_or(0)).collect::<Vec<_>>());
    children_of(process).into_iter().map(of_subtree).fold(own, Usage::plus)
}

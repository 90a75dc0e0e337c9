//! Which CPU stands for each that the process was once allowed.
//!
//! A program asks for CPUs by numbers that it read at its start, as libgomp does, or a moment ago. Nothing tells which,
//! so a CPU that is still allowed always stands for itself. The others take the new ones in order, and then share.

use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::SeqCst};

use super::cpus::{COUNT, Cpus, WORDS};

/// After the first allocation is noted, it changes only while all threads are frozen.
pub static MOVES: Moves = Moves::new();

pub struct Moves {
    first: Shared,
    present: Shared,
    /// One more than the CPU that stands for each, or 0 if it has not moved.
    targets: [AtomicU16; COUNT],
}

struct Shared([AtomicU64; WORDS]);

impl Shared {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; WORDS])
    }

    fn get(&self) -> Cpus {
        Cpus(self.0.each_ref().map(|word| word.load(SeqCst)))
    }

    fn set(&self, cpus: &Cpus) {
        self.0.iter().zip(cpus.0).for_each(|(word, value)| word.store(value, SeqCst));
    }
}

impl Moves {
    const fn new() -> Self {
        Self { first: Shared::new(), present: Shared::new(), targets: [const { AtomicU16::new(0) }; COUNT] }
    }

    pub fn note_first_allocation(&self) {
        if self.first.get() == Cpus::default()
            && let Some(allocation) = Cpus::of_thread(0)
        {
            self.begin(&allocation);
        }
    }

    fn begin(&self, allocation: &Cpus) {
        self.present.set(allocation);
        self.first.set(allocation);
    }

    pub fn allocation(&self) -> Cpus {
        self.present.get()
    }

    /// Asking for all is how a program unpins a thread. Where all is one CPU, it is how it pins one.
    pub fn is_whole_allocation(&self, wish: &Cpus) -> bool {
        let covers = |allocation: Cpus| allocation.iter().count() > 1 && allocation.and(wish) == allocation;
        let first = self.first.get();
        covers(first) || (covers(self.present.get()) && first.and(wish) != *wish)
    }

    pub fn apply(&self, wish: &Cpus) -> Cpus {
        wish.iter().map(|cpu| self.target(cpu)).collect()
    }

    fn target(&self, cpu: usize) -> usize {
        usize::from(self.targets[cpu].load(SeqCst)).checked_sub(1).unwrap_or(cpu)
    }

    /// The first allocation is laid out anew each time, so that threads which had to share a CPU part again.
    pub fn enter(&self, allocation: &Cpus) {
        let (first, former) = (self.first.get(), self.present.get());
        let place = |earlier: &Cpus, cpu: usize| {
            let position = earlier.without(allocation).iter().position(|gone| gone == cpu)?;
            let (new, kept) = (allocation.without(earlier), allocation.and(earlier));
            new.iter().chain(kept.iter()).cycle().nth(position)
        };
        for (cpu, target) in self.targets.iter().enumerate() {
            let now = self.target(cpu);
            let moved = if allocation.has(cpu) {
                None
            } else if first.has(cpu) {
                place(&first, cpu)
            } else if former.has(now) {
                place(&former, now).or(Some(now))
            } else {
                None
            };
            target.store(moved.map_or(0, |cpu| cpu as u16 + 1), SeqCst);
        }
        self.present.set(allocation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(members: &[usize]) -> Cpus {
        members.iter().copied().collect()
    }

    /// Where each of `asked` is after a launch in each of `allocations`.
    fn places(allocations: &[&[usize]], asked: &[usize]) -> Vec<usize> {
        let moves = Moves::new();
        moves.begin(&cpus(allocations[0]));
        allocations[1..].iter().for_each(|allocation| moves.enter(&cpus(allocation)));
        asked.iter().map(|&cpu| moves.target(cpu)).collect()
    }

    #[test]
    fn other_cpus_are_taken_in_order() {
        assert_eq!(places(&[&[0, 1, 2, 3], &[8, 10, 700, 701]], &[0, 1, 2, 3]), [8, 10, 700, 701]);
        assert_eq!(places(&[&[0, 1], &[4, 5, 6, 7]], &[0, 1, 6, 9]), [4, 5, 6, 9]);
    }

    #[test]
    fn cpus_that_are_still_allowed_stay() {
        assert_eq!(places(&[&[0, 1, 2, 3], &[2, 3, 4, 5]], &[0, 1, 2, 3]), [4, 5, 2, 3]);
    }

    #[test]
    fn fewer_cpus_are_shared_evenly_and_only_for_that_launch() {
        assert_eq!(places(&[&[0, 1, 2, 3], &[1, 6]], &[0, 1, 2, 3]), [6, 1, 1, 6]);
        assert_eq!(places(&[&[0, 1, 2, 3], &[6], &[4, 5, 6, 7]], &[0, 1, 2, 3]), [4, 5, 6, 7]);
    }

    #[test]
    fn numbers_of_a_launch_in_between_move_too() {
        assert_eq!(places(&[&[0], &[2, 3], &[4, 5], &[4, 7]], &[2, 3, 4, 5]), [4, 7, 4, 7]);
    }
}

//! Virtual time, and the random delays that make a schedule.
//!
//! Invariant: every delay is finite, so each actor that can move does.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

use crate::Thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    Thread(Thread),
    /// A rank's checkpoint thread. A wake-up with an old ticket is void.
    Agent {
        rank: usize,
        ticket: u64,
    },
}

/// The longest ordinary delays.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Between two steps of a thread.
    pub step: Duration,
    /// Each way between a rank and the store.
    pub network: Duration,
    /// Between the moments at which ranks hear of a checkpoint.
    pub start: Duration,
    /// One delay in this many is up to 50 times as long, as when a thread loses its core.
    pub hiccup_odds: u32,
}

impl Pace {
    pub const STEADY: Self = Self {
        step: Duration::from_micros(10),
        network: Duration::from_micros(50),
        start: Duration::from_micros(100),
        hiccup_odds: u32::MAX,
    };

    pub fn random(rng: &mut Rng) -> Self {
        let mut micros = |powers| Duration::from_micros(1 << rng.u32(powers));
        let step = micros(3..10);
        Self { step, network: micros(4..10), start: step * rng.u32(..40), hiccup_odds: 8 << rng.u32(..6) }
    }
}

pub struct Schedule {
    pub now: Duration,
    pub rng: Rng,
    pub pace: Pace,
    queue: BinaryHeap<Reverse<(Duration, Actor)>>,
}

impl Schedule {
    pub fn new(seed: u64, pace: Pace) -> Self {
        Self { now: Duration::ZERO, rng: Rng::with_seed(seed), pace, queue: BinaryHeap::new() }
    }

    pub fn delay(&mut self, longest: Duration) -> Duration {
        let longest = if self.rng.u32(..self.pace.hiccup_odds) == 0 { longest * 50 } else { longest };
        Duration::from_nanos(1 + self.rng.u64(..=longest.as_nanos() as u64))
    }

    pub fn wake(&mut self, actor: Actor, after: Duration) {
        self.queue.push(Reverse((self.now + after, actor)));
    }

    /// Moves time on to the next wake-up, or to `limit` if there is none before it.
    pub fn next_before(&mut self, limit: Duration) -> Option<Actor> {
        if self.queue.peek().is_none_or(|Reverse((time, _))| *time > limit) {
            self.now = limit;
            return None;
        }
        let Reverse((time, actor)) = self.queue.pop()?;
        self.now = time;
        Some(actor)
    }
}

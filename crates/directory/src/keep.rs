//! Which checkpoints stay.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Manifest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keep {
    /// The newest ones. At least one stays.
    pub count: u32,
    pub older: Vec<Thinning>,
}

/// Keeps one checkpoint of each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thinning {
    pub period: Duration,
    /// How far back from the newest checkpoint, so that a long stop costs none.
    pub reach: Option<Duration>,
}

impl From<u32> for Keep {
    fn from(count: u32) -> Self {
        Self { count, older: Vec::new() }
    }
}

impl Keep {
    /// `manifests` are oldest first. Of a period the first stays, so the choice never changes as more are added.
    pub fn choose(&self, manifests: &[&Manifest]) -> BTreeSet<u64> {
        let newest = manifests.iter().rev().take(self.count.max(1) as usize);
        let mut kept: BTreeSet<u64> = newest.map(|manifest| manifest.number).collect();
        let last_ms = manifests.last().map_or(0, |manifest| manifest.time_ms);
        for Thinning { period, reach } in &self.older {
            let period_of = |manifest: &Manifest| u128::from(manifest.time_ms) / period.as_millis().max(1);
            let firsts = manifests.chunk_by(|one, other| period_of(one) == period_of(other)).map(|run| run[0]);
            let is_within_reach = |manifest: &&Manifest| {
                reach.is_none_or(|it| Duration::from_millis(last_ms.saturating_sub(manifest.time_ms)) <= it)
            };
            kept.extend(firsts.filter(is_within_reach).map(|manifest| manifest.number));
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_step_by_step_keeps_one_of_each_period_within_reach() {
        let hours = |count: u64| Duration::from_secs(3600 * count);
        let keep = Keep { count: 2, older: vec![Thinning { period: hours(6), reach: Some(hours(24)) }] };
        let mut kept = Vec::new();
        for number in 0..=50 {
            kept.push(Manifest { number, time_ms: hours(number).as_millis() as u64, ..Manifest::default() });
            let chosen = keep.choose(&Vec::from_iter(&kept));
            kept.retain(|manifest| chosen.contains(&manifest.number));
        }
        assert_eq!(Vec::from_iter(kept.iter().map(|manifest| manifest.number)), [30, 36, 42, 48, 49, 50]);
    }
}

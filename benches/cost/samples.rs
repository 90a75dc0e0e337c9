//! Repeated measurements, shown as their median and quartiles.

use std::process::Command;
use std::time::Instant;

#[derive(Default, Clone)]
pub struct Samples(pub Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl Samples {
    fn quartile(&self, which: usize) -> f64 {
        let mut sorted = Vec::from_iter(self.0.iter().copied().filter(|value| !value.is_nan()));
        sorted.sort_by(f64::total_cmp);
        sorted.get((sorted.len().saturating_sub(1) * which + 2) / 4).copied().unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.quartile(2)
    }

    pub fn show(&self, decimals: usize) -> String {
        format!("{:.decimals$} ({:.decimals$}–{:.decimals$})", self.median(), self.quartile(1), self.quartile(3))
    }

    /// Combines each sample with the one that was taken beside it.
    pub fn against(&self, baseline: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        let pairs = self.0.iter().zip(&baseline.0);
        pairs.map(|(&ours, &theirs)| combine(ours, theirs)).collect()
    }

    pub fn over(&self, baseline: &Self) -> Self {
        self.against(baseline, |ours, theirs| ours / theirs)
    }

    pub fn beyond(&self, baseline: &Self) -> Self {
        self.against(baseline, |ours, theirs| ours - theirs)
    }
}

/// Turns rows of measurements into their columns.
pub fn columns<const N: usize>(rows: usize, mut measure: impl FnMut() -> [f64; N]) -> [Samples; N] {
    let rows: Vec<_> = (0..rows).map(|_| measure()).collect();
    std::array::from_fn(|column| rows.iter().map(|row| row[column]).collect())
}

pub fn header(titles: &[&str]) {
    println!("| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

/// The milliseconds that a command takes, and what it printed.
pub fn timed(command: &mut Command) -> (f64, String) {
    let began = Instant::now();
    let output = command.output().expect("the launcher is installed");
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    (milliseconds, String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The number that follows a word in a program's output.
pub fn number_after(word: &str, output: &str) -> f64 {
    let number = output.split_once(word).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no {word:?} in {output}"))
}

//! What a finished command left behind, with assertions that show all of it when they fail.

use std::fmt;

#[derive(Clone, Default)]
pub struct Outcome {
    /// The exit status, or 128 plus the signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}, got {self}");
        self
    }

    /// Expects a status that means neither success nor a stop.
    #[track_caller]
    pub fn expect_failure(self) -> Self {
        assert!(![0, super::STOPPED].contains(&self.status), "expected a failure, got {self}");
        self
    }

    #[track_caller]
    pub fn expect_stdout(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout, got {self}");
        self
    }

    #[track_caller]
    pub fn expect_stderr(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr, got {self}");
        self
    }

    /// The numbers of the checkpoints that the log reports as saved.
    pub fn saved(&self) -> Vec<u64> {
        numbers_between(&self.stderr, "stillpoint: checkpoint ", " saved")
    }

    /// The numbers of the checkpoints that the log reports a resume from.
    pub fn resumed_from(&self) -> Vec<u64> {
        numbers_between(&self.stderr, "stillpoint: resumed from checkpoint ", "")
    }

    /// Continues this outcome with that of the job's next launch.
    pub fn append(&mut self, next: &Self) {
        self.status = next.status;
        self.stdout.push_str(&next.stdout);
        self.stderr.push_str(&next.stderr);
    }
}

pub(super) fn numbers_between(text: &str, before: &str, after: &str) -> Vec<u64> {
    let number = |rest: &str| {
        let (digits, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        digits.parse().ok().filter(|_| tail.starts_with(after))
    };
    text.split(before).skip(1).filter_map(number).collect()
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "status {}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

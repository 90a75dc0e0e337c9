//! What the restored processes of a family tell each other before any of them runs.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use serde::{Deserialize, Serialize};
use stillpoint_interpose::clocks::{self, Reading};
use stillpoint_interpose::ids::{self, Identity};
use stillpoint_interpose::{shield, spawn};
use stillpoint_undo::record;

use super::channel::Channel;
use super::gathering::Family;
use crate::descriptors::Table;
use crate::error::{Error, Result};
use crate::restore::arrival::Arrival;

/// What changed with the resume, for some processes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct News {
    /// Of two with the same `seen`, the first counts.
    pub identities: Vec<Identity>,
    pub clock_offsets: Reading,
    pub warnings: Vec<String>,
}

/// The leader's answer.
#[derive(Serialize, Deserialize)]
struct Bulletin {
    news: News,
    libraries: Vec<u8>,
    stop_signals: u64,
    recording: Vec<u8>,
}

impl News {
    fn of_this_process() -> Self {
        Self { identities: ids::identities(), clock_offsets: Reading::offsets(), warnings: Vec::new() }
    }

    /// Adds that of processes which shared this one's clocks.
    pub fn add(&mut self, other: Self) {
        self.identities.extend(other.identities);
        self.clock_offsets = self.clock_offsets.latest(other.clock_offsets);
        self.warnings.extend(other.warnings);
    }

    fn take_in(&self, table: &Table) {
        ids::learn(&self.identities);
        table.set_owners();
        clocks::resume(self.clock_offsets, Reading::default());
    }

    /// For a relative. It may be thawed once this has returned.
    pub(super) fn exchange_with_leader(arrival: Arrival) -> io::Result<()> {
        let channel = adopt(*arrival.channels.first().ok_or(io::ErrorKind::NotFound)?);
        channel.send(&Self { warnings: arrival.resumed.warnings, ..Self::of_this_process() }, &[])?;
        let (Bulletin { news, libraries, stop_signals, recording }, _) = channel.receive()?;
        news.take_in(&arrival.table);
        spawn::relocate(&libraries);
        shield::raise(stop_signals);
        record::inherit(&recording);
        channel.send(&(), &[])?;
        channel.receive::<()>().map(drop)
    }
}

fn adopt(number: RawFd) -> Channel {
    // SAFETY: the restorer left it open for this purpose alone.
    unsafe { OwnedFd::from_raw_fd(number) }.into()
}

impl Family {
    /// In the restored leader: replaces the saved process's channels, and notes the ids of those that had ended.
    pub fn revive(&mut self, arrival: &Arrival) {
        self.relatives.drain(..).for_each(std::mem::forget);
        // Under a script the first one led to the supervisor, and is closed.
        let channels = arrival.channels.iter().skip(usize::from(self.tree.is_script)).map(|&number| adopt(number));
        self.relatives = arrival.processes.iter().skip(1).copied().zip(channels).collect();
        self.new_ids.clone_from(&arrival.processes);
        self.table = arrival.table.clone();
    }

    pub fn collect_news(&self) -> Result<News> {
        let mut news = News::of_this_process();
        let members = self.tree.members.iter().zip(&self.new_ids);
        news.identities.extend(members.map(|(it, &now)| Identity { seen: it.seen, before: it.id, now: Some(now) }));
        for (_, channel) in &self.relatives {
            news.add(channel.receive().map_err(lost)?.0);
        }
        Ok(news)
    }

    /// Lets the relatives run, once all have taken the news in.
    pub fn spread(&mut self, news: News) -> Result<()> {
        news.take_in(&self.table);
        let bulletin = Bulletin {
            news,
            libraries: spawn::whereabouts(),
            stop_signals: shield::signals(),
            recording: record::bequest().into(),
        };
        let channels = || self.relatives.iter().map(|(_, channel)| channel);
        channels().try_for_each(|channel| channel.send(&bulletin, &[])).map_err(lost)?;
        channels().try_for_each(|channel| channel.receive::<()>().map(drop)).map_err(lost)?;
        self.relatives.drain(..).try_for_each(|(_, channel)| channel.send(&(), &[])).map_err(lost)
    }
}

fn lost(_: io::Error) -> Error {
    Error::Refused("one of its processes could not be restored".into())
}

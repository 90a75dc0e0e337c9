//! Saves a family of processes. While threads are frozen, memory and attachments are captured; all else waits for the thaw.

mod audit;
mod base;
mod capture;
pub mod catalog;
mod choice;
mod claims;
mod compressor;
mod headroom;
mod part;
mod pool;
mod process;
mod sampling;
mod scratch;
mod sink;
mod snapshot;
pub(crate) mod stage;
pub mod stock;
mod writer;
mod writing;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Instant;

use stillpoint_undo::record;

use self::audit::Audit;
pub use self::capture::Outcome;
pub use self::part::{Part, Task, save_relative};
use self::stock::Stock;
pub use self::writing::Writing;
use crate::error::{Attempt, Result};
use crate::family::relative::Order;
use crate::family::{Family, News};
use crate::format::Index;
use crate::memory::survey::Guide;
use crate::threads::Threads;
use crate::{LeftOut, Resumed, SaveRequest, signals, system_v};

/// Stops every thread but the caller, `skip_threads` and those that `is_foreign` claims by the address of their table of TLS blocks.
pub fn freeze(skip_threads: &[i32], is_foreign: fn(usize) -> bool, deadline: Instant) -> Result<Frozen> {
    let threads = Threads::freeze(skip_threads, is_foreign, deadline)?;
    Ok(Frozen { family: Family::default(), system_v: system_v::Objects::default(), threads })
}

/// The steps are `freeze_family`, `take_stock` and `save`. Dropping it thaws all.
pub struct Frozen {
    /// First, so that its channels are closed before a thread can fork.
    family: Family,
    /// As last saved.
    system_v: system_v::Objects,
    threads: Threads,
}

pub enum Saved {
    Writing(Box<Writing>),
    /// The steps that remain are `collect_news` and `spread`.
    Resumed(Box<Resumed>),
}

impl Frozen {
    /// Whether a thread may hold one of libc's locks.
    pub fn any_inside_libc(&self) -> bool {
        self.threads.any_inside_libc()
    }

    /// Stops the other processes of the family. `skip_children` are not in it.
    pub fn freeze_family(&mut self, skip_children: &[i32], deadline: Instant) -> Result<()> {
        self.family = Family::gather(skip_children, deadline)?;
        Ok(())
    }

    pub fn take_stock(&self, left_out: &LeftOut) -> Result<Stock> {
        let _blocked = signals::Blocked::new();
        Stock::take(&self.family, left_out)
    }

    /// Returns twice: now, and in each restored process.
    pub fn save(&mut self, mut stock: Stock, request: &SaveRequest) -> Result<Saved> {
        let _blocked = signals::Blocked::new();
        let mut views = stock.divide(request.rank, request.host, request.rollback_limit, request.fence)?.into_iter();
        let (open_files, copy_limit) = (stock.descriptors.open_files(), request.rollback_limit);
        let mut next_guide =
            || Guide { views: views.next().unwrap_or_default(), open_files: open_files.clone(), copy_limit };
        let (own_guide, path) = (next_guide(), (request.data_file)(request.number));
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&path).to_file("create", &path)?;

        let (mut relatives, mut written) = (Vec::new(), capture::Written::default());
        for member in 1..self.family.size() {
            let part: Part =
                self.family.order(member, &Order::Save(Task::new(request, next_guide(), written.clone()).into()))?;
            written.add(&part.contents, request.number);
            relatives.push(part);
        }
        let (attachments, seat) = (stock.descriptors.attachments(), stock.seat.as_ref());
        let own = match capture::capture(&self.threads, request, &own_guide, attachments, &written, seat)? {
            Outcome::Captured(own) => own,
            Outcome::Resumed(arrival) => {
                // Their numbers were the saved process's.
                stock.borrowed.drain(..).for_each(std::mem::forget);
                std::mem::forget(stock.seat.take());
                self.family.revive(&arrival);
                return Ok(Saved::Resumed(arrival.resumed.into()));
            }
        };
        self.system_v = stock.system_v.clone();
        let index = Index {
            tree: self.family.tree.clone(),
            host: request.host.first().map_or(request.rank, |first| first.rank),
            descriptors: stock.descriptors,
            system_v: stock.system_v,
            ..Index::default()
        };
        let (number, kept_files, warnings) = (request.number, request.kept_files.into(), self.family.warnings.clone());
        let audit = Audit::of(request);
        Ok(Saved::Writing(Writing { number, path, kept_files, index, relatives, warnings, audit, own }.into()))
    }

    /// Has every process of the family go on in another interval of the undo log.
    pub fn record_under(&self, config: record::Config) {
        self.family.tell_all(&Order::Record(config.clone().into()));
        record::configure(config);
    }

    /// For a job that stops on what was saved: the relatives end with this process, and System V's objects go too.
    pub fn dismiss(&mut self) {
        self.family.dismiss();
        self.system_v.remove();
    }

    /// In a restored process: waits until the whole family is restored.
    pub fn collect_news(&self) -> Result<News> {
        self.family.collect_news()
    }

    /// Gives every process of the family the news, and thaws the relatives.
    pub fn spread(&mut self, news: News) -> Result<()> {
        self.family.spread(news)
    }
}

//! A rank's part at the beginning of an interval, and in making the interval before it durable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::apart::apart;
use super::recorder::Recorder;
use super::{Config, Harm};
use crate::disk::{self, Status};
use crate::{Zone, traces};

/// Beyond this it is quicker to sync their whole file systems.
const MOST_SYNCED_SINGLY: usize = 256;
/// A log this small is copied too, so that a resume can write it again if it is removed during a stop.
const SMALL_LOG_BYTES: u64 = 1 << 20;

/// A file that the program can write without opening it again.
pub struct Held {
    pub path: PathBuf,
    pub harm: Harm,
}

/// What a rank has changed since its last checkpoint, and has to sync before the next one counts.
#[derive(Default)]
pub struct Unsynced {
    paths: BTreeSet<PathBuf>,
    /// The rank's folders in the intervals that have ended.
    traces: BTreeSet<PathBuf>,
    /// The names in the new interval that the rank has made.
    records: Vec<PathBuf>,
}

/// The paths in temporary folders that the rank has made in its present interval. The program is frozen.
pub fn temporary_paths(config: &Config, unsynced: &mut Unsynced) -> io::Result<Vec<PathBuf>> {
    let folder = config.log().interval(config.interval).of_rank(config.rank);
    let touches = traces::touches(&folder)?;
    unsynced.traces.insert(folder);
    let (temporary, lasting): (Vec<_>, Vec<_>) = touches.into_iter().partition(|touch| touch.is_made);
    unsynced.paths.extend(lasting.into_iter().map(|touch| touch.location.path));
    Ok(temporary.into_iter().map(|touch| touch.location.path).collect())
}

/// Claims the files that stay open in the interval of `config`, and returns the config with their guards. The interval
/// is only prepared, unless this `is_resume`. The program is frozen, and the caller has all signals blocked.
pub fn carry_over(config: Config, held: &[Held], is_resume: bool, unsynced: &mut Unsynced) -> io::Result<Config> {
    let (log, number) = (config.log(), config.interval);
    let mut recorder = Recorder { is_syncing: false, ..Recorder::new(Config { guards: Vec::new(), ..config }) };
    match is_resume {
        true => recorder.earlier.push(log.undone(number)),
        false => recorder.interval = log.next(number),
    }
    unsynced.records.clear();
    for Held { path, harm } in held {
        let target = recorder.look_at(path.clone())?;
        let Some(file) = target.file().filter(|_| target.zone != Zone::Excluded) else { continue };
        recorder.claim(&target, false)?;
        let is_small_log = *harm == Harm::None && file.length <= SMALL_LOG_BYTES.min(recorder.config.largest_copy);
        if *harm != Harm::None || is_small_log {
            recorder.keep_contents(&target, *harm.max(&Harm::Seen))?;
        }
        super::marks::add(path, recorder.config.job.as_ref());
        let interval = log.interval(number);
        unsynced.records.extend([interval.claim_path(target.key), interval.data(target.key)]);
        unsynced.paths.insert(path.clone());
    }
    unsynced.records.extend([log.interval(number).0, log.root(), recorder.config.job.clone().into()]);
    Ok(recorder.config)
}

impl Unsynced {
    /// The caller has all signals blocked. A path that is gone by now was synced as it went, if it is still needed.
    pub fn sync(&mut self) -> io::Result<()> {
        apart(|| {
            let mut folders = BTreeSet::from_iter(self.paths.iter().filter_map(|path| path.parent()));
            // A link that leads nowhere, or a socket, may have taken a folder's place.
            folders.retain(|folder| folder.is_dir());
            if self.paths.len() > MOST_SYNCED_SINGLY {
                let devices = folders.iter().filter_map(|folder| Some((Status::at(folder).ok()??.device, *folder)));
                let whole = |folder: &Path| Ok(rustix::fs::syncfs(disk::open(folder)?)?);
                BTreeMap::from_iter(devices).into_values().try_for_each(|folder| tolerate(whole(folder)))?;
            } else {
                let is_file = |path: &&Path| Status::at(path).is_ok_and(|it| it.is_some_and(|it| it.kind.is_file()));
                let files = self.paths.iter().map(PathBuf::as_path).filter(is_file);
                files.chain(folders).try_for_each(|path| tolerate(disk::sync(path)))?;
            }
            self.traces.iter().try_for_each(|folder| tolerate(traces::sync_creations(folder)))?;
            self.records.iter().try_for_each(|path| tolerate(disk::sync(path)))
        })?;
        *self = Self::default();
        Ok(())
    }
}

fn tolerate(synced: io::Result<()>) -> io::Result<()> {
    match disk::if_present(synced) {
        Err(error) if error.kind() != io::ErrorKind::PermissionDenied => Err(error),
        _ => Ok(()),
    }
}

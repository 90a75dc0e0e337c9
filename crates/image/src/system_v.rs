//! System V's shared memory, semaphores and message queues.
//!
//! They belong to the host. Of the ranks that use one, the lowest saves it, and makes it again under a new id, which
//! the layer in front of libc hides. The other ranks of the host learn that id too, as they may have been told the old.

mod kernel;

use std::ops::Range;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use stillpoint_interpose::ipc::{self, Kind, Renaming};

pub use self::kernel::{Attached, map_segment};
use self::kernel::{State, Status};
use crate::error::{Attempt, Error, Result};
use crate::family::procfs;
use crate::sharing::{self, Board, Loan, Share};

const TOPIC: &str = "system-v";

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Objects(Vec<Object>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Object {
    holding: Holding,
    share: Share,
    /// False for one that only other ranks use.
    is_used: bool,
    state: State,
    /// The parts of a segment that some mapping is known to save.
    #[serde(skip)]
    saved: Vec<Range<u64>>,
}

/// What a rank tells the others on its host of one object.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Holding {
    kind: Kind,
    /// The kernel's id at the checkpoint, and the program's.
    id: i32,
    seen: i32,
    status: Status,
    spans: Vec<Range<u64>>,
}

impl Holding {
    /// Whether this very segment is still there, without a key or a user, since the saved job was killed.
    fn is_left_over(&self) -> bool {
        let then = &self.status;
        let is_it = |now: Status| {
            (now.key, now.creator, now.size, now.attachments) == (libc::IPC_PRIVATE, then.creator, then.size, 0)
        };
        self.kind == Kind::Memory && Status::of(self.kind, self.id).is_ok_and(is_it) && !procfs::is_alive(then.creator)
    }

    fn describe(&self) -> String {
        let kind = match self.kind {
            Kind::Memory => "shared memory segment",
            Kind::Semaphores => "semaphore set",
            Kind::Queue => "message queue",
        };
        format!("the System V {kind} {}", self.seen)
    }
}

impl Objects {
    /// Those of these kernel's ids that still exist.
    pub fn find(ids: impl Iterator<Item = (Kind, i32)>) -> Result<Self> {
        let mut objects = Vec::new();
        for (kind, id) in std::collections::BTreeSet::from_iter(ids) {
            let status = match Status::of(kind, id) {
                Err(Errno::INVAL | Errno::IDRM) => continue,
                status => status.to(&format!("inspect the System V object {id}"))?,
            };
            let holding = Holding { kind, id, seen: ipc::seen(kind, id), status, spans: Vec::new() };
            let share = Share { owner: 0, key: objects.len(), is_borrowed: false };
            objects.push(Object { holding, share, is_used: true, state: State::Memory, saved: Vec::new() });
        }
        Ok(Self(objects))
    }

    /// A segment is saved through a mapping, so those that have none get one.
    pub fn attach_all_but(&self, mapped: &[i32]) -> Result<Vec<Attached>> {
        let segments = self.holdings().into_iter().filter(|it| it.kind == Kind::Memory && !mapped.contains(&it.id));
        segments.map(|it| Attached::new(it.id).to(&format!("read {}", it.describe()))).collect()
    }

    /// Returns the segment's index.
    pub fn add_view(&mut self, id: i32, span: Range<u64>) -> Result<usize> {
        let index = self.0.iter().position(|it| (it.holding.kind, it.holding.id) == (Kind::Memory, id));
        let index = index.ok_or_else(|| Error::Refused(format!("the System V segment {id} cannot be inspected")))?;
        self.0[index].holding.spans.push(span);
        Ok(index)
    }

    pub fn holdings(&self) -> Vec<Holding> {
        self.0.iter().map(|object| object.holding.clone()).collect()
    }

    /// Settles who saves what, and reads the state of this rank's. `host` is by ascending rank.
    pub fn divide(&mut self, rank: u32, host: &[(u32, &[Holding])]) -> Result<()> {
        self.0.iter_mut().for_each(|object| object.share.owner = rank);
        let others = host.iter().filter(|(other, _)| *other != rank);
        for (owner, (key, holding)) in others.flat_map(|&(rank, all)| all.iter().enumerate().map(move |it| (rank, it)))
        {
            let share = Share { owner, key, is_borrowed: true };
            match self.0.iter_mut().find(|it| (it.holding.kind, it.holding.id) == (holding.kind, holding.id)) {
                Some(object) if owner < rank => {
                    object.share = if object.share.is_borrowed { object.share } else { share };
                    object.saved.extend(holding.spans.iter().cloned());
                }
                Some(_) => {}
                None => {
                    let holding = Holding { spans: Vec::new(), ..holding.clone() };
                    self.0.push(Object { holding, share, is_used: false, state: State::Memory, saved: Vec::new() });
                }
            }
        }
        for Object { holding, state, .. } in self.0.iter_mut().filter(|object| !object.share.is_borrowed) {
            *state =
                State::read(holding.kind, holding.id, &holding.status).to(&format!("read {}", holding.describe()))?;
        }
        Ok(())
    }

    /// Whether a mapping of this `span` of a segment has to supply its contents. If so, the next need not.
    pub fn claim_contents(&mut self, index: usize, span: Range<u64>) -> bool {
        sharing::claim(&mut self.0[index].saved, span)
    }

    fn own(&self) -> impl Iterator<Item = &Holding> {
        self.0.iter().filter(|object| !object.share.is_borrowed).map(|object| &object.holding)
    }

    pub fn own_segments(&self) -> Vec<i32> {
        self.own().filter(|it| it.kind == Kind::Memory).map(|it| it.id).collect()
    }

    /// At a stop, or they would take up the host's memory for good. A key may let other jobs use a set or a queue.
    pub fn remove(&self) {
        let is_the_jobs = |it: &&Holding| it.kind == Kind::Memory || it.status.key == libc::IPC_PRIVATE;
        self.own().filter(is_the_jobs).for_each(|it| kernel::remove(it.kind, it.id));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The kernel's new id of each, or -1.
    pub fn real_ids(&self, renamings: &[Renaming]) -> Vec<i32> {
        let real =
            |Holding { kind, seen, .. }: &Holding| renamings.iter().find(|it| (it.kind, it.seen) == (*kind, *seen));
        self.0.iter().map(|object| real(&object.holding).map_or(-1, |it| it.real)).collect()
    }
}

/// Dropping it removes what it has made.
#[derive(Default)]
pub struct Rebuilding {
    /// The kernel's new ids, by index.
    ids: std::collections::BTreeMap<usize, i32>,
    made: Vec<(Kind, i32)>,
    /// A segment that is marked for removal lives only while it is attached.
    attached: Vec<Attached>,
}

impl Rebuilding {
    pub fn offer(&mut self, saved: &Objects, former_host: u32, board: &mut dyn Board) -> Result<()> {
        for (index, object) in saved.0.iter().enumerate().filter(|(_, object)| !object.share.is_borrowed) {
            let Holding { kind, status, .. } = &object.holding;
            if status.key != libc::IPC_PRIVATE {
                sharing::claim_name(
                    board,
                    &realm(),
                    &format!("System V key {:#x} ({kind:?})", status.key),
                    former_host,
                )?;
            }
            let id = self.provide(&object.holding)?;
            self.note(index, &object.holding, id)?;
            if status.is_removed {
                kernel::remove(*kind, id);
            }
            object.share.offer(board, TOPIC, &Loan::new(realm(), id))?;
        }
        Ok(())
    }

    /// What a killed run left under the same key serves again.
    fn provide(&mut self, holding: &Holding) -> Result<i32> {
        let Holding { kind, status, .. } = *holding;
        let action = format!("make {} again", holding.describe());
        let id = match kernel::get(kind, &status, libc::IPC_CREAT | libc::IPC_EXCL) {
            Err(Errno::EXIST) => kernel::get(kind, &Status { size: 0, ..status }, 0).to(&action)?,
            made => return made.inspect(|&id| self.made.push((kind, id))).to(&action),
        };
        let found = Status::of(kind, id).to(&action)?;
        if found.attachments != 0 || (kind != Kind::Queue && found.size != status.size) {
            return Err(Error::Refused(format!("cannot {action}: another program is using its key {:#x}", status.key)));
        }
        Ok(id)
    }

    fn note(&mut self, index: usize, holding: &Holding, id: i32) -> Result<()> {
        self.ids.insert(index, id);
        if holding.kind == Kind::Memory && !holding.spans.is_empty() {
            self.attached.push(Attached::new(id).to(&format!("attach {}", holding.describe()))?);
        }
        Ok(())
    }

    pub fn borrow(&mut self, saved: &Objects, board: &mut dyn Board) -> Result<()> {
        for (index, object) in saved.0.iter().enumerate().filter(|(_, object)| object.share.is_borrowed) {
            let loan = object.share.look_up(board, TOPIC)?;
            if loan.realm == realm() {
                self.note(index, &object.holding, loan.number)?;
            } else if object.is_used {
                return Err(object.share.misplaced(&object.holding.describe()).into());
            }
        }
        Ok(())
    }

    pub fn fill(&self, saved: &Objects) -> Result<()> {
        for (index, object) in saved.0.iter().enumerate().filter(|(_, object)| !object.share.is_borrowed) {
            let Object { holding, state, .. } = object;
            if holding.is_left_over() && !self.ids.values().any(|&id| id == holding.id) {
                kernel::remove(holding.kind, holding.id);
            }
            state.write(self.ids[&index], &holding.status).to(&format!("restore {}", holding.describe()))?;
        }
        Ok(())
    }

    /// An object that is not on this host gets an id that none can have.
    pub fn ids(&self, saved: &Objects) -> Vec<Renaming> {
        let renaming = |(index, Object { holding, .. }): (usize, &Object)| Renaming {
            kind: holding.kind,
            seen: holding.seen,
            real: self.ids.get(&index).copied().unwrap_or(-2 - index as i32),
        };
        saved.0.iter().enumerate().map(renaming).collect()
    }

    /// They are the program's now.
    pub fn release(&mut self) {
        self.made.clear();
    }
}

impl Drop for Rebuilding {
    fn drop(&mut self) {
        self.made.iter().for_each(|&(kind, id)| kernel::remove(kind, id));
    }
}

fn realm() -> String {
    sharing::realm(sharing::namespace("ipc"))
}

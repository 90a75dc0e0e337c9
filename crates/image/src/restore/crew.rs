//! The restorers of a family. They descend from the first one, in the shape of the saved tree.
//!
//! Each stages its own process, forks its children and reports. It then waits for its share of what the first restorer rebuilds, and ends
//! if that one hangs up, so a resume that is refused leaves nothing behind.

use std::convert::Infallible;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

use super::arrival::Message;
use super::image::Image;
use crate::descriptors::RaisedLimit;
use crate::error::{Attempt, Error, Result};
use crate::family::Channel;
use crate::family::tree::{Parent, Tree};
use crate::signals::{self, Action};
use crate::{sys, threads};

/// The kernel's ids of a restorer and of those among its children that have ended, by member.
type Ids = Vec<(usize, i32)>;

/// What goes with a restorer's descriptors, which are the supplies, then those to keep, then channels.
#[derive(Serialize, Deserialize)]
pub struct Commission {
    pub supplies: Vec<usize>,
    pub kept: usize,
    /// The process group to be in.
    pub group: i32,
    pub message: Message,
}

pub struct Crew {
    /// By live member; `None` for the first restorer itself.
    pub channels: Vec<Option<Channel>>,
    /// The kernel's ids, by member.
    pub processes: Vec<i32>,
    children: Vec<Pid>,
}

struct Forking {
    /// A new restorer takes it.
    image: Option<Image>,
    tree: Tree,
    /// Both ends for each live member, the first restorer's first.
    pairs: Vec<Option<(Channel, Channel)>>,
}

impl Crew {
    pub fn muster(image: Image) -> Result<(Self, Image)> {
        let (tree, live) = (image.index.tree.clone(), image.index.processes.len());
        let pair = |member| (member != 0 || tree.is_script).then(Channel::pair).transpose();
        let pairs = (0..live).map(pair).collect::<io::Result<_>>().to("connect the restorers of its processes")?;
        let mut crew =
            Self { channels: Vec::new(), processes: vec![sys::process_id(); tree.members.len()], children: Vec::new() };
        if tree.members.len() > 1 || tree.is_script {
            // SAFETY: it is the default. With the signal ignored, a child that ends would leave nothing to wait for.
            unsafe { signals::set_action(libc::SIGCHLD, &Action::default()) }.to("wait for children")?;
        }
        let mut forking = Forking { image: Some(image), tree, pairs };
        let forked = forking.fork_eldest(&mut crew.children);
        crew.channels = forking.pairs.into_iter().map(|pair| Some(pair?.0)).collect();
        crew.note(forked?);
        Ok((crew, forking.image.expect("only a new restorer takes the image")))
    }

    fn note(&mut self, ids: Ids) {
        ids.into_iter().for_each(|(member, id)| self.processes[member] = id);
    }

    /// Damage counts most, and the silence of a restorer that its parent could not make counts least.
    pub fn await_staging(&mut self) -> Result<()> {
        let reports: Vec<Result<Ids>> = self.channels.iter().flatten().map(hear).collect();
        let (ids, errors): (Vec<_>, Vec<_>) = reports.into_iter().partition(Result::is_ok);
        ids.into_iter().flatten().for_each(|ids| self.note(ids));
        errors.into_iter().filter_map(Result::err).max_by_key(|it| (it.is_damage(), !it.may_pass())).map_or(Ok(()), Err)
    }

    /// Returns once the restorer has nothing left that can fail but the last step.
    pub fn commission(&self, member: usize, commission: &Commission, descriptors: &[BorrowedFd]) -> Result<()> {
        let Some(channel) = &self.channels[member] else { return Ok(()) };
        channel.send(commission, descriptors).to("reach the restorer of one of its processes")?;
        hear(channel)
    }

    /// They are the saved processes now, and no longer this value's to end.
    pub fn release(&mut self) {
        self.children.clear();
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.channels.clear();
        for &child in &self.children {
            let _ = process::kill_process(child, Signal::KILL);
            let _ = process::waitid(WaitId::Pid(child), WaitIdOptions::EXITED);
        }
    }
}

fn hear<T: serde::de::DeserializeOwned>(channel: &Channel) -> Result<T> {
    let lost = |_| Error::Passing("the restorer of one of its processes was killed, perhaps for lack of memory".into());
    channel.receive::<Result<T>>().map_err(lost)?.0
}

/// `None` in the child.
fn fork() -> Result<Option<Pid>> {
    // SAFETY: a restorer has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).to("make one of its processes"),
        child => Ok(Pid::from_raw(child)),
    }
}

fn exit(status: i32) -> ! {
    // SAFETY: a forked restorer has nothing to flush.
    unsafe { libc::_exit(status) }
}

impl Forking {
    fn fork_eldest(&mut self, children: &mut Vec<Pid>) -> Result<Ids> {
        if self.tree.is_script {
            process::set_child_subreaper(Some(process::getpid())).to("adopt the script's orphans")?;
        }
        for orphan in Vec::from_iter(self.tree.children(Parent::Nobody)) {
            let Some(go_between) = fork()? else {
                let own = process::getpid();
                if let Ok(None) = fork() {
                    while process::getppid() == Some(own) {
                        std::thread::yield_now();
                    }
                    self.restore(orphan);
                }
                exit(0)
            };
            process::waitid(WaitId::Pid(go_between), WaitIdOptions::EXITED).to("make an orphan")?;
        }
        self.fork_children(if self.tree.is_script { Parent::Launcher } else { Parent::Member(0) }, children)
    }

    fn fork_children(&mut self, parent: Parent, children: &mut Vec<Pid>) -> Result<Ids> {
        let mut ended = Ids::new();
        for member in Vec::from_iter(self.tree.children(parent)) {
            let status = self.tree.members[member].exit_status;
            let Some(child) = fork()? else {
                match status {
                    Some(status) => end_with(status),
                    None => self.restore(member),
                }
            };
            children.push(child);
            if status.is_some() {
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                process::waitid(WaitId::Pid(child), options).to("make a child that has ended")?;
                ended.push((member, child.as_raw_nonzero().get()));
            }
        }
        Ok(ended)
    }

    /// In a new restorer.
    fn restore(&mut self, member: usize) -> ! {
        signals::set_mask(signals::ALL);
        let placed = if self.tree.begins_session(member) {
            process::setsid().map(drop)
        } else if self.tree.founder_of_group(member) == Some(member) {
            process::setpgid(None, None)
        } else {
            Ok(())
        };
        let ended = (placed.to("give a process its session or group"))
            .and_then(|()| self.image.as_mut().map_or(Ok(()), |image| image.load(member)))
            .and_then(|()| self.fork_children(Parent::Member(member), &mut Vec::new()));
        let (Some((_, channel)), Some(image)) = (self.pairs[member].take(), self.image.take()) else { exit(1) };
        self.pairs.clear();
        let Err(error) = serve(image, member, ended, channel);
        threads::give_up(&error.to_string())
    }
}

fn serve(image: Image, member: usize, ended: Result<Ids>, channel: Channel) -> Result<Infallible> {
    let staged = ended.map(|ended| [ended, vec![(member, sys::process_id())]].concat());
    let told = channel.send(&staged, &[]);
    let limit = RaisedLimit::raise();
    let (Ok(_), Ok((commission, mut descriptors))) = (staged, told.and_then(|()| channel.receive())) else { exit(1) };
    let Commission { supplies, kept, group, message } = commission;
    // One that began a session has its group already.
    let _ = process::setpgid(None, Pid::from_raw(group));

    let mut channels = descriptors.split_off(supplies.len() + kept);
    let keep = descriptors.split_off(supplies.len()).into_iter().map(IntoRawFd::into_raw_fd).collect();
    // Moving descriptors into place may give it another number.
    let first_number = channel.number();
    channels.insert(0, channel.into());
    let equipped = image.equip(supplies.into_iter().zip(descriptors).collect(), keep, channels, message, limit);
    let number = equipped.as_ref().map_or(first_number, |(_, channels)| channels[0]);
    // SAFETY: it is open, and stays so for the restored process.
    let channel = std::mem::ManuallyDrop::new(Channel::from(unsafe { OwnedFd::from_raw_fd(number) }));
    let told = channel.send(&equipped.as_ref().map(drop).map_err(Error::clone), &[]);
    let (Ok((ready, _)), Ok(())) = (equipped, told) else { exit(1) };
    if member == 0 {
        // A leader needs its relatives' channels, and not the supervisor's.
        drop(std::mem::ManuallyDrop::into_inner(channel));
    }
    ready.enter()
}

/// Ends this process so that `waitpid` gives `status`, but for the flag of a core dump.
fn end_with(status: i32) -> ! {
    if libc::WIFSIGNALED(status) {
        let signal = libc::WTERMSIG(status);
        let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
        // SAFETY: it is the default action, and the signal is for this process alone.
        unsafe {
            let _ = signals::set_action(signal, &Action::default());
            signals::set_mask(0);
            let _ = sys::call(libc::SYS_kill, [sys::process_id() as usize, signal as usize]);
        }
    }
    exit(libc::WEXITSTATUS(status))
}

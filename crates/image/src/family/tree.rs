//! The shape of a family, as a checkpoint records it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Tree {
    /// The leader, then the other live processes in the order of their images, then those that have ended.
    pub members: Vec<Member>,
    /// Whether the root is a script under a supervisor, rather than the leader under the launcher.
    pub is_script: bool,
    /// The process group and the session that the launcher gave.
    pub group: i32,
    pub session: i32,
}

/// All ids are the kernel's at the checkpoint, but for `seen`.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Member {
    pub id: i32,
    pub seen: i32,
    pub parent: Parent,
    pub group: i32,
    pub session: i32,
    /// Of one that has ended and was not waited for, as `waitpid` gives it.
    pub exit_status: Option<i32>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Parent {
    /// It is the root.
    #[default]
    Launcher,
    Member(usize),
    /// It is an orphan.
    Nobody,
}

impl Tree {
    pub fn children(&self, parent: Parent) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(move |&member| self.members[member].parent == parent)
    }

    /// The live member that makes this one's process group again; `None` for the launcher's.
    pub fn founder_of_group(&self, member: usize) -> Option<usize> {
        let group = Some(self.members[member].group).filter(|&group| group != self.group)?;
        let is_in_it = |other: &Member| other.group == group && other.exit_status.is_none();
        let leader = self.members.iter().position(|other| is_in_it(other) && other.id == group);
        leader.or_else(|| self.members.iter().position(is_in_it))
    }

    /// Whether the member was in another session than its parent.
    pub fn begins_session(&self, member: usize) -> bool {
        let own = &self.members[member];
        own.session != if let Parent::Member(parent) = own.parent { self.members[parent].session } else { self.session }
    }

    /// Whether it describes this many live processes, with one root.
    pub fn is_consistent(&self, live: usize) -> bool {
        let fits = |(index, member): (usize, &Member)| {
            member.exit_status.is_none() == (index < live) && !matches!(member.parent, Parent::Member(it) if it >= live)
        };
        let roots: Vec<_> = self.children(Parent::Launcher).collect();
        (1..=self.members.len()).contains(&live)
            && self.members.iter().enumerate().all(fits)
            && matches!(roots[..], [root] if root < live && (self.is_script || root == 0))
    }
}

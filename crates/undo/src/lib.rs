//! The undo log. `docs/undo.md` describes the method and the layout.
//!
//! The log has an *interval* for each checkpoint. Before the first change to a path in an interval, a process *claims*
//! the path by writing down what is there. The first claim stands. [`record`] makes claims, and [`restore`] undoes them.

mod blob;
mod claim;
mod disk;
mod fence;
mod interval;
mod log;
mod notice;
pub mod record;
mod relocation;
pub mod restore;
mod traces;

pub use claim::Fingerprint;
pub use disk::{Time, boot_id, give_to_owner, host_name, is_local, now, refresh};
pub use fence::{Fence, Zone};
pub use log::Log;
pub use notice::Notice;
pub use relocation::Relocation;
pub use traces::Reading;

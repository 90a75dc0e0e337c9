//! Persistent collectives may be started in any order, so each runs on a communicator, and a clock, of its own.
//!
//! Freeing one is local, and some members may never do it. So a rank that frees one gives up only the engine's
//! communicator. The clock stays until a later collective shows that all have freed it, or the parent is freed.

use super::{communicator, constructor};
use crate::error::Result;
use crate::gate;
use crate::messaging::section;
use crate::virtual_id::comm::minimum_over_members;
use crate::virtual_id::{Comm, Object, Ref};

/// Collective over `parent`.
pub fn take(parent: &Object<Comm>) -> Result<Ref<Comm>> {
    // Seldom enough that many live requests cost each a constant time.
    if parent.persistent.borrow().len().is_power_of_two() {
        retire_where_all_agree(parent)?;
    }
    constructor::private_copy(parent).inspect(|copy| parent.persistent.borrow_mut().push(copy.clone()))
}

fn retire_where_all_agree(parent: &Object<Comm>) -> Result<()> {
    let mut are_freed = Vec::from_iter(parent.persistent.borrow().iter().map(|copy| i64::from(copy.is_only_a_clock())));
    let agree = || minimum_over_members(&mut are_freed, parent.engine.get(), parent.shape.remote.is_some());
    section::run(parent.clock(), || gate::unlocked(agree))?;
    for (copy, is_freed) in parent.persistent.take().into_iter().zip(are_freed) {
        if is_freed == 0 { parent.persistent.borrow_mut().push(copy) } else { communicator::retire(&copy) }
    }
    Ok(())
}

pub fn give_up(copy: &Object<Comm>) {
    if copy.has_lost_parent.get() { communicator::retire(copy) } else { copy.keep_only_clock() }
}

/// As `parent` is freed.
pub fn disown(parent: &Comm) {
    for copy in parent.persistent.take() {
        if copy.is_only_a_clock() { communicator::retire(&copy) } else { copy.has_lost_parent.set(true) }
    }
}

//! What a launch does last in MPI, whether the job ends or stops.

use crate::abi;
use crate::error::Result;
use crate::job::{JOB, service_tag};
use crate::libmpi::{real, vendor};
use crate::messaging::control;
use crate::virtual_id::Datatype;

/// No checkpoint can follow.
pub fn last_communication() -> Result<()> {
    super::windows::close_all();
    control::discard_unread();
    exchange()
}

/// Keeps MPICH's `MPI_Finalize` from hanging over UCX's TCP transport.
///
/// There a rank waits for an answer from each peer that it has sent to, and then stops answering. So no rank may be
/// finished before those that have sent to it have asked, which holds if all have sent to all. That device connects
/// all pairs at its start anyway.
fn exchange() -> Result<()> {
    let (rank, size) = (JOB.rank.get().0 as i32, JOB.size.get() as i32);
    if JOB.host.borrow().len() == size as usize || !vendor::is_mpich_on_ucx() {
        return Ok(());
    }
    let (byte, tag, service) = (Datatype::byte(), service_tag::SHUTDOWN, JOB.service.get());
    (1..size).try_for_each(|distance| {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        real::Sendrecv(0, 0, byte, to, tag, 0, 0, byte, from, tag, service, abi::STATUS_IGNORE)
    })
}

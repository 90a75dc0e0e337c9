//! Makes the program's objects again in a new engine.

use crate::abi::{self, Real};
use crate::drain::Blueprint;
use crate::error::Result;
use crate::job::{JOB, service_tag};
use crate::libmpi::{self, real};
use crate::messaging::receive;
use crate::virtual_id::comm::{duplicate, free_in_engine, return_errors};
use crate::virtual_id::{Comm, Datatype, Kind, Members, Object, Op};
use std::collections::BTreeMap;
use stillpoint_protocol::Gid;

pub fn everything(freed: &BTreeMap<Gid, Blueprint>) -> std::result::Result<(), String> {
    super::windows::check_placement()?;
    check_placement()?;
    let step = |what: &str, result: Result<()>| {
        result.map_err(|error| format!("cannot rebuild its {what}: {}", libmpi::describe(error)))
    };
    step("datatypes", Datatype::rebuild_all())?;
    step("operations", Op::rebuild_all())?;
    step("communicators", communicators(freed))?;
    super::files::reopen_all()?;
    step("windows", super::windows::reopen_all())?;
    step("receives", receive::post_all_again())?;
    real::Barrier(JOB.service.get()).map_err(libmpi::describe)
}

fn check_placement() -> std::result::Result<(), String> {
    let host = JOB.host.borrow();
    let sharing = Comm::table().objects().filter(|comm| comm.shape.on_one_host && !comm.is_freed.get());
    match sharing.flat_map(|comm| comm.shape.local.iter()).find(|member| !host.contains(member)) {
        None => Ok(()),
        Some(away) => Err(format!(
            "it shared a host with rank {away}, and the program holds a communicator that says so; place the ranks \
             that shared a host on one host again"
        )),
    }
}

/// All ranks go in gid order, so that each finds the other members at the same communicator.
fn communicators(freed: &BTreeMap<Gid, Blueprint>) -> Result<()> {
    let created = Comm::table().objects().filter(|comm| comm.position().is_none() && comm.clock().is_some());
    let mut all: BTreeMap<_, _> = freed.keys().map(|&gid| (gid, None)).collect();
    all.extend(created.map(|comm| (comm.gid(), Some(comm))));
    let mut stand_ins = Vec::new();
    for (gid, comm) in all {
        match comm {
            Some(comm) => communicator(comm)?,
            None => stand_ins.push(join(&freed[&gid].local, freed[&gid].remote.as_ref())?),
        }
    }
    stand_ins.into_iter().for_each(free_in_engine);
    Ok(())
}

fn communicator(comm: &Object<Comm>) -> Result<()> {
    let mut engine = join(&comm.shape.local, comm.shape.remote.as_ref())?;
    // A freed one serves only messages, and the members that stand in know no more than its groups.
    if let Some(topology) = comm.shape.topology.as_ref().filter(|_| !comm.is_freed.get()) {
        let plain = engine;
        engine = topology.apply(plain)?;
        free_in_engine(plain);
    }
    if !comm.is_in_engine() {
        free_in_engine(engine);
        return Ok(());
    }
    comm.engine.set(engine);
    return_errors(engine)
}

fn join(local: &Members, remote: Option<&Members>) -> Result<Real> {
    let (service, mut new) = (JOB.service.get(), Real::default());
    let intra = if local.len() == 1 {
        duplicate(Comm::table().engine_predefined(abi::comm::COMM_SELF))?
    } else if local.iter().map(|rank| rank.0).eq(0..JOB.size.get()) {
        duplicate(service)?
    } else {
        real::Comm_create_group(service, local.to_engine()?.0, service_tag::REBUILD, &mut new)?;
        new
    };
    let Some(leader) = remote.and_then(|remote| remote.get(0)) else { return Ok(intra) };
    real::Intercomm_create(intra, 0, service, leader.0 as i32, service_tag::REBUILD, &mut new)?;
    free_in_engine(intra);
    Ok(new)
}

//! What lasts for one launch: its settings, its place, and its corner of the KVDB.
//!
//! Each launch has a random namespace, so jobs can share a server and no launch sees another's keys.

use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{MembarrierCommand, membarrier_query};
use stillpoint_kvdb::{Address, Command, Connection, Error, Kvdb};
use stillpoint_launch::Launch;

use crate::alarm::WAKE;
use crate::control::Contact;
use crate::{Mpi, Placement, keys};

/// A server that is silent for `--drain-timeout`, within these bounds, counts as dead.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
/// Time for rank 0 to end the job, so that its message is the only one.
const RANK_0_HEAD_START: Duration = Duration::from_secs(2);

const SPANS_HOSTS: &str = "this job spans several hosts, and the embedded KVDB serves only one. On a host that all \
    ranks can reach, run\n    redis-server --port 6379 --bind '*' --save '' --requirepass PASSWORD\n\
    and give `stillpoint run` the option --kvdb redis://:PASSWORD@THAT_HOST:6379";

pub struct Session {
    pub launch: Launch,
    pub placement: Placement,
    pub store: Connection,
    pub began: Instant,
}

impl Session {
    /// All ranks call it together. It works while threads are frozen, and so leaves `store` to be connected.
    pub fn open(launch: Launch, placement: Placement, mpi: &mut dyn Mpi) -> Result<Self> {
        let is_leader = placement.rank.0 == 0;
        let is_embedded = matches!(launch.kvdb, Address::Embedded { .. });
        if is_embedded && placement.ranks_on_host < placement.size {
            if !is_leader {
                std::thread::sleep(RANK_0_HEAD_START);
            }
            bail!(SPANS_HOSTS);
        }
        ensure!(
            membarrier_query().contains_command(MembarrierCommand::PrivateExpedited),
            "the membarrier system call is missing or forbidden here; Stillpoint needs Linux 4.14 or later"
        );
        WAKE.open().context("cannot create an eventfd")?;

        let mut store = Connection::closed(&launch.kvdb, "");
        let mut namespace = String::new();
        if is_leader {
            if is_embedded {
                store = Connection::host(&launch.kvdb, "")?;
            }
            namespace = random_name()?;
            Contact::new(&launch.kvdb, &namespace).write(&launch.directory)?;
        }
        store.set_namespace(&String::from_utf8(mpi.broadcast(namespace.into_bytes()))?);
        if !is_embedded {
            store.set_patience(launch.settings.drain_timeout.clamp(PATIENCE.0, PATIENCE.1));
        }
        Ok(Self { launch, placement, store, began: Instant::now() })
    }

    pub fn rank(&self) -> u32 {
        self.placement.rank.0
    }

    pub fn is_leader(&self) -> bool {
        self.rank() == 0
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        [self.launch.descriptors(), self.store.descriptors(), vec![WAKE.descriptor().as_raw_fd()]].concat()
    }

    /// Before rank 0 waits for the others in MPI: they must not be waiting for its store.
    pub fn stop_serving(&mut self) {
        if matches!(self.launch.kvdb, Address::Embedded { .. }) {
            self.store = Connection::closed(&self.launch.kvdb, "");
        }
    }

    /// Leaves nothing behind. All ranks call it, after their last communication. The store must not be used afterwards.
    pub fn close(&mut self) {
        if self.is_leader() {
            Contact::remove(&self.launch.directory);
        }
        if matches!(self.launch.kvdb, Address::Redis { .. })
            && let Err(error) = self.leave_server()
        {
            tracing::debug!("rank {}: the job's keys are left to expire: {error}", self.rank());
        }
        self.store = Connection::closed(&self.launch.kvdb, "");
    }

    /// The last rank to leave deletes all keys, since nobody writes after that.
    fn leave_server(&mut self) -> Result<(), Error> {
        self.store.redial()?;
        // MPICH's `MPI_Finalize` hangs over TCP if one rank enters it while another still drives MPI.
        let (key, parties) = (keys::QUIET.to_owned(), self.placement.size);
        let meet = [Command::Arrive { key: key.clone(), parties }, Command::Await { key, timeout: PATIENCE.0 }];
        self.store.execute(&meet)?;
        let departed = self.store.ask(Command::Add { key: keys::DEPARTED.into(), amount: 1 })?.into_number()?;
        if departed == u64::from(self.placement.size) {
            self.store.ask(Command::Clear { prefix: String::new() })?;
        }
        Ok(())
    }
}

pub fn random_name() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).context("cannot get random bytes")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

//! Chain replication of a table from strings to integers, while a master removes and adds replicas.
//!
//! Rank 0 is the master, the next ranks are replicas, and the rest are clients. The master changes one link at a time
//! and waits until it is whole. A link carries nothing until its two ends have exchanged `Sync` and `Synced`, so
//! whatever is left in flight from an older link between the same ranks is dropped. Every request gets exactly one
//! answer.

mod client;
mod master;
mod message;
mod replica;

use std::collections::BTreeMap;
use std::process::ExitCode;

use workloads::require;

const MASTER: i32 = 0;
const KEYS: [&str; 8] = ["ash", "birch", "cedar", "elm", "fir", "hazel", "oak", "yew"];
const BUFFER_BYTES_PER_RANK: usize = 1 << 18;

type Table = BTreeMap<String, i64>;

fn get(table: &Table, key: &str) -> i64 {
    table.get(key).copied().unwrap_or(0)
}

fn main() -> ExitCode {
    workloads::run("chain_replication [--replicas N]", 100, |workload| {
        let replicas = workload.take_number("--replicas", 3)?;
        workload.end_arguments()?;
        let fits = replicas >= 2 && replicas + 2 <= workload.size as u64;
        require(fits, "it takes a master, 2 or more replicas and a client, a rank each")?;
        let replicas = replicas as i32;

        workload.universe.set_buffer_size(workload.size.min(1024) as usize * BUFFER_BYTES_PER_RANK);
        match workload.rank {
            MASTER => master::run(workload, replicas),
            rank if rank <= replicas => replica::run(replicas),
            _ => client::run(workload),
        }
        Ok(())
    })
}

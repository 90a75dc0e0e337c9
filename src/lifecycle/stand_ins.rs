//! MPI's part in standing in for stragglers.

use super::{Runtime, engine};
use crate::collective::{hold, repeat};
use crate::{abi, drain, gate, libmpi};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use stillpoint_coordinator::{Mpi, StandIns};
use stillpoint_protocol::Gid;
use stillpoint_protocol::stand_in::{Offer, Order};

impl StandIns for Runtime {
    fn hold(&mut self, deadline: Instant) -> bool {
        gate::hold(deadline).map(|engagements| gate::reenter(|gate| hold::begin(gate, engagements))).is_some()
    }

    fn clocks(&mut self) -> Vec<(Gid, u64)> {
        gate::reenter(hold::counts)
    }

    fn offer(&mut self, lowest: &BTreeMap<Gid, u64>) -> Offer {
        gate::mute_callbacks(false);
        gate::reenter(|gate| hold::offer(gate, lowest))
    }

    fn prepare(&mut self, orders: &[Order]) {
        gate::reenter(|gate| hold::prepare(gate, orders));
    }

    fn carry_out(&mut self, orders: &[Order]) {
        gate::mute_callbacks(true);
        gate::reenter(|gate| {
            if let Err(error) = hold::carry_out(gate, orders) {
                let why = libmpi::describe(gate, error);
                engine::abort(gate, &format!("a collective failed during a checkpoint: {why}"), abi::ERR_OTHER);
            }
        });
    }

    fn progress_while_held(&mut self) {
        gate::reenter(hold::progress);
    }

    fn let_go(&mut self) {
        gate::mute_callbacks(false);
        gate::reenter(hold::end);
        gate::open();
    }

    fn start_repetitions(&mut self) {
        // A thread that stays inside MPI starts them by itself.
        if gate::has_debts() && gate::close(Instant::now() + Duration::from_millis(10)) {
            self.open_gate();
        }
    }

    fn has_repetitions_to_tend(&self) -> bool {
        repeat::needs_tending()
    }

    fn tend_repetitions(&mut self) {
        if gate::close(Instant::now() + Duration::from_millis(1)) {
            gate::reenter(|gate| {
                if !drain::runs_program_code(gate) {
                    repeat::tend(gate);
                }
            });
            gate::open();
        }
    }
}

//! Small programs that each need one kind of release, or one way to give up.

use std::time::Duration;

use stillpoint_protocol::{Cause, Reason, WorldRank};
use stillpoint_simulator::{Fault, Flow, Outcome, Script, Wait};

use crate::{drain_to_cut, simulate};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Rank 2 is in a collective with rank 1, which first needs a message from rank 0, which is parked at a collective with
/// rank 3. A needless release of rank 4 would make the drain wait for rank 5.
fn behind_a_parked_sender(wait: Wait) -> Outcome {
    let mut script = Script::new(6, 1);
    let [first, second, other] = [[0, 3], [1, 2], [4, 5]].map(|pair| script.initial_comm(pair.to_vec()));
    let body = move |script: &mut Script| {
        script.compute(0, MILLISECOND);
        script.compute(3, MILLISECOND);
        script.compute(4, MILLISECOND);
        script.compute(5, 10 * SECOND);
        script.collective(first, &[0, 3], Flow::FromRoot);
        script.message(0, 1, wait, false);
        script.collective(second, &[1, 2], Flow::Nobody);
        script.collective(other, &[4, 5], Flow::Nobody);
    };
    simulate(0, script, body, drain_to_cut)
}

#[test]
fn a_collective_at_which_all_members_are_parked_is_released_alone() {
    for wait in [Wait::Named(WorldRank(0)), Wait::Wildcard, Wait::Polling, Wait::Hidden] {
        let outcome = behind_a_parked_sender(wait);
        assert!(outcome.releases >= 2 && outcome.duration < 20 * MILLISECOND, "{wait:?}: {outcome:?}");
    }
}

/// Ranks 0 and 1 start two nonblocking collectives in opposite orders, so neither can gather. Rank 2 is behind, and
/// waits for rank 0. Rank 4 is parked at a collective whose other member computes for a long time.
fn behind_a_crossed_pair(wait: Wait) -> Outcome {
    let mut script = Script::new(6, 1);
    let [x, y, behind, other] = [[0, 1], [0, 1], [2, 3], [4, 5]].map(|pair| script.initial_comm(pair.to_vec()));
    let body = move |script: &mut Script| {
        [0, 1, 4].into_iter().for_each(|thread| script.compute(thread, MILLISECOND));
        script.compute(5, 10 * SECOND);
        let [on_x, on_y] = [(); 2].map(|()| script.new_meeting(2));
        for (thread, comm, meeting) in [(0, x, on_x), (1, y, on_y), (0, y, on_y), (1, x, on_x)] {
            script.start(thread, comm, meeting);
        }
        script.message(0, 2, wait, false);
        script.collective(behind, &[2, 3], Flow::Nobody);
        script.collective(other, &[4, 5], Flow::Nobody);
    };
    simulate(0, script, body, drain_to_cut)
}

#[test]
fn a_named_source_is_released_alone() {
    let outcome = behind_a_crossed_pair(Wait::Named(WorldRank(0)));
    assert!(outcome.releases > 0 && outcome.duration < 20 * MILLISECOND, "{outcome:?}");
}

#[test]
fn an_unnamed_source_is_released_with_everyone() {
    for wait in [Wait::Wildcard, Wait::Polling, Wait::Hidden] {
        let outcome = behind_a_crossed_pair(wait);
        assert!(outcome.releases > 0 && outcome.duration > 9 * SECOND, "{wait:?}: {outcome:?}");
    }
}

/// With two threads a rank there are no pleas by name. Thread 4 must stay parked, as its partner is far off.
#[test]
fn a_member_inside_create_group_draws_the_others_in() {
    let body = |script: &mut Script| {
        [2, 4].into_iter().for_each(|thread| script.compute(thread, MILLISECOND));
        [1, 3, 5, 6, 7].into_iter().for_each(|thread| script.compute(thread, 10 * SECOND));
        script.create_group(&[0, 2]);
        script.create_group(&[4, 6]);
    };
    let outcome = simulate(0, Script::new(4, 2), body, drain_to_cut);
    assert!(outcome.releases == 1 && outcome.duration < 20 * MILLISECOND, "{outcome:?}");
}

/// Each release of the root would give the slow rank another second of work.
#[test]
fn a_root_that_never_blocks_does_not_outrun_a_slow_rank() {
    let body = |script: &mut Script| {
        script.collective(Script::WORLD, &[0, 1], Flow::FromRoot);
        script.compute(0, MILLISECOND / 8);
        script.compute(1, SECOND);
    };
    let outcome = simulate(0, Script::new(2, 1), body, drain_to_cut);
    assert!(outcome.duration < 15 * SECOND, "{outcome:?}");
}

fn with_a_slow_rank(script: &mut Script) {
    script.compute(2, 5 * SECOND);
    script.collective(Script::WORLD, &[0, 1, 2], Flow::Nobody);
}

#[test]
fn a_timeout_names_the_rank_that_is_behind_and_the_next_drain_succeeds() {
    simulate(0, Script::new(3, 1), with_a_slow_rank, |simulation| {
        let outcome = simulation.drain(SECOND).unwrap();
        assert_eq!(outcome.abandoned.len(), 3);
        assert!(!outcome.reports.is_empty());
        for abandoned in outcome.abandoned {
            assert_eq!(
                abandoned.to_string(),
                "the drain timed out: rank 2 is 1 collective behind on communicator 0 of 3 ranks; \
                 rank 0 cannot be interrupted (in MPI_Allreduce on communicator 0 of 3 ranks); \
                 rank 1 cannot be interrupted (in MPI_Allreduce on communicator 0 of 3 ranks)"
            );
        }
        drain_to_cut(simulation);
    });
}

#[test]
fn a_rank_that_does_not_answer_is_named_and_the_next_drain_succeeds() {
    simulate(0, Script::new(3, 1), with_a_slow_rank, |simulation| {
        let outcome = simulation.drain_with(SECOND, Some((1, MILLISECOND, Fault::Stalls(3 * SECOND))), |_| false);
        let on_rank_0 = &outcome.unwrap().abandoned[0];
        assert!(matches!(on_rank_0.reason, Reason::TimedOut));
        let named: Vec<_> = on_rank_0.holdups.listed.iter().map(|holdup| (holdup.rank, &holdup.cause)).collect();
        assert_eq!(named, [(WorldRank(1), &Cause::Absent)]);
        drain_to_cut(simulation);
    });
}

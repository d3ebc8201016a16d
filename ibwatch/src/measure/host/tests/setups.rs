//! Calls of `ibv_modify_qp` that fail, and what the program does next.

use super::*;
use crate::model::{host::QpErrorCause, time::MILLISECOND};

const FAILED: [(Kind, Severity); 1] = [(Kind::QpSetupFailed, Severity::Error)];

impl Bench {
    fn modify(&mut self, state: QpState) -> &mut Self {
        self.observe(Observation::Modified(reading(QueuePair { state: Some(state), ..connected(1, 70) })))
    }

    /// The call times out after a second.
    fn fail_to_reach(&mut self, state: QpState) -> &mut Self {
        let cause = QpErrorCause::ModifyFailed {
            errno: 110,
            error: "connection timed out".into(),
            state: Some(state),
        };
        self.modify(state)
            .wait(1)
            .observe(Observation::Failed(QueuePair { state: None, ..connected(1, 70) }, cause))
    }

    fn destroy(&mut self) -> &mut Self {
        self.observe(Observation::Destroyed(reading(QueuePair { state: None, ..connected(1, 70) })))
    }
}

/// So many failures, each followed by NCCL's pause: `step` milliseconds times the number of the attempt.
fn retrying(failures: u64, step: u64) -> Bench {
    let mut bench = Bench::new(&[]);
    bench.modify(QpState::Init);
    for attempt in 1..=failures {
        bench.fail_to_reach(QpState::Rtr).read_after(attempt * step * MILLISECOND, &[]);
    }
    bench
}

#[test]
fn a_set_up_that_succeeds_when_retried_is_no_finding() {
    for (failures, step) in [(1, 100), (34, 100), (6, 4000)] {
        let succeeded = || {
            let mut bench = retrying(failures, step);
            bench.modify(QpState::Rtr);
            bench
        };
        assert_eq!(succeeded().modify(QpState::Rts).wait(60).destroy().wait(1).verdicts(), [], "{failures}");
        // A QP that only receives stays in RTR.
        assert_eq!(succeeded().wait(60).verdicts(), [], "{failures}");
        assert_eq!(succeeded().destroy().wait(60).verdicts(), [], "{failures}");
    }
}

#[test]
fn a_set_up_has_failed_once_the_program_gives_up_or_has_tried_for_too_long() {
    for failures in [1, 35] {
        assert_eq!(retrying(failures, 100).destroy().wait(1).verdicts(), FAILED, "{failures}");
        assert_eq!(retrying(failures, 100).wait(15).verdicts(), FAILED, "{failures}");
    }
    assert_eq!(retrying(125, 0).verdicts(), FAILED);
}

#[test]
fn the_state_that_could_not_be_reached_is_named() {
    let state = |bench: &mut Bench| match &bench.destroy().wait(1).findings(Kind::QpSetupFailed)[0].evidence {
        Evidence::QpSetupFailed(error) => error.to_string().contains("to RTR"),
        other => panic!("{other:?}"),
    };
    assert!(state(retrying(1, 0).fail_to_reach(QpState::Rts)));
    assert!(!state(retrying(1, 0).modify(QpState::Rtr).fail_to_reach(QpState::Rts)));
}

#[test]
fn a_set_up_that_is_still_being_tried_at_the_end_is_a_warning() {
    let mut bench = retrying(5, 100);
    bench.engine.tick(bench.now, InputState::Ended);
    assert_eq!(bench.verdicts(), [(Kind::QpSetupFailed, Severity::Warning)]);
}

//! QPs that fail, and what happens to their owners.

use super::*;
use crate::model::host::{FailedCompletion, ProcessUpdate};

fn completion(status: u32, receive: bool) -> Observation {
    let failure = FailedCompletion {
        status,
        status_name: FailedCompletion::name_of(status),
        vendor_error: 129,
        receive,
        request: None,
    };
    Observation::Completion { qp: connected(1, 70), failure, entry: 4 }
}

fn failed() -> QueuePair {
    QueuePair { state: Some(QpState::Error), ..connected(1, 70) }
}

fn working() -> Bench {
    let mut bench = Bench::new(&[(C::RetryExceeded, 0)]);
    bench.list_readings(vec![reading(connected(1, 70))]).read(&[]);
    bench
}

#[test]
fn a_failed_completion_gives_one_finding_however_often_it_is_seen() {
    for (status, receive, kind) in [
        (12, false, Kind::RetryExceeded),
        (13, false, Kind::RetryExceeded),
        (10, false, Kind::AccessError),
        (11, false, Kind::RemoteError),
        (4, false, Kind::LocalError),
        (10, true, Kind::LocalError),
    ] {
        let mut bench = working();
        bench.list_readings(vec![reading(failed())]).read(&[(C::RetryExceeded, (status == 12).into())]);
        bench.observe(completion(status, receive)).observe(completion(status, receive)).wait(5);
        let [finding] = &bench.summary().findings[..] else { panic!("{status}: {:?}", bench.verdicts()) };
        assert_eq!((finding.kind(), finding.severity, finding.count), (kind, Severity::Error, 1));
        assert_eq!(finding.ends, [End::qp(HERE, 1), End::qp(THERE, 9)]);
        assert_eq!(finding.culprits == [THERE], kind == Kind::RetryExceeded);
    }
}

#[test]
fn the_error_state_is_a_finding_only_if_no_call_has_asked_for_it() {
    assert_eq!(
        working().list_readings(vec![reading(failed())]).wait(5).verdicts(),
        [(Kind::QpError, Severity::Warning)]
    );
    let mut bench = working();
    bench.observe(Observation::Modified(reading(failed()))).read(&[]).list_readings(vec![reading(failed())]);
    assert_eq!(bench.wait(5).verdicts(), []);
    // Without the probe, such a call cannot be ruled out.
    assert_eq!(working().list(&[failed()]).wait(5).verdicts(), []);
}

#[test]
fn a_failure_shows_once_however_soon_its_qp_is_destroyed() {
    let without_state = QueuePair { state: None, ..failed() };
    // Soft-RoCE tells the state at the end. On hardware only a listing that was under way has it.
    for (at_the_end, is_listed) in [(failed(), false), (without_state, true), (failed(), true)] {
        for was_asked_for in [false, true] {
            let mut bench = working();
            if was_asked_for {
                bench.observe(Observation::Modified(reading(failed()))).read(&[]);
            }
            let began = bench.now.steady;
            bench.observe(Observation::Destroyed(reading(at_the_end.clone())));
            if is_listed {
                let (device, queue_pairs) = (failed().device, vec![reading(failed())]);
                let listing = Listing { device, began, queue_pairs, has_live_psns: true, sees_calls: true };
                bench.observe(Observation::Listing(listing));
            }
            let counts: Vec<_> =
                bench.wait(5).findings(Kind::QpError).iter().map(|found| found.count).collect();
            assert_eq!(counts, if was_asked_for { vec![] } else { vec![1] }, "{at_the_end:?} {is_listed}");
        }
    }
}

#[test]
fn an_error_that_names_the_peer_accounts_for_another_failed_qp() {
    let (mut bench, other) = (working(), connected(2, 70));
    bench.list_readings(vec![reading(connected(1, 70)), reading(other.clone())]);
    bench.list_readings(vec![reading(failed()), reading(QueuePair { state: Some(QpState::Error), ..other })]);
    assert_eq!(
        bench.observe(completion(10, false)).wait(5).verdicts(),
        [(Kind::AccessError, Severity::Error)]
    );
}

#[test]
fn only_a_crash_a_kill_or_a_stop_of_an_owner_is_a_warning() {
    for (pid, update, expected) in [
        (70, ProcessUpdate::Killed(9), Some(Kind::OwnerKilled)),
        (70, ProcessUpdate::Killed(11), Some(Kind::OwnerKilled)),
        (70, ProcessUpdate::Stopped(SECOND), Some(Kind::OwnerStopped)),
        (70, ProcessUpdate::Killed(15), None),
        (70, ProcessUpdate::Exited(0), None),
        (71, ProcessUpdate::Killed(9), None),
    ] {
        let verdicts =
            working().observe(Observation::Process { pid, update: update.clone() }).wait(2).verdicts();
        assert_eq!(verdicts, Vec::from_iter(expected.map(|kind| (kind, Severity::Warning))), "{update:?}");
    }
}

#[test]
fn a_stop_stays_for_as_long_as_it_lasts() {
    let mut bench = working();
    let mut is_active = |update| {
        bench.observe(Observation::Process { pid: 70, update }).wait(100).findings(Kind::OwnerStopped)[0]
            .active
    };
    assert_eq!(
        [is_active(ProcessUpdate::Stopped(SECOND)), is_active(ProcessUpdate::Continued)],
        [true, false]
    );
}

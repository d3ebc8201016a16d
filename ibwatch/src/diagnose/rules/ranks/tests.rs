use crate::{
    diagnose::testing::{Bench, Fate},
    model::finding::{Kind, Severity},
};

const SIGKILL: Fate = Fate::Signal(9);
const SIGSEGV: Fate = Fate::Signal(11);
const SIGTERM: Fate = Fate::Signal(15);

/// Jobs 100 and 200 both have two ranks on each of four machines.
fn working() -> Bench {
    let mut bench = Bench::new();
    for job in [100, 200] {
        bench.launch(job, 0..4, 2);
    }
    bench.pass(20);
    bench
}

#[test]
fn the_rank_that_ends_first_is_named_and_the_launchers_signals_are_not() {
    for (first, rest) in
        [(Fate::Exit(1), SIGTERM), (SIGSEGV, SIGKILL), (SIGKILL, SIGTERM), (Fate::Signal(6), Fate::Exit(1))]
    {
        let mut bench = working();
        bench.befall(100, 5, first, 100);
        bench.pass(3);
        bench.befall_all(100, rest);
        bench.pass(20);
        assert_eq!(bench.verdicts(), ["error rank_failed gpu03 rank 5 job 100"]);
    }
}

#[test]
fn a_job_that_is_cancelled_or_finishes_raises_nothing() {
    for fate in [SIGTERM, SIGKILL, Fate::Signal(10), Fate::Exit(0), Fate::Exit(143)] {
        let mut bench = working();
        bench.befall_all(100, fate);
        bench.pass(200);
        assert!(!bench.has_raised_a_verdict(), "{:?}", bench.changes);
    }
}

#[test]
fn a_sigkill_that_reaches_one_machine_after_another_is_a_cancel() {
    let mut bench = working();
    for machine in 0..4 {
        (0..2).for_each(|rank| bench.befall(100, 2 * machine + rank, SIGKILL, 100 + 50 * rank as u64));
        bench.pass(5);
    }
    bench.pass(100);
    assert!(!bench.has_raised_a_verdict(), "{:?}", bench.changes);
}

#[test]
fn all_ranks_of_one_machine_that_are_killed_together_name_only_the_machine() {
    let mut bench = working();
    (4..6).for_each(|rank| bench.befall(100, rank, SIGKILL, 100));
    bench.pass(20);
    assert_eq!(bench.verdicts(), ["error rank_failed gpu03 job 100"]);
}

#[test]
fn a_process_without_which_the_job_goes_on_has_not_failed_it() {
    let mut bench = working();
    bench.befall(100, 5, SIGKILL, 100);
    bench.set_working(100, true);
    bench.pass(30);
    assert!(
        bench
            .changes
            .iter()
            .all(|finding| (finding.kind(), finding.severity) == (Kind::OwnerKilled, Severity::Warning))
    );
    assert_eq!(bench.verdicts(), ["warning owner_killed gpu03 rank 5 job 100"]);
}

#[test]
fn a_stopped_rank_is_named_for_as_long_as_it_is_stopped() {
    let mut bench = working();
    bench.befall(100, 5, Fate::Stop, 100);
    bench.pass(200);
    assert_eq!(bench.verdicts(), ["error host_stalled gpu03 rank 5 job 100"]);
    bench.befall(100, 5, Fate::Continue, 100);
    bench.pass(2);
    assert_eq!(bench.verdicts(), [""; 0]);
}

#[test]
fn a_job_that_is_suspended_as_a_whole_has_no_culprit() {
    let mut bench = working();
    for machine in 0..4 {
        (0..2).for_each(|rank| bench.befall(100, 2 * machine + rank, Fate::Stop, 100));
        bench.pass(3);
    }
    bench.pass(200);
    assert!(bench.changes.iter().all(|finding| finding.kind() == Kind::OwnerStopped), "{:?}", bench.changes);
}

fn has_blamed_a_rank(bench: &Bench) -> bool {
    bench.changes.iter().any(|finding| finding.kind() == Kind::RankFailed)
}

#[test]
fn a_rank_that_gives_up_on_a_job_that_hangs_has_not_failed_it() {
    for (quiet, fate, is_blamed) in
        [(60, Fate::Signal(6), false), (600, Fate::Exit(1), false), (30, Fate::Exit(1), true)]
    {
        let mut bench = working();
        bench.set_working(100, false);
        bench.pass(quiet);
        bench.befall(100, 2, fate, 100);
        bench.pass(2);
        bench.befall_all(100, SIGTERM);
        bench.pass(10);
        assert_eq!(has_blamed_a_rank(&bench), is_blamed, "after {quiet} s");
        assert!(
            bench
                .findings()
                .iter()
                .any(|finding| finding.kind() == Kind::JobStalled && finding.severity != Severity::Note)
        );
    }
}

#[test]
fn a_rank_that_outlives_a_machine_is_not_the_first_to_fail() {
    let mut bench = working();
    for job in [100, 200] {
        bench.set_working(job, false);
    }
    bench.machine(2).is_last = true;
    bench.pass(15);
    bench.befall(100, 0, Fate::Exit(1), 100);
    bench.pass(20);
    assert!(!has_blamed_a_rank(&bench));
}

#[test]
fn a_rank_that_ends_after_the_others_have_finished_has_not_failed_first() {
    for fate in [SIGKILL, SIGSEGV] {
        let mut bench = working();
        (1..8).for_each(|rank| bench.befall(100, rank, Fate::Exit(0), 100));
        bench.pass(30);
        bench.befall(100, 0, fate, 100);
        bench.pass(30);
        assert!(!has_blamed_a_rank(&bench));
    }
}

#[test]
fn an_exit_just_before_a_lone_kill_elsewhere_may_be_an_error_of_the_clocks() {
    let mut bench = working();
    bench.befall(100, 0, Fate::Exit(1), 100);
    bench.pass(2);
    bench.befall(100, 5, SIGKILL, 100);
    bench.pass(20);
    assert_eq!(bench.verdicts(), ["warning owner_killed gpu03 rank 5 job 100"]);
}

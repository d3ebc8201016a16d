use crate::{
    diagnose::testing::{Bench, Fate, host, port},
    model::{
        finding::{Kind, Report, State},
        names::Names,
    },
};

fn states(bench: &Bench) -> Vec<(u64, bool)> {
    bench.findings().iter().map(|finding| (finding.id, finding.active)).collect()
}

#[test]
fn what_two_runs_report_is_one_finding_until_both_have_ended_it() {
    let mut bench = Bench::new();
    let silence = bench.silence(host(0), host(1));
    (0..2).for_each(|machine| bench.machine(machine).reports.push(silence.clone()));
    bench.pass(1);
    for (machine, is_active) in [(0, true), (1, false)] {
        bench.machine(machine).reports.push(Report { state: State::Ended, ..silence.clone() });
        bench.pass(1);
        assert_eq!(states(&bench), [(1, is_active)]);
    }
    assert_eq!(bench.changes.iter().map(|finding| finding.active).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_report_that_is_withdrawn_leaves_the_summary() {
    let mut bench = Bench::new();
    let silence = bench.silence(host(0), host(1));
    for state in [State::Open, State::Withdrawn] {
        bench.mirror().reports.push(Report { state, ..silence.clone() });
        bench.pass(1);
    }
    assert_eq!((states(&bench), bench.changes.len()), (vec![], 2));
}

#[test]
fn a_machine_that_is_lost_on_all_its_rails_is_one_verdict() {
    let mut names = Names::default();
    (0..8).for_each(|rail| _ = names.add(port(2, rail), "gpu03"));
    let mut bench = Bench::named(names);
    for (rail, peer) in (0..8).flat_map(|rail| [(rail, 0), (rail, 1)]) {
        let silence = bench.silence(port(peer, rail), port(2, rail));
        bench.mirror().reports.push(silence);
    }
    bench.pass(1);
    assert_eq!(bench.verdicts(), ["error host_down gpu03"]);
    let verdict = bench.findings().into_iter().find(|finding| finding.kind() == Kind::HostDown).unwrap();
    assert_eq!(verdict.culprits.len(), 8);
    assert_eq!(
        bench.findings().iter().filter(|finding| finding.explained_by == Some(verdict.id)).count(),
        16
    );
}

#[test]
fn a_finding_keeps_the_job_of_its_time() {
    let mut bench = Bench::new();
    bench.launch(100, 0..3, 1);
    bench.pass(5);
    let silence = bench.silence(host(0), host(1));
    bench.machine(0).reports.push(silence);
    bench.befall_all(100, Fate::Exit(0));
    bench.pass(30);
    bench.launch(101, 0..3, 1);
    bench.pass(5);
    let silence = bench.findings().into_iter().find(|finding| finding.kind() == Kind::WentSilent).unwrap();
    assert_eq!((silence.active, silence.attribution.job.as_deref()), (true, Some("100")));
}

#[test]
fn what_a_run_has_last_said_stands_for_an_hour() {
    let mut bench = Bench::new();
    let silence = bench.silence(host(0), host(1));
    bench.mirror().reports.push(silence);
    bench.mirror().is_last = true;
    bench.pass(1);
    for (seconds, is_active) in [(3599, true), (1, false)] {
        bench.judge_after(seconds);
        assert_eq!(states(&bench), [(1, is_active)]);
    }
}

//! A follower of simulated instances, in simulated time. All passes as the text of `/summary`.

use std::sync::Arc;

use ibwatch_common::sim::{
    Checkpoint, Fault, Job, MILLISECOND, Machines, Pattern, SECOND, Scenario, Writers,
};

use crate::{
    benchmarks::{Fleet, Incident},
    model::{
        Scope,
        finding::{Finding, Severity},
        following::{News, Purpose, Question},
        log::{SourceReport, SourceState},
    },
    session::Follower,
    source::instances::follow::answer,
    view::share::Summary,
};

/// Job 4711 has the first four, and job 4712 the others.
const MACHINES: Machines = Machines { count: 8, ports: 2 };
const AT: u64 = 30;
const OPENING: Question = Question { follow: Some(Purpose::Alert), run: None, after: None };

fn scenario(faults: Vec<Fault>) -> Scenario {
    let job = |machines| {
        let job = Job::new(machines, Pattern::Ring { rounds: 6 }, 4000, 400 * MILLISECOND);
        MACHINES.place(Job { noise: 5 * MILLISECOND, size: 4096, ..job }, 0..MACHINES.ports)
    };
    Scenario { jobs: vec![job(0..4), job(4..8)], faults, ..Scenario::on(MACHINES) }
}

fn stopped(hosts: impl IntoIterator<Item = usize>) -> Vec<Fault> {
    hosts.into_iter().map(|host| Fault::Stopped { host, at: AT * SECOND }).collect()
}

fn first_job() -> impl Iterator<Item = usize> {
    (0..4).flat_map(|machine| MACHINES.hosts(machine))
}

struct Bench {
    fleet: Fleet,
    follower: Follower,
    questions: Vec<Question>,
    second: u64,
    /// Whether a machine can be reached.
    reaches: fn(usize) -> bool,
    /// By how many seconds the follower's wall clock is ahead.
    skew: u64,
    /// Every error that has been active, and so could have paged someone.
    errors: Vec<String>,
    summaries: Vec<Option<Summary>>,
}

impl Bench {
    fn new(scenario: &Scenario, incidents: Vec<(u64, Incident)>) -> Self {
        let (fleet, follower) =
            (Fleet::new(scenario, incidents, Machines::name), Follower::new(Arc::default()));
        let (questions, second, skew, errors, summaries) = Default::default();
        let mut bench =
            Self { fleet, follower, questions, second, reaches: |_| true, skew, errors, summaries };
        bench.restart();
        bench
    }

    fn restart(&mut self) -> &mut Self {
        (self.follower, self.questions) = (Follower::new(Arc::default()), vec![OPENING; MACHINES.count]);
        let source = |id| (id, SourceReport { source: format!("instance {id}"), ..SourceReport::default() });
        let added = (0..MACHINES.count as u64).map(source).collect();
        self.follower.take(News::Listed { added, removed: Vec::new(), problem: None });
        self
    }

    fn until(&mut self, end: u64) -> &mut Self {
        while self.second < end {
            self.second += 1;
            self.summaries = self.fleet.advance().map(|shown| shown.map(|(summary, _)| summary)).collect();
            let now = self.fleet.now();
            let at = crate::model::Moment::new(now.instant(), now.timestamp().after(self.skew * SECOND))
                .after((100 + self.second % 2 * 700) * MILLISECOND);
            for (machine, summary) in
                self.summaries.iter().enumerate().skip(self.second as usize % 2).step_by(2)
            {
                let (id, question) = (machine as u64, &mut self.questions[machine]);
                let Some(summary) = summary.as_ref().filter(|_| (self.reaches)(machine)) else {
                    self.follower.take(News::Failed {
                        id,
                        state: SourceState::Unreachable,
                        problem: String::new(),
                    });
                    continue;
                };
                let answer = answer::read(summary.news(*question).as_bytes()).unwrap();
                *question =
                    Question { run: Some(answer.head.run), after: Some(answer.head.place.number), ..OPENING };
                if self.follower.take(News::Answered { id, answer, at }).is_some() {
                    *question = OPENING;
                }
            }
            while self.follower.judge(at).is_some() {}
            let errors = self.verdicts().into_iter().filter(|verdict| verdict.starts_with("error"));
            let new: Vec<_> = errors.filter(|error| !self.errors.contains(error)).collect();
            self.errors.extend(new);
        }
        self
    }

    fn findings(&self) -> Vec<Finding> {
        self.follower.explanation(Scope::Run, self.fleet.now()).findings
    }

    fn verdicts(&self) -> Vec<String> {
        let describe = |finding: Finding| {
            let (whom, rank) = (&finding.attribution, finding.attribution.rank.map(|rank| rank.to_string()));
            let words = [
                Some(finding.severity.to_string()),
                Some(finding.kind().to_string()),
                whom.machine.clone(),
                rank,
                whom.job.clone(),
            ];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        self.findings()
            .into_iter()
            .filter(|finding| finding.active && finding.is_verdict())
            .map(describe)
            .collect()
    }
}

const NONE: [&str; 0] = [];

#[test]
fn a_hang_is_named_again_after_a_restart_and_resolves_when_the_job_goes_on() {
    const HANG: &str = "error host_stalled gpu03 5 4711";
    let pause = Fault::Paused { host: MACHINES.host(2, 1), at: AT * SECOND, until: 900 * SECOND };
    let mut bench = Bench::new(
        &scenario(vec![pause]),
        vec![(AT + 5, Incident::WaitsOnMount { host: MACHINES.host(2, 1) })],
    );
    assert_eq!(bench.until(AT + 20).verdicts(), ["warning host_stalled gpu03 5 4711"]);
    assert_eq!(bench.until(AT + 130).verdicts(), [HANG]);
    assert_eq!(bench.until(800).restart().until(808).verdicts(), [HANG]);
    assert_eq!(bench.until(910).verdicts(), NONE);
    assert_eq!(bench.errors, [HANG]);
}

#[test]
fn a_crash_is_one_error_also_after_a_restart_and_an_old_one_is_none() {
    const CRASH: &str = "error rank_failed gpu02 2 4711";
    let victim = MACHINES.host(1, 0);
    let mut incidents = vec![(AT, Incident::Killed { host: victim, signal: 11 })];
    incidents.extend(
        first_job().filter(|&host| host != victim).map(|host| (AT + 200, Incident::Exited { host, code: 1 })),
    );
    let mut bench = Bench::new(&scenario(stopped([victim])), incidents);
    assert_eq!(bench.until(AT + 15).verdicts(), [CRASH]);
    assert_eq!(bench.until(AT + 150).restart().until(AT + 158).verdicts(), [CRASH]);
    assert_eq!(bench.until(AT + 280).verdicts(), NONE);
    assert_eq!(std::mem::take(&mut bench.errors), [CRASH]);
    assert_eq!(bench.restart().until(AT + 300).errors, NONE);
}

#[test]
fn a_dead_machine_is_one_error_under_its_own_name() {
    let mut bench = Bench::new(
        &scenario(MACHINES.death(2, AT * SECOND)),
        vec![(AT, Incident::InstanceEnds { machine: 2 })],
    );
    assert_eq!(bench.until(AT + 20).verdicts(), ["error host_down gpu03 4711"]);
    assert_eq!(bench.until(AT + 300).errors, ["error host_down gpu03 4711"]);
}

#[test]
fn a_checkpoint_and_a_cancel_are_no_error() {
    let mut scenario = scenario(stopped(first_job()));
    scenario.jobs[1].checkpoints.push(Checkpoint { after: 50, pause: 60 * SECOND, writers: Writers::Nobody });
    let mut bench =
        Bench::new(&scenario, first_job().map(|host| (AT, Incident::Killed { host, signal: 15 })).collect());
    assert_eq!(bench.until(200).errors, NONE);
    assert_eq!(bench.verdicts(), NONE);
}

#[test]
fn instances_that_are_not_heard_raise_nothing_and_hide_no_later_hang() {
    let gaps: [fn(usize) -> bool; 3] = [|machine| machine != 1, |machine| machine % 2 == 0, |_| false];
    for (reaches, skew) in gaps.into_iter().zip([0, 3600, 0]) {
        let hang = Fault::Stopped { host: MACHINES.host(2, 1), at: 250 * SECOND };
        let mut bench = Bench { skew, ..Bench::new(&scenario(vec![hang]), Vec::new()) };
        bench.until(AT).reaches = reaches;
        bench.until(220).reaches = |_| true;
        let findings = bench.until(250).findings();
        assert!(findings.iter().all(|finding| finding.severity == Severity::Note), "{findings:?}");
        assert_eq!(bench.until(380).errors, ["error host_stalled gpu03 5 4711"]);
    }
}

#[test]
fn an_instance_that_is_stopped_before_or_after_a_hang_is_not_its_culprit() {
    for second in [AT - 15, AT + 40] {
        let mut bench = Bench::new(
            &scenario(stopped([MACHINES.host(2, 1)])),
            vec![(second, Incident::InstanceEnds { machine: 0 })],
        );
        let errors = &bench.until(AT + 140).errors;
        assert!(matches!(&errors[..], [only] if !only.contains("gpu01")), "{errors:?}");
    }
}

#[test]
fn an_answer_has_only_what_is_new() {
    let mut bench = Bench::new(&scenario(Vec::new()), Vec::new());
    let summary = bench.until(101).summaries[0].take().unwrap();
    let numbers = |question| {
        let ticks = answer::read(summary.news(question).as_bytes()).unwrap().ticks;
        ticks.iter().filter(|tick| !tick.paths.is_empty()).map(|tick| tick.place.number).collect::<Vec<_>>()
    };
    assert_eq!(numbers(bench.questions[0]), [101]);
    assert_eq!(numbers(OPENING), (81..=101).collect::<Vec<_>>());
}

#[test]
fn clocks_that_agree_with_each_other_keep_their_order_whatever_the_followers_own() {
    let mut bench = Bench { skew: 86_400, ..Bench::new(&scenario(Vec::new()), Vec::new()) };
    let offsets: Vec<_> =
        bench.until(10).follower.sources().iter().map(|source| source.clock_offset_ns).collect();
    assert!(
        offsets
            .iter()
            .all(|&offset| offset == offsets[0] && offset.abs_diff(86_400 * SECOND as i64) < SECOND),
        "{offsets:?}"
    );
}

#[test]
fn a_hang_during_which_the_instances_were_away_teaches_no_patience() {
    let host = MACHINES.host(2, 1);
    let faults = vec![
        Fault::Paused { host, at: AT * SECOND, until: 130 * SECOND },
        Fault::Stopped { host, at: 170 * SECOND },
    ];
    let mut bench = Bench::new(&scenario(faults), Vec::new());
    bench.until(120).reaches = |_| false;
    bench.until(140).reaches = |_| true;
    let verdicts = bench.until(195).verdicts();
    assert!(
        matches!(&verdicts[..], [only] if only.starts_with("warning host_stalled gpu03")),
        "{verdicts:?}"
    );
}

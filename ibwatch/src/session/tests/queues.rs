//! Simulated jobs, through an instance on each machine that sees only its own queues. `--nocapture` shows the table of `docs/host.md`,
//! and `IBWATCH_SEEDS=10..15` takes other jobs.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use ibwatch_common::sim::{
    Fault, Job, MILLISECOND, Machines, Pattern, Retry, SECOND, Scenario, TrainingJob, Trouble,
};

use super::{START, seeds};
use crate::{
    diagnose::Diagnosis,
    measure::{InputState, Measure, Options},
    model::{
        Fingerprint, Input, Instant, Limits, Moment, Scope, Timestamp,
        finding::{Evidence, Finding, Kind, Severity},
        host::{Instance, Observation},
        tick::Tick,
    },
    source::demo::hosts::{Hosts, MEGABITS_PER_SECOND, PERIOD},
};

const MACHINES: Machines = Machines { count: 8, ports: 2 };
const AT: u64 = 12 * SECOND;

fn moment(time: u64) -> Moment {
    Moment::new(Instant::from_nanos(START + time), Timestamp(START + time))
}

struct Watch {
    /// For each machine, the seconds in which its instance runs.
    seconds: fn(usize) -> Range<u64>,
    reads_queues: bool,
    period: u64,
}

const WHOLE: Watch = Watch { seconds: |_| 0..90, reads_queues: true, period: PERIOD };

impl Watch {
    /// Returns all findings that nothing else explains.
    fn run(&self, scenario: &Scenario) -> Vec<Finding> {
        let (machines, limits) = (scenario.machines.unwrap(), Limits::default());
        // Rings have many messages in a step. The others' links must be slower still to be as busy as real ones.
        let is_ring = matches!(
            scenario.jobs[0].pattern,
            Pattern::Ring { .. } | Pattern::DataParallel { .. } | Pattern::Sharded { .. }
        );
        let scenario = Scenario {
            megabits_per_second: if is_ring { MEGABITS_PER_SECOND } else { 2 },
            retry: Retry { timeout: 10 * SECOND, ..Retry::default() },
            ..scenario.clone()
        };
        let mut ticks = BTreeMap::<u64, Vec<Tick>>::new();
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for machine in 0..machines.count {
            let seconds = (self.seconds)(machine);
            waves.entry((seconds.start, seconds.end)).or_default().push(machine);
        }
        for ((first, last), wave) in waves {
            let instance = |&machine: &usize| {
                let instance = Some(Instance { host_name: Machines::name(machine), addresses: Vec::new() });
                let options = Options {
                    instance,
                    watches_host: true,
                    has_no_frames: true,
                    flow_limit: Some(16),
                    ..Options::default()
                };
                (machine, Measure::new(&limits, options))
            };
            let (mut instances, mut hosts) = (
                wave.iter().map(instance).collect::<BTreeMap<_, _>>(),
                Hosts::new(&scenario, machines, START),
            );
            hosts.period = self.period;
            hosts.skip_to(first * SECOND);
            for second in first + 1..=last {
                while hosts.now < second * SECOND {
                    for (host, observation) in hosts.sample() {
                        let is_seen = self.reads_queues || !matches!(observation, Observation::Queues(_));
                        if let Some(measure) = instances.get_mut(&(host % machines.count)).filter(|_| is_seen)
                        {
                            measure.take(Input::Host(observation.into(), moment(hosts.now)));
                        }
                    }
                }
                let state = if second == last { InputState::Ended } else { InputState::Flowing };
                let tick = |(machine, measure): (&usize, &mut Measure)| Tick {
                    run: Fingerprint::of(machine),
                    ..measure.tick(moment(hosts.now), state).0
                };
                ticks.entry(second).or_default().extend(instances.iter_mut().map(tick));
                // As in a log, whose wall clock is read anew each time.
                for (machine, measure) in instances.iter().filter(|_| second % 30 == 0 && second != last) {
                    let mut standing =
                        Tick { run: Fingerprint::of(machine), ..measure.standing(moment(hosts.now)) };
                    standing.move_to(standing.time.after(second));
                    ticks.entry(second).or_default().push(standing);
                }
            }
        }
        let mut diagnosis = Diagnosis::new(Arc::default(), &limits);
        while let Some((second, due)) = ticks.pop_first() {
            for tick in due {
                diagnosis.take(tick);
            }
            diagnosis.judge(moment(second * SECOND), ticks.is_empty());
        }
        diagnosis.findings(Scope::Run).into_iter().filter(|finding| finding.explained_by.is_none()).collect()
    }

    fn verdicts(&self, scenario: &Scenario) -> Vec<Finding> {
        self.run(scenario).into_iter().filter(Finding::is_verdict).collect()
    }
}

fn named(findings: &[Finding]) -> Vec<(Kind, Option<&str>)> {
    findings.iter().map(|finding| (finding.kind(), finding.attribution.machine.as_deref())).collect()
}

fn ring(machines: Machines, faults: &[Fault]) -> Scenario {
    let job = Job {
        noise: 5 * MILLISECOND,
        size: 4096,
        ..Job::new(0..machines.count, Pattern::Ring { rounds: 12 }, 500, 300 * MILLISECOND)
    };
    Scenario {
        jobs: vec![machines.place(job, 0..machines.ports)],
        faults: faults.to_vec(),
        ..Scenario::on(machines)
    }
}

#[test]
fn training_jobs_get_the_right_machine_and_healthy_ones_nothing() {
    let [faulty, right, wrong] = score(&WHOLE);
    assert!(100 * right >= 80 * faulty && 100 * wrong <= faulty);
}

/// As with a thousand QPs that all move.
#[test]
fn training_jobs_that_are_sampled_seldom_get_no_wrong_machine() {
    let [faulty, right, wrong] = score(&Watch { period: 250 * MILLISECOND, ..WHOLE });
    assert!(right != 0 && 100 * wrong <= faulty);
}

/// How many jobs were faulty, how many of those got the right verdict, and how many of all a wrong one.
#[expect(clippy::print_stdout, reason = "the figures are for the docs")]
fn score(watch: &Watch) -> [u32; 3] {
    let troubles = [
        Trouble::Hang,
        Trouble::SlowGpu { percent: 150 },
        Trouble::SlowGpu { percent: 300 },
        Trouble::SlowNic { percent: 50 },
        Trouble::SlowNic { percent: 25 },
        Trouble::None,
        Trouble::Checkpoint,
        Trouble::Hiccups,
    ];
    let (mut faulty, mut right, mut wrong) = (0, 0, Vec::new());
    for (place, pattern) in (0..).zip(TrainingJob::WORKLOADS) {
        let mut row = [0; 8];
        for (seed, (column, trouble)) in
            seeds(0..1).flat_map(|seed| troubles.into_iter().enumerate().map(move |trouble| (seed, trouble)))
        {
            let is_small =
                seed % 2 == 1 && !matches!(pattern, Pattern::Pipeline { .. } | Pattern::PrefillDecode);
            let machines = if is_small { Machines { count: 4, ports: 4 } } else { MACHINES };
            let mut job =
                TrainingJob::new(pattern, machines, trouble, 100 * seed + 10 * place + column as u64);
            (job.scenario.jobs[0].steps, job.scenario.jobs[0].size) = (150, 4096);
            let (verdicts, culprit) =
                (watch.verdicts(&job.scenario), Machines::name(job.victim % machines.count));
            let blamed: Vec<_> = named(&verdicts).into_iter().map(|(_, machine)| machine).collect();
            if blamed
                .iter()
                .any(|machine| trouble.is_healthy() || machine.is_some_and(|machine| machine != culprit))
            {
                wrong.push(format!(
                    "{pattern:?}, {trouble:?}, seed {seed}, {culprit}: {:?}",
                    named(&verdicts)
                ));
            }
            let is_right =
                u32::from(if trouble.is_healthy() { blamed.is_empty() } else { blamed == [Some(&*culprit)] });
            row[column] += is_right;
            (faulty, right) =
                if trouble.is_healthy() { (faulty, right) } else { (faulty + 1, right + is_right) };
        }
        println!("{pattern:?}: {row:?}");
    }
    println!("{right} of {faulty} are right; wrong or false: {wrong:?}");
    [faulty, right, wrong.len() as u32]
}

#[test]
fn among_1024_machines_the_culprit_is_named() {
    let (machines, host) = (Machines { count: 1024, ports: 1 }, 700);
    for (pattern, fault, kind) in [
        (Pattern::Ring { rounds: 2 }, Fault::Stopped { host, at: AT }, Kind::HostStalled),
        (Pattern::Tree { buckets: 3 }, Fault::Straggler { host, at: 5 * AT, percent: 500 }, Kind::Straggler),
        (Pattern::Ring { rounds: 8 }, Fault::SlowNic { host, at: 0, percent: 10 }, Kind::SlowNic),
    ] {
        let mut scenario = ring(machines, &[fault]);
        scenario.jobs[0].pattern = pattern;
        let watch = if kind == Kind::Straggler {
            Watch { seconds: |_| 0..130, ..WHOLE }
        } else {
            Watch { seconds: |_| 0..26, ..WHOLE }
        };
        let verdicts = watch.verdicts(&scenario);
        assert_eq!(named(&verdicts), [(kind, Some("gpu701"))]);
    }
}

#[test]
fn a_watch_that_begins_after_the_hang_names_the_rank_though_it_asks_in_waves() {
    let hang = ring(MACHINES, &[Fault::Stopped { host: MACHINES.host(5, 1), at: AT }]);
    let waves: [fn(usize) -> Range<u64>; 2] =
        [|_| 20..35, |machine| if machine < 4 { 20..35 } else { 35..50 }];
    for watch in waves.map(|seconds| Watch { seconds, ..WHOLE }) {
        let verdicts = watch.verdicts(&hang);
        assert_eq!(named(&verdicts), [(Kind::HostStalled, Some("gpu06"))]);
        assert!(matches!(&verdicts[0].evidence, Evidence::HostStalled(stalled) if stalled.began_unseen));
        assert_eq!(verdicts[0].attribution.job.as_deref(), Some("4711"));
        assert_eq!(named(&watch.run(&ring(MACHINES, &[]))), []);
    }
}

#[test]
fn a_hang_is_named_within_15_seconds() {
    let verdicts = WHOLE.run(&ring(MACHINES, &[Fault::Stopped { host: 3, at: AT }]));
    assert_eq!(named(&verdicts), [(Kind::HostStalled, Some("gpu04"))]);
    assert!(verdicts[0].raised <= Timestamp(START + AT + 15 * SECOND));
}

#[test]
fn a_machine_that_was_slow_before_the_watch_is_named() {
    let slow = ring(MACHINES, &[Fault::Straggler { host: 3, at: 0, percent: 300 }]);
    assert_eq!(
        named(&Watch { seconds: |_| 20..50, ..WHOLE }.verdicts(&slow)),
        [(Kind::Straggler, Some("gpu04"))]
    );
}

#[test]
fn a_machine_that_is_not_watched_is_not_blamed() {
    let hang = ring(MACHINES, &[Fault::Stopped { host: MACHINES.host(1, 0), at: AT }]);
    let watch = Watch { seconds: |machine| if machine < 4 { 0..0 } else { 0..30 }, ..WHOLE };
    assert_eq!(named(&watch.verdicts(&hang)), [(Kind::JobStalled, None)]);
}

#[test]
fn an_idle_job_is_only_a_note() {
    let mut idle = ring(MACHINES, &[]);
    idle.jobs[0].steps = 20;
    let findings = Watch { seconds: |_| 20..35, ..WHOLE }.run(&idle);
    assert_eq!(
        findings.iter().map(|finding| (finding.kind(), finding.severity)).collect::<Vec<_>>(),
        [(Kind::JobStalled, Severity::Note)]
    );
}

#[test]
fn the_psns_alone_show_that_a_job_hangs_or_has_slowed() {
    let watch = Watch { reads_queues: false, ..WHOLE };
    for (faults, expected) in [
        (&[][..], &[][..]),
        (&[Fault::Stopped { host: 3, at: AT }], &[(Kind::JobStalled, None)]),
        (&[Fault::Straggler { host: 3, at: 2 * AT, percent: 500 }], &[(Kind::JobSlowed, None)]),
    ] {
        assert_eq!(named(&watch.run(&ring(MACHINES, faults))), expected);
    }
}

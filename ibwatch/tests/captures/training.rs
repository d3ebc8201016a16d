//! Simulated data-parallel training on six machines with two ports each. The faults are on the third machine.

use ibwatch_common::sim::{Checkpoint, Fault, Job, Machines, Pattern, Scenario, Writers};
use serde_json::Value;

use crate::support::{
    Random, findings,
    logs::{Logs, by_host, verdicts},
    tape::{MILLISECOND, SECOND, Tape, file_of},
};

const MACHINES: Machines = Machines { count: 6, ports: 2 };
const COMPUTE: u64 = 600 * MILLISECOND;
/// The third machine's second port, 10.2.0.3.
const HOST: usize = 8;
const AT: u64 = 9 * SECOND + 400 * MILLISECOND;
const STOPPED: Fault = Fault::Stopped { host: HOST, at: AT };
const SLOW: Fault = Fault::Straggler { host: HOST, at: AT, percent: 150 };

fn job() -> Job {
    let job = Job::new(0..MACHINES.count, Pattern::DataParallel { buckets: 3 }, 45, COMPUTE);
    MACHINES.place(Job { noise: 10 * MILLISECOND, size: 2048, ..job }, 0..MACHINES.ports)
}

fn tape(job: Job, faults: &[Fault]) -> Tape {
    Tape::simulated(&Scenario { jobs: vec![job], faults: faults.to_vec(), ..Scenario::on(MACHINES) }).0
}

/// After `quiet` more seconds.
fn summary(tape: &Tape, quiet: u64) -> Value {
    let names = file_of(MACHINES.names_file().as_bytes());
    tape.clone().idle(quiet * SECOND).read(&["--names", names.path().to_str().unwrap()]).summary()
}

fn checkpoints(after: &[u64]) -> Job {
    let checkpoint = |&after| Checkpoint { after, pause: 40 * SECOND, writers: Writers::Nobody };
    Job { checkpoints: after.iter().map(checkpoint).collect(), ..job() }
}

#[test]
fn a_healthy_job_has_its_true_step_and_no_finding() {
    for job in [job(), checkpoints(&[15]), Job { hiccup_every: Some(40), ..job() }] {
        let summary = summary(&tape(job, &[]), 60);
        assert_eq!(verdicts(&summary), [""; 0]);
        let [job] = &summary["jobs"].as_array().unwrap()[..] else { panic!("{}", summary["jobs"]) };
        assert_eq!((job["machines"].as_array().unwrap().len(), &job["state"]), (6, &"ended".into()));
    }
    // The slowest rank takes up to twice the noise longer.
    let step = summary(&tape(job(), &[]), 0)["jobs"][0]["step_ns"].as_u64().unwrap();
    assert!((COMPUTE..COMPUTE + 21 * MILLISECOND).contains(&step), "{step}");
}

#[test]
fn a_hang_names_its_machine_and_quotes_who_waits() {
    let tape = tape(job(), &[STOPPED]);
    for (quiet, expected) in [(60, "host_stalled:warning"), (130, "host_stalled:error")] {
        let summary = summary(&tape, quiet);
        assert_eq!(findings(&summary), [expected]);
        let finding = &summary["findings"][0];
        assert_eq!((&finding["machine"], &finding["is_network"]), (&"gpu03".into(), &false.into()));
        let message = finding["message"].as_str().unwrap();
        assert!(
            message.contains("gpu04 has waited") && message.contains("from gpu03, gpu05 has"),
            "{message}"
        );
    }
}

#[test]
fn a_slow_gpu_names_its_machine() {
    assert_eq!(verdicts(&summary(&tape(job(), &[SLOW]), 0)), ["straggler 10.1.0.3 10.2.0.3"]);
}

#[test]
fn a_job_that_slows_everywhere_has_no_culprit() {
    for (percent, expected) in [(150, "job_slowed:note"), (300, "job_slowed:warning")] {
        let faults: Vec<_> = (0..12).map(|host| Fault::Straggler { host, at: AT, percent }).collect();
        assert_eq!(findings(&summary(&tape(job(), &faults), 0)), [expected]);
    }
}

#[test]
fn a_port_at_half_its_rate_is_named() {
    let summary = summary(&tape(job(), &[Fault::SlowNic { host: HOST, at: AT, percent: 50 }]), 0);
    assert_eq!(verdicts(&summary), ["slow_nic 10.2.0.3"]);
}

#[test]
fn a_log_for_each_port_gives_the_same_machine() {
    let names = file_of(MACHINES.names_file().as_bytes());
    for (fault, kind) in [(STOPPED, "host_stalled"), (SLOW, "straggler")] {
        let logs = Logs::of_tapes(&by_host(tape(job(), &[fault]).idle(30 * SECOND)));
        let summary =
            logs.explain(&["--output", "json", "--names", names.path().to_str().unwrap()]).summary();
        assert_eq!(verdicts(&summary), [format!("{kind} 10.1.0.3 10.2.0.3")]);
    }
}

#[test]
fn frames_that_the_capture_missed_raise_no_alarm_and_move_no_blame() {
    let mut random = Random(1);
    for faults in [&[][..], &[STOPPED], &[SLOW]] {
        let whole = tape(job(), faults);
        for one_in in [100, 1000] {
            let mut tape = whole.clone();
            tape.frames.retain(|_| random.below(one_in) != 0);
            let verdicts = verdicts(&summary(&tape, 30));
            let is_right =
                |verdict: &String| verdict == "job_stalled" || verdict.ends_with(" 10.1.0.3 10.2.0.3");
            assert!(
                verdicts.iter().all(|verdict| !faults.is_empty() && is_right(verdict)),
                "{faults:?}: {verdicts:?}"
            );
        }
    }
}

#[test]
fn a_gap_in_the_capture_is_no_hang() {
    let whole = tape(Job { steps: 90, ..job() }, &[]);
    for start in [7000, 7013, 7040, 7111] {
        let (mut tape, from) = (whole.clone(), whole.frames[start].time);
        tape.frames.retain(|frame| !(from..from + 20 * SECOND).contains(&frame.time));
        assert_eq!(verdicts(&summary(&tape, 30)), [""; 0], "from frame {start}");
    }
}

//! Simulated training. But for the test of all workloads, it is data parallel on six machines with two ports each, and the faults are
//! on the third machine.

use ibwatch_common::sim::{
    Checkpoint, Fault, Job, Machines, Pattern, Scenario, TrainingJob, Trouble, Writers,
};
use serde_json::Value;

use crate::support::{
    Random, findings,
    logs::{Logs, by_host, verdicts},
    read,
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

#[test]
fn each_workload_gets_one_verdict_on_its_faulty_machine_and_none_when_healthy() {
    let machines = Machines { count: 8, ports: 2 };
    let troubles = [
        Trouble::Hang,
        Trouble::SlowGpu { percent: 200 },
        Trouble::SlowNic { percent: 50 },
        Trouble::LossyLink,
        Trouble::DeadMachine,
        Trouble::None,
        Trouble::Checkpoint,
        Trouble::Hiccups,
        Trouble::Cancel,
    ];
    let (names, mut missed, mut wrong) = (file_of(machines.names_file().as_bytes()), Vec::new(), Vec::new());
    let scenes =
        TrainingJob::WORKLOADS.into_iter().flat_map(|pattern| troubles.map(|trouble| (pattern, trouble)));
    for (seed, (pattern, trouble)) in (0..).zip(scenes) {
        let job = TrainingJob::new(pattern, machines, trouble, seed);
        let mut tape = Tape::simulated(&job.scenario).0;
        let summary = tape.idle(30 * SECOND).read(&["--names", names.path().to_str().unwrap()]).summary();
        let is_verdict =
            |finding: &&Value| finding["severity"] != "note" && finding["explained_by"].is_null();
        let blamed: Vec<_> = summary["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_verdict)
            .map(|verdict| &verdict["machine"])
            .collect();
        let culprit = Machines::name(machines.machine_of(job.victim).unwrap());
        let is_innocent =
            |machine: &&Value| trouble.is_healthy() || machine.as_str().is_some_and(|name| name != culprit);
        if blamed.iter().any(is_innocent) {
            wrong.push((pattern, trouble));
        } else if !trouble.is_healthy() && blamed != [&culprit] {
            missed.push((pattern, trouble));
        }
    }
    // This job is cancelled while all wait for one expert, with nothing in flight. On the wire, that is a hang.
    assert_eq!(wrong, [(Pattern::Experts { layers: 2 }, Trouble::Cancel)]);
    // In the trees, all wait for what they have cleared for later. And these few requests differ more than twofold.
    let slow = Trouble::SlowGpu { percent: 200 };
    assert_eq!(missed, [(Pattern::Tree { buckets: 3 }, slow), (Pattern::PrefillDecode, slow)]);
}

#[test]
fn a_machine_that_was_slow_from_the_start_is_named() {
    let tape = tape(job(), &[Fault::Straggler { host: HOST, at: 0, percent: 300 }]);
    assert_eq!(verdicts(&summary(&tape, 0)), ["straggler 10.1.0.3 10.2.0.3"]);
}

#[test]
fn a_recording_of_a_verdict_gives_that_verdict_again() {
    let names = file_of(MACHINES.names_file().as_bytes());
    let names = ["--names", names.path().to_str().unwrap()];
    for fault in [STOPPED, SLOW, Fault::SlowNic { host: HOST, at: AT, percent: 50 }] {
        let folder = tempfile::tempdir().unwrap();
        let first = tape(job(), &[fault])
            .idle(20 * SECOND)
            .read(&[&names[..], &["--record", folder.path().to_str().unwrap()]].concat());
        let expected = verdicts(&first.summary());
        let kind = format!("{}.pcapng", expected[0].split(' ').next().unwrap());
        let mut files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        let recording = files.find(|file| file.to_str().unwrap().ends_with(&kind)).unwrap();
        assert_eq!(verdicts(&read(&recording, &names).summary()), expected);
    }
}

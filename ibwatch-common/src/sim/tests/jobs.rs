use alloc::{collections::BTreeSet, vec, vec::Vec};
use core::net::Ipv4Addr;

use super::{bth, run, sent_by};
use crate::{
    sim::*,
    wire::{
        Opcode,
        Operation::{Read, Send, Write},
    },
};

const STEP: u64 = 100 * MILLISECOND;
const RING: Pattern = Pattern::Ring { rounds: 2 };
const SERVER: Pattern = Pattern::ParameterServer { update: STEP / 2 };
const COLLECTIVES: [Pattern; 4] = [RING, Pattern::AllToAll, Pattern::RecursiveDoubling, SERVER];

/// Twenty steps on eight hosts.
fn job(pattern: Pattern) -> Job {
    Job { noise: STEP / 20, ..Job::new(0..8, pattern, 20, STEP) }
}

fn scenario(job: Job, faults: &[Fault]) -> Scenario {
    Scenario { hosts: job.hosts.end, jobs: vec![job], faults: faults.to_vec(), ..Scenario::default() }
}

fn requests(from: usize, to: usize, frames: &[Frame]) -> Vec<&Frame> {
    let is_request = |frame: &&Frame| bth(frame).opcode != Opcode::ACKNOWLEDGE;
    sent_by(from, frames).filter(|frame| frame.destination == to).filter(is_request).collect()
}

#[test]
fn a_healthy_job_completes_the_messages_of_its_pattern() {
    let per_step = [(Write, 8 * 2 * 2), (Write, 8 * 7), (Send, 8 * 3), (Write, 7 * 2)];
    for (pattern, (operation, messages)) in COLLECTIVES.into_iter().zip(per_step) {
        for handshakes in [false, true] {
            let job = Job { ramp_up: RampUp { joining: SECOND, slow_steps: 2 }, ..job(pattern) };
            let truth = Scenario { handshakes, qps_per_link: 2, ..scenario(job, &[]) }.run().finish();
            let Operations { posted, completed, .. } = *truth.of(operation);
            assert_eq!([posted, completed], [2 * 20 * messages; 2], "{pattern:?}");
            assert_eq!((truth.finished, truth.retransmitted, truth.cause), (8, 0, None));
        }
    }
}

#[test]
fn ring_data_follows_its_clear_to_send_on_the_same_qps() {
    let (frames, truth) = run(&Scenario { delay_noise: 20 * MICROSECOND, ..scenario(job(RING), &[]) });
    let (clears, data, received) =
        (requests(4, 3, &frames), requests(3, 4, &frames), requests(2, 3, &frames));
    assert_eq!((clears.len(), data.len(), clears[0].length), (40, 40, 138));
    assert!(clears.iter().zip(&data).all(|(clear, data)| clear.time < data.time));
    assert!(received.iter().zip(&data[1..]).all(|(received, data)| received.time < data.time));
    let qps: BTreeSet<_> = truth.pairs.iter().flat_map(|pair| [pair.requester, pair.responder]).collect();
    assert_eq!((truth.pairs.len(), qps.len(), truth.retransmitted), (16, 16, 0));
}

#[test]
fn a_parameter_server_answers_when_all_have_pushed() {
    let (frames, _) = run(&scenario(job(SERVER), &[]));
    for worker in 1..8 {
        let (pushes, answers) = (requests(worker, 0, &frames), requests(0, 1, &frames));
        assert!(pushes.iter().zip(answers).all(|(push, answer)| push.time + STEP / 2 < answer.time));
    }
}

#[test]
fn storage_clients_idle_leave_and_wait_for_nobody() {
    let pattern = Pattern::Storage { servers: 2, idle: 1, leaving: 1 };
    let truth = scenario(job(pattern), &[Fault::Stopped { host: 2, at: 0 }]).run().finish();
    let steps: Vec<_> = truth.steps.iter().map(Vec::len).collect();
    assert!(matches!(steps[..], [0, 0, 0, 20, 20, 20, 1..20, 1]), "{steps:?}");
    assert_eq!(truth.of(Write).completed + truth.of(Read).completed, steps.iter().sum::<usize>() as u64);
}

#[test]
fn all_ranks_pause_for_a_checkpoint() {
    let (storage, pause) = (8, 30 * SECOND);
    for (writers, count) in
        [(Writers::Nobody, 0), (Writers::FirstRank { storage }, 1), (Writers::All { storage }, 8)]
    {
        let job = Job { checkpoints: vec![Checkpoint { after: 5, pause, writers }], ..job(RING) };
        let (frames, truth) = run(&Scenario { hosts: 9, ..scenario(job, &[]) });
        for steps in &truth.steps[..8] {
            assert!((pause..pause + STEP).contains(&(steps[5].began - steps[4].computed)), "{writers:?}");
        }
        assert_eq!((0..8).filter(|&host| !requests(host, storage, &frames).is_empty()).count(), count);
    }
}

#[test]
fn a_stop_halts_its_own_job_with_nothing_unacknowledged() {
    for pattern in COLLECTIVES {
        let mut scenario = scenario(job(pattern), &[Fault::Stopped { host: 3, at: SECOND }]);
        scenario.hosts = 12;
        scenario.jobs.push(Job::new(8..12, RING, 50, STEP / 2));
        let truth = scenario.run().finish();
        assert!(truth.steps[..8].iter().all(|steps| steps.len() <= truth.steps[3].len() + 2), "{pattern:?}");
        assert_eq!((truth.finished, truth.timeouts), (4, 0));
        assert_eq!(truth.cause, Some(Cause { kind: FaultKind::Stopped, host: 3, since: SECOND }));
    }
}

#[test]
fn a_straggler_sets_the_pace_of_all() {
    for pattern in COLLECTIVES {
        let truth =
            scenario(job(pattern), &[Fault::Straggler { host: 3, at: 0, percent: 300 }]).run().finish();
        for (host, steps) in truth.steps.iter().enumerate() {
            assert!(steps[19].began - steps[9].began >= 29 * STEP, "{pattern:?}");
            assert_eq!(steps[19].computed - steps[19].began >= 3 * STEP, host == 3);
        }
    }
}

#[test]
fn a_slow_path_delays_only_the_answers_of_its_host() {
    let fault = Fault::SlowPath { host: 3, at: 0, delay: 20 * MILLISECOND };
    let (frames, _) = run(&scenario(job(RING), &[fault]));
    for host in 1..8 {
        let data = requests(host - 1, host, &frames)[0];
        let mut answers = sent_by(host, &frames).filter(|frame| frame.destination == host - 1);
        let ack = answers.find(|frame| bth(frame).opcode == Opcode::ACKNOWLEDGE).unwrap();
        assert_eq!((ack.time - data.time) / MILLISECOND, if host == 3 { 20 } else { 0 });
    }
}

#[test]
fn a_buffer_overflows_only_when_senders_coincide() {
    let overflows = |noise| {
        let job = Job { noise, size: 8192, ..job(SERVER) };
        let scenario = scenario(job, &[Fault::Incast { host: 0, at: 0, buffer: 16_384 }]);
        let truth = Scenario { megabits_per_second: 10_000, ..scenario }.run().finish();
        assert_eq!(truth.finished, 8);
        truth.retransmitted > 0
    };
    assert_eq!([0, STEP].map(overflows), [true, false]);
}

#[test]
fn a_partitioned_host_loses_exactly_the_other_subnet() {
    let addresses = (0..8).map(|host| Ipv4Addr::new(10, 0, host / 4, host + 1)).collect();
    let fault = Fault::Partitioned { host: 1, at: 0 };
    let truth = Scenario { addresses, ..scenario(job(Pattern::AllToAll), &[fault]) }.run().finish();
    let lost: BTreeSet<_> =
        truth.gave_up.iter().map(|lost| (lost.pair.requester.host, lost.pair.responder.host)).collect();
    assert_eq!(lost, (4..8).flat_map(|host| [(1, host), (host, 1)]).collect());
}

#[test]
fn each_seeded_fault_has_its_effect() {
    // Below the first seed with 1,024 hosts.
    for seed in 0..49 {
        let SeededJob { scenario, description } = SeededJob::new(seed);
        let truth = scenario.run().finish();
        let (finished, lost) = (truth.finished == scenario.hosts, !truth.gave_up.is_empty());
        let as_expected = match truth.cause.map(|cause| cause.kind) {
            None | Some(FaultKind::Straggler | FaultKind::SlowPath) => finished && truth.retransmitted == 0,
            Some(FaultKind::Lossy | FaultKind::Flapping | FaultKind::Incast) => {
                finished && truth.retransmitted >= 3
            }
            Some(FaultKind::Stopped) => !finished && truth.retransmitted == 0,
            Some(FaultKind::Dead) => !finished,
            Some(FaultKind::Partitioned) => lost,
        };
        assert!(as_expected, "seed {seed}: {description}");
    }
}

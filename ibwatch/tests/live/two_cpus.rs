//! Two CPUs run the probe on one flow at once.
//!
//! A frame gives up on a flow's lock if the holder stalls, which a hypervisor may cause at any time. Each test
//! knows without ibwatch what that can cost.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use ibwatch_common::{build::IwarpConnection, wire::iwarp::opcode};
use serde_json::{Value, json};

use crate::support::{
    answers::assert_has,
    tape::{connection, path},
    watcher::PATIENCE,
    wire::{NEAR, Wire, pin_to_cpu},
};

/// Outgoing frames pass the probe within the call that sends them.
const ARGS: &[&str] = &["--hook", "tc", "--flows", "1500"];

pub fn on_two_cpus(work: impl Fn(u32) + Sync) {
    let start = Barrier::new(2);
    let on = |cpu| {
        pin_to_cpu(cpu as usize);
        start.wait();
        work(cpu);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| on(0));
        scope.spawn(|| on(1));
    });
}

/// Has two CPUs race through all but the ends of `frames`. Returns the summary, and how many have kept their turn.
fn race(frames: &[Vec<u8>]) -> (Value, u64) {
    /// These come last and meet no other CPU, so they give up only on a lock that was never released.
    const ALONE: usize = 5000;
    /// No CPU makes the probe's 65,536 attempts at a lock in less.
    const GIVING_UP: Duration = Duration::from_micros(100);
    let wire = Wire::new();
    let (watcher, port) = (wire.watch(ARGS), wire.port(NEAR));
    let (shared, last) = frames[1..].split_at(frames.len() - 1 - ALONE);
    port.send(&frames[0]);
    let (next, slow) = (AtomicUsize::new(0), AtomicUsize::new(0));
    on_two_cpus(|_| {
        let port = wire.port(NEAR);
        while let Some(frame) = shared.get(next.fetch_add(1, Ordering::Relaxed)) {
            let start = Instant::now();
            port.send(frame);
            slow.fetch_add((start.elapsed() >= GIVING_UP).into(), Ordering::Relaxed);
        }
    });
    for frame in last {
        port.send(frame);
    }
    let summary = watcher.stop().summary();
    assert_has(&summary, &json!({ "rdma_frames": frames.len(), "retransmitted_frames": 0 }), "");
    let (contended, slow) = (summary["contended_frames"].as_u64().unwrap_or(0), slow.into_inner() as u64);
    assert!(contended <= slow, "{contended} frames gave up, and only {slow} took long enough");
    (summary, frames.len() as u64 - contended)
}

#[test]
#[ignore = "needs root"]
fn two_cpus_share_one_flow() {
    let mut connection = connection(17, 18);
    let frames: Vec<_> = (0..45_000).map(|_| connection.write(0, 100).request.remove(0)).collect();
    let (summary, counted) = race(&frames);
    assert_has(&summary["operations"]["write"], &json!({ "count": counted, "bytes": 100 * counted }), "");
}

#[test]
#[ignore = "needs root"]
fn two_cpus_share_the_middle_of_one_message() {
    let mut connection = connection(17, 18);
    let frames = connection.write(0, 25_000 * connection.mtu).request;
    let (summary, counted) = race(&frames);
    let write = json!({ "count": 1, "bytes": counted * u64::from(connection.mtu) });
    assert_has(&summary["operations"]["write"], &write, "");
    assert_eq!(summary["bytes"], frames.iter().map(Vec::len).sum::<usize>());
}

/// The CPUs go in lockstep. Where they meet they send the same bytes of the stream, so whichever gets the lock
/// counts them, and the other must not.
#[test]
#[ignore = "needs root"]
fn two_cpus_share_one_stream() {
    const ROUNDS: usize = 300;
    /// So that the lock is held for far longer than the CPUs start apart.
    const SENDS_EACH: usize = 200;
    let (mut sender, mut steps) = (IwarpConnection::new(path(), 40_000, 3100).client, Vec::new());
    for _ in 0..ROUNDS {
        let [first, second, third] = [(); 3].map(|()| {
            (0..SENDS_EACH).flat_map(|_| sender.untagged(opcode::SEND, &[0; 8])).collect::<Vec<_>>()
        });
        let (sequence, original) = (sender.sequence, sender.segment(&first));
        sender.sequence = sequence;
        let [resent, late, early] = [first, second, third].map(|bytes| Some(sender.segment(&bytes)));
        steps.extend([[Some(original), resent], [None, early], [late, None]]);
    }

    let wire = Wire::new();
    let (watcher, arrivals, deadline) = (wire.watch(ARGS), AtomicUsize::new(0), Instant::now() + PATIENCE);
    on_two_cpus(|cpu| {
        let port = wire.port(NEAR);
        for (index, step) in steps.iter().enumerate() {
            // A thread that slept here would wake after the other had finished.
            arrivals.fetch_add(1, Ordering::SeqCst);
            while arrivals.load(Ordering::SeqCst) < 2 * (index + 1) {
                assert!(Instant::now() < deadline, "the other CPU has stopped");
            }
            step[cpu as usize].iter().for_each(|frame| port.send(frame));
        }
    });
    let (summary, sends) = (watcher.stop().summary(), 3 * ROUNDS * SENDS_EACH);
    let exact = json!({ "rdma_frames": 4 * ROUNDS, "operations": { "send": { "count": sends, "bytes": 8 * sends } } });
    assert_has(&summary, &exact, "");
    let losers = ["retransmitted_frames", "unframed_segments"].map(|key| summary[key].as_u64().unwrap());
    assert_eq!(losers[0] + losers[1], ROUNDS as u64, "{losers:?}");
}

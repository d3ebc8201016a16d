//! More than user space can take: the counts stay exact, and what is lost is counted.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read},
    ops::Range,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use ibwatch_common::{build::Handshake, wire::Psn};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::{
    support::{
        answers::assert_has,
        findings,
        instance::eventually,
        qp_pairs,
        tape::{Tape, connection, connection_of_pair, path},
        watcher::{Metrics, PATIENCE, Signal},
        wire::{FAR, NEAR, Wire, forbid_preemption, renumber},
    },
    two_cpus::on_two_cpus,
};

const METRICS: &str = "127.0.0.1:9464";

/// Each of two CPUs sends an atomic and its response for each PSN, on a connection of its own.
fn flood(wire: &Wire, psns: &Range<u32>) {
    on_two_cpus(|cpu| {
        let (near, far) = (wire.port(NEAR), wire.port(FAR));
        let mut exchange = connection(20 + cpu, 30 + cpu).fetch_add(0, 1, 0);
        for psn in psns.clone() {
            for (port, frame) in [(&near, &mut exchange.request[0]), (&far, &mut exchange.response[0])] {
                renumber(frame, None, psn);
                port.send(frame);
            }
        }
    });
    wire.flush();
}

fn reject(wire: &Wire) {
    let cm = Handshake::new(40, 41, 4420);
    let frames = [
        path().roce(&cm.req().packet(Psn::new(0))),
        path().reversed().roce(&cm.rej(8, &[], &[]).packet(Psn::new(0))),
    ];
    wire.play(Tape::new().send(frames));
}

fn assert_exact(summary: &Value, atomics: u32) {
    let exact = json!({ "rdma_frames": 2 * atomics + 2, "retransmitted_frames": 0, "rejects": 1, "operations": { "fetch_add": { "count": atomics, "bytes": 8 * atomics } } });
    assert_has(summary, &exact, "");
    assert_eq!(findings(summary), ["connect_rejected:error"]);
}

#[test]
#[ignore = "needs root"]
fn with_the_reader_stopped() {
    const EACH: u32 = 50_000;
    let wire = Wire::new();
    let watcher = wire.watch(&["--hook", "tc", "--sample-above", "0", "--events", "reject"]);
    watcher.signal(Signal::STOP);
    flood(&wire, &(0..EACH));
    reject(&wire);
    watcher.signal(Signal::CONT);
    let output = watcher.stop();
    let summary = output.summary();
    assert_exact(&summary, 2 * EACH);
    assert_eq!(output.events("reject")[0]["reason_code"], 8);

    // Every record was either lost or joined, but for one request on each CPU whose response was lost.
    let joined = summary["operations"]["fetch_add"]["latency_ns"]["samples"].as_u64().unwrap();
    let lost = summary["lost_events"].as_u64().unwrap();
    assert!(
        lost > 0 && (0..=2).contains(&(4 * u64::from(EACH) - 2 * joined - lost)),
        "{joined} joined, {lost} lost"
    );
}

#[test]
#[ignore = "needs root"]
fn with_standard_output_blocked() {
    const BURST: u32 = 10_000;
    let wire = Wire::new();
    let args = [
        env!("CARGO_BIN_EXE_ibwatch"),
        "-i",
        NEAR,
        "-o",
        "json",
        "--hook",
        "tc",
        "--sample-above",
        "0",
        "--interval",
        "1h",
        "--listen",
        METRICS,
    ];
    let mut child = Command::new("ip")
        .args(&wire.prefix()[1..])
        .args(args)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut remarks = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(remarks.any(|line| line.unwrap().starts_with("watching")));
    // How soon the queue is full depends on how fast ibwatch runs, so go on until it says so.
    let has_dropped = || {
        let metrics = wire.inside(|| Metrics::scrape(METRICS));
        metrics.sum("ibwatch_events_lost_total", &[("ring", "output")]) > Some(0.0)
    };
    let (mut each, deadline) = (0, Instant::now() + PATIENCE);
    while !has_dropped() && each < 100 * BURST && Instant::now() < deadline {
        flood(&wire, &(each..each + BURST));
        each += BURST;
    }
    reject(&wire);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let mut printed = String::new();
    child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    assert!(child.wait().unwrap().success());

    let summary: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert_exact(&summary, 2 * each);
    let count = |kind: &str| {
        printed.lines().filter(|line| line.starts_with(&format!("{{\"type\":\"{kind}\""))).count() as u64
    };
    let unprinted = summary["lost_events_by_ring"]["output"].as_u64().unwrap();
    assert!(unprinted > 0, "nothing was dropped of {} atomics", 2 * each);
    assert_eq!(
        (count("reject"), &summary["operations"]["fetch_add"]["latency_ns"]["samples"]),
        (1, &(count("atomic") + unprinted).into())
    );
}

/// Two instances watch the same frames, and one of them samples. The slow operations outlast many others.
#[test]
#[ignore = "needs root"]
fn sampling_keeps_the_percentiles_and_raises_nothing() {
    const OPERATIONS: u32 = 120_000;
    let wire = Wire::new();
    let [sampling, timing_all] = ["20000", "0"]
        .map(|budget| wire.watch(&["--hook", "tc", "--sample-above", budget, "--events", "finding"]));
    let (near, far) = (wire.port(NEAR), wire.port(FAR));
    let (mut fast, mut slow) = (connection(17, 18).write(0, 8), connection(19, 20).write(0, 8));
    let (mut fast_due, mut slow_due) = (VecDeque::new(), VecDeque::new());
    // A stall of the sender would put a few operations far out in the tail, which a sample may miss.
    forbid_preemption();
    let (start, mut sent) = (Instant::now(), 0);
    while sent < OPERATIONS || !slow_due.is_empty() {
        let now = start.elapsed();
        for (exchange, due) in [(&mut fast, &mut fast_due), (&mut slow, &mut slow_due)] {
            while let Some((_, psn)) = due.pop_front_if(|(at, _)| *at <= now) {
                renumber(&mut exchange.response[0], None, psn);
                far.send(&exchange.response[0]);
            }
        }
        if sent < OPERATIONS && now >= sent * Duration::from_micros(30) {
            let (exchange, due, psn, latency) = match sent % 10 {
                0 => (&mut slow, &mut slow_due, sent / 10, 400),
                turn => (&mut fast, &mut fast_due, sent / 10 * 9 + turn, 40),
            };
            renumber(&mut exchange.request[0], None, psn);
            near.send(&exchange.request[0]);
            due.push_back((now + Duration::from_millis(latency), psn));
            sent += 1;
        } else {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
    wire.flush();
    let [sampled, all] = [sampling, timing_all].map(|watcher| watcher.stop().summary());
    assert_has(
        &sampled,
        &json!({ "sampled": true, "findings": [], "lost_events": 0, "operations": { "write": { "count": OPERATIONS } } }),
        "",
    );
    let figure =
        |summary: &Value, name: &str| summary["operations"]["write"]["latency_ns"][name].as_f64().unwrap();
    assert!(figure(&sampled, "samples") < 0.8 * figure(&all, "samples"));
    for name in ["p50", "p99"] {
        assert!(
            (figure(&sampled, name) / figure(&all, name) - 1.0).abs() < 0.05,
            "{name}: {} and {}",
            figure(&sampled, name),
            figure(&all, name)
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_million_short_flows() {
    const FLOWS: u32 = 1_000_000;
    /// Each has twice as many flows as the table has room for.
    const BURSTS: u32 = 4;
    let wire = Wire::new();
    let watcher = wire.watch(&["--hook", "tc", "--interval", "1h", "--listen", METRICS]);
    let (port, mut frame) = (wire.port(NEAR), connection(1, 2).send(0).request.remove(0));
    for burst in 0..BURSTS {
        for index in 0..FLOWS / BURSTS {
            renumber(&mut frame, Some(100 + burst * FLOWS / BURSTS + index), 0);
            port.send(&frame);
        }
        let (mut newcomer, address) = (connection_of_pair(burst), format!("10.0.0.{}", 2 * burst + 1));
        eventually("a new connection has room", || {
            wire.play(Tape::new().exchange(newcomer.fetch_add(0, 1, 0)));
            let metrics = wire.inside(|| Metrics::scrape(METRICS));
            metrics
                .sum("ibwatch_operation_latency_seconds_count", &[("src", &address)])
                .filter(|&timed| timed > 0.0)
        });
    }

    let status = std::fs::read_to_string(format!("/proc/{}/status", watcher.id())).unwrap();
    let peak_kib: u64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok())
        .unwrap();
    assert!(peak_kib < 400 << 10, "{peak_kib} KiB");
    let summary = watcher.stop().summary();
    assert_eq!(summary["operations"]["send"]["count"], FLOWS);
    assert!(summary["turned_away"]["evicted_flows"].as_u64() > Some(0), "{}", summary["turned_away"]);
    assert_eq!(qp_pairs(&summary), [[17, 18]; BURSTS as usize]);
}

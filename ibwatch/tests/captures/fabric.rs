//! Simulated fabrics, against the simulator's truth. Every run has a fixed seed.

use std::ops::Range;

use ibwatch_common::{
    sim::{
        self, Acks, Fault, FirstPsn, Loss, MICROSECOND, MILLISECOND, Place, Recovery, Retry, SECOND,
        Scenario, SourcePorts, Traffic, Workload,
    },
    wire::Operation::{FetchAdd, Read, Send, Write},
};
use serde_json::{Value, json};

use crate::support::{Random, fabric::Run, findings};

const NONE: [&str; 0] = [];
const PORTS: [SourcePorts; 4] =
    [SourcePorts::Derived, SourcePorts::Random, SourcePorts::Single, SourcePorts::PerPacket];

/// `count` seeds, which no other `series` has. `SEEDS=50` in the environment tries fifty times as many.
fn seeds(series: u64, count: u64) -> Range<u64> {
    let times = std::env::var("SEEDS").map_or(1, |times| times.parse().unwrap());
    series << 32..(series << 32) + count * times
}

/// A small fabric with any mix of what NICs and jobs do, and nothing wrong.
fn any_fabric(seed: u64) -> Scenario {
    let random = &mut Random(seed);
    let mut pick = |choices: usize| random.below(choices);
    let topology =
        [Scenario::pair(), Scenario::ring(5), Scenario::all_to_all(4), Scenario::incast(6)][pick(4)].clone();
    let operations =
        [vec![Write], vec![Send], vec![Read], vec![Write, Read, Send, FetchAdd]][pick(4)].clone();
    Scenario {
        seed,
        qps_per_link: [1, 2, 4, 16][pick(4)],
        first_psn: [FirstPsn::Zero, FirstPsn::Zero, FirstPsn::Random, FirstPsn::NearWrap][pick(4)],
        source_ports: PORTS[pick(4)],
        recovery: [Recovery::GoBackN, Recovery::SelectiveRepeat][pick(2)],
        retry: Retry { doubling: pick(2) == 0, ..Retry::default() },
        workload: Workload {
            steps: 12,
            messages: [1, 4][pick(2)],
            jitter: [0, 50 * MICROSECOND][pick(2)],
            size: [64, 4096, 9000][pick(3)],
            operations,
            ..Workload::default()
        },
        ..topology
    }
}

fn assert_only_guesses_are_wrong(run: &Run) {
    let wrong: Vec<_> = run.wrong_pairs().into_iter().filter(|row| row["paired_by"] != "order").collect();
    assert!(wrong.is_empty(), "{} by {} in {:?}", wrong[0]["ends"], wrong[0]["paired_by"], run.scenario);
}

#[test]
fn a_healthy_fabric_is_counted_paired_and_timed_exactly() {
    for seed in seeds(0, 40) {
        let run = Run::new(any_fabric(seed));
        run.assert_exact_counts();
        run.assert_no_latency_too_long();
        assert!(run.wrong_pairs().is_empty(), "{:?}", run.scenario);
        for &operation in &run.scenario.workload.operations {
            let timed = &run.operation(operation)["latency_ns"]["samples"];
            assert_eq!(timed, run.truth.of(operation).latencies.count, "{:?}", run.scenario);
        }
        assert_eq!([run.kinds("error"), run.kinds("warning")], [NONE; 2], "{:?}", run.scenario);
    }
}

#[test]
fn coalesced_acks_time_every_message() {
    let acks = Acks::Coalesced { messages: 4, delay: 20 * MICROSECOND };
    let workload = Workload { messages: 6, ..Workload::default() };
    let run = Run::new(Scenario { acks, workload, qps_per_link: 4, ..Scenario::ring(4) });
    run.assert_no_latency_too_long();
    assert_eq!(run.operation(Write)["latency_ns"]["samples"], 4 * 4 * 10 * 6);
}

#[test]
fn loss_raises_no_error_and_proves_no_wrong_pair() {
    for (seed, place) in seeds(1, 60).zip([Place::Behind, Place::Before].into_iter().cycle()) {
        let run = Run::new(Scenario { losses: vec![Loss::new(place, 0.01)], ..any_fabric(seed) });
        assert_only_guesses_are_wrong(&run);
        assert_eq!(run.kinds("error"), NONE, "{:?}", run.scenario);
        let is_reordering = |finding: &&Value| !finding["evidence"]["reordered"].is_null();
        assert_eq!(run.findings.iter().find(is_reordering), None, "{:?}", run.scenario);
        if place == Place::Behind {
            run.assert_exact_counts();
        }
    }
}

#[test]
fn a_lossy_capture_raises_nothing_and_lengthens_no_latency() {
    for (seed, probability) in seeds(2, 40).zip([0.02, 0.3].into_iter().cycle()) {
        let run =
            Run::new(Scenario { losses: vec![Loss::new(Place::Capture, probability)], ..any_fabric(seed) });
        assert_only_guesses_are_wrong(&run);
        assert_eq!([run.kinds("error"), run.kinds("warning")], [NONE; 2], "{:?}", run.scenario);
        if run.wrong_pairs().is_empty() {
            run.assert_no_latency_too_long();
        }
    }
}

#[test]
fn lossy_qps_in_lockstep_are_paired_rightly() {
    for (seed, qps_per_link) in seeds(3, 12).zip([4, 16, 100].into_iter().cycle()) {
        let run = Run::new(Scenario {
            seed,
            qps_per_link,
            source_ports: SourcePorts::Random,
            losses: vec![Loss { traffic: Traffic::Requests, ..Loss::new(Place::Behind, 0.01) }],
            workload: Workload { steps: 20, size: 16_384, ..Workload::default() },
            ..Scenario::pair()
        });
        assert_eq!((run.wrong_pairs().len(), run.kinds("error")), (0, vec![]), "seed {seed}");
        run.assert_no_latency_too_long();
        assert_eq!(run.summary["findings"][0]["evidence"]["direction"], "requests");
    }
}

#[test]
fn only_the_dead_host_is_blamed() {
    for seed in seeds(4, 30) {
        let fabric =
            Scenario { faults: vec![Fault::Dead { host: 1, at: 5500 * MICROSECOND }], ..any_fabric(seed) };
        let run = Run::new(fabric);
        assert_only_guesses_are_wrong(&run);
        let expected = if run.truth.gave_up.is_empty() { vec![] } else { vec!["went_silent"] };
        let of_pairs: Vec<_> = run.kinds("error").into_iter().filter(|&kind| kind != "host_down").collect();
        assert_eq!(of_pairs, expected, "{:?}", run.scenario);
        for error in run.findings.iter().filter(|finding| finding["severity"] == "error") {
            assert_eq!(error["culprits"], json!([sim::address(1).to_string()]), "{:?}", run.scenario);
        }
    }
}

#[test]
fn stopped_and_slow_hosts_are_no_fault_of_the_transport() {
    let at = 4 * MILLISECOND;
    for fault in [Fault::Stopped { host: 2, at }, Fault::Slow { host: 2, at, delay: SECOND }] {
        let workload = Workload { collective: true, ..Workload::default() };
        let run = Run::new(Scenario { faults: vec![fault], workload, qps_per_link: 4, ..Scenario::ring(16) });
        assert!(run.findings.is_empty(), "{fault:?}: {:?}", run.findings);
    }
}

#[test]
fn an_outage_that_a_short_timer_bridges_is_never_an_error() {
    // Across a tick, and with the longest stall near the end of the retries.
    for (timeout, doubling, outage) in [(4, true, 60), (4, true, 250), (16, true, 900), (8, false, 45)] {
        let (at, timeout) = (980 * MILLISECOND, timeout * MILLISECOND);
        let run = Run::new(Scenario {
            faults: vec![Fault::Outage { host: 1, at, until: at + outage * MILLISECOND }],
            retry: Retry { timeout, doubling, count: 7 },
            workload: Workload { steps: 250, period: 10 * MILLISECOND, size: 64, ..Workload::default() },
            ..Scenario::pair()
        });
        assert!(run.truth.gave_up.is_empty() && run.truth.timeouts >= 4, "{:?}", run.truth);
        assert_eq!(run.kinds("error"), NONE, "{outage} ms");
    }
}

#[test]
fn long_timeouts_keep_their_length() {
    for timeout in [23, 24, 25, 26].map(|exponent| 4096 << exponent) {
        let run = Run::new(Scenario {
            faults: vec![Fault::Dead { host: 1, at: 2500 * MICROSECOND }],
            retry: Retry { timeout, ..Retry::default() },
            workload: Workload { steps: 4, size: 64, ..Workload::default() },
            ..Scenario::pair()
        });
        run.assert_exact_counts();
        let evidence = &run.summary["findings"][0]["evidence"];
        assert_eq!([&evidence["resends"], &evidence["silent_ns"]], [7, 7 * timeout], "{evidence}");
    }
}

#[test]
fn a_black_hole_is_named_for_the_first_message_and_from_either_side() {
    for (operation, towards, qps_per_link) in [(Write, 1, 1), (Send, 1, 4), (Read, 0, 1), (Read, 0, 4)] {
        for (place, size) in [(Place::Behind, 12_288), (Place::Behind, 12_388), (Place::Before, 12_388)] {
            let run = Run::new(Scenario {
                qps_per_link,
                handshakes: true,
                snap_length: 350,
                first_psn: FirstPsn::Random,
                faults: vec![Fault::BlackHole { above: 1514, place, towards: Some(towards) }],
                workload: Workload {
                    steps: 1,
                    operations: vec![operation],
                    size,
                    mtu: 4096,
                    ..Workload::default()
                },
                ..Scenario::pair()
            });
            assert_eq!(
                run.kinds("error"),
                ["large_packets_lost"],
                "{operation:?} of {size} bytes, {place:?}"
            );
        }
    }
}

#[test]
fn a_request_whose_answers_never_arrive_has_not_recovered() {
    for qps_per_link in [1, 4] {
        let run = Run::new(Scenario {
            qps_per_link,
            source_ports: SourcePorts::Random,
            losses: vec![Loss { traffic: Traffic::Responses, ..Loss::new(Place::Behind, 1.0) }],
            workload: Workload { steps: 1, size: 64, ..Workload::default() },
            ..Scenario::pair()
        });
        assert_eq!((run.truth.gave_up.len(), run.findings.len()), (qps_per_link, 1));
        assert_eq!(
            (run.kinds("error"), &run.findings[0]["count"]),
            (vec!["responses_lost"], &json!(qps_per_link))
        );
    }
}

#[test]
fn a_long_timeout_is_followed_from_the_first_request() {
    let run = Run::new(Scenario {
        faults: vec![Fault::Dead { host: 1, at: 0 }],
        retry: Retry { timeout: 4096 << 26, ..Retry::default() },
        workload: Workload { steps: 1, size: 16_384, ..Workload::default() },
        ..Scenario::pair()
    });
    run.assert_exact_counts();
    assert_eq!(findings(&run.summary), ["never_answered:error"]);
}

/// A write of one frame, and its ACK, on each connection in each step.
fn small_writes(steps: u64, period: u64) -> Workload {
    Workload { steps, period, size: 64, ..Workload::default() }
}

#[test]
fn a_thousand_hosts_take_the_same_memory_at_ten_times_the_length() {
    for steps in [5, 50] {
        let workload = small_writes(steps, 300 * MILLISECOND);
        let run = Run::within(
            Scenario { qps_per_link: 4, source_ports: SourcePorts::Random, workload, ..Scenario::ring(1024) },
            120,
            96,
        );
        run.assert_exact_counts();
        assert_eq!(run.operation(Write)["latency_ns"]["samples"], 4096 * steps);
        assert_eq!((run.wrong_pairs().len(), run.findings.len()), (0, 0));
    }
}

#[test]
fn ten_thousand_qps_in_lockstep_are_paired() {
    for source_ports in [SourcePorts::Random, SourcePorts::Single] {
        let workload = small_writes(2, 100 * MILLISECOND);
        let fabric = Scenario {
            qps_per_link: 10_000,
            source_ports,
            responder_delay: MILLISECOND,
            workload,
            ..Scenario::pair()
        };
        let run = Run::within(fabric, 60, 256);
        assert_eq!(
            (run.summary["connections"].as_array().unwrap().len(), run.wrong_pairs().len()),
            (10_000, 0)
        );
        run.assert_no_latency_too_long();
    }
}

#[test]
fn one_dead_host_is_found_in_a_table_that_is_mostly_or_wholly_full() {
    for (qps_per_link, notes) in [(42, vec![]), (66, vec!["flow_table_full"])] {
        let run = Run::new(Scenario {
            qps_per_link,
            faults: vec![Fault::Dead { host: 5, at: SECOND }],
            retry: Retry { timeout: 4096 << 20, ..Retry::default() },
            workload: small_writes(2, 2 * SECOND),
            ..Scenario::ring(1024)
        });
        assert_eq!(
            [run.kinds("error"), run.kinds("warning"), run.kinds("note")],
            [vec!["went_silent"], vec![], notes]
        );
        assert_eq!(run.summary["findings"][0]["culprits"], json!([sim::address(5).to_string()]));
        if qps_per_link == 42 {
            run.assert_exact_counts();
            assert_eq!(run.summary["turned_away"]["evicted_flows"], 0);
        }
    }
}

//! One verdict for each fault that a switch can tell of, and none on a healthy fabric.

use std::{collections::BTreeMap, fs};

use ibwatch_common::{
    build::SflowAgent,
    sim::{Fault, Job, LeafSpine, MILLISECOND, Pattern, Place, Routing, Scenario, Workload},
    wire::sflow::{DropReason, InterfaceCounters, PfcCounters, PortCounters},
};
use serde_json::{Value, json};

use super::{number, rows};
use crate::support::{
    answers::assert_has,
    logs::{Logs, by_host, explain, verdicts},
    sflow::agent,
    tape::{SECOND, Tape, connection, connection_of_pair, file_of},
};

fn verdict(summary: &Value) -> &Value {
    rows(&summary["findings"])
        .iter()
        .find(|finding| finding["severity"] != "note" && finding["explained_by"].is_null())
        .unwrap()
}

/// Each host writes to all others at about 40 % of its link's speed.
fn busy(hosts: usize) -> Scenario {
    let size = 500_000 / (hosts as u32 - 1);
    let workload = Workload { steps: 200, period: 10 * MILLISECOND, size, mtu: 4096, ..Workload::default() };
    Scenario { workload, megabits_per_second: 1_000, ..Scenario::all_to_all(hosts) }
}

/// With two hosts on a leaf, each has an uplink to itself.
fn narrow(routing: Routing) -> LeafSpine {
    LeafSpine { hosts_per_leaf: 2, spines: 2, sampling_rate: 20, routing, ..LeafSpine::default() }
}

#[test]
fn a_healthy_fabric_gets_no_verdict() {
    let workload = Workload { steps: 20, period: 100 * MILLISECOND, size: 16_384, ..Workload::default() };
    let large = Scenario { workload, ..Scenario::ring(1024) };
    let wide = LeafSpine { hosts_per_leaf: 16, spines: 16, sampling_rate: 10, ..LeafSpine::default() };
    let incast = Scenario {
        workload: Workload { size: 100_000, ..busy(6).workload },
        megabits_per_second: 1_000,
        ..Scenario::incast(6)
    };
    for (fabric, scenario) in [
        (narrow(Routing::Even), busy(6)),
        (narrow(Routing::Sprayed), busy(6)),
        (LeafSpine { is_routed: false, ..narrow(Routing::Even) }, busy(6)),
        (narrow(Routing::Even), incast),
        (wide, large),
    ] {
        let summary = Tape::exported(&fabric, &scenario).0.summary();
        assert!(number(&summary["packets"]) > 10_000);
        assert_eq!(summary["findings"], json!([]), "{fabric:?}");
    }
}

#[test]
fn a_collision_names_the_uplink_and_its_idle_sibling() {
    let summary = Tape::exported(&narrow(Routing::Colliding { host: 2 }), &busy(6)).0.summary();
    assert_eq!(verdicts(&summary), ["uneven_paths 172.16.1.2"]);
    let evidence = &verdict(&summary)["evidence"];
    assert_eq!(json!([evidence["port"]["name"], evidence["idle_ports"][0]["name"]]), json!(["swp4", "swp3"]));
}

#[test]
fn a_collision_needs_enough_samples() {
    let fabric = LeafSpine { sampling_rate: 2000, ..narrow(Routing::Colliding { host: 2 }) };
    assert_eq!(Tape::exported(&fabric, &busy(6)).0.summary()["findings"], json!([]));
}

/// From the switches alone, beside a mirror, and by `explain` over the collector's log and the hosts'.
fn assert_verdict(fabric: &LeafSpine, pattern: Pattern, fault: Fault, symptom: &str) -> Value {
    let job = Job { size: 8192, ..Job::new(0..8, pattern, 40, 100 * MILLISECOND) };
    let scenario =
        Scenario { hosts: 8, handshakes: true, jobs: vec![job], faults: vec![fault], ..Scenario::default() };
    let ((sflow, export), (frames, _)) = (Tape::exported(fabric, &scenario), Tape::simulated(&scenario));
    let (alone, expected) = (sflow.summary(), ["switch_drops 172.16.1.2"]);
    assert_eq!(verdicts(&alone), expected);
    let drops =
        json!({ "frames": export.dropped, "port_count": 1, "ports": [{ "index": 2, "name": "swp2" }] });
    assert_has(&verdict(&alone)["evidence"], &drops, "the evidence");

    let mut both = sflow.clone();
    both.frames.extend(frames.frames.iter().cloned());
    both.frames.sort_by_key(|frame| frame.time);
    let mut tapes: BTreeMap<_, _> = by_host(&frames);
    tapes.retain(|host, _| host.octets()[0] == 10);
    let (mut logs, collector) = (Logs::of_tapes(&tapes), sflow.read(&[]).stdout.join("\n"));
    logs.files.push(logs.folder.path().join("collector.jsonl"));
    fs::write(logs.files.last().unwrap(), collector + "\n").unwrap();
    for summary in [both.summary(), logs.explain(&["--output", "json"]).summary()] {
        assert_eq!(verdicts(&summary), expected);
        let is_explained = |finding: &Value| {
            finding["kind"] == symptom && finding["explained_by"] == verdict(&summary)["id"]
        };
        assert!(
            rows(&summary["findings"]).iter().any(is_explained),
            "{:?}",
            crate::support::findings(&summary)
        );
    }
    verdict(&alone).clone()
}

#[test]
fn a_port_that_drops_explains_the_loss() {
    let fault = Fault::Lossy { host: 5, at: SECOND, per_mille: 20, both_ways: false };
    let verdict = assert_verdict(&LeafSpine::default(), Pattern::AllToAll, fault, "packet_loss");
    assert_has(
        &verdict,
        &json!({ "severity": "warning", "evidence": { "reason": "no_buffer_space" } }),
        "the verdict",
    );
    assert!(
        rows(&verdict["evidence"]["flows"]).iter().all(|flow| flow["destination"]["address"] == "10.0.0.6")
    );
    assert!(verdict["message"].as_str().unwrap().contains("at port swp2"), "{verdict}");
}

#[test]
fn a_small_mtu_explains_the_large_packets_that_are_lost() {
    let fabric = LeafSpine { drop_reason: DropReason::TOO_BIG, ..LeafSpine::default() };
    let fault = Fault::BlackHole { above: 600, place: Place::Behind, towards: Some(5) };
    let verdict = assert_verdict(&fabric, Pattern::Ring { rounds: 2 }, fault, "large_packets_lost");
    assert_has(
        &verdict,
        &json!({ "severity": "error", "evidence": { "reason": "pkt_too_big" } }),
        "the verdict",
    );
}

#[test]
fn a_full_queue_does_not_explain_a_dead_host() {
    let job = Job { size: 8192, ..Job::new(0..8, Pattern::AllToAll, 60, 100 * MILLISECOND) };
    let lossy = Fault::Lossy { host: 5, at: 0, per_mille: 20, both_ways: false };
    let with = |faults| Scenario { hosts: 8, jobs: vec![job.clone()], faults, ..Scenario::default() };
    let mut tape = Tape::exported(&LeafSpine::default(), &with(vec![lossy])).0;
    tape.frames.extend(Tape::simulated(&with(vec![Fault::Dead { host: 2, at: 3 * SECOND }])).0.frames);
    tape.frames.sort_by_key(|frame| frame.time);
    assert_eq!(verdicts(&tape.summary()), ["host_down 10.0.0.3", "switch_drops 172.16.1.2"]);
}

#[test]
fn explain_takes_no_estimate_for_a_count_and_the_page_marks_them() {
    let job = Job { size: 8192, ..Job::new(0..8, Pattern::AllToAll, 60, 100 * MILLISECOND) };
    let tape =
        Tape::exported(&LeafSpine::default(), &Scenario { hosts: 8, jobs: vec![job], ..Scenario::default() })
            .0;
    let mut logs = Logs::of_tapes(&BTreeMap::new());
    let [log, page] = ["collector.jsonl", "page.html"].map(|name| logs.folder.path().join(name));
    fs::write(&log, tape.read(&["--html", page.to_str().unwrap()]).stdout.join("\n") + "\n").unwrap();
    assert!(fs::read_to_string(page).unwrap().contains(" · 8 machines · ~"));

    logs.files.push(log);
    assert_has(
        &logs.explain(&["--output", "json"]).summary(),
        &json!({ "packets": 0, "hosts": [] }),
        "explain",
    );
    assert!(logs.explain(&[]).stdout.join("\n").contains("the switches report no fault"));
}

#[test]
fn drops_that_lose_nothing_or_are_rare_raise_nothing() {
    let (mut tape, mut agent, frame) =
        (Tape::new(), agent(1), connection(17, 18).write(0, 64).request.remove(0));
    let other = connection(17, 18).forward.udp(53, &[0; 40]);
    for round in 0..20 {
        agent.discard(DropReason(266), [1, 0], &frame, frame.len());
        agent.discard(DropReason::ACL, [1, 0], &other, other.len());
        if round % 7 == 0 {
            agent.discard(DropReason::NO_BUFFER, [1, 2], &frame, frame.len());
        }
        tape.export(&mut agent).wait(10 * SECOND);
    }
    assert_eq!(tape.summary()["findings"], json!([]));
}

#[test]
fn drops_that_were_not_notified_count_only_within_a_burst() {
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    let other = connection(17, 18).forward.udp(53, &[0; 40]);
    for (reason, earlier, pause, drops) in [
        (DropReason::NO_BUFFER, &frame, SECOND, 1002),
        (DropReason::NO_BUFFER, &frame, 30 * SECOND, 2),
        (DropReason::ACL, &frame, SECOND, 2),
        (DropReason::NO_BUFFER, &other, SECOND, 1),
    ] {
        let (mut tape, mut agent) = (Tape::new(), agent(1));
        agent.discard(reason, [1, 2], earlier, earlier.len());
        tape.export(&mut agent).wait(pause);
        agent.suppress_discards(1, 1000);
        agent.discard(DropReason::NO_BUFFER, [1, 2], &frame, frame.len());
        assert_eq!(tape.export(&mut agent).summary()["switch_ports"][0]["rdma_drops"], drops);
    }
}

#[test]
fn flows_beyond_those_that_a_verdict_tells_apart_are_counted() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    for pair in 0..1030 {
        let frame = connection_of_pair(pair).write(0, 64).request.remove(0);
        agent.discard(DropReason::NO_BUFFER, [1, 2], &frame, frame.len());
        tape.export(&mut agent);
    }
    assert_eq!(tape.summary()["turned_away"]["switch_drops"], 6);
}

/// The leaf's only uplink is port 9.
#[test]
fn the_port_to_which_a_host_has_moved_is_no_idle_uplink() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    let mut sample = |tape: &mut Tape, pair, hop_limit, ports| {
        let mut writer = connection_of_pair(pair);
        writer.forward.hop_limit = hop_limit;
        let frame = writer.write(0, 1024).request.remove(0);
        agent.sample(if pair == 0 { 1 } else { 1 << 20 }, ports, &frame, frame.len());
        tape.export(&mut agent).wait(SECOND / 40);
    };
    sample(&mut tape, 0, 62, [9, 1]);
    sample(&mut tape, 0, 64, [3, 1]);
    for _ in 0..400 {
        sample(&mut tape, 1, 64, [1, 9]);
        sample(&mut tape, 2, 64, [2, 9]);
    }
    assert_eq!(tape.summary()["findings"], json!([]));
}

#[test]
fn one_trip_of_the_watchdog_is_a_storm() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    for reading in 0..10 {
        agent.sample(1000, [1, 2], &frame, frame.len());
        let pfc = Some(PfcCounters { storms_detected: (reading >= 2).into(), ..PfcCounters::default() });
        agent.counters(1, &PortCounters { pfc, ..PortCounters::default() });
        tape.export(&mut agent).wait(20 * SECOND);
    }
    assert_eq!(verdicts(&tape.summary()), ["pause_storm 192.0.2.1"]);
}

/// Four readings, 20 s apart, of a leaf and a spine. 192.0.2.1 is on the leaf's port 1. `port` gives the errors and
/// the microseconds of pause by the switch, the port and the reading.
fn polled(port: impl Fn(usize, u32, u32) -> [u32; 2]) -> Value {
    let (mut tape, mut agents, mut writer): (_, [SflowAgent; 2], _) =
        (Tape::new(), [agent(1), agent(2)], connection(17, 18));
    for reading in 0..4 {
        for (switch, agent) in agents.iter_mut().enumerate() {
            writer.forward.hop_limit = 64 - switch as u8;
            let frame = writer.write(0, 64).request.remove(0);
            agent.sample(1000, [1, 2], &frame, frame.len());
            for index in [1, 2] {
                let [in_errors, paused_microseconds] = port(switch, index, reading);
                let interface =
                    Some(InterfaceCounters { index, in_errors, is_up: true, ..InterfaceCounters::default() });
                let pfc = Some(PfcCounters { paused_microseconds, ..PfcCounters::default() });
                agent.counters(index, &PortCounters { interface, pfc, ..PortCounters::default() });
            }
            tape.export(agent).wait(10 * SECOND);
        }
    }
    tape.summary()
}

#[test]
fn errors_blame_the_link_on_which_they_rise() {
    let rising = |at: (usize, u32)| {
        polled(move |switch, port, reading| [if (switch, port) == at { 50 * reading } else { 0 }, 0])
    };
    assert_eq!(verdicts(&rising((0, 1))), ["link_errors 192.0.2.1"]);
    assert_eq!(verdicts(&rising((1, 1))), ["link_errors 172.16.1.2"]);
    let wrapping = polled(|switch, port, reading| {
        [if (switch, port) == (0, 1) { (u32::MAX - 70).wrapping_add(50 * reading) } else { 0 }, 0]
    });
    assert_eq!(verdict(&wrapping)["evidence"]["counters"]["in_errors"], 150);
}

#[test]
fn pauses_blame_the_host_at_which_they_begin() {
    let paused = |ports: &'static [(usize, u32)]| {
        polled(move |switch, port, reading| {
            [0, if ports.contains(&(switch, port)) { 15_000_000 * reading } else { 0 }]
        })
    };
    assert_eq!(verdicts(&paused(&[(0, 1), (1, 1)])), ["pause_storm 192.0.2.1"]);
    assert_eq!(verdicts(&paused(&[(0, 2), (1, 2)])), ["pause_storm"]);
}

#[test]
fn counters_that_are_old_unknown_cleared_or_low_raise_nothing() {
    for readings in
        [[[9000, 90_000_000]; 4], [[u32::MAX; 2]; 4], [[9000, 90_000_000], [0; 2], [1, 9], [2, 2_000_000]]]
    {
        assert_eq!(polled(|_, _, reading| readings[reading as usize])["findings"], json!([]), "{readings:?}");
    }
}

/// As hsflowd reads a leaf, with 192.0.2.1 on port 1. Each port has its pause frames received and sent, and its bytes
/// sent, in a second.
fn with_pause_counts(ports: [[u32; 3]; 2]) -> Tape {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    for seconds in [0, 20, 40, 60, 80] {
        agent.sample(1000, [1, 2], &frame, frame.len());
        for (index, [received, sent, bytes]) in [(2, ports[1]), (1, ports[0])] {
            let out_octets = u64::from(bytes) * u64::from(seconds);
            let interface = Some(InterfaceCounters { index, out_octets, ..InterfaceCounters::default() });
            let pfc = Some(PfcCounters {
                requests: received * seconds,
                indications: sent * seconds,
                paused_microseconds: u32::MAX,
                storms_detected: u32::MAX,
                storms_ended: u32::MAX,
            });
            agent.counters(index, &PortCounters { interface, pfc, ..PortCounters::default() });
            tape.export(&mut agent).wait(10 * SECOND);
        }
    }
    tape
}

#[test]
fn pause_frames_without_a_duration_are_congestion_and_a_storm_if_nothing_moves() {
    const BUSY: u32 = 4_000_000_000;
    for (ports, expected, message) in [
        ([[200, 0, BUSY], [0, 200, BUSY]], &[][..], ""),
        (
            [[200_000, 0, BUSY], [0, 9000, BUSY]],
            &["congestion"],
            "port 1 of switch 172.16.1.1, where 192.0.2.1 is attached, has received 200k",
        ),
        ([[200_000, 0, 0], [0; 3]], &["congestion"], "port 1 of"),
        ([[0; 3], [0, 24_000, 64 * 24_000]], &["congestion"], "port 2 of switch 172.16.1.1 has sent 24.0k"),
        ([[24_000, 0, 10], [0, 30_000, 64 * 30_000]], &["pause_storm 192.0.2.1"], "almost nothing else"),
    ] {
        let output = with_pause_counts(ports).read(&[]);
        let log = file_of(output.stdout.join("\n").as_bytes());
        for summary in
            [output.summary(), explain(&["--output", "json", log.path().to_str().unwrap()]).summary()]
        {
            assert_eq!(verdicts(&summary), expected, "{ports:?}");
            assert!(
                expected.is_empty() || verdict(&summary)["message"].as_str().unwrap().contains(message),
                "{summary}"
            );
        }
    }
}

fn dropped(reason: u32, ports: [u32; 2], times: usize) -> Tape {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    for _ in 0..times {
        agent.discard(DropReason(reason), ports, &frame, frame.len());
        tape.export(&mut agent).wait(SECOND);
    }
    tape
}

#[test]
fn a_drop_that_resends_meet_too_is_an_error() {
    assert!((0..=15).chain(256..=372).all(|code| DropReason(code).name().is_some()));
    for (code, name, severity) in [
        (306, "blackhole_nexthop", "error"),
        (304, "locked_port", "error"),
        (299, "dip_is_link_local", "error"),
        (372, "bgp_flowspec", "error"),
        (368, "cpu_backlog", "warning"),
        (329, "skb_csum", "warning"),
        (373, "other", "warning"),
    ] {
        let expected = json!({ "severity": severity, "evidence": { "reason": name } });
        assert_has(verdict(&dropped(code, [5, 0], 3).summary()), &expected, name);
    }
}

#[test]
fn an_input_port_is_not_where_the_queue_is_full() {
    let summary = dropped(259, [5, 0], 3).summary();
    let [message, hint] = ["message", "hint"].map(|key| verdict(&summary)[key].as_str().unwrap());
    assert!(message.contains("from port 5") && hint.contains("towards the receivers"), "{message}; {hint}");
}

#[test]
fn a_lone_notification_is_called_one() {
    let output = dropped(259, [5, 0], 1).read(&[]);
    assert!(output.stderr[0].contains("1 drop notification and no sFlow samples"), "{:?}", output.stderr);
}

#[test]
fn kinds_of_counter_may_come_in_samples_of_their_own() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    for reading in 0..4 {
        let interface =
            Some(InterfaceCounters { index: 1, in_errors: reading, ..InterfaceCounters::default() });
        let pfc = Some(PfcCounters { paused_microseconds: 8_000_000 * reading, ..PfcCounters::default() });
        agent.counters(1, &PortCounters { interface, ..PortCounters::default() });
        agent.counters(1, &PortCounters { pfc, ..PortCounters::default() });
        tape.export(&mut agent).wait(20 * SECOND);
    }
    let summary = tape.summary();
    assert_eq!(summary["switch_ports"][0]["counters"]["in_errors"], 3);
    assert!(verdict(&summary)["message"].as_str().unwrap().contains("paused for 40.0 %"), "{summary}");
}

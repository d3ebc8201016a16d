//! Counts from samples, against what was sent.

use std::net::Ipv6Addr;

use ibwatch_common::{
    build::SflowAgent,
    sim::{LeafSpine, MICROSECOND, Routing, Scenario, Workload},
    wire::{
        Psn,
        sflow::{InterfaceCounters, PortCounters},
    },
};
use serde_json::json;

use super::{number, rows};
use crate::support::{
    answers::assert_has,
    counts, fault, lab, read, run,
    sflow::{agent, wrapped},
    tape::{SECOND, Tape, connection, connection_of_pair},
};

/// So many datagrams, each with five writes of one frame.
fn writes(tape: &mut Tape, agent: &mut SflowAgent, datagrams: usize) {
    let mut writer = connection(17, 18);
    for _ in 0..datagrams {
        for frame in (0..5).flat_map(|_| writer.write(0, 200).request) {
            agent.sample(1, [1, 2], &frame, frame.len());
        }
        tape.export(agent);
    }
}

#[test]
fn open_vswitch_at_one_in_one_gives_the_frames_of_its_capture() {
    let (sampled, whole) =
        (read(&fault("sflow-ovs"), &[]).summary(), read(&lab("loss-requests"), &[]).summary());
    let expected = json!({
        "estimated": true, "packets": 490, "rdma_frames": 490, "bytes": whole["bytes"], "naks": whole["naks"],
        "uncertainty": { "packets": 0, "samples": 490 }, "retransmitted_frames": 0, "findings": [],
    });
    assert_has(&sampled, &expected, "sflow-ovs");
    assert_eq!((&sampled["findings"], &whole["estimated"]), (&json!([]), &json!(false)));
    assert_eq!(sampled["peers"][0]["sent_packets"], whole["peers"][0]["sent_packets"]);
    assert!(
        sampled["operations"]
            .as_object()
            .unwrap()
            .values()
            .all(|operation| operation["latency_ns"].is_null())
    );

    let text = run(&["--read", fault("sflow-ovs").to_str().unwrap()]).1;
    assert!(text.stderr.is_empty(), "{:?}", text.stderr);
    assert!(
        text.stdout.join("\n").contains("490 samples. They stand for 490 RDMA frames ± 0."),
        "{:?}",
        text.stdout
    );
}

#[test]
fn every_form_of_sample_counts_what_its_frame_does() {
    let (mut writer, mut frames) = (connection(17, 18), Tape::new());
    frames.exchange(writer.write(0, 5000)).exchange(writer.read(0, 3000)).exchange(writer.fetch_add(0, 1, 0));
    frames.send([writer.cnp(), writer.acknowledge(Psn::new(1), 0x60)]);
    writer.forward.traffic_class |= 3;
    frames.exchange(writer.send(8));
    let far = SflowAgent::new(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
    for (mut agent, is_expanded) in [(agent(1), false), (agent(1), true), (far.clone(), false), (far, true)] {
        let mut tape = Tape::new();
        agent.is_expanded = is_expanded;
        for frame in &frames.frames {
            agent.sample(1, [1, 2], &frame.bytes, frame.length);
            tape.export(&mut agent);
        }
        let summary = tape.summary();
        assert_eq!(counts(&summary), counts(&frames.summary()));
        assert_eq!(summary["unpaired_flows"][0]["path"][0]["switch"], agent.address.to_string());
    }
}

fn all_to_all(hosts: usize, steps: u64, seed: u64) -> Scenario {
    let workload =
        Workload { steps, period: 50_000 * MICROSECOND, jitter: 1000 * MICROSECOND, ..Workload::default() };
    Scenario { workload, seed, ..Scenario::all_to_all(hosts) }
}

#[test]
fn what_several_switches_sample_counts_once() {
    for (is_routed, routing) in
        [(true, Routing::Even), (false, Routing::Even), (true, Routing::Sprayed), (false, Routing::Sprayed)]
    {
        let fabric = LeafSpine { sampling_rate: 1, is_routed, routing, ..LeafSpine::default() };
        let (tape, export) = Tape::exported(&fabric, &all_to_all(12, 30, 0));
        let expected = json!({ "packets": export.truth.frames, "bytes": export.truth.bytes, "uncertainty": { "packets": 0 } });
        assert_has(&tape.summary(), &expected, &format!("{fabric:?}"));
    }
}

/// Most flows have one sample or none, at any of their three switches.
#[test]
fn sparse_samples_are_within_their_uncertainty() {
    for seed in 0..4 {
        let fabric = LeafSpine { sampling_rate: 200, ..LeafSpine::default() };
        let (tape, export) = Tape::exported(&fabric, &all_to_all(32, 40, seed));
        let summary = tape.summary();
        for (key, truth) in [("packets", export.truth.frames), ("bytes", export.truth.bytes)] {
            let (estimate, uncertainty) = (number(&summary[key]), number(&summary["uncertainty"][key]));
            assert!(
                estimate.abs_diff(truth) <= uncertainty && uncertainty < truth / 7,
                "{estimate} ± {uncertainty} for {truth}"
            );
        }
        assert_eq!(summary["findings"], json!([]));
    }
}

/// Each sender has one sample, which any of its three switches is as likely to have taken.
#[test]
fn quiet_senders_count_at_one_switch_only() {
    let (mut tape, mut agents) = (Tape::new(), [1, 2, 3].map(agent));
    for pair in 0..300 {
        let (mut writer, hops) = (connection_of_pair(pair), pair as usize % 3);
        writer.forward.hop_limit = 64 - hops as u8;
        let frame = writer.write(0, 64).request.remove(0);
        agents[hops].sample(1000, [1, 2], &frame, frame.len());
        tape.export(&mut agents[hops]).wait(SECOND / 10);
    }
    assert_eq!(tape.summary()["packets"], 100_000);
}

#[test]
fn a_sender_whose_leaf_does_not_export_counts_at_the_spine() {
    let (mut tape, mut spine, mut writer) = (Tape::new(), agent(2), connection_of_pair(9));
    writes(&mut tape, &mut agent(1), 1);
    writer.forward.hop_limit = 63;
    for frame in writer.write(0, 20_480).request {
        spine.sample(1, [1, 2], &frame, frame.len());
        tape.export(&mut spine);
    }
    assert_eq!(tape.summary()["packets"], 25);
}

/// At first both switches see the same of the sender, and the far one counts.
#[test]
fn traffic_within_a_bridging_leaf_comes_to_count() {
    let (mut tape, [mut far, mut leaf]) = (Tape::new(), [1, 2].map(agent));
    let (mut remote, mut local) = (connection(17, 18), connection(27, 28));
    for second in 0..60 {
        for frame in remote.write(0, 102_400).request {
            for agent in [&mut far, &mut leaf] {
                agent.sample(1, [1, 2], &frame, frame.len());
                tape.export(agent);
            }
        }
        for frame in local.write(0, 20_480).request.into_iter().filter(|_| second >= 10) {
            leaf.sample(1, [1, 3], &frame, frame.len());
            tape.export(&mut leaf);
        }
        tape.wait(SECOND);
    }
    // The first three seconds of the local flow are the evidence.
    assert_eq!(tape.summary()["packets"], 60 * 100 + 47 * 20);
}

#[test]
fn a_flow_with_more_hops_than_are_kept_counts_whole() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    for (frame, uplink) in connection(17, 18).write(0, 65_536).request.iter().zip(2..) {
        agent.sample(1, [1, uplink], frame, frame.len());
        tape.export(&mut agent);
    }
    let summary = tape.summary();
    assert_eq!(json!([summary["packets"], summary["unpaired_flows"][0]["packets"]]), json!([64, 64]));
}

#[test]
fn a_flow_has_its_switches_and_ports_in_order() {
    for is_routed in [true, false] {
        let fabric = LeafSpine { sampling_rate: 1, is_routed, ..LeafSpine::default() };
        let summary = Tape::exported(&fabric, &all_to_all(8, 30, 0)).0.summary();
        let mut flows = rows(&summary["unpaired_flows"]).iter();
        let flow = flows.find(|flow| {
            flow["ends"][0]["address"] == "10.0.0.2" && flow["ends"][1]["address"] == "10.0.0.7"
        });
        let path: Vec<_> = rows(&flow.unwrap()["path"])
            .iter()
            .map(|hop| json!([hop["switch"], hop["input"]["name"], hop["output"]["name"]]))
            .collect();
        assert_eq!(
            json!(path),
            json!([
                ["172.16.1.1", "swp2", "swp6"],
                ["172.16.0.2", "swp1", "swp2"],
                ["172.16.1.2", "swp6", "swp3"]
            ])
        );
        let hosts = rows(&summary["switch_ports"]).iter().filter(|port| !port["host"].is_null());
        assert_eq!(hosts.count(), 8);
    }
}

#[test]
fn a_switch_that_samples_both_ways_counts_once() {
    let (mut tape, mut agent, mut writer) = (Tape::new(), agent(1), connection(17, 18));
    for frame in writer.write(0, 10_240).request {
        for port in [1, 2] {
            agent.sample_at(port, 1, [1, 2], &frame, frame.len());
        }
        tape.export(&mut agent);
    }
    assert_eq!(tape.summary()["packets"], 10);
}

#[test]
fn a_flooded_frame_does_not_silence_a_switch_that_samples_on_egress() {
    const SEVERAL_PORTS: u32 = 0x8000_0000;
    let (mut tape, mut agent, mut writer) = (Tape::new(), agent(1), connection(17, 18));
    let flooded = writer.forward.udp(67, &[0; 40]);
    agent.sample_at(2, 1, [1, SEVERAL_PORTS], &flooded, flooded.len());
    for frame in writer.write(0, 10_240).request {
        agent.sample_at(2, 1, [1, 2], &frame, frame.len());
        tape.export(&mut agent);
    }
    assert_eq!(tape.summary()["packets"], 10);
}

#[test]
fn datagrams_that_are_lost_late_or_doubled_change_no_count() {
    let mut tape = Tape::new();
    writes(&mut tape, &mut agent(1), 20);
    tape.frames.remove(15);
    let later = tape.frames[9].bytes.clone();
    tape.frames[9].bytes = std::mem::replace(&mut tape.frames[8].bytes, later);
    tape.frames.insert(4, tape.frames[3].clone());
    let summary = tape.summary();
    assert_has(
        &summary,
        &json!({ "packets": 100, "sflow": { "lost_datagrams": 1, "restarts": 0 } }),
        "the summary",
    );
    assert!(number(&summary["uncertainty"]["packets"]) > 0 && summary["findings"] == json!([]));
}

#[test]
fn an_agent_that_restarts_is_followed_afresh() {
    let mut tape = Tape::new();
    writes(&mut tape, &mut agent(1), 20);
    let (mut again, mut later) = (agent(1), Tape::new());
    writes(&mut later, &mut again, 30);
    tape.wait(5 * SECOND).send(later.frames.into_iter().map(|frame| frame.bytes));
    assert_has(
        &tape.summary(),
        &json!({ "packets": 250, "sflow": { "lost_datagrams": 0, "restarts": 1 } }),
        "the summary",
    );
}

/// Exporters that share an address and a port take turns, for 100 datagrams each. Each has its first number and its
/// uptime at the start; `missing` gives how many datagrams an exporter loses before a turn.
fn interleaved(exporters: &[(u32, u32)], missing: impl Fn(usize, u32) -> u32) -> serde_json::Value {
    let (mut tape, frame) = (Tape::new(), connection(17, 18).write(0, 64).request.remove(0));
    let mut agents = vec![agent(1); exporters.len()];
    for (place, (agent, &(first, _))) in agents.iter_mut().zip(exporters).enumerate() {
        // Their samples' numbers and their counters differ too.
        (0..50 * place).for_each(|_| agent.sample(1, [1, 2], &frame, frame.len()));
        agent.datagram(0);
        agent.sequence = first.wrapping_sub(1);
    }
    for turn in 0..100 {
        for (place, (agent, &(_, uptime_ms))) in agents.iter_mut().zip(exporters).enumerate() {
            agent.sequence = agent.sequence.wrapping_add(missing(place, turn));
            agent.sample(1, [1, 2], &frame, frame.len());
            let in_errors = 5000 * place as u32;
            let interface = Some(InterfaceCounters { index: 1, in_errors, ..InterfaceCounters::default() });
            agent.counters(1, &PortCounters { interface, ..PortCounters::default() });
            tape.wait(1000).add(wrapped(&agent.datagram(uptime_ms.wrapping_add(100 * turn))));
        }
        tape.wait(SECOND / 10);
    }
    tape.summary()
}

#[test]
fn interleaved_sequences_lose_only_what_is_missing_from_each() {
    for exporters in [
        &[(175_542_309, 572_784_764), (783_599_174, 634_694_493)][..],
        &[(164_912_220, 2_339_666_568), (1_670_139_411, 2_956_123_041), (31_949_698, 3_592_000_000)],
        &[(100, 90_000), (600, 90_000), (90_000, 90_000)],
        &[(90_000, 90_000), (1, 90_000)],
        &[(100, 90_000), (130, 150_000)],
        &[(u32::MAX - 50, u32::MAX - 3000), (7000, 90_000)],
    ] {
        let each = exporters.len();
        let expected = |lost: usize| json!({ "packets": 100 * each, "findings": [], "sflow": { "lost_datagrams": lost, "restarts": 0 } });
        assert_has(&interleaved(exporters, |_, _| 0), &expected(0), &format!("{exporters:?}"));
        let lossy = interleaved(exporters, |_, turn| if turn % 10 == 5 { 2 } else { 0 });
        assert_has(&lossy, &expected(20 * each), &format!("{exporters:?} with loss"));
    }
}

#[test]
fn a_data_source_that_uses_several_sequences_has_each_sample_counted_once() {
    let (mut tape, mut agent, frame) =
        (Tape::new(), agent(1), connection(17, 18).write(0, 64).request.remove(0));
    for turn in 0..99 {
        agent.sequence = [5000, 7_000_000, 900_000_000][turn as usize % 3] + turn / 3;
        agent.sample(4000, [1, 2], &frame, frame.len());
        tape.wait(SECOND / 10).add(wrapped(&agent.datagram(90_000 + 100 * turn)));
    }
    assert_has(&tape.summary(), &json!({ "packets": 99 * 4000, "sflow": { "lost_datagrams": 0 } }), "");
}

#[test]
fn an_outage_is_counted_whole_across_a_wrap() {
    let summary =
        interleaved(&[(u32::MAX - 2000, u32::MAX - 4950)], |_, turn| if turn == 50 { 5000 } else { 0 });
    assert_has(&summary, &json!({ "sflow": { "lost_datagrams": 5000, "restarts": 0 } }), "the summary");
}

#[test]
fn a_restart_is_no_loss_though_its_first_datagrams_are_missed() {
    for (before, after) in
        [((5, 900_000), (40, 3000)), ((3_000_000_000, 3_000_000_000), (2, 3000)), ((900, 9000), (1, 14_000))]
    {
        let (mut tape, mut agent) = (Tape::new(), agent(1));
        for (first, uptime_ms) in [before, after] {
            agent.sequence = first - 1;
            for _ in 0..3 {
                tape.add(wrapped(&agent.datagram(uptime_ms)));
            }
            tape.wait(5 * SECOND);
        }
        let expected = json!({ "sflow": { "lost_datagrams": 0, "restarts": 1 } });
        assert_has(&tape.summary(), &expected, &format!("{before:?} {after:?}"));
    }
}

#[test]
fn hosts_whose_frames_are_seen_keep_their_exact_counts_and_gain_a_path() {
    let (mut tape, mut agent, mut writer) = (Tape::new(), agent(1), connection(17, 18));
    for _ in 0..10 {
        let write = writer.write(0, 200);
        agent.sample(1000, [1, 2], &write.request[0], write.request[0].len());
        tape.exchange(write).add(wrapped(&agent.datagram(0)));
    }
    let summary = tape.summary();
    assert_has(&summary, &json!({ "packets": 20, "estimated": false }), "the summary");
    assert_eq!(
        (rows(&summary["peers"]).len(), &summary["connections"][0]["path"][0]["output"]["index"]),
        (1, &json!(2))
    );
}

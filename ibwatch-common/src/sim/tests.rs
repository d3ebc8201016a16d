mod jobs;
mod machines;

use alloc::{collections::BTreeSet, vec, vec::Vec};

use super::*;
use crate::wire::{
    Header, Opcode,
    Operation::{FetchAdd, Read, Send, Write},
    Psn,
    network::{Ipv4, Udp},
    transport::{AtomicAckEth, Bth, Reth},
};

const TIMEOUT: u64 = 4096 << 14;
const RECOVERIES: [Recovery; 3] =
    [Recovery::GoBackN, Recovery::SelectiveRepeat, Recovery::Spraying { depth: 8 }];

fn run(scenario: &Scenario) -> (Vec<Frame>, Truth) {
    let mut simulator = scenario.run();
    (simulator.by_ref().collect(), simulator.finish())
}

fn header<H: Header>(frame: &Frame, at: u32) -> H {
    H::read(&frame.bytes[..], at).unwrap()
}

fn bth(frame: &Frame) -> Bth {
    header(frame, 42)
}

fn sent_by(host: usize, frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    frames.iter().filter(move |frame| frame.source == host)
}

fn psns(host: usize, frames: &[Frame]) -> Vec<u32> {
    sent_by(host, frames).map(|frame| bth(frame).psn).collect()
}

/// One message from host 0 to host 1, of four packets.
fn one(operation: crate::wire::Operation) -> Scenario {
    let workload = Workload { steps: 1, operations: vec![operation], ..Workload::default() };
    Scenario { workload, ..Scenario::pair() }
}

fn busy(seed: u64) -> Scenario {
    let operations = vec![Write, Read, Send, FetchAdd, Write];
    let workload = Workload {
        steps: 4,
        messages: 10,
        operations,
        size: 3001,
        jitter: 900,
        in_flight: 6,
        ..Workload::default()
    };
    Scenario { seed, workload, qps_per_link: 2, first_psn: FirstPsn::NearWrap, ..Scenario::ring(3) }
}

#[test]
fn the_seed_decides_the_frames() {
    let lossy = |seed| Scenario { losses: vec![Loss::new(Place::Behind, 0.05)], ..busy(seed) };
    assert_eq!(run(&lossy(1)), run(&lossy(1)));
    assert_ne!(run(&lossy(1)).0, run(&lossy(2)).0);
}

#[test]
fn a_small_ring_has_the_counts_worked_out_by_hand() {
    let truth = Scenario::ring(3).run().finish();
    // 30 writes, each of a first packet with its RETH, three others and an ACK.
    assert_eq!((truth.frames, truth.bytes), (30 * 5, 30 * (1098 + 3 * 1082 + 62)));
    // To the responder and back, and 7 ns for the 86 bytes that an ACK takes on the link.
    let latencies = Latencies { count: 30, min: 10_007, max: 10_007 };
    assert_eq!(*truth.of(Write), Operations { posted: 30, completed: 30, bytes: 30 * 4096, latencies });
    assert_eq!((truth.retransmitted, truth.timeouts), (0, 0));
}

#[test]
fn topologies_have_their_links_and_no_qp_twice() {
    for (scenario, links) in [
        (Scenario::pair(), 1),
        (Scenario::ring(5), 5),
        (Scenario::all_to_all(5), 20),
        (Scenario::incast(5), 4),
    ] {
        let pairs = Scenario { qps_per_link: 50, ..scenario }.run().truth().pairs.clone();
        let ends: BTreeSet<_> = pairs.iter().flat_map(|pair| [pair.requester, pair.responder]).collect();
        let hosts: BTreeSet<_> =
            pairs.iter().map(|pair| (pair.requester.host, pair.responder.host)).collect();
        assert_eq!((hosts.len(), ends.len()), (links, links * 100));
        let offsets: BTreeSet<_> =
            pairs.iter().map(|pair| pair.requester.qp.wrapping_sub(pair.responder.qp)).collect();
        assert!(offsets.len() > 20);
    }
    assert_eq!(address(1023).octets(), [10, 0, 4, 0]);
}

#[test]
fn every_message_completes_under_every_recovery_and_loss() {
    let coalesced = Acks::Coalesced { messages: 3, delay: 20 * MICROSECOND };
    for (seed, recovery) in (0..12).zip(RECOVERIES.into_iter().cycle()) {
        for place in [Place::Before, Place::Behind, Place::Capture] {
            for traffic in [Traffic::Requests, Traffic::Responses, Traffic::Both] {
                let mut scenario = Scenario { recovery, ..busy(seed) };
                scenario.losses = vec![Loss { traffic, ..Loss::new(place, 0.05) }];
                scenario.acks = if seed % 2 == 0 { Acks::EveryMessage } else { coalesced };
                scenario.workload.collective = seed >= 6;
                let (frames, truth) = run(&scenario);
                assert!(frames.is_sorted_by_key(|frame| frame.time));
                assert_eq!(truth.frames, frames.len() as u64);
                for (operation, count) in [(Write, 96), (Read, 48), (Send, 48), (FetchAdd, 48)] {
                    let Operations { posted, completed, .. } = *truth.of(operation);
                    assert_eq!((posted, completed), (count, count), "{scenario:?}");
                }
                assert_eq!(truth.retransmitted == 0, place == Place::Capture, "{scenario:?}");
                // A sprayed packet may be overtaken by its own resend.
                if place == Place::Behind && !matches!(recovery, Recovery::Spraying { .. }) {
                    assert_eq!(truth.retransmitted_seen_twice, truth.retransmitted);
                }
            }
        }
    }
}

#[test]
fn frames_have_the_length_that_they_claim() {
    let scenario = Scenario { snap_length: usize::MAX, handshakes: true, ..busy(0) };
    let (whole, cut) = (run(&scenario).0, run(&Scenario { snap_length: 128, ..scenario }).0);
    for (whole, cut) in whole.iter().zip(&cut) {
        assert_eq!(whole.bytes.len(), whole.length);
        assert_eq!(cut.bytes, whole.bytes[..whole.length.min(128)]);
    }
    let is_cm: Vec<_> = whole.iter().map(|frame| bth(frame).destination_qp == 1).collect();
    assert_eq!((is_cm.iter().position(|cm| !cm), is_cm.iter().rposition(|&cm| cm)), (Some(18), Some(17)));
}

#[test]
fn a_lost_request_is_naked_once_and_resent() {
    // The packets leave at 0, 90, 179 and 268 ns. The second is lost before the point of capture.
    let faults = vec![Fault::Outage { host: 0, at: 50, until: 100 }];
    for (recovery, seen, twice) in
        [(Recovery::GoBackN, &[0, 2, 3, 1, 2, 3][..], 2), (Recovery::SelectiveRepeat, &[0, 2, 3, 1], 0)]
    {
        let (frames, truth) = run(&Scenario { recovery, faults: faults.clone(), ..one(Write) });
        assert_eq!(psns(0, &frames), seen);
        assert_eq!(psns(1, &frames), [1, 3]);
        assert_eq!((truth.sequence_naks, truth.timeouts), (1, 0));
        assert_eq!((truth.retransmitted, truth.retransmitted_seen_twice), (twice + 1, twice));
        assert_eq!(truth.of(Write).latencies.count, 0);
    }
}

#[test]
fn a_lost_read_response_is_asked_for_from_its_psn() {
    // The request arrives at 6,008 ns, and the second response leaves 89 ns later.
    let faults = vec![Fault::Outage { host: 1, at: 6050, until: 6100 }];
    for (recovery, length, seen) in
        [(Recovery::GoBackN, 3072, &[0, 2, 3, 1, 2, 3][..]), (Recovery::SelectiveRepeat, 1024, &[0, 2, 3, 1])]
    {
        let (frames, truth) = run(&Scenario { recovery, faults: faults.clone(), ..one(Read) });
        assert_eq!(psns(0, &frames), [0, 1]);
        assert_eq!(psns(1, &frames), seen);
        let reths: Vec<Reth> = sent_by(0, &frames).map(|frame| header(frame, 54)).collect();
        assert_eq!((reths[1].remote_address - reths[0].remote_address, reths[1].length), (1024, length));
        assert_eq!((truth.of(Read).completed, truth.timeouts), (1, 0));
    }
}

#[test]
fn a_dead_peer_draws_exactly_the_retries() {
    for (doubling, timeouts, end) in [(false, [0, 1, 2, 3], 4), (true, [0, 1, 3, 7], 15)] {
        let (frames, truth) = run(&Scenario {
            retry: Retry { doubling, count: 3, ..Retry::default() },
            faults: vec![Fault::Dead { host: 1, at: 0 }],
            source_ports: SourcePorts::Repathing,
            ..one(FetchAdd)
        });
        // 9 ns to send, and 1 µs to the point of capture.
        assert!(frames.iter().map(|frame| frame.time).eq(timeouts.map(|count| count * TIMEOUT + 1009)));
        assert_eq!(truth.gave_up, [GaveUp { pair: truth.pairs[0], at: end * TIMEOUT }]);
        assert_eq!((truth.retransmitted_seen_twice, truth.culprits), (3, [1].into()));
        assert!(
            frames.is_sorted_by(|a, b| header::<Udp>(a, 34).source_port != header::<Udp>(b, 34).source_port)
        );
    }
}

#[test]
fn an_outage_is_bridged_by_retries() {
    for recovery in RECOVERIES {
        let faults = vec![Fault::Outage { host: 1, at: MILLISECOND, until: 100 * MILLISECOND }];
        let truth = Scenario { recovery, faults, ..Scenario::pair() }.run().finish();
        assert_eq!((truth.of(Write).completed, truth.timeouts), (10, 2));
    }
}

#[test]
fn spraying_reaches_about_its_depth_and_loses_nothing() {
    for qps_per_link in [1, 3] {
        let workload = Workload { steps: 1, messages: 4, size: 1 << 20, ..Workload::default() };
        let recovery = Recovery::Spraying { depth: 500 };
        let (frames, truth) = run(&Scenario { qps_per_link, workload, recovery, ..Scenario::pair() });
        let (mut highest, mut depth) = (0, 0);
        for bth in
            sent_by(0, &frames).map(bth).filter(|bth| bth.destination_qp == truth.pairs[0].responder.qp)
        {
            highest = bth.psn.max(highest);
            depth = depth.max(highest - bth.psn);
        }
        assert!((450..=500).contains(&depth), "{depth}");
        assert_eq!((truth.retransmitted, truth.sequence_naks), (0, 0));
    }
}

#[test]
fn coalesced_acks_come_by_count_or_by_delay() {
    let workload = Workload { steps: 1, messages: 10, size: 64, ..Workload::default() };
    let acks = Acks::Coalesced { messages: 4, delay: 50 * MICROSECOND };
    let (frames, truth) = run(&Scenario { workload, acks, ..Scenario::pair() });
    assert_eq!(psns(1, &frames), [3, 7, 9]);
    assert_eq!(truth.of(Write).latencies, Latencies { count: 10, min: 10_007, max: 60_007 });
}

#[test]
fn a_stopped_or_slow_host_holds_up_a_collective() {
    let workload = Workload { collective: true, ..Workload::default() };
    let ring =
        |fault| run(&Scenario { workload: workload.clone(), faults: vec![fault], ..Scenario::ring(4) });
    // Host 0 posts two steps, and each host after it gets one step further.
    let (_, truth) = ring(Fault::Stopped { host: 0, at: 2 * MILLISECOND });
    assert_eq!((truth.of(Write).posted, truth.of(Write).completed, truth.timeouts), (14, 14, 0));
    // Host 1 begins its tenth step when it has the ninth from host 0.
    let (frames, _) = ring(Fault::Slow { host: 0, at: 0, delay: 5 * MILLISECOND });
    let last = sent_by(1, &frames).filter(|frame| frame.destination == 2).last().unwrap();
    assert_eq!(last.time / MILLISECOND, 45);
}

#[test]
fn a_black_hole_passes_only_small_frames() {
    for (place, frames) in [(Place::Before, 0), (Place::Behind, 8 * 4)] {
        let faults = vec![Fault::BlackHole { above: 1000, place, towards: Some(1) }];
        let truth = Scenario { faults: faults.clone(), ..one(Write) }.run().finish();
        assert_eq!((truth.frames, truth.retransmitted, truth.gave_up.len()), (frames, 7 * 4, 1));
        assert_eq!(Scenario { faults, ..one(Read) }.run().finish().of(Read).completed, 1);
    }
}

#[test]
fn a_restart_uses_the_same_psns_and_resends_nothing() {
    for (mid_message, first_run, posted) in [(false, 8, 12), (true, 9, 13)] {
        let faults = vec![Fault::Restart { at: 1500 * MICROSECOND, pause: 30 * SECOND, mid_message }];
        let (frames, truth) = run(&Scenario { faults, first_psn: FirstPsn::NearWrap, ..Scenario::pair() });
        let expected = (0..first_run).chain(0..40).map(|offset| truth.pairs[0].first_psn.plus(offset));
        assert!(psns(0, &frames).into_iter().map(Psn::new).eq(expected));
        assert_eq!((truth.of(Write).posted, truth.of(Write).completed, truth.retransmitted), (posted, 12, 0));
    }
}

#[test]
fn source_ports_and_identifications_follow_the_scenario() {
    let distinct = |source_ports| {
        let (frames, _) = run(&Scenario { source_ports, qps_per_link: 2, ip_ids: false, ..one(Write) });
        assert!(frames.iter().all(|frame| header::<Ipv4>(frame, 14).id == 0));
        frames.iter().map(|frame| header::<Udp>(frame, 34).source_port).collect::<BTreeSet<_>>().len()
    };
    let kinds = [SourcePorts::Single, SourcePorts::Derived, SourcePorts::Random, SourcePorts::PerPacket];
    assert_eq!(kinds.map(distinct), [1, 2, 4, 10]);
    let ids: Vec<_> = sent_by(0, &run(&one(Write)).0).map(|frame| header::<Ipv4>(frame, 14).id).collect();
    assert!(ids.is_sorted_by(|a, b| a.wrapping_add(1) == *b));
}

#[test]
fn fetch_adds_count_up() {
    let workload = Workload { operations: vec![FetchAdd, Write, FetchAdd], ..Workload::default() };
    let (frames, _) = run(&Scenario { workload, ..Scenario::pair() });
    let answers = frames.iter().filter(|frame| bth(frame).opcode == Opcode::ATOMIC_ACKNOWLEDGE);
    assert!(answers.map(|frame| header::<AtomicAckEth>(frame, 58).original).eq(0..7));
}

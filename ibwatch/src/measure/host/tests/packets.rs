//! Packets from PSNs, for each QP, peer and process.

use ibwatch_common::wire::Psn;

use super::*;
use crate::model::{Scope, host::Activity};

fn at(number: u32, pid: u32, psns: [u32; 2]) -> QpReading {
    QpReading { facts: connected(number, pid), psns: psns.map(Psn::new).map(Some), ..QpReading::default() }
}

fn counts(activity: Activity) -> [Option<u64>; 2] {
    [activity.sent_packets, activity.received_packets]
}

#[test]
fn packets_add_up_for_each_peer_and_process_and_outlive_their_qps() {
    let mut bench = Bench::new(&[]);
    bench.list_readings(vec![at(1, 70, [100, 0]), at(2, 70, [0xff_fff0, 5]), at(3, 71, [0, 0])]).read(&[]);
    bench.list_readings(vec![at(1, 70, [150, 0]), at(2, 70, [0x10, 12]), at(3, 71, [0, 0])]);
    let moved = bench.now.timestamp();
    bench.read(&[]).list_readings(vec![at(3, 71, [0, 0])]).read(&[]).list_readings(vec![at(3, 71, [0, 0])]);
    let host = bench.summary().host;
    let [peer] = &host.peers[..] else { panic!("{:?}", host.peers) };
    assert_eq!((peer.address, peer.peer, peer.open_queue_pairs), (Some(HERE), THERE, 1));
    assert_eq!((counts(peer.activity), peer.activity.last_sent), ([Some(82), Some(7)], Some(moved)));
    let processes: Vec<_> =
        host.processes.iter().map(|process| (process.owner.pid, counts(process.activity))).collect();
    assert_eq!(processes, [(Some(70), [Some(82), Some(7)]), (Some(71), [Some(0); 2])]);
    assert_eq!(host.processes[1].activity.last_moved(), None);
}

#[test]
fn a_qp_that_is_set_up_meanwhile_counts_from_its_first_psn() {
    let mut bench = Bench::new(&[]);
    let unset = QpReading {
        facts: QueuePair { state: Some(QpState::Init), ..connected(1, 70) },
        ..at(1, 70, [0, 0])
    };
    bench
        .list_readings(vec![unset])
        .read(&[])
        .observe(Observation::Modified(at(1, 70, [9000, 500])))
        .read(&[]);
    bench.list_readings(vec![at(1, 70, [9040, 501])]);
    assert_eq!(counts(bench.summary().host.queue_pairs[0].activity), [Some(40), Some(1)]);
}

#[test]
fn an_interval_without_a_listing_keeps_the_latest_rate() {
    let mut bench = Bench::new(&[]);
    let rate = |bench: &mut Bench| {
        let host = bench.engine.close_interval(Scope::Changes, bench.now, SECOND).host;
        host.processes[0].activity.sent_packets_per_second
    };
    bench.list_readings(vec![at(1, 70, [0, 0])]).read(&[]).read(&[]).list_readings(vec![at(1, 70, [600, 0])]);
    assert_eq!([rate(&mut bench), rate(bench.read(&[]))], [Some(300.0); 2]);
    assert_eq!(rate(bench.read(&[]).list_readings(vec![at(1, 70, [600, 0])])), Some(0.0));
}

#[test]
fn psns_that_never_move_are_unknown_and_not_zero() {
    let mut bench = Bench::new(&[]);
    let mut listed = |psn| {
        let listing = Listing {
            device: DEVICE.into(),
            began: bench.now.steady,
            queue_pairs: vec![at(1, 70, [psn, 7])],
            ..Listing::default()
        };
        counts(bench.observe(Observation::Listing(listing)).read(&[]).summary().host.queue_pairs[0].activity)
    };
    assert_eq!([listed(7), listed(7), listed(9)], [[None; 2], [None; 2], [Some(2), Some(0)]]);
}

#[test]
fn the_ports_count_reveals_a_wrap() {
    let mut bench = Bench::new(&[(C::SentPackets, 0)]);
    bench.list_readings(vec![at(1, 70, [0, 0])]).read(&[(C::SentPackets, 23_000_000)]);
    let activity =
        bench.list_readings(vec![at(1, 70, [23_000_000, 0])]).summary().host.queue_pairs[0].activity;
    assert_eq!((activity.sent_packets, activity.may_have_wrapped), (Some(23_000_000), true));
}

#[test]
fn a_qp_that_one_listing_skips_stays_open() {
    let mut bench = Bench::new(&[]);
    bench.list_readings(vec![at(1, 70, [0, 0])]).read(&[]).list_readings(Vec::new()).read(&[]);
    let qp = &bench.list_readings(vec![at(1, 70, [5, 0])]).summary().host.queue_pairs[0];
    assert_eq!((qp.closed, qp.activity.sent_packets), (false, Some(5)));
}

#[test]
fn a_qp_is_stuck_when_its_acks_stand_still_and_the_port_counts_timeouts() {
    let stuck_after = |acknowledged: fn(u32) -> u32, timeouts_a_second: u64| {
        let mut bench = Bench::new(&[(C::AckTimeouts, 0)]);
        (1..=10).find(|&second| {
            let reading =
                QpReading { acknowledged: Some(Psn::new(acknowledged(second))), ..at(1, 70, [1000, 0]) };
            bench
                .list_readings(vec![reading])
                .read(&[(C::AckTimeouts, u64::from(second) * timeouts_a_second)]);
            !bench.findings(Kind::QpStuck).is_empty()
        })
    };
    assert_eq!(stuck_after(|_| 900, 1), Some(3));
    // Idle, busy, and waiting for a receive buffer.
    assert_eq!(
        [stuck_after(|_| 999, 1), stuck_after(|second| 900 + second, 1), stuck_after(|_| 900, 0)],
        [None; 3]
    );
}

//! Pairing the two directions without a handshake.

use ibwatch_common::{
    build::{Append, Connection, Packet},
    wire::{Opcode, Psn, transport::Aeth},
};

use crate::support::{
    Random, findings, lab, qp_pairs,
    tape::{MICROSECOND, SECOND, Tape, connection},
};

/// Connections whose QP numbers cross, and whose source ports say nothing.
fn crossed(count: u32) -> (Vec<Connection>, Vec<[u64; 2]>) {
    let pairs: Vec<_> = (0..count).map(|index| [100 + index, 99 + count - index]).collect();
    let mute = |[one, other]: [u32; 2]| {
        let mut connection = connection(one, other);
        (connection.forward.source_port, connection.backward.source_port) = (50_000, 50_000);
        connection
    };
    (pairs.iter().copied().map(mute).collect(), pairs.iter().map(|pair| pair.map(u64::from)).collect())
}

/// All make a request, and then all are answered in the given order. Each is answered with its own QP number.
fn lockstep(tape: &mut Tape, connections: &mut [Connection], order: impl IntoIterator<Item = usize>) {
    let exchanges: Vec<_> =
        connections.iter_mut().map(|one| one.fetch_add(0, 1, one.requester_qp.into())).collect();
    tape.send(exchanges.iter().flat_map(|exchange| exchange.request.clone())).wait(50 * MICROSECOND);
    tape.send(order.into_iter().flat_map(|index| exchanges[index].response.clone()));
}

fn assert_paired(tape: &Tape, pairs: &[[u64; 2]], atomics: usize) {
    let output = tape.read(&[]);
    assert_eq!(qp_pairs(&output.summary()), pairs);
    let events = output.events("atomic");
    assert_eq!(events.len(), atomics);
    assert!(events.iter().all(|atomic| atomic["original"] == format!("{:#x}", atomic["requester"]["qp"].as_u64().unwrap())));
    assert!(
        events.is_sorted_by_key(|atomic| atomic["time"].as_str().unwrap()),
        "atomics come in order of completion"
    );
}

#[test]
fn by_the_order_of_responses_where_nothing_else_tells() {
    for (count, rounds) in [(4, 3), (200, 100)] {
        let ((mut connections, pairs), mut tape) = (crossed(count), Tape::new());
        (0..rounds).for_each(|_| lockstep(&mut tape, &mut connections, 0..count as usize));
        assert_paired(&tape, &pairs, (count * rounds) as usize);
    }
}

#[test]
fn by_elimination_against_the_order() {
    let ((mut connections, pairs), mut tape) = (crossed(4), Tape::new());
    // One after another drops out, and the responses always come in reverse.
    (1..=4).rev().for_each(|active| lockstep(&mut tape, &mut connections[..active], (0..active).rev()));
    assert_paired(&tape, &pairs, 10);
}

#[test]
fn by_source_port_against_the_order() {
    let ((mut connections, pairs), mut tape) = (crossed(8), Tape::new());
    for (port, connection) in (50_000..).zip(&mut connections) {
        (connection.forward.source_port, connection.backward.source_port) = (port, port);
    }
    lockstep(&mut tape, &mut connections, (0..8).rev());
    assert_paired(&tape, &pairs, 8);
}

#[test]
fn by_psn_among_thousands() {
    let ((mut connections, pairs), mut tape, mut random) = (crossed(3000), Tape::new(), Random(3));
    for (index, connection) in connections.iter_mut().enumerate() {
        connection.psn = Psn::new(index as u32 * 5000 + random.below(4000) as u32);
    }
    lockstep(&mut tape, &mut connections, (0..3000).rev());
    assert_paired(&tape, &pairs, 3000);
}

#[test]
fn later_evidence_corrects_a_wrong_guess() {
    let ((mut connections, pairs), mut tape) = (crossed(2), Tape::new());
    lockstep(&mut tape, &mut connections, [1, 0]);
    tape.wait(3 * SECOND);
    for _ in 0..3 {
        lockstep(&mut tape, &mut connections[..1], [0]);
    }
    lockstep(&mut tape, &mut connections[1..], [0]);
    assert_eq!(qp_pairs(&tape.summary()), pairs);
}

#[test]
fn a_crowd_of_dead_flows_does_not_hide_a_new_one() {
    let mut tape = Tape::new();
    tape.send((0..3000).flat_map(|qp| connection(1, 100 + qp).send(0).request));
    assert_eq!(qp_pairs(&tape.exchange(connection(17, 18).fetch_add(0, 1, 0)).summary()), [[17, 18]]);
}

#[test]
fn one_end_may_speak_roce_v1() {
    let mut sender = connection(17, 18);
    let ack = Packet::new(Opcode::ACKNOWLEDGE, 17, sender.psn).and(&Aeth::default());
    let summary = Tape::new().send(sender.send(8).request).send([sender.backward.roce_v1(&ack)]).summary();
    assert_eq!(qp_pairs(&summary), [[17, 18]]);
}

#[test]
fn a_response_to_an_unseen_request_pairs_nothing() {
    let (mut tape, mut unseen) = (Tape::new(), connection(30, 31));
    unseen.psn = Psn::new(5000);
    tape.send(connection(17, 18).send(8).request).send(unseen.send(8).response);
    assert!(qp_pairs(&tape.summary()).is_empty());
}

#[test]
fn the_qp_filter_follows_the_pairing() {
    let ((mut connections, _), mut tape) = (crossed(4), Tape::new());
    (0..5).for_each(|_| lockstep(&mut tape, &mut connections, 0..4));
    for (filter, expected) in
        [("192.0.2.1:100", &[[100, 103]][..]), ("0x64", &[[100, 103], [103, 100]]), ("7", &[])]
    {
        let output = tape.read(&["--qp", filter]);
        assert_eq!(qp_pairs(&output.summary()), expected);
        assert_eq!(
            (output.events("atomic").len(), &output.summary()["rdma_frames"]),
            (5 * expected.len(), &(10 * expected.len()).into())
        );

        let file = tape.file();
        let (_, decoded) = crate::support::run(&["decode", "--qp", filter, file.path().to_str().unwrap()]);
        assert_eq!(decoded.stdout.len(), 10 * expected.len());
    }
}

#[test]
fn from_wherever_the_capture_starts() {
    let whole = Tape::load(&lab("same-psn-4qp"));
    // Two rounds are left at the least.
    for start in 0..whole.frames.len().min(80) - 16 {
        let mut tape = whole.clone();
        tape.frames.drain(..start);
        let summary = tape.summary();
        assert_eq!(qp_pairs(&summary), [[21, 24], [22, 23], [23, 22], [24, 21]], "from frame {start}");
        assert!(!findings(&summary).contains(&"clock_jump:note".to_owned()), "from frame {start}");
    }
}

#[test]
fn a_sniffer_that_drops_most_frames_parts_no_pairs() {
    for seed in 0..10 {
        let ((mut connections, pairs), mut tape, mut random) = (crossed(16), Tape::new(), Random(seed));
        for connection in &mut connections {
            connection.psn = Psn::new(random.next() as u32);
            tape.exchange(connection.send(4096));
        }
        for turn in 0..800 {
            let exchange = connections[turn % 16].send(4096);
            tape.send(exchange.request.into_iter().chain(exchange.response).filter(|_| random.below(5) == 0));
        }
        let summary = tape.summary();
        assert_eq!(qp_pairs(&summary), pairs, "seed {seed}");
        assert_eq!(findings(&summary), ["capture_loss:note", "one_source_port:note"], "seed {seed}");
    }
}

#[test]
fn a_qp_that_is_connected_anew_leaves_its_partner_whatever_the_ports_once_said() {
    let mut tape = Tape::new();
    // Soft-RoCE chose the first of these ports for those two QPs.
    for (responder, port, psn) in [(24, 49_656, 100), (25, 49_677, 9000)] {
        let mut sender = connection(21, responder);
        (sender.forward.source_port, sender.backward.source_port, sender.psn) = (port, port, Psn::new(psn));
        (0..20).for_each(|_| _ = tape.exchange(sender.send(8)));
    }
    let summary = tape.summary();
    assert_eq!(qp_pairs(&summary), [[21, 25]]);
    assert_eq!(summary["operations"]["send"]["latency_ns"]["samples"], 40);
}

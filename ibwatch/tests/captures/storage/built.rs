//! Built traffic, whose answers are known by construction.

use ibwatch_common::{
    build::{Append, Handshake, IwarpConnection, Packet, Path, nvme},
    wire::{Opcode, Psn, iwarp::opcode, transport::Aeth},
};
use serde_json::{Value, json};

use crate::support::{
    Random,
    answers::assert_has,
    logs::verdicts,
    storage::{Queue, row, sum, words},
    tape::{MICROSECOND, MILLISECOND, SECOND, Tape, connection, connection_of_pair, path},
};

const NONE: [&str; 0] = [];

fn median(summary: &Value, op: &str, key: &str) -> u64 {
    row(summary, op)[key]["p50"].as_u64().unwrap()
}

fn assert_near(value: u64, expected: u64) {
    assert!(value.abs_diff(expected) <= expected / 20, "{value} is not {expected}");
}

#[test]
fn the_shares_are_the_same_wherever_the_capture_stands() {
    for to_server in [10 * MICROSECOND, 2 * MILLISECOND, 3990 * MICROSECOND] {
        let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
        queue.trips = [to_server, 4 * MILLISECOND - to_server];
        (0..20).for_each(|_| queue.round(&mut tape, 1, 10 * MILLISECOND));
        let summary = tape.summary();
        for (key, milliseconds) in [("latency_ns", 14), ("network_ns", 4), ("server_ns", 10)] {
            assert_near(median(&summary, "read", key), milliseconds * MILLISECOND);
        }
    }
}

#[test]
fn a_long_transfer_is_the_networks() {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    for _ in 0..10 {
        let id = queue.issue(&mut tape, 65_536);
        queue.server.rkey = id.into();
        let data = queue.server.write(0, 65_536);
        tape.wait(5 * MILLISECOND);
        data.request.into_iter().for_each(|frame| _ = tape.add(frame).wait(MILLISECOND / 2));
        queue.complete(&mut tape, id, 0);
    }
    let summary = tape.summary();
    assert_near(median(&summary, "read", "network_ns"), 63 * MILLISECOND / 2);
    assert_near(median(&summary, "read", "server_ns"), 11 * MILLISECOND / 2);
}

#[test]
fn a_deeper_queue_is_no_slow_server_but_the_same_time_at_the_same_depth_is() {
    for (depth, expected) in [(100, &NONE[..]), (1, &["slow_server 192.0.2.2"])] {
        let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
        (0..2000).for_each(|_| queue.round(&mut tape, 1, MILLISECOND));
        (0..50).for_each(|_| queue.round(&mut tape, depth, 100 * MILLISECOND));
        assert_eq!(verdicts(&tape.summary()), expected);
    }
}

#[test]
fn one_pause_is_no_slow_server() {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    (0..500).for_each(|_| queue.round(&mut tape, 8, MILLISECOND));
    queue.round(&mut tape, 8, 3 * SECOND);
    assert_eq!(verdicts(&tape.idle(20 * SECOND).summary()), NONE);
}

#[test]
fn a_hung_server_is_one_verdict_for_all_its_clients_for_as_long_as_it_hangs() {
    let mut tape = Tape::new();
    for client in 0..20 {
        let mut connection = connection_of_pair(client);
        (connection.forward.destination, connection.backward.source) =
            (path().destination, path().destination);
        let mut queue = Queue::new(connection);
        queue.round(&mut tape, 4, MILLISECOND);
        queue.issue(&mut tape, 4096);
    }
    let summary = tape.idle(600 * SECOND).summary();
    assert_eq!(verdicts(&summary), ["commands_stuck 192.0.2.2"]);
    assert_has(
        &summary["findings"][0],
        &json!({ "active": true, "evidence": { "clients": 20, "commands": 20 } }),
        "",
    );
}

#[test]
fn a_command_that_waits_by_design_or_whose_completion_was_missed_is_not_stuck() {
    let (mut tape, mut admin, mut queue) =
        (Tape::new(), Queue::new(connection(15, 16)), Queue::new(connection(17, 18)));
    for (id, opcode) in [(1, 0x18), (2, 0x0c)] {
        let mut command = nvme::command(opcode, id, 0, 0, 0);
        command[4] = 0;
        tape.exchange(admin.client.send_bytes(&command));
    }
    admin.complete(&mut tape, 1, 0);
    queue.round(&mut tape, 4, MILLISECOND);
    let id = queue.issue(&mut tape, 4096);
    tape.send(queue.server.send_bytes(&nvme::completion(id, 0)).response);
    let summary = tape.idle(60 * SECOND).summary();
    assert_eq!((verdicts(&summary), sum(&summary, "outstanding")), (vec![], 0));
    assert_eq!(row(&summary, "async_event")["count"], 1);
}

#[test]
fn queues_with_the_same_identifiers_are_kept_apart() {
    let mut tape = Tape::new();
    let mut queues = [(17, 18), (19, 20)].map(|(client, server)| Queue::new(connection(client, server)));
    for _ in 0..10 {
        let ids = queues.each_mut().map(|queue| queue.issue(&mut tape, 4096));
        queues[1].complete(tape.wait(MILLISECOND), ids[1], 0);
        queues[0].complete(tape.wait(9 * MILLISECOND), ids[0], 0x281);
    }
    let output = tape.read(&[]);
    assert_has(row(&output.summary(), "read"), &json!({ "count": 20, "errors": 10 }), "");
    for error in output.events("command_error") {
        assert_near(error["latency_ns"].as_u64().unwrap(), 10 * MILLISECOND);
    }
    assert_eq!(row(&tape.read(&["--qp", "20"]).summary(), "read")["errors"], 0);
}

#[test]
fn only_the_last_idle_queue_that_closes_is_a_reset() {
    for (closing, resets) in [(1, 0), (2, 1)] {
        let (mut tape, qps) = (Tape::new(), [(17, 18), (19, 20)]);
        let handshakes = qps.map(|(client, server)| Handshake::new(client, server, 4420));
        let (mut forth, mut back, psn) = (path(), path().reversed(), Psn::new(0));
        for (handshake, (client, server)) in handshakes.iter().zip(qps) {
            tape.send([forth.roce(&handshake.req().packet(psn)), back.roce(&handshake.rep().packet(psn))]);
            tape.send([forth.roce(&handshake.rtu().packet(psn))]);
            Queue::new(connection(client, server)).round(&mut tape, 4, MILLISECOND);
        }
        for handshake in &handshakes[..closing] {
            tape.send([forth.roce(&handshake.dreq().packet(psn)), back.roce(&handshake.drep().packet(psn))]);
        }
        Queue::new(connection(21, 22)).round(tape.idle(2 * SECOND), 4, MILLISECOND);
        assert_eq!(tape.idle(2 * SECOND).read(&[]).events("reset").len(), resets, "{closing} closed");
    }
}

#[test]
fn pending_commands_are_bounded_and_all_are_counted() {
    let mut tape = Tape::new();
    for qp in 0..5 {
        let mut client = connection(100 + qp, 200 + qp);
        for id in 0..=u16::MAX {
            tape.send(client.send_bytes(&nvme::command(nvme::READ, id, 0, 4096, 1)).request);
        }
    }
    let summary = tape.summary();
    assert_has(row(&summary, "read"), &json!({ "count": 5 << 16, "outstanding": 1 << 18 }), "");
    assert_eq!(summary["turned_away"]["pending_commands"], 1 << 16);
}

#[test]
fn sends_of_small_integers_floats_and_random_bytes_are_no_commands() {
    let (mut tape, mut random, mut one) = (Tape::new(), Random(3), connection(17, 18));
    let mut other = one.reversed();
    for index in 0..60_000 {
        let word = |random: &mut Random| match index % 4 {
            0 => random.next(),
            1 => (random.below(9) as f64).to_bits(),
            2 => (random.below(3) as u64) << 32 | random.below(22) as u64,
            _ => (random.below(2) as u64).swap_bytes() | (random.below(4) as u64) << 14 & 0x4000,
        };
        let length = [16, 64, 64, 76, 128][random.below(5)];
        let bytes: Vec<_> = (0..16).flat_map(|_| word(&mut random).to_le_bytes()).take(length).collect();
        tape.exchange(if index % 3 == 0 { &mut one } else { &mut other }.send_bytes(&bytes));
    }
    assert_eq!(tape.summary()["commands"], json!([]));
}

#[test]
fn over_iwarp_several_share_a_segment() {
    let (mut tape, mut stream) = (Tape::new(), IwarpConnection::new(path(), 40_000, 7000));
    for round in 0..10 {
        let ids = 4 * round..4 * round + 4;
        let commands = ids.clone().map(|id| nvme::command(nvme::WRITE, id, 0, 4096, 1));
        let bytes: Vec<_> =
            commands.flat_map(|command| stream.client.untagged(opcode::SEND, &command)).collect();
        tape.send([stream.client.segment(&bytes)]).wait(3 * MILLISECOND);
        let completions = ids.map(|id| nvme::completion(id, if id == 21 { 0x280 } else { 0 }));
        let bytes: Vec<_> =
            completions.flat_map(|entry| stream.server.untagged(opcode::SEND, &entry)).collect();
        tape.send([stream.server.segment(&bytes)]);
    }
    let summary = tape.summary();
    // No TCP acknowledgement came ahead of a completion, so the shares are unknown.
    let expected = json!({ "count": 40, "errors": 1, "deepest_queue": 4, "latency_ns": { "samples": 40 }, "server_ns": null });
    assert_has(row(&summary, "write"), &expected, "");
    assert_near(median(&summary, "write", "latency_ns"), 3 * MILLISECOND);

    tape.frames.retain(|frame| frame.bytes[29] == 1);
    assert_eq!(verdicts(&tape.idle(30 * SECOND).summary()), NONE, "with one direction in sight");
}

#[test]
fn over_native_infiniband() {
    let mut tape = Tape { link_type: 247, ..Tape::new() };
    for id in 0..10 {
        let psn = Psn::new(id.into());
        let send =
            |qp, bytes: &[u8]| Packet::new(Opcode::SEND_ONLY, qp, psn).asking_for_ack(true).and_bytes(bytes);
        let ack =
            |qp| Packet::new(Opcode::ACKNOWLEDGE, qp, psn).and(&Aeth { syndrome: 0x1f, msn: psn.get() });
        tape.send([Path::infiniband(5, 9, &send(18, &nvme::command(nvme::READ, id, 0, 4096, 1)))]);
        tape.send([Path::infiniband(9, 5, &ack(17))]).wait(2 * MILLISECOND);
        tape.send([
            Path::infiniband(9, 5, &send(17, &nvme::completion(id, 0))),
            Path::infiniband(5, 9, &ack(18)),
        ]);
    }
    let summary = tape.summary();
    assert_has(
        row(&summary, "read"),
        &json!({ "client": "lid:5", "count": 10, "server_ns": { "samples": 10 } }),
        "",
    );
    assert_near(median(&summary, "read", "server_ns"), 2 * MILLISECOND);
}

/// An NFSv3 call and its reply, with the RPCSEC_GSS service of RFC 2203 and a checksum of 28 bytes.
fn protected_call(xid: u32, procedure: u32, service: u32, status: u32) -> [Vec<u8>; 2] {
    let (rdma, verifier) = ([xid, 1, 32, 0, 0, 0, 0], [6, 28, 9, 9, 9, 9, 9, 9, 9]);
    let wrap = |body: &[u32]| match service {
        2 => [&[4 + 4 * body.len() as u32, xid], body, &verifier[1..]].concat(),
        3 => [&[64][..], &[0xdead_beef; 16]].concat(),
        _ => body.to_vec(),
    };
    let call = [xid, 0, 2, 100_003, 3, procedure, 6, 24, 1, 0, xid, service, 4, 7];
    [
        words(&[&rdma, &call, &verifier, &wrap(&[8, 1, 2, 0, 0, 4096])]),
        words(&[&rdma, &[xid, 1, 0], &verifier, &[0], &wrap(&[status, 0])]),
    ]
}

#[test]
fn rpcsec_gss_is_followed_but_for_privacy_and_a_failed_look_up_is_routine() {
    for service in 1..=3 {
        let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
        for (xid, procedure, status) in [(0x7001, 6, 0), (0x7002, 3, 2), (0x7003, 6, 5)] {
            let [call, reply] = protected_call(xid, procedure, service, status);
            tape.exchange(queue.client.send_bytes(&call)).exchange(queue.server.send_bytes(&reply));
        }
        let (summary, clear) = (tape.summary(), u64::from(service != 3));
        assert_has(row(&summary, "read"), &json!({ "count": 2, "bytes": 8192 * clear, "errors": clear }), "");
        assert_has(row(&summary, "lookup"), &json!({ "errors": 0, "routine_errors": clear }), "");
        let unreadable = (service == 3).then_some("encrypted");
        assert_has(&summary["connections"][0], &json!({ "service": "nfs", "unreadable": unreadable }), "");
    }
}

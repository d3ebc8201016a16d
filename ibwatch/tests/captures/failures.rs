//! How long an error stays, and the failures that the simulator cannot make.

use ibwatch_common::{
    build::{Connection, Handshake, IwarpConnection},
    wire::{Psn, iwarp::opcode},
};
use serde_json::{Value, json};

use crate::support::{
    findings,
    tape::{ACCESS_NAK, MICROSECOND, MILLISECOND, SECOND, Tape, connection, path},
};

const MINUTE: u64 = 60 * SECOND;
const SEQUENCE_NAK: u8 = 0x60;
const RNR_NAK_OF_640_US: u8 = 0x2c;

fn working(tape: &mut Tape, connection: &mut Connection, length: u32) {
    (0..3).for_each(|_| _ = tape.exchange(connection.write(0, length)));
}

fn resend(tape: &mut Tape, connection: &mut Connection, length: u32, tries: u32) {
    let psn = connection.psn;
    for _ in 0..tries {
        connection.psn = psn;
        tape.send(connection.write(0, length).request).wait(500 * MILLISECOND);
    }
}

/// A connection that worked with small writes, and then tried one of `length` bytes in vain.
fn failed(length: u32) -> Tape {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    working(&mut tape, &mut writer, 200);
    resend(&mut tape, &mut writer, length, 8);
    tape
}

fn only_finding(tape: &Tape) -> Value {
    let summary = tape.summary();
    assert_eq!(findings(&summary).len(), 1, "{:?}", findings(&summary));
    json!([summary["findings"][0]["kind"], summary["findings"][0]["active"]])
}

#[test]
fn an_error_stays_for_an_hour() {
    let (mut refused, mut writer) = (Tape::new(), connection(17, 18));
    refused.send(writer.write(0, 8).request).send([writer.acknowledge(Psn::new(0), ACCESS_NAK)]);
    for (mut tape, kind) in [(failed(200), "went_silent"), (refused, "access_error")] {
        assert_eq!(only_finding(tape.idle(59 * MINUTE)), json!([kind, true]));
        assert_eq!(only_finding(tape.idle(2 * MINUTE)), json!([kind, false]));
    }
}

#[test]
fn an_error_ends_with_its_connection() {
    let (mut tape, cm) = (failed(200), Handshake::new(17, 18, 4420));
    let frames =
        [path().roce(&cm.dreq().packet(Psn::new(1))), path().reversed().roce(&cm.drep().packet(Psn::new(1)))];
    assert_eq!(only_finding(tape.send(frames).idle(2 * MINUTE)), json!(["went_silent", false]));
}

#[test]
fn an_error_ends_once_a_new_connection_carries_what_failed() {
    for (failing, carried, expected) in [
        (200, 200, json!(["went_silent", false])),
        (3000, 200, json!(["large_packets_lost", true])),
        (3000, 3000, json!(["large_packets_lost", false])),
    ] {
        let mut tape = failed(failing);
        working(tape.idle(5 * MINUTE), &mut connection(30, 31), carried);
        assert_eq!(only_finding(tape.idle(5 * SECOND)), expected);
    }
}

#[test]
fn an_older_connection_that_works_ends_no_error() {
    let (mut tape, mut healthy, mut doomed) = (Tape::new(), connection(30, 31), connection(17, 18));
    healthy.psn = Psn::new(90_000);
    working(&mut tape, &mut healthy, 200);
    working(&mut tape, &mut doomed, 200);
    resend(&mut tape, &mut doomed, 200, 8);
    (0..30).for_each(|_| working(tape.idle(10 * SECOND), &mut healthy, 200));
    assert_eq!(only_finding(&tape), json!(["went_silent", true]));
}

#[test]
fn a_flow_first_seen_in_mid_failure_is_not_called_never_answered() {
    for (watched_before, tries, expected) in
        [(0, 5, "went_silent"), (0, 8, "never_answered"), (10, 5, "never_answered")]
    {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        writer.psn = Psn::new(70_000);
        resend(tape.add(vec![0; 60]).idle(watched_before * SECOND), &mut writer, 200, tries);
        let printed = tape.idle(10 * SECOND).read(&[]).events("finding");
        assert_eq!(printed.iter().map(|finding| &finding["kind"]).collect::<Vec<_>>(), [expected]);
        assert_eq!(printed[0]["culprits"], json!([]));
    }
}

#[test]
fn a_nak_that_is_repeated_for_ever_is_an_error() {
    // For a frame that is lost behind the point of capture each time, and for a PSN that is never sent.
    for (rounds_that_work, expected_psn) in [(1, 3), (0, 9_000_000)] {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        (0..rounds_that_work).for_each(|_| working(&mut tape, &mut writer, 200));
        let psn = writer.psn;
        for _ in 0..100 {
            writer.psn = psn;
            tape.send([writer.write(0, 200).request, writer.write(0, 200).request].concat());
            tape.send([writer.acknowledge(Psn::new(expected_psn), SEQUENCE_NAK)]).wait(20 * MILLISECOND);
        }
        assert_eq!(only_finding(&tape), json!(["nak_loop", true]), "PSN {expected_psn}");
    }
}

#[test]
fn a_dead_iwarp_peer_is_silent_and_a_lossy_path_is_not() {
    for (answers_at_last, expected) in [(false, "went_silent"), (true, "packet_loss")] {
        let (mut tape, mut connection) = (Tape::new(), IwarpConnection::new(path(), 40_001, 4420));
        let [request, reply] = connection.handshake(false, &[]);
        let IwarpConnection { client, server } = &mut connection;
        tape.send([client.segment(&request), server.segment(&reply)]).wait(1500 * MILLISECOND);
        let (send, before) = (client.untagged(opcode::SEND, &[0; 64]), client.sequence);
        for backoff in 0..if answers_at_last { 4 } else { 7 } {
            client.sequence = before;
            tape.add(client.segment(&send)).wait((200 * MILLISECOND) << backoff);
        }
        if answers_at_last {
            let answer = server.untagged(opcode::SEND, &[0; 64]);
            tape.add(server.segment(&answer));
        }
        assert_eq!(only_finding(&tape), json!([expected, true]));
    }
}

#[test]
fn reads_that_never_overlap_are_noted_only_if_they_follow_at_once() {
    for (pause, overlap, expected) in
        [(0, false, &["serial_reads:note"][..]), (500, false, &[]), (0, true, &[])]
    {
        let (mut tape, mut reader) = (Tape::new(), connection(17, 18));
        if overlap {
            let (one, other) = (reader.read(0, 64), reader.read(0, 64));
            tape.send([one.request, other.request, one.response, other.response].concat());
        }
        (0..500).for_each(|_| _ = tape.exchange(reader.read(0, 4096)).wait(pause * MICROSECOND));
        assert_eq!(findings(&tape.summary()), expected);
    }
}

#[test]
fn a_second_class_that_was_chosen_stays_a_note_under_congestion() {
    for (dscp, expected) in [(48, "dscp_mismatch:note"), (0, "dscp_mismatch:warning")] {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        writer.backward.traffic_class = dscp << 2;
        working(&mut tape, &mut writer, 200);
        assert_eq!(findings(&tape.send([writer.cnp()]).summary()), ["congestion:note", expected]);
    }
}

#[test]
fn a_dead_peer_is_no_small_mtu_where_the_sizes_speak_against_that() {
    for (on_another_qp, on_this_qp, failing) in [(3000, 200, 3000), (8, 600, 700), (8, 1000, 1024)] {
        let (mut tape, mut other, mut doomed) = (Tape::new(), connection(30, 31), connection(17, 18));
        other.psn = Psn::new(90_000);
        working(&mut tape, &mut other, on_another_qp);
        working(&mut tape, &mut doomed, on_this_qp);
        resend(&mut tape, &mut doomed, failing, 8);
        assert_eq!(only_finding(&tape), json!(["went_silent", true]), "{failing}");
    }
}

#[test]
fn a_responder_that_naks_once_is_not_called_dead() {
    for (rounds_that_work, expected_psn) in [(1, 3), (0, 9_000_000)] {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        (0..rounds_that_work).for_each(|_| working(&mut tape, &mut writer, 200));
        let psn = writer.psn;
        tape.send(writer.write(0, 200).request)
            .send([writer.acknowledge(Psn::new(expected_psn), SEQUENCE_NAK)]);
        writer.psn = psn;
        resend(&mut tape, &mut writer, 200, 7);
        assert_eq!(only_finding(&tape), json!(["nak_loop", true]), "PSN {expected_psn}");
    }
}

#[test]
fn a_short_timer_that_hands_over_to_a_long_one_raises_no_error() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    working(&mut tape, &mut writer, 200);
    for timeout in [8, 8, 8, 8, 8, 8, 8, 1074, 1074] {
        tape.send(writer.write(0, 200).request).idle(timeout * MILLISECOND);
        writer.psn = Psn::new(3);
    }
    let printed = tape.exchange(writer.write(0, 200)).read(&[]).events("finding");
    assert_eq!(printed.iter().map(|finding| &finding["kind"]).collect::<Vec<_>>(), ["packet_loss"]);
}

#[test]
fn a_loss_that_waits_for_a_long_timeout_has_its_cost() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    working(&mut tape, &mut writer, 200);
    tape.send(writer.write(0, 200).request).idle(69 * SECOND);
    writer.psn = Psn::new(3);
    let summary = tape.exchange(writer.write(0, 200)).idle(5 * MINUTE).summary();
    assert_eq!(findings(&summary), ["packet_loss:warning"]);
    assert_eq!(summary["findings"][0]["evidence"]["stall_ns"], 69 * SECOND + 101 * MICROSECOND);
}

#[test]
fn a_job_that_gave_up_and_runs_again_has_not_recovered() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    resend(&mut tape, &mut writer, 200, 8);
    writer.psn = Psn::new(0);
    working(tape.idle(30 * SECOND), &mut writer, 200);
    assert_eq!(only_finding(tape.idle(MINUTE)), json!(["never_answered", false]));
    assert_eq!(tape.summary()["stall_ns"], 7 * (500 * MILLISECOND + MICROSECOND));
}

#[test]
fn a_connection_that_had_expired_is_not_called_never_answered() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    working(&mut tape, &mut writer, 200);
    resend(tape.idle(10 * MINUTE), &mut writer, 200, 8);
    assert_eq!(only_finding(&tape), json!(["went_silent", true]));
}

#[test]
fn an_rnr_nak_that_the_capture_misses_is_no_loss() {
    let (mut tape, mut sender) = (Tape::new(), connection(17, 18));
    for round in 0..20 {
        let psn = sender.psn;
        tape.send(sender.send(8).request)
            .send((round % 2 == 0).then(|| sender.acknowledge(psn, RNR_NAK_OF_640_US)));
        sender.psn = psn;
        tape.wait(700 * MICROSECOND).exchange(sender.send(8));
    }
    assert_eq!(only_finding(&tape), json!(["rnr_stall", true]));
}

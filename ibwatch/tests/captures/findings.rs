//! Findings on faults that the lab captures do not have, and no finding where there is no fault.

use std::net::Ipv6Addr;

use ibwatch_common::{
    build::{Connection, Datagram, Exchange, Handshake, Packet, Path},
    wire::Psn,
};
use serde_json::json;

use crate::support::{
    answers::assert_has,
    findings, lab, read,
    tape::{MILLISECOND, SECOND, Tape, connection, path},
};

/// Sends the same request `times` times, a timeout apart.
fn resend(
    tape: &mut Tape,
    connection: &mut Connection,
    times: u32,
    request: impl Fn(&mut Connection) -> Exchange,
) {
    let psn = connection.psn;
    for _ in 0..times {
        tape.send(request(connection).request).wait(4300 * MILLISECOND);
        connection.psn = psn;
    }
}

fn healthy() -> (Tape, Connection) {
    let (mut tape, mut connection) = (Tape::new(), connection(17, 18));
    for _ in 0..5 {
        tape.exchange(connection.write(0, 200));
    }
    (tape, connection)
}

#[test]
fn silence_takes_three_resends() {
    for (tries, expected) in [(1, &[][..]), (3, &[]), (4, &["went_silent:error"])] {
        let (mut tape, mut connection) = healthy();
        resend(&mut tape, &mut connection, tries, |connection| connection.write(0, 200));
        assert_eq!(findings(&tape.summary()), expected);
    }
}

#[test]
fn silence_that_ends_becomes_loss() {
    let (mut tape, mut connection) = healthy();
    resend(&mut tape, &mut connection, 5, |connection| connection.write(0, 200));
    let output = tape.exchange(connection.write(0, 200)).read(&[]);
    let changes: Vec<_> =
        output.events("finding").iter().map(|finding| json!([finding["kind"], finding["active"]])).collect();
    assert_eq!(json!(changes), json!([["went_silent", true], ["went_silent", false], ["packet_loss", true]]));
    assert_eq!(findings(&output.summary()), ["packet_loss:warning"]);
}

#[test]
fn many_qps_to_one_dead_peer_are_one_finding() {
    let link_local = |host| Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, host);
    let mut tape = Tape::new();
    for _ in 0..7 {
        tape.send((0..16).flat_map(|qp| {
            Connection::new(Path::new(link_local(1), link_local(2)), 20 + qp, 60 + qp).send(8).request
        }));
        tape.wait(67 * MILLISECOND);
    }
    let summary = tape.summary();
    assert_eq!(findings(&summary), ["never_answered:error"]);
    assert_eq!(summary["findings"][0]["count"], 16);
    assert!(summary["findings"][0]["hint"].as_str().unwrap().contains("link-local"));
}

#[test]
fn a_black_hole_is_told_when_a_short_last_frame_or_a_read_request_gets_through() {
    let (mut tape, mut writer) = healthy();
    for attempt in 0..5 {
        writer.psn = Psn::new(5);
        tape.send(writer.write(0, 4200).request)
            .send((attempt == 0).then(|| writer.acknowledge(Psn::new(5), 0x60)))
            .wait(SECOND);
    }
    assert_eq!(findings(&tape.summary()), ["large_packets_lost:error"]);

    let (mut tape, mut reader) = healthy();
    resend(&mut tape, &mut reader, 5, |connection| connection.read(0, 65_536));
    assert_eq!(findings(&tape.summary()), ["large_packets_lost:error"]);
}

#[test]
fn a_brief_rnr_is_a_note_and_never_loss() {
    let (mut tape, mut sender) = healthy();
    for _ in 0..20 {
        tape.send(sender.send(8).request).send([sender.acknowledge(Psn::new(5), 0x2c)]).wait(MILLISECOND);
        sender.psn = Psn::new(5);
    }
    let summary = tape.exchange(sender.send(8)).summary();
    assert_eq!(findings(&summary), ["rnr_stall:note"]);
    assert_has(&summary["findings"][0]["evidence"], &json!({ "rnr_naks": 20, "timer_ms": 0.64 }), "");
}

#[test]
fn fatal_naks_name_the_refused_operation() {
    for (syndrome, length, expected) in [
        (0x62, 3000, "access_error:error"),
        (0x63, 8, "remote_error:error"),
        (0x61, 100, "remote_error:error"),
        (0x61, 3000, "mtu_mismatch:error"),
    ] {
        let (mut tape, mut writer) = healthy();
        let output = tape
            .send(writer.write(0xabc0, length).request)
            .send([writer.acknowledge(Psn::new(5), syndrome)])
            .read(&[]);
        assert_eq!(findings(&output.summary()), [expected]);
        assert_has(
            &output.events("nak")[0],
            &json!({ "psn": 5, "request": { "op": "write", "rkey": 0x1234, "remote_address": "0xabc0" } }),
            "",
        );
    }
}

#[test]
fn an_invalid_request_at_an_mtu_that_has_worked_is_no_mismatch() {
    let (mut tape, mut sender) = healthy();
    tape.exchange(sender.send(3000))
        .send(sender.send(9000).request)
        .send([sender.acknowledge(Psn::new(12), 0x61)]);
    assert_eq!(findings(&tape.summary()), ["remote_error:error"]);
}

#[test]
fn ends_that_segment_differently_mismatch() {
    let (mut tape, mut requester) = healthy();
    tape.exchange(requester.write(0, 3000));
    requester.mtu = 2048;
    assert_eq!(findings(&tape.exchange(requester.read(0, 5000)).summary()), ["mtu_mismatch:error"]);
}

#[test]
fn one_source_port_matters_once_there_is_congestion() {
    for (pairs, cnps, expected) in [
        (3, 0, &[][..]),
        (4, 0, &["one_source_port:note"]),
        (4, 1, &["congestion:note", "one_source_port:warning"]),
    ] {
        let mut tape = Tape::new();
        for qp in 0..pairs {
            let mut writer = connection(20 + qp, 60 + qp);
            (writer.forward.source_port, writer.backward.source_port) = (50_000, 50_000);
            tape.exchange(writer.write(0, 8)).send((0..cnps).map(|_| writer.cnp()));
        }
        assert_eq!(findings(&tape.summary()), expected);
    }
}

#[test]
fn pause_frames_are_congestion() {
    let pfc =
        [&[0x01, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x88, 0x08, 0x01, 0x01, 0, 0b1000][..], &[0xff; 42]]
            .concat();
    let summary = Tape::new().add(pfc).summary();
    assert_has(
        &summary["findings"][0],
        &json!({ "kind": "congestion", "evidence": { "pause_frames": 1, "priorities": [3] } }),
        "",
    );
}

#[test]
fn connects_that_fail_or_do_not_last() {
    let (mut out, mut back, mut psn) = (path(), path().reversed(), 0);
    let mut frame = |is_from_client, datagram: Datagram| {
        psn += 1;
        let packet: Packet = datagram.packet(Psn::new(psn));
        if is_from_client { out.roce(&packet) } else { back.roce(&packet) }
    };
    let mut unanswered = Tape::new();
    for _ in 0..16 {
        unanswered.add(frame(true, Handshake::new(17, 18, 4420).req())).wait(4300 * MILLISECOND);
    }
    assert_eq!(findings(&unanswered.summary()), ["connect_timeout:error"]);

    let mut flapping = Tape::new();
    for qp in 0..8 {
        let cm = Handshake::new(20 + qp, 60 + qp, 4420);
        flapping.send([frame(true, cm.req()), frame(false, cm.rep()), frame(true, cm.rtu())]).wait(SECOND);
        flapping.send([frame(true, cm.dreq()), frame(false, cm.drep())]).wait(SECOND);
    }
    assert_eq!(findings(&flapping.summary()), ["connection_flapping:warning"]);
}

#[test]
fn a_finding_resolves_when_its_cause_has_gone() {
    let (mut tape, mut writer) = healthy();
    tape.send([writer.cnp()]);
    for _ in 0..70 {
        tape.wait(SECOND).exchange(writer.write(0, 8));
    }
    let output = tape.read(&[]);
    let changes: Vec<_> =
        output.events("finding").iter().map(|finding| json!([finding["id"], finding["active"]])).collect();
    assert_eq!(json!(changes), json!([[1, true], [1, false]]));
    assert_has(&output.summary()["findings"][0], &json!({ "kind": "congestion", "active": false }), "");
}

#[test]
fn a_capture_that_ends_with_requests_in_flight_is_healthy() {
    let mut tape = Tape::load(&lab("mixed"));
    for length in [1, 3, 5, 100, 279] {
        let mut start = tape.clone();
        start.frames.truncate(length);
        assert_eq!(findings(&start.summary()), [""; 0], "{length} frames");
    }
    tape.frames.drain(..6);
    assert_eq!(findings(&tape.summary()), [""; 0], "from the middle of a read");
}

#[test]
fn a_muted_kind_is_left_out() {
    let output = read(&lab("cas-lock"), &["--mute", "atomic_contention,packet_loss"]);
    assert_eq!((output.events("finding").len(), findings(&output.summary()).len()), (0, 0));
}

#[test]
fn no_one_missing_frame_hides_a_dead_connection() {
    for (name, expected) in
        [("peer-went-silent", "went_silent:error"), ("mtu-black-hole", "large_packets_lost:error")]
    {
        let whole = Tape::load(&lab(name));
        for missing in 0..whole.frames.len() {
            let mut tape = whole.clone();
            tape.frames.remove(missing);
            let mut found = findings(&tape.summary());
            found.retain(|finding| finding != "capture_loss:note");
            assert_eq!(found, [expected], "{name} without frame {missing}");
        }
    }
}

#[test]
fn a_frame_that_fits_any_link_is_not_lost_for_its_size() {
    let (mut tape, mut connection) = healthy();
    resend(&mut tape, &mut connection, 5, |connection| connection.write(0, 300));
    assert_eq!(findings(&tape.summary()), ["went_silent:error"]);
}

#[test]
fn one_direction_of_iwarp_is_noted() {
    let mut tape = Tape::load(&lab("iwarp-read-bw"));
    let sender = tape.frames[0].bytes[6..12].to_vec();
    tape.frames.retain(|frame| frame.bytes[6..12] == sender);
    assert_eq!(findings(&tape.summary()), ["one_direction:note"]);
}

#[test]
fn cut_headers_are_told_of_and_are_no_gaps() {
    for (name, snap_length, at_least) in [("mixed", 64, 20), ("iwarp-read-bw", 96, 1)] {
        let mut tape = Tape::load(&lab(name));
        tape.frames.iter_mut().for_each(|frame| frame.bytes.truncate(snap_length));
        let output = tape.read(&[]);
        assert!(output.summary()["cut_frames"].as_u64().unwrap() >= at_least, "{name}");
        assert!(output.stderr.concat().contains("snap length"), "{name}");
        assert_eq!(findings(&output.summary()), [""; 0], "{name}");
    }
}

#[test]
fn resends_far_apart_are_no_silence_when_the_answers_leave_the_capture() {
    let (mut tape, mut writer) = healthy();
    for _ in 0..8 {
        tape.send((0..50).flat_map(|_| writer.write(0, 200).request));
        resend(&mut tape, &mut writer, 2, |connection| connection.write(0, 200));
        writer.psn = writer.psn.plus(1);
    }
    assert_eq!(findings(&tape.summary()), [""; 0]);
}

#[test]
fn a_new_connection_after_a_cut_read_is_no_gap() {
    let (mut tape, mut reader) = (Tape::new(), connection(17, 18));
    for psn in [100, 5_000_000] {
        reader.psn = Psn::new(psn);
        (0..5).for_each(|_| _ = tape.exchange(reader.read(0, 3000)));
    }
    tape.frames.iter_mut().for_each(|frame| frame.bytes.truncate(64));
    assert_eq!(findings(&tape.summary()), [""; 0]);
}

#[test]
fn a_frame_that_comes_late_is_not_missing_from_the_capture() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    let mut frames = writer.write(0, 20 * writer.mtu).request;
    frames.swap(3, 4);
    frames.drain(10..13);
    let summary = tape.send(frames).exchange(writer.write(0, 64)).summary();
    assert_eq!(findings(&summary), ["capture_loss:note"]);
    assert_eq!(summary["findings"][0]["evidence"]["missed"], 3);
}

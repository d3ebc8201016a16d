//! Frames that really were sent twice, and frames that were only seen twice.

use std::net::Ipv6Addr;

use ibwatch_common::{
    build::{Connection, Path},
    sim::{Loss, Place, Scenario, Workload},
};
use serde_json::json;

use crate::support::{
    answers::assert_has,
    counts, findings, read,
    tape::{Frame, MICROSECOND, MILLISECOND, Tape, connection, connection_of_pair, file_of},
    watcher::Watcher,
};

/// As a mirror of both ports shows it.
fn doubled(tape: &Tape) -> Tape {
    doubled_after(600, tape, |_, frame| frame.to_vec())
}

/// `wrap` gets 0 for a frame and 1 for its copy.
fn doubled_after(delay: u64, tape: &Tape, wrap: impl Fn(u64, &[u8]) -> Vec<u8>) -> Tape {
    let twice = |frame: &Frame| {
        [0, 1].map(|sighting| {
            let bytes = wrap(sighting, &frame.bytes);
            Frame { time: frame.time + sighting * delay, length: bytes.len(), bytes }
        })
    };
    let mut frames: Vec<_> = tape.frames.iter().flat_map(twice).collect();
    frames.sort_by_key(|frame| frame.time);
    Tape { frames, ..tape.clone() }
}

/// Asserts that nothing in the tape is taken for a copy, and half of what a mirror makes of it.
fn assert_counts_once(tape: &Tape, expected: &serde_json::Value) {
    let (single, mirrored) = (tape.summary(), doubled(tape).summary());
    assert_has(&single, expected, "");
    assert_has(&single, &json!({ "rdma_frames": tape.frames.len(), "duplicate_frames": 0 }), "");
    assert!(!findings(&single).contains(&"duplicated_capture:note".to_owned()));
    assert_eq!(
        (counts(&mirrored), &mirrored["duplicate_frames"]),
        (counts(&single), &tape.frames.len().into())
    );
}

#[test]
fn identical_cnps_four_microseconds_apart_all_count() {
    let host = |last| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last);
    let (mut tape, mut writer) = (Tape::new(), Connection::new(Path::new(host(1), host(2)), 17, 18));
    for _ in 0..833 {
        tape.timed(writer.write(0, 64), MICROSECOND).wait(2 * MICROSECOND).add(writer.cnp());
    }
    assert_counts_once(&tape, &json!({ "cnps": 833 }));
}

#[test]
fn go_back_n_within_four_microseconds_needs_no_ip_identification() {
    let (tape, truth) = Tape::simulated(&Scenario {
        ip_ids: false,
        requester_delay: MICROSECOND,
        responder_delay: MICROSECOND,
        workload: Workload { messages: 30, ..Workload::default() },
        losses: vec![Loss::new(Place::Behind, 0.02)],
        ..Scenario::pair()
    });
    let expected =
        json!({ "retransmitted_frames": truth.retransmitted, "naks": { "sequence": truth.sequence_naks } });
    assert_counts_once(&tape, &expected);
}

/// One write, and the same frame 20 ms later: too late for a copy at the same place.
fn twice_in_20_ms(wrap: impl Fn(usize, &[u8]) -> Vec<u8>) -> Tape {
    let (frame, mut tape) = (connection(17, 18).write(0, 8).request.remove(0), Tape::new());
    tape.add(wrap(0, &frame)).wait(20_000 * MICROSECOND).add(wrap(1, &frame));
    tape
}

/// Interfaces, and whether the frame goes out.
const PLACES: [[(u32, bool); 2]; 5] = [
    [(2, false), (2, false)],
    [(2, false), (130, false)],
    [(2, true), (258, true)],
    [(2, false), (2, true)],
    [(2, true), (3, false)],
];

const COOKED: i32 = 276;

fn cooked(interface: u32, is_outgoing: bool, frame: &[u8]) -> Vec<u8> {
    let packet_type = if is_outgoing { 4 } else { 0 };
    [&[8, 0, 0, 0][..], &interface.to_be_bytes(), &[0, 1, packet_type, 6], &[0; 8], &frame[14..]].concat()
}

fn assert_told_apart(summary: &serde_json::Value, [one, other]: [(u32, bool); 2]) {
    let copies = u64::from(one != other);
    let expected = json!({ "duplicate_frames": copies, "retransmitted_frames": 1 - copies });
    assert_has(summary, &expected, &format!("{one:?} {other:?}"));
}

#[test]
fn any_two_interfaces_of_a_cooked_capture_are_different_places() {
    for places in PLACES {
        let mut tape = twice_in_20_ms(|sighting, frame| {
            let (interface, is_outgoing) = places[sighting];
            cooked(interface, is_outgoing, frame)
        });
        tape.link_type = COOKED;
        assert_told_apart(&tape.summary(), places);
    }
}

#[test]
fn any_two_interfaces_of_a_pcapng_file_are_different_places() {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let block = |kind: u32, body: Vec<u8>| {
        let length = 12 + body.len() as u32;
        [words(&[kind, length]), body, words(&[length])].concat()
    };
    for places in PLACES {
        let mut file = block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, 1, u32::MAX, u32::MAX]));
        file.extend(block(1, words(&[1, 0])).repeat(259));
        for (frame, (interface, is_outgoing)) in
            twice_in_20_ms(|_, frame| frame.to_vec()).frames.into_iter().zip(places)
        {
            let (time, length, mut bytes) = (frame.time / MICROSECOND, frame.length as u32, frame.bytes);
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            let head = words(&[interface, (time >> 32) as u32, time as u32, length, length]);
            let flags = words(&[4 << 16 | 2, 1 + u32::from(is_outgoing), 0]);
            file.extend(block(6, [head, bytes, flags].concat()));
        }
        assert_told_apart(&read(file_of(&file).path(), &[]).summary(), places);
    }
}

/// As a mirror port's frames come. A file would be searched for late copies before the parser sees it.
fn through_a_pipe(tape: &Tape) -> serde_json::Value {
    let file = tape.file();
    let piped = ["sh", "-c", r#"cat "$0" | "$@""#, file.path().to_str().unwrap()];
    Watcher::spawn(&piped, &["--read", "-", "--output", "json"]).wait().1.summary()
}

/// Writes and their ACKs on 500 connections in turn, with `gap` between any two frames.
fn busy(frames: usize, gap: u64) -> Tape {
    let (mut tape, mut writers) = (Tape::new(), (0..500).map(connection_of_pair).collect::<Vec<_>>());
    for turn in 0..frames / 2 {
        let write = writers[turn % 500].write(0, 8);
        write.request.into_iter().chain(write.response).for_each(|frame| _ = tape.wait(gap).add(frame));
    }
    tape
}

#[test]
fn copies_are_known_for_as_long_as_promised_at_a_mirror_s_rate() {
    let late = |delay, tape| doubled_after(delay, &tape, |_, frame| frame.to_vec());
    let elsewhere = doubled_after(45 * MILLISECOND, &busy(30_000, 1500), |sighting, frame| {
        cooked(2 + sighting as u32, false, frame)
    });
    for tape in [
        late(MILLISECOND, busy(10_000, 500)),
        late(4990 * MICROSECOND, busy(60_000, 125)),
        Tape { link_type: COOKED, ..elsewhere },
    ] {
        let (summary, frames) = (through_a_pipe(&tape), tape.frames.len() / 2);
        assert_has(
            &summary,
            &json!({ "packets": frames, "duplicate_frames": frames, "retransmitted_frames": 0 }),
            "",
        );
        assert_eq!(findings(&summary), ["duplicated_capture:note"]);
    }
}

#[test]
fn past_that_rate_counts_are_called_uncertain_and_no_loss_is_inferred() {
    let summary = doubled_after(4 * MILLISECOND, &busy(200_000, 20), |_, frame| frame.to_vec()).summary();
    assert_has(&summary, &json!({ "retransmitted_frames": 0, "stall_ns": 0 }), "");
    assert_eq!(findings(&summary), ["duplicated_capture:note", "possible_copies:note"]);
}

#[test]
fn a_queue_that_delays_the_copies_makes_no_resends_without_an_ip_identification() {
    let host = |last| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last);
    let (mut tape, mut writer) = (Tape::new(), Connection::new(Path::new(host(1), host(2)), 17, 18));
    (0..400).for_each(|_| _ = tape.exchange(writer.write(0, 64)));
    let start = tape.frames[0].time;
    let copy = |frame: &Frame| Frame { time: frame.time + 600 + (frame.time - start) / 10, ..frame.clone() };
    tape.frames.extend(tape.frames.iter().map(copy).collect::<Vec<_>>());
    tape.frames.sort_by_key(|frame| frame.time);
    assert_has(
        &through_a_pipe(&tape),
        &json!({ "packets": 800, "duplicate_frames": 800, "retransmitted_frames": 0 }),
        "",
    );
}

#[test]
fn copies_that_come_later_than_promised_show_no_loss() {
    let mut requests = busy(20_000, 500);
    requests.frames = requests.frames.into_iter().step_by(2).collect();
    let file = doubled_after(8 * MILLISECOND, &requests, |_, frame| frame.to_vec()).summary();
    assert_has(&file, &json!({ "packets": 10_000, "retransmitted_frames": 0 }), "");

    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    (0..400).for_each(|_| _ = tape.exchange(writer.write(0, 64)));
    let stream = through_a_pipe(&doubled_after(8 * MILLISECOND, &tape, |_, frame| frame.to_vec()));
    assert_has(
        &stream,
        &json!({ "retransmitted_frames": 0, "operations": { "write": { "count": 400 } } }),
        "",
    );
    assert_eq!(findings(&stream), ["possible_copies:note"]);
}

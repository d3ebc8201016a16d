//! The same traffic, captured at several points.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde_json::{Value, json};

use super::{finding, read_together};
use crate::support::{
    answers::assert_has,
    fault, findings,
    logs::{by_host, ring, verdicts},
    tape::{Frame, MICROSECOND, MILLISECOND, SECOND, Tape, connection},
};

/// The receiver's clock is 30 ms ahead, and then `shift` more.
fn two_points(shift: i64) -> [Tape; 2] {
    let [sender, mut receiver] =
        ["two-points-sender", "two-points-receiver"].map(|name| Tape::load(&fault(name)));
    receiver.frames.iter_mut().for_each(|frame| frame.time = frame.time.wrapping_add_signed(shift));
    [sender, receiver]
}

/// As `mergecap -F pcap` writes it.
fn joined(tapes: &[&Tape]) -> Tape {
    let mut frames: Vec<_> = tapes.iter().flat_map(|tape| tape.frames.clone()).collect();
    frames.sort_by_key(|frame| frame.time);
    Tape { frames, ..Tape::new() }
}

/// The truth file's figures.
fn assert_one_clean_job(summary: &Value, context: &str) {
    let latency = json!({ "samples": 400, "min": 10_700, "max": 10_700 });
    let expected = json!({ "packets": 3600, "retransmitted_frames": 0, "operations": { "write": { "count": 400, "latency_ns": latency } } });
    assert_has(summary, &expected, context);
    assert!(
        findings(summary).iter().all(|finding| finding.ends_with(":note")),
        "{context}: {:?}",
        findings(summary)
    );
}

const SHIFTS: [i64; 5] = [0, -30_000_000, -60_000_000, 60_000_000_000, -60_000_000_000];

#[test]
fn each_frame_counts_once_and_is_timed_beside_its_requester() {
    for shift in SHIFTS {
        let [sender, receiver] = two_points(shift);
        for (tapes, sign) in [([&sender, &receiver], 1), ([&receiver, &sender], -1)] {
            let summary = read_together(&tapes).summary();
            assert_one_clean_job(&summary, &format!("{shift} {sign}"));
            let ahead = &finding(&summary, "several_points")["evidence"]["clocks"][0]["ahead_ns"];
            assert_eq!(ahead, sign * (30_000_000 + shift));
        }
    }
}

#[test]
fn so_too_in_a_file_that_was_merged() {
    for shift in SHIFTS.into_iter().filter(|&shift| shift != -30_000_000) {
        let [sender, receiver] = two_points(shift);
        let summary = joined(&[&sender, &receiver]).summary();
        assert_one_clean_job(&summary, &shift.to_string());
        let words = finding(&summary, "several_points")["message"].as_str().unwrap();
        assert!(words.contains("cannot be told from resends"), "{words}");
    }
}

#[test]
fn one_point_fills_in_for_the_other() {
    let [mut sender, mut receiver] = two_points(60 * SECOND as i64);
    sender.frames.drain(..900);
    receiver.frames.truncate(2700);
    let summary = read_together(&[&sender, &receiver]).summary();
    assert_has(
        &summary,
        &json!({ "packets": 3600, "retransmitted_frames": 0, "operations": { "write": { "count": 400 } } }),
        "",
    );
    assert_eq!(verdicts(&summary), [""; 0]);
}

#[test]
fn two_rings_whose_clocks_differ_are_one_job() {
    let (folder, tapes) = (tempfile::tempdir().unwrap(), two_points(-60 * SECOND as i64));
    // The receiver's ring reaches further back.
    for (name, tape, first) in [("alpha", &tapes[0], 2), ("beta", &tapes[1], 0)] {
        for (index, frames) in tape.frames.chunks(700).enumerate().skip(first) {
            let part = Tape { frames: frames.to_vec(), ..Tape::new() };
            std::fs::write(folder.path().join(format!("{name}.pcap{index}")), part.bytes()).unwrap();
        }
    }
    let summary = crate::support::read(folder.path(), &[]).summary();
    assert_has(
        &summary,
        &json!({ "packets": 3600, "retransmitted_frames": 0, "operations": { "write": { "count": 400 } } }),
        "",
    );
    assert!(summary["duration_ns"].as_u64().unwrap() < SECOND);
}

/// Ten minutes of writes, of which every fiftieth is lost after it has passed so many points. The points are
/// 10 µs apart, and the second one's clock gains 40 µs a second.
fn lossy_path(points_passed: usize) -> [Tape; 2] {
    let (mut tapes, mut writer) = ([Tape::new(), Tape::new()], connection(17, 18));
    let start = tapes[0].now;
    let mut see = |point: usize, time: u64, bytes: &Vec<u8>| {
        let time = start + time + point as u64 * (3 * SECOND + time / 25_000);
        tapes[point].frames.push(Frame { time, bytes: bytes.clone(), length: bytes.len() });
    };
    for index in 0..3000 {
        let (mut time, psn) = (index * 200 * MILLISECOND, writer.psn);
        if index % 50 == 25 {
            let lost = writer.write(0, 64).request.remove(0);
            (0..points_passed).for_each(|point| see(point, time + point as u64 * 10 * MICROSECOND, &lost));
            (time, writer.psn) = (time + 67 * MILLISECOND, psn);
        }
        let write = writer.write(0, 64);
        for (point, microseconds, frame) in [
            (0, 0, &write.request),
            (1, 10, &write.request),
            (1, 12, &write.response),
            (0, 22, &write.response),
        ] {
            see(point, time + microseconds * MICROSECOND, &frame[0]);
        }
    }
    tapes
}

#[test]
fn a_loss_is_placed_between_the_points_or_outside_them() {
    for (points_passed, lost_between) in [(1, 60), (2, 0)] {
        let [near, far] = lossy_path(points_passed);
        for tapes in [[&near, &far], [&far, &near]] {
            let summary = read_together(&tapes).summary();
            let write = &summary["operations"]["write"];
            assert_eq!([&write["count"], &summary["retransmitted_frames"]], [3000, 60]);
            let latency = ["min", "max"].map(|key| write["latency_ns"][key].as_u64().unwrap());
            assert!(latency.iter().all(|latency| latency.abs_diff(22_000) <= 2), "{latency:?}");
            let located = summary["findings"]
                .as_array()
                .unwrap()
                .iter()
                .rfind(|finding| finding["kind"] == "loss_located")
                .unwrap();
            assert_has(
                &located["evidence"],
                &json!({ "requests_lost": lost_between, "responses_lost": 0 }),
                "",
            );
        }
    }
}

#[test]
fn a_capture_from_each_host_gives_the_verdict_of_a_mirror() {
    use ibwatch_common::sim::Fault;
    for (fault, expected) in
        [(None, &[][..]), (Some(Fault::Stopped { host: 2, at: 9 * SECOND }), &["host_stalled 10.0.0.3"])]
    {
        let whole = ring(6, 60, fault);
        let mut tapes: BTreeMap<Ipv4Addr, Tape> = by_host(&whole);
        for ((host, tape), offset) in tapes.iter_mut().zip([0, 1700, 4300, 250, 2900, 600]) {
            for frame in &mut tape.frames {
                let is_arriving = frame.bytes[30..34] == host.octets();
                frame.time += offset * MILLISECOND + u64::from(is_arriving) * 2 * MICROSECOND;
            }
            tape.frames.sort_by_key(|frame| frame.time);
        }
        let (summary, mirror) =
            (read_together(&tapes.values().collect::<Vec<_>>()).summary(), whole.summary());
        assert_eq!(verdicts(&summary), expected);
        assert_eq!([&summary["packets"], &summary["retransmitted_frames"]], [&mirror["packets"], &0.into()]);
    }
}

/// A write every millisecond, at two points that are `distance` apart. The second one's clock is `ahead`.
fn steady_writes(count: u64, distance: u64, ahead: impl Fn(u64) -> u64) -> [Tape; 2] {
    let (mut tapes, mut writer) = ([Tape::new(), Tape::new()], connection(17, 18));
    for time in (0..count).map(|index| Tape::new().now + index * MILLISECOND) {
        let write = writer.write(0, 8);
        let passes =
            [(0, 0, &write.request), (1, distance, &write.request), (1, distance + 9000, &write.response)];
        for (point, after, frame) in passes.into_iter().chain([(0, 2 * distance + 9000, &write.response)]) {
            tapes[point].now = time + after + point as u64 * ahead(time - Tape::new().now);
            tapes[point].add(frame[0].clone());
        }
    }
    tapes
}

fn assert_aligned(summary: &Value, writes: u64) {
    let expected = json!({ "packets": 2 * writes, "retransmitted_frames": 0, "operations": { "write": { "count": writes } } });
    assert_has(summary, &expected, "");
    assert_eq!(findings(summary), ["several_points:note"]);
}

#[test]
fn a_brief_capture_is_found_in_a_long_one() {
    for distance in [0, 2000] {
        let [mirror, mut host] = steady_writes(50_000, distance, |_| 3 * SECOND);
        host.frames = host.frames[40_000..40_060].to_vec();
        assert_aligned(&read_together(&[&mirror, &host]).summary(), 50_000);
    }
}

#[test]
fn rings_of_a_few_frames_a_file_are_aligned() {
    for (distance, ahead, lengths) in
        [(2000, 60 * SECOND, [3, 5]), (2000, 30 * MILLISECOND, [1, 1]), (0, 300 * MILLISECOND, [4, 4])]
    {
        let folder = tempfile::tempdir().unwrap();
        for ((name, tape), length) in
            ["alpha", "beta"].iter().zip(steady_writes(100, distance, |_| ahead)).zip(lengths)
        {
            for (index, frames) in tape.frames.chunks(length).enumerate() {
                let part = Tape { frames: frames.to_vec(), ..Tape::new() };
                std::fs::write(folder.path().join(format!("{name}.pcap{index}")), part.bytes()).unwrap();
            }
        }
        assert_aligned(&crate::support::read(folder.path(), &[]).summary(), 100);
    }
}

#[test]
fn what_cannot_be_aligned_is_said_and_shows_no_loss() {
    let stepping = steady_writes(2000, 2000, |time| if time < 1200 * MILLISECOND { 0 } else { 20 * SECOND });
    let part = |ahead: u64, frames: std::ops::Range<usize>| {
        let [whole, other] = steady_writes(2000, 0, |_| ahead);
        [whole, Tape { frames: other.frames[frames].to_vec(), ..other }]
    };
    for [one, other] in [stepping, part(10 * SECOND, 3000..3400), part(1500 * MILLISECOND, 400..404)] {
        for tapes in [[&one, &other], [&other, &one]] {
            let output = read_together(&tapes);
            assert!(output.stderr.concat().contains("cannot be aligned"), "{:?}", output.stderr);
            let summary = output.summary();
            assert_has(&summary, &json!({ "retransmitted_frames": 0, "stall_ns": 0 }), "");
            assert!(finding(&summary, "possible_copies")["evidence"]["unaligned"].is_array());
            assert_eq!(verdicts(&summary), [""; 0]);
        }
    }
}

#[test]
fn segments_that_offloads_have_cut_differently_are_no_resends() {
    const TCP: usize = 34;
    let halves = |frame: &Frame| {
        let payload = TCP + 4 * usize::from(frame.bytes[TCP + 12] >> 4);
        let (headers, data) = frame.bytes.split_at(payload);
        let sequence = u32::from_be_bytes(*headers[TCP + 4..].first_chunk().unwrap());
        let parts =
            if data.len() < 1000 { vec![(0, data)] } else { vec![(0, &data[..500]), (500, &data[500..])] };
        let segment = |(offset, data): (u32, &[u8])| {
            let mut bytes = [headers, data].concat();
            bytes[16..18].copy_from_slice(&((payload + data.len() - 14) as u16).to_be_bytes());
            bytes[TCP + 4..TCP + 8].copy_from_slice(&sequence.wrapping_add(offset).to_be_bytes());
            Frame { time: frame.time + 2000, length: bytes.len(), bytes }
        };
        parts.into_iter().map(segment).collect::<Vec<_>>()
    };
    let whole = Tape::load(&crate::support::lab("iwarp-read-bw"));
    let cut = Tape { frames: whole.frames.iter().flat_map(halves).collect(), ..Tape::new() };
    let summary = read_together(&[&whole, &cut]).summary();
    assert_has(
        &summary,
        &json!({ "retransmitted_frames": 0, "operations": { "read": { "count": 40 } } }),
        "",
    );
    assert_eq!(findings(&summary), ["possible_copies:note", "several_points:note"]);
}

#[test]
fn a_clock_that_drifts_is_followed() {
    let [near, far] = lossy_path(2);
    let summary = read_together(&[&near, &far]).summary();
    // It is 3 s ahead at the start, and 24 ms more at the end.
    let ahead = finding(&summary, "several_points")["evidence"]["clocks"][0]["ahead_ns"].as_u64().unwrap();
    assert!(ahead.abs_diff(3 * SECOND) < MILLISECOND, "{ahead}");
}

#[test]
fn three_points_in_one_file_are_taken_apart() {
    let [near, middle] = steady_writes(200, 2000, |_| 30 * MILLISECOND);
    let [_, far] = steady_writes(200, 3000, |_| 70 * MILLISECOND);
    let summary = joined(&[&near, &middle, &far]).summary();
    assert_aligned(&summary, 200);
    assert_eq!(finding(&summary, "several_points")["evidence"]["captures"], 3);
}

#[test]
fn among_three_points_a_loss_is_placed_after_the_last_that_saw_the_frame() {
    let ([near, middle], [_, mut far]) = (lossy_path(2), lossy_path(1));
    for (frame, shift) in far.frames.iter_mut().zip([500, -500].into_iter().cycle()) {
        frame.time = frame.time.wrapping_add_signed(shift);
    }
    let folder = tempfile::tempdir().unwrap();
    for (name, tape) in [("near", near), ("middle", middle), ("far", far)] {
        std::fs::write(folder.path().join(name), tape.bytes()).unwrap();
    }
    let summary = crate::support::read(folder.path(), &[]).summary();
    let [near, far] = ["middle", "far"].map(|name| folder.path().join(name));
    assert_has(&finding(&summary, "loss_located")["evidence"], &json!({ "near": near, "far": far }), "");
}

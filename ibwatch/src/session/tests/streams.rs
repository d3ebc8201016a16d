//! Streams that stall.

use std::{net::Ipv4Addr, time::Duration};

use ibwatch_common::{
    build::{Connection, Path},
    wire::Psn,
};
use serde_json::{Value, json};

use super::{Shown, batch, run};
use crate::{
    model::{
        Scope,
        names::Names,
        tick::RunId,
        time::{MILLISECOND, SECOND},
    },
    source::capture::Next,
    view::json::event_line,
};

type Frames = Vec<(u64, Vec<u8>)>;

struct Watched {
    /// Without their times.
    events: Vec<Value>,
    intervals: Vec<(u64, u64)>,
    intervals_before_event: usize,
    summary: Value,
}

/// A write and its ACK every 100 ms for 5 s. Then one is sent eight times, 4 s apart, in vain.
fn dying_peer() -> Frames {
    let path = Path::new(Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2));
    let (mut writer, mut frames) = (Connection::new(path, 17, 18), Vec::new());
    for round in 0..50 {
        let (mut write, time) = (writer.write(0, 200), round * 100 * MILLISECOND);
        frames.extend([(time, write.request.remove(0)), (time + MILLISECOND, write.response.remove(0))]);
    }
    for resend in 0..8 {
        writer.psn = Psn::new(50);
        frames.push(((5 + 4 * resend) * SECOND, writer.write(0, 200).request.remove(0)));
    }
    frames
}

/// Delivers the frames with a stall of so many seconds after the first `cut`.
fn watch(frames: &Frames, cut: usize, stall: u64, duration: Option<u64>) -> Watched {
    let part = |frames: &[(u64, Vec<u8>)]| batch(frames.iter().map(|(time, bytes)| (*time, &bytes[..])));
    let waits = (0..4 * stall).map(|_| Next::NothingYet(Duration::from_millis(250)));
    let script = part(&frames[..cut]).into_iter().chain(waits).chain(part(&frames[cut..])).collect();
    let (Shown { events, intervals, intervals_before_event }, summary) =
        run(script, Some(Scope::Changes), duration);
    let mut events: Vec<_> = events
        .into_iter()
        .map(|event| json!(event_line(event, RunId::default(), &Names::default())))
        .collect();
    for event in &mut events {
        event["time"] = Value::Null;
    }
    Watched { events, intervals, intervals_before_event, summary: json!(summary) }
}

#[test]
fn a_stream_that_stays_silent_after_a_failure_shows_it_meanwhile() {
    // The fourth try is the last frame, and the watch goes on.
    let frames = dying_peer()[..104].to_vec();
    let shown = watch(&frames, 104, 5, None);
    assert_eq!(shown.events[0]["kind"], "went_silent");
    assert!(shown.intervals.len() >= shown.intervals_before_event + 3);
}

#[test]
fn a_stall_changes_only_when_findings_are_printed() {
    let frames = dying_peer();
    let file = watch(&frames, 0, 0, None);
    assert_eq!(file.summary["findings"][0]["kind"], "went_silent");
    assert_eq!(file.summary["elapsed"], 33 * SECOND);
    for cut in [0, 1, 2, 33, 100, 101, 102, 104, 107, 108] {
        for stall in [2, 25, 200] {
            let stream = watch(&frames, cut, stall, None);
            assert_eq!(stream.events, file.events, "{stall} s after frame {cut}");
            assert_eq!(stream.summary, file.summary, "{stall} s after frame {cut}");
        }
    }
}

#[test]
fn a_stall_shows_as_empty_intervals_between_true_rates() {
    let intervals = watch(&dying_peer(), 51, 3, None).intervals;
    let (whole, half) = ((20, SECOND), SECOND / 2);
    assert_eq!(intervals[..8], [whole, whole, (11, half), (0, SECOND), (0, SECOND), (9, half), whole, whole]);
}

#[test]
fn a_silence_is_shown_once() {
    let frames = dying_peer();
    assert_eq!(watch(&frames, 102, 3, None).intervals, watch(&frames, 0, 0, None).intervals);
}

#[test]
fn a_silent_stream_ends_with_its_duration() {
    assert_eq!(watch(&dying_peer(), 20, 25, Some(10 * SECOND)).summary["rdma_frames"], 20);
}

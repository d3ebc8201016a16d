//! Pauses, and frames that are stamped out of order.

use serde_json::json;

use crate::support::{
    answers::assert_has,
    findings,
    tape::{MICROSECOND, MILLISECOND, SECOND, Tape, connection},
};

#[test]
fn long_ack_timeouts_keep_their_length() {
    // 4.096 µs × 2^n: 34 s and 69 s.
    for timeout in [4096 << 23, 4096 << 24] {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        for _ in 0..5 {
            tape.exchange(writer.write(0, 200));
        }
        let psn = writer.psn;
        for resend in 0..8 {
            writer.psn = psn;
            tape.wait(if resend == 0 { SECOND } else { timeout }).add(writer.write(0, 200).request.remove(0));
        }
        let summary = tape.summary();
        assert_eq!(summary["duration_ns"], tape.now - tape.frames[0].time);
        let silent = json!({ "kind": "went_silent", "evidence": { "silent_ns": 7 * timeout } });
        assert_has(&summary["findings"][0], &silent, "");
    }
}

#[test]
fn months_of_pauses_are_read_at_any_interval() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    for _ in 0..100 {
        tape.wait(20 * 3600 * SECOND).exchange(writer.write(0, 200));
    }
    for interval in ["1ms", "1s", "1h"] {
        let output = tape.read(&["--interval", interval]);
        let expected = json!({
            "duration_ns": tape.now - tape.frames[0].time,
            "operations": { "write": { "count": 100, "latency_ns": { "samples": 100 } } },
            "findings": [],
        });
        assert_has(&output.summary(), &expected, interval);
        let longest = humantime::parse_duration(interval).unwrap().as_nanos() as u64;
        assert!(
            output.events("interval").iter().all(|line| line["duration_ns"].as_u64().unwrap() <= longest)
        );
    }
}

#[test]
fn frames_stamped_out_of_order_cost_only_their_own_latencies() {
    for shift in [2, 8, 40, -2, -8, -40].map(|shift| shift * MILLISECOND as i64) {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        for _ in 0..500 {
            tape.exchange(writer.write(0, 200)).wait(50 * MICROSECOND);
        }
        for frame in tape.frames.iter_mut().skip(50).step_by(101) {
            frame.time = frame.time.wrapping_add_signed(shift);
        }
        let summary = tape.summary();
        assert_eq!(findings(&summary), [""; 0], "{shift}");
        // Of the ten frames, five put an ACK before its request.
        assert_eq!(summary["operations"]["write"]["latency_ns"]["samples"], 495, "{shift}");
    }
}

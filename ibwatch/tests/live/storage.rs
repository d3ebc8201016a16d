//! Storage commands through the probe.

use serde_json::{Value, json};

use crate::support::{
    answers::assert_has,
    fault,
    storage::{Queue, row, sum},
    tape::{MICROSECOND, Tape, connection},
    timeless,
    wire::Wire,
};

fn counted(summary: &Value) -> Vec<String> {
    let keys = ["protocol", "op", "count", "bytes", "errors", "routine_errors"];
    let rows = summary["commands"].as_array().unwrap().iter();
    let mut rows: Vec<_> = rows.map(|row| json!(keys.map(|key| &row[key])).to_string()).collect();
    rows.sort();
    rows
}

#[test]
#[ignore = "needs root"]
fn each_protocol_is_counted_as_from_its_file() {
    let mut tape = Tape::new();
    for name in ["nvme-error-status", "nfs4-errors", "iser-slow-backend"] {
        for mut frame in Tape::load(&fault(name)).frames {
            // The last byte of the source address decides which way it is played.
            frame.bytes[11] = frame.bytes[29];
            frame.bytes[6..11].fill(2);
            tape.wait(20 * MICROSECOND).add(frame.bytes);
        }
    }
    let (live, file) = (Wire::new().replay(&tape, &["--hook", "tc"]), tape.read(&[]));
    assert_eq!(counted(&live.summary()), counted(&file.summary()));
    assert_eq!(timeless(&live, "command_error"), timeless(&file, "command_error"));
    assert_eq!(sum(&live.summary(), "errors"), 19);
}

#[test]
#[ignore = "needs root"]
fn under_sampling_counts_are_exact_and_no_command_is_left_waiting() {
    const COMMANDS: u64 = 6000;
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    for round in 0..COMMANDS / 20 {
        let ids: Vec<_> = (0..20).map(|_| queue.issue(&mut tape, 4096)).collect();
        tape.wait(2000 * MICROSECOND);
        for (index, id) in ids.into_iter().enumerate() {
            queue.complete(&mut tape, id, if round % 30 == 0 && index == 0 { 6 } else { 0 });
        }
    }
    let summary = Wire::new().replay(&tape, &["--sample-above", "500"]).summary();
    let reads = row(&summary, "read");
    assert_has(reads, &json!({ "count": COMMANDS, "bytes": 4096 * COMMANDS, "outstanding": 0 }), "");
    assert_eq!((sum(&summary, "errors"), &summary["sampled"]), (10, &json!(true)));
    assert!((1..COMMANDS / 2).contains(&reads["latency_ns"]["samples"].as_u64().unwrap()), "{reads}");
}

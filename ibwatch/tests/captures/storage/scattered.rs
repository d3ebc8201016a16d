//! NVMe commands with a list of buffers in the capsule, as SPDK sends them.

use ibwatch_common::build::nvme;
use serde_json::json;

use crate::support::{
    answers::assert_has,
    read,
    storage::{Queue, row},
    tape::{MILLISECOND, Tape, connection},
};

fn tape(commands: impl IntoIterator<Item = Vec<u8>>) -> Tape {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    for command in commands {
        tape.exchange(queue.client.send_bytes(&command));
        queue.complete(&mut tape, command[2].into(), 0);
    }
    tape
}

fn cut(mut tape: Tape, snap_length: usize) -> Tape {
    tape.frames.iter_mut().for_each(|frame| frame.bytes.truncate(snap_length));
    tape
}

#[test]
fn they_are_recognised_and_have_the_bytes_of_all_their_buffers() {
    for (opcode, op) in [(nvme::READ, "read"), (nvme::WRITE, "write")] {
        for lengths in [&[2048; 2][..], &[512, 7168, 512], &[65_536; 16]] {
            let summary = tape((1..=5).map(|id| nvme::scattered(opcode, id, 4096, lengths, 7))).summary();
            let bytes = 5 * lengths.iter().sum::<u32>();
            assert_has(
                row(&summary, op),
                &json!({ "count": 5, "bytes": bytes, "latency_ns": { "samples": 5 } }),
                op,
            );
            assert_has(&summary["connections"][0], &json!({ "service": "nvme", "unreadable": null }), op);
        }
    }
}

#[test]
fn a_list_that_is_cut_off_goes_by_its_blocks_and_says_so() {
    let scattered = |id, block_size| nvme::scattered(nvme::READ, id, block_size, &[4096; 4], 7);
    for snap_length in [106, 128, 160] {
        let summary = cut(tape((1..=5).map(|id| scattered(id, 512))), snap_length).summary();
        assert_has(row(&summary, "read"), &json!({ "count": 5, "bytes": 5 * 16_384 }), "");
        assert_eq!(summary["connections"][0]["unreadable"], "cut");

        // One block of 4 KiB in one buffer.
        let mut plain = nvme::command(nvme::READ, 1, 8, 4096, 7);
        plain[48] = 0;
        let summary = cut(tape([plain, scattered(2, 4096)]), snap_length).summary();
        assert_eq!(row(&summary, "read")["bytes"], 4096 + 16_384);
    }
    let summary = cut(tape([scattered(1, 512)]), 96).summary();
    assert_has(row(&summary, "read"), &json!({ "count": 1, "latency_ns": { "samples": 1 } }), "");
}

#[test]
fn the_transfers_of_all_buffers_are_the_networks() {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    queue.round(&mut tape, 2, MILLISECOND);
    tape.exchange(queue.client.send_bytes(&nvme::scattered(nvme::WRITE, 9, 512, &[1024; 4], 7)));
    queue.server.rkey = 7;
    (0..4).for_each(|index| _ = tape.timed(queue.server.read(index << 20, 1024), 10 * MILLISECOND));
    queue.complete(&mut tape, 9, 0);
    let summary = tape.summary();
    assert!(row(&summary, "write")["server_ns"]["max"].as_u64().unwrap() < MILLISECOND, "{summary}");
}

#[test]
fn a_recording_keeps_the_list() {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    tape.exchange(queue.client.send_bytes(&nvme::scattered(nvme::READ, 1, 4096, &[4096; 16], 7)));
    queue.complete(&mut tape, 1, 0x281);
    let folder = tempfile::tempdir().unwrap();
    tape.read(&["--record", folder.path().to_str().unwrap()]);
    let file = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    assert_eq!(read(&file, &[]).events("command_error")[0]["length"], 65_536);
}

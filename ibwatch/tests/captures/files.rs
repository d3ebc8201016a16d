//! Containers, link types, streams, and files that cannot be read.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use ibwatch_common::{
    build::{Packet, Path},
    wire::{Opcode, Psn},
};
use serde_json::json;

use crate::support::{
    answers::assert_has,
    counts, lab, read, run,
    tape::{Tape, file_of},
    watcher::{Metrics, Watcher},
};

fn mixed() -> Vec<u8> {
    std::fs::read(lab("mixed")).unwrap()
}

fn assert_same_as_mixed(bytes: &[u8], form: &str) {
    let (actual, expected) = (read(file_of(bytes).path(), &[]).summary(), read(&lab("mixed"), &[]).summary());
    assert_eq!(
        (counts(&actual), &actual["operations"]),
        (counts(&expected), &expected["operations"]),
        "{form}"
    );
}

#[test]
fn compressed_in_several_members() {
    let whole = mixed();
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap()
    };
    assert_same_as_mixed(&whole.chunks(50_000).flat_map(gzip).collect::<Vec<_>>(), "gzip");
    assert_same_as_mixed(
        &whole.chunks(50_000).flat_map(|part| zstd::encode_all(part, 1).unwrap()).collect::<Vec<_>>(),
        "zstd",
    );
}

#[test]
fn big_endian_with_nanoseconds() {
    let tape = Tape::load(&lab("mixed"));
    let mut file: Vec<u8> =
        [0xa1b2_3c4d_u32, 0x0002_0004, 0, 0, 65_535, 1].iter().flat_map(|word| word.to_be_bytes()).collect();
    for frame in &tape.frames {
        let words = [
            frame.time / 1_000_000_000,
            frame.time % 1_000_000_000,
            frame.length as u64,
            frame.length as u64,
        ];
        file.extend(
            words.iter().flat_map(|&word| (word as u32).to_be_bytes()).chain(frame.bytes.iter().copied()),
        );
    }
    assert_same_as_mixed(&file, "big-endian");
}

#[test]
fn cooked_and_raw_link_types() {
    for (link_type, header) in [(113, &[0, 0, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0][..]), (101, &[])] {
        let mut tape = Tape { link_type, ..Tape::load(&lab("mixed")) };
        for frame in &mut tape.frames {
            frame.bytes.splice(..14, header.iter().copied());
            frame.length = frame.bytes.len();
        }
        assert_same_as_mixed(&tape.bytes(), &link_type.to_string());
    }
}

#[test]
fn native_infiniband_is_named_by_lid() {
    let mut tape = Tape { link_type: 247, ..Tape::new() };
    tape.add(Path::infiniband(5, 9, &Packet::new(Opcode::SEND_ONLY, 18, Psn::new(0)).and_zeros(10)));
    let peer = json!({ "ends": [{ "address": "lid:5", "qp": null }, { "address": "lid:9", "qp": null }], "protocol": "infiniband", "bytes": 38 });
    assert_has(&tape.read(&["--peer", "lid:9"]).summary()["peers"][0], &peer, "");
}

#[test]
fn a_cut_file_gives_all_before_the_cut() {
    let tape = Tape::load(&lab("mixed"));
    let cut_at = 24 + tape.frames[..100].iter().map(|frame| 16 + frame.length).sum::<usize>() + 30;
    let output = read(file_of(&mixed()[..cut_at]).path(), &[]);
    assert_eq!(output.summary()["frames"], 100);
    assert!(
        output.stderr.concat().starts_with("warning") && output.stderr.concat().contains("cut off"),
        "{:?}",
        output.stderr
    );
}

#[test]
fn what_cannot_be_read_gets_its_cause_and_a_way_out() {
    let absurd = [&mixed()[..32], &[0xff, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff, 0x7f], &[0; 100]].concat();
    let (empty, text, wireless, absurd) = (
        file_of(b""),
        file_of(b"this is not a capture at all"),
        Tape { link_type: 105, ..Tape::new() }.file(),
        file_of(&absurd),
    );
    let (folder, log) = (tempfile::tempdir().unwrap(), file_of(br#"{"type":"interval","duration_ns":1}"#));
    for (file, cause) in [
        (empty.path(), "empty"),
        (log.path(), "ibwatch explain"),
        (folder.path(), "folder"),
        (text.path(), "editcap"),
        (wireless.path(), "link type 105"),
        (absurd.path(), "claims a length"),
        (&folder.path().join("absent"), "No such file"),
    ] {
        for command in ["--read", "decode"] {
            let (status, output) = run(&[command, file.to_str().unwrap()]);
            let message = output.stderr.concat();
            assert_eq!((status, output.stdout.len()), (1, 0), "{message}");
            assert!(
                message.contains(cause) && message.contains("; ") && message.contains(file.to_str().unwrap()),
                "{message}"
            );
        }
    }
}

#[test]
fn a_capture_without_rdma_says_so() {
    let output = Tape::new().add(crate::support::tape::path().udp(53, b"query")).read(&[]);
    assert!(output.stderr.concat().contains("no RDMA frames among the 1 frame"), "{:?}", output.stderr);
}

#[test]
fn a_stream_is_reported_while_it_flows() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let script = format!("exec \"$0\" \"$@\" < {}", fifo.display());
    let mut watcher = Watcher::spawn(
        &["sh", "-c", &script],
        &["-r", "-", "-o", "json", "--interval", "100ms", "--listen", "127.0.0.1:0"],
    );
    let mut sniffer = std::fs::OpenOptions::new().write(true).open(&fifo).unwrap();
    sniffer.write_all(&mixed()).unwrap();

    let mut frames = 0;
    watcher.wait_for_match(crate::support::watcher::PATIENCE, |object| {
        frames += object["rdma_frames"].as_u64().unwrap_or(0);
        frames == 280
    });
    let announced = watcher.output().stderr.concat();
    let metrics = Metrics::scrape(announced.split('/').nth(2).unwrap());
    assert_eq!(metrics.sum("ibwatch_operations_total", &[("op", "write"), ("src", "192.0.2.1")]), Some(20.0));
    assert_eq!(metrics.sum("ibwatch_operation_latency_seconds_count", &[("op", "read")]), Some(20.0));
    assert_eq!(watcher.stop().summary()["frames"], 280);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let capture = lab("cas-lock");
    for args in [
        &["decode", "--all", capture.to_str().unwrap()][..],
        &["demo", "--duration", "10m", "--output", "json"],
    ] {
        let mut child = Command::new(env!("CARGO_BIN_EXE_ibwatch"))
            .args(args)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"),
            "{output:?}"
        );
    }
}

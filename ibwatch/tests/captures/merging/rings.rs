//! The files of a ring, and the interfaces of a file.

use std::fs;

use serde_json::json;

use super::read_together;
use crate::support::{
    answers::assert_has,
    fault, lab,
    pcapng::Pcapng,
    read, run, sourceless,
    tape::{MILLISECOND, Tape, connection, file_of},
    watcher::Watcher,
};

fn cut(tape: &Tape, parts: usize) -> Vec<Tape> {
    let chunks = tape.frames.chunks(tape.frames.len().div_ceil(parts));
    chunks.map(|frames| Tape { frames: frames.to_vec(), ..*tape }).collect()
}

#[test]
fn three_files_in_any_order_give_the_summary_of_the_whole() {
    let labs = [
        "mixed",
        "mixed-ipv6",
        "mixed-doubled",
        "loss-requests",
        "never-answered",
        "cas-lock-lossy",
        "iwarp-rping",
        "rmpp-lossy",
    ];
    for file in labs.map(lab).into_iter().chain(["restart-identical", "lockstep-lossy"].map(fault)) {
        let (whole, parts) = (sourceless(&read(&file, &[])), cut(&Tape::load(&file), 3));
        for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
            let merged = sourceless(&read_together(&order.map(|part| &parts[part])));
            assert!(merged == whole, "{} in the order {order:?}:\n{merged}\n{whole}", file.display());
        }
    }
}

#[test]
fn a_job_that_runs_again_in_the_next_file_is_no_copy() {
    let file = fault("restart-identical");
    let parts = cut(&Tape::load(&file), 2);
    assert_eq!(sourceless(&read_together(&[&parts[1], &parts[0]])), sourceless(&read(&file, &[])));
}

#[test]
fn a_thousand_files_take_few_descriptors_and_a_bad_one_is_named() {
    let (folder, mut writer) = (tempfile::tempdir().unwrap(), connection(17, 18));
    let mut tape = Tape::new();
    (0..1000).for_each(|_| _ = tape.exchange(writer.write(0, 64)));
    for (index, part) in cut(&tape, 1000).iter().enumerate() {
        fs::write(folder.path().join(format!("ring{}", (index + 700) % 1000)), part.bytes()).unwrap();
    }
    fs::write(folder.path().join("ring500.txt"), "these are my notes of the incident").unwrap();
    let args = ["--read", folder.path().to_str().unwrap(), "absent", "--output", "json"];
    let (status, output) = Watcher::spawn(&["prlimit", "--nofile=64"], &args).wait();
    let [absent, bad] = &output.stderr[..] else { panic!("{:?}", output.stderr) };
    assert!(
        status.success() && absent.contains("absent") && bad.contains("ring500.txt"),
        "{:?}",
        output.stderr
    );
    assert_eq!(sourceless(&output), sourceless(&tape.read(&[])));
}

#[test]
fn a_damaged_file_gives_its_frames_and_spares_the_others() {
    let parts = cut(&Tape::load(&lab("mixed")), 2);
    let damaged = file_of(&[parts[0].bytes(), vec![0x7f; 64]].concat());
    let output = read(damaged.path(), &["--read", parts[1].file().path().to_str().unwrap()]);
    assert_eq!(output.summary()["frames"], 280);
    assert!(output.stderr.len() == 1 && output.stderr[0].contains("after frame 140"), "{:?}", output.stderr);
}

#[test]
fn nothing_but_bad_files_is_a_failure() {
    assert_eq!(run(&["--read", "absent", file_of(b"").path().to_str().unwrap()]).0, 1);
}

#[test]
fn interfaces_that_are_written_in_batches_lose_no_latency() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    (0..600).for_each(|_| _ = tape.exchange(writer.write(0, 64)).wait(5 * MILLISECOND));
    let mut file = Pcapng::new(2);
    for batch in tape.frames.chunks(400) {
        batch.iter().skip(1).step_by(2).for_each(|ack| file.enhanced(1, ack));
        batch.iter().step_by(2).for_each(|request| file.enhanced(0, request));
    }
    let latency = json!({ "samples": 600, "min": 100_000, "max": 100_000 });
    let expected =
        json!({ "operations": { "write": { "count": 600, "latency_ns": latency } }, "findings": [] });
    assert_has(&read(file_of(&file.0).path(), &[]).summary(), &expected, "");
}

#[test]
fn subfolders_are_read_and_links_add_nothing() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), lab("mixed"));
    for (part, name) in
        cut(&Tape::load(&whole), 3).iter().zip(["cap.pcap", "gpu01/cap.pcap", "gpu01/later/cap.pcap"])
    {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, part.bytes()).unwrap();
    }
    for (target, link) in [("gpu01/cap.pcap", "latest.pcap"), ("gpu01", "newest"), ("..", "gpu01/up")] {
        std::os::unix::fs::symlink(target, folder.path().join(link)).unwrap();
    }
    let output = read(folder.path(), &[]);
    assert_eq!((sourceless(&output), output.stderr), (sourceless(&read(&whole, &[])), vec![]));
}

#[test]
fn an_archive_is_to_be_unpacked() {
    let capture = lab("mixed");
    let tar = |flags| {
        let mut tar = std::process::Command::new("tar");
        tar.current_dir(capture.parent().unwrap()).args([flags, "-", "mixed.pcap"]).output().unwrap().stdout
    };
    for archive in [tar("-cf"), tar("-czf"), [b"PK\x03\x04", &[0; 60][..]].concat()] {
        for command in ["--read", "explain"] {
            let (status, output) = run(&[command, file_of(&archive).path().to_str().unwrap()]);
            let error = output.stderr.concat();
            assert!(status == 1 && error.contains("unpack it") && !error.contains("editcap"), "{error}");
        }
    }
}

//! What a run may replace, and what it leaves behind when it is cut short.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{
    lab, read, run,
    tape::{SECOND, Tape, connection, file_of},
};

fn ibwatch_in(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ibwatch"));
    command.current_dir(folder).args(args.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[test]
fn no_output_replaces_an_input_a_capture_or_a_log() {
    let capture = fs::read(lab("mixed")).unwrap();
    let log = read(&lab("mixed"), &[]).stdout.join("\n").into_bytes();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&log).unwrap();
    let files = [
        ("ring/ring.pcap0", capture.clone()),
        ("ring/ring.pcap1", Vec::new()),
        ("ring/dump", capture.clone()),
        ("capture.html", capture),
        ("a.jsonl", log.clone()),
        ("b.jsonl", log.clone()),
        ("empty.jsonl", Vec::new()),
        ("summary.json", log.clone()),
        ("journal.html", [b"Jan 15 08:00:00 gpu01 ibwatch[7]: ", &log[..]].concat()),
        ("packed.json", packed.finish().unwrap()),
        ("text-output", b"Summary of eth0".to_vec()),
        ("names.html", b"192.0.2.1 gpu01".to_vec()),
    ];
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::create_dir(at("ring")).unwrap();
    for (name, bytes) in &files {
        fs::write(at(name), bytes).unwrap();
    }
    symlink("a.jsonl", at("soft.html")).unwrap();
    fs::hard_link(at("names.html"), at("hard.html")).unwrap();
    symlink(".", at("here")).unwrap();

    let strangers = files[..11].iter().map(|(name, _)| *name).chain(["soft.html"]);
    let commands = ["explain b.jsonl --html", "--read ring --html", "--read ring --trace"];
    let mut cases: Vec<_> =
        strangers.flat_map(|name| commands.map(|command| format!("{command} {name}"))).collect();
    cases.extend(
        [
            "--read ring --names names.html --html names.html",
            "--read ring --names names.html --html hard.html",
            "explain a.jsonl --names hard.html --html ring/../names.html",
            "--read ring --html new --trace here/new",
        ]
        .map(String::from),
    );
    for case in cases {
        let output = ibwatch_in(folder.path(), &case).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && error.contains("a name of its own"), "{case}: {error}");
    }
    for (name, bytes) in &files {
        assert!(fs::read(at(name)).unwrap() == *bytes, "{name}");
    }
}

#[test]
fn an_earlier_page_or_trace_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(lab("mixed"), folder.path().join("job.pcap")).unwrap();
    for (flag, name, before) in
        [("html", "page", ""), ("html", "page.html", "stale"), ("trace", "job.pcap.json", "")]
    {
        fs::write(folder.path().join(name), before).unwrap();
        for _ in 0..2 {
            let output = ibwatch_in(folder.path(), &format!("--read . --{flag} {name}")).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
            assert!(fs::read_to_string(folder.path().join(name)).unwrap().contains("192.0.2.1"));
        }
        fs::remove_file(folder.path().join(name)).unwrap();
    }
}

const ATOMICS: u64 = 40_000;

/// Its events are more than a pipe and ibwatch's queue hold, so ibwatch cannot end before they are read.
fn talkative() -> tempfile::TempDir {
    let (mut tape, mut adder, folder) = (Tape::new(), connection(17, 18), tempfile::tempdir().unwrap());
    (0..ATOMICS).for_each(|value| _ = tape.exchange(adder.fetch_add(0, 1, value)).wait(SECOND / 100));
    fs::write(folder.path().join("job.pcap"), tape.bytes()).unwrap();
    folder
}

#[test]
fn a_file_is_read_to_its_end_for_the_page_though_the_reader_has_gone() {
    let folder = talkative();
    let (gone, pipe) = std::io::pipe().unwrap();
    drop(gone);
    let mut command = ibwatch_in(folder.path(), "--read job.pcap --output json --html job.html");
    assert!(command.stdout(pipe).output().unwrap().status.success());
    let page = fs::read_to_string(folder.path().join("job.html")).unwrap();
    assert!(page.contains(&format!("{} RDMA packets", 2 * ATOMICS)) && !page.contains("interrupted"));
}

#[test]
fn a_signal_in_mid_file_is_told_in_every_output() {
    let folder = talkative();
    let interrupted = |signal, args| {
        let mut child = ibwatch_in(folder.path(), args).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().to_owned()
    };
    let text = interrupted(Signal::INT, "--read job.pcap --events atomic --all --html job.html");
    for output in [text, fs::read_to_string(folder.path().join("job.html")).unwrap()] {
        assert!(
            output.contains("interrupted after about") && output.contains("nothing after 2027-01-15"),
            "{output}"
        );
        assert!(!output.contains("No findings") && !output.contains("looks wrong"));
    }

    let summary: Value =
        serde_json::from_str(&interrupted(Signal::TERM, "--read job.pcap --output json")).unwrap();
    let size = fs::metadata(folder.path().join("job.pcap")).unwrap().len();
    assert_eq!((&summary["interrupted"], &summary["progress"]["total_bytes"]), (&true.into(), &size.into()));
    let read_bytes = size * summary["frames"].as_u64().unwrap() / (2 * ATOMICS);
    let told = summary["progress"]["read_bytes"].as_u64().unwrap();
    assert!(told <= read_bytes + (16 << 10) && read_bytes <= told + (512 << 10), "{told} for {read_bytes}");
    assert_eq!(read(&lab("mixed"), &[]).summary()["interrupted"], false);
    let (_, explained) = run(&["explain", file_of(summary.to_string().as_bytes()).path().to_str().unwrap()]);
    assert!(explained.stderr.concat().contains("was interrupted after about"), "{explained:?}");
}

#[test]
fn what_could_not_be_read_is_not_called_clean() {
    let (good, bad) = (lab("mixed"), file_of(b"notes on the incident, and no capture"));
    let damaged = file_of(&[fs::read(&good).unwrap(), vec![0x7f; 64]].concat());
    let [good, bad, damaged] = [&good, bad.path(), damaged.path()].map(|path| path.to_str().unwrap());
    for files in [&[good, bad][..], &[good, "absent"], &[damaged]] {
        let text = run(&[&["--read"], files].concat()).1.stdout.join("\n");
        assert!(text.contains("1 file could not be read in full") && !text.contains("No findings"), "{text}");
    }
}

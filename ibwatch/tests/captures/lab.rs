//! The lab captures, read from their files.

use crate::support::{Random, answers, lab, read, run, tape::Tape};

#[test]
fn each_gets_its_right_answer() {
    for answer in answers::all() {
        answer.check(&read(&lab(answer.name), &[]));
    }
}

#[test]
fn each_has_an_answer() {
    let files = std::fs::read_dir(lab("mixed").parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let names: Vec<_> = answers::all().iter().map(|answer| lab(answer.name)).collect();
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "pcap")) {
        assert!(names.contains(&file), "{}", file.display());
    }
}

#[test]
fn latencies_are_those_of_the_frames() {
    let delayed = read(&lab("delay-20ms"), &[]).summary();
    for (name, operation) in delayed["operations"].as_object().unwrap() {
        assert_eq!(operation["latency_ns"]["samples"], 10, "{name}");
        assert!(operation["latency_ns"]["min"].as_u64().unwrap() > 20_000_000, "{name}");
    }
    assert!(
        read(&lab("iwarp-atomics"), &[]).events("atomic").iter().all(|atomic| atomic["latency_ns"] == 25_000)
    );
}

#[test]
fn the_lock_is_the_hottest_address() {
    let hottest = &read(&lab("cas-lock"), &[]).summary()["hot_addresses"][0];
    let expected = serde_json::json!({ "responder": "192.0.2.2", "remote_address": "0x7f8110ddc000", "count": 597, "failed": 437, "requesters": 4 });
    answers::assert_has(hottest, &expected, "cas-lock");
}

#[test]
fn mutations_cause_no_panic_and_no_control_code() {
    let mut random = Random(1);
    for answer in answers::all() {
        let mut tape = Tape::load(&lab(answer.name));
        let original = tape.clone();
        tape.frames = (0..8).flat_map(|_| original.clone().mutated(&mut random).frames).take(2000).collect();
        let file = tape.file();
        let file = file.path().to_str().unwrap();
        for args in [
            &["--read", file, "--events", "atomic,reject,connection,nak,terminate,rmpp,finding"][..],
            &["decode", "--all", file],
        ] {
            let (status, output) = run(args);
            assert_eq!(status, 0, "{} {args:?}: {:?}", answer.name, output.stderr);
            assert!(!output.stdout.concat().contains(char::is_control), "{} {args:?}", answer.name);
        }
    }
}

#[test]
fn a_file_gives_the_same_bytes_in_every_run() {
    let folder = tempfile::tempdir().unwrap();
    let [page, trace] = ["job.html", "job.json"].map(|name| folder.path().join(name).display().to_string());
    for name in
        ["lockstep-lossy", "one-dead-of-64", "other-subnet", "nvme-link-down", "nfs4-errors", "sflow-ovs"]
    {
        let capture = crate::support::fault(name);
        let outputs = || {
            let json = read(&capture, &["--html", &page, "--trace", &trace]).stdout;
            let text = run(&["--read", capture.to_str().unwrap(), "--all"]).1.stdout;
            (json, text, [&page, &trace].map(|file| std::fs::read(file).unwrap()))
        };
        assert!(outputs() == outputs(), "{name}");
    }
}

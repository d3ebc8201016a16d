//! `--html` and `--trace`. What a browser makes of the page is tested in `tools/browser.rs`.

use std::{collections::BTreeMap, fs, path::Path};

use ibwatch_common::sim::{Scenario, Workload};
use serde_json::Value;

use crate::support::{
    fabric::capture,
    fault, lab, read, run,
    tape::{MICROSECOND, SECOND, Tape, connection},
    watcher::{Output, Watcher},
};

fn export(capture: &Path, flag: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("export");
    let output = read(capture, &[flag, file.to_str().unwrap()]);
    let found = |output: &Output| (output.events("finding"), output.summary()["operations"].take());
    assert_eq!(found(&output), found(&read(capture, &[])), "{flag} changes what is found");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    fs::read_to_string(file).unwrap()
}

fn trace(capture: &Path) -> Value {
    serde_json::from_str(&export(capture, "--trace")).unwrap()
}

fn events<'a>(trace: &'a Value, phase: &'a str) -> impl Iterator<Item = &'a Value> {
    trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
}

#[test]
fn each_operation_is_a_span_and_none_overlap_on_a_track() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    for _ in 0..10 {
        let burst = [(); 3].map(|()| writer.write(0, 64));
        tape.send(burst.iter().flat_map(|write| write.request.clone())).wait(47 * MICROSECOND);
        tape.send(burst.into_iter().flat_map(|write| write.response));
    }
    let (trace, mut ends) = (trace(tape.file().path()), BTreeMap::new());
    for span in events(&trace, "X") {
        assert_eq!((&span["name"], span["dur"].as_f64()), (&"write".into(), Some(50.0)));
        let start = span["ts"].as_f64().unwrap();
        assert!(ends.insert(span["tid"].as_u64(), start + 50.0).is_none_or(|end| end <= start), "{span}");
    }
    assert_eq!((events(&trace, "X").count(), ends.len()), (30, 3));
    let names: Vec<_> = events(&trace, "M").map(|event| event["args"]["name"].as_str().unwrap()).collect();
    assert_eq!(names[1..3], ["192.0.2.1", "rdma: 192.0.2.1 qp 17 → 192.0.2.2 qp 18"]);
}

#[test]
fn commands_are_spans_too() {
    let capture = fault("nvme-slow-backend");
    let (trace, summary) = (trace(&capture), read(&capture, &[]).summary());
    let reads: Vec<_> =
        events(&trace, "X").filter(|span| span["cat"] == "nvme" && span["name"] == "read").collect();
    let row = summary["commands"].as_array().unwrap().iter().find(|row| row["op"] == "read").unwrap();
    assert_eq!(row["count"], reads.len());
    // The disk was delayed by 200 ms.
    assert!(reads.into_iter().any(|span| span["dur"].as_f64().unwrap() > 200_000.0));
}

#[test]
fn findings_are_marks() {
    let trace = trace(&fault("ring-rank-slow"));
    assert_eq!(events(&trace, "i").map(|mark| &mark["name"]).collect::<Vec<_>>(), ["straggler"]);
}

#[test]
fn a_long_trace_keeps_the_slowest_and_says_what_it_lacks() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    for index in 0..260_000 {
        tape.timed(writer.write(0, 4), if index == 259_000 { 900 } else { 10 } * MICROSECOND);
    }
    let trace = trace(tape.file().path());
    assert_eq!((events(&trace, "X").count(), &trace["otherData"]["left_out"]), (250_000, &10_000.into()));
    assert!(events(&trace, "X").any(|span| span["dur"] == 900.0));
    assert!(
        events(&trace, "i")
            .any(|mark| mark["args"]["message"].as_str().unwrap().contains("10000 operations"))
    );
}

#[test]
fn a_page_of_a_thousand_hosts_or_a_day_stays_small() {
    let day = Workload { steps: 1440, period: 60 * SECOND, size: 64, ..Workload::default() };
    let brief = Workload { steps: 2, size: 64, ..Workload::default() };
    for scenario in [
        Scenario { workload: brief.clone(), ..Scenario::ring(1024) },
        Scenario { workload: brief, ..Scenario::all_to_all(128) },
        Scenario { workload: day, ..Scenario::ring(4) },
    ] {
        let page = export(capture(&scenario).0.path(), "--html");
        assert!(
            page.contains("Senders against receivers") && page.len() < 500_000,
            "{} for {scenario:?}",
            page.len()
        );
    }
}

#[test]
fn what_cannot_be_written_is_refused_before_the_run() {
    let (folder, input) = (tempfile::tempdir().unwrap(), Tape::load(&lab("mixed")).file());
    let [folder, input] = [folder.path(), input.path()].map(|path| path.to_str().unwrap());
    for target in [&format!("{folder}/absent/report"), folder, &format!("{folder}/new/"), input] {
        for command in
            [["--read", input, "--html"], ["--read", input, "--trace"], ["explain", input, "--html"]]
        {
            let (status, output) = run(&[&command[..], &[target]].concat());
            let error = output.stderr.concat();
            assert!(
                status == 1
                    && output.stdout.is_empty()
                    && error.contains(target)
                    && error.contains("cannot write"),
                "{error}"
            );
        }
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_write_that_fails_leaves_what_was_there() {
    for flag in ["--html", "--trace"] {
        let folder = tempfile::tempdir().unwrap();
        let (file, capture) = (folder.path().join("export"), lab("mixed"));
        read(&lab("rping"), &[flag, file.to_str().unwrap()]);
        let old = fs::read_to_string(&file).unwrap();
        let limited = ["sh", "-c", r#"trap '' XFSZ; exec prlimit --fsize=2000 "$0" "$@""#];
        let args = ["--read", capture.to_str().unwrap(), flag, file.to_str().unwrap()];
        let (status, output) = Watcher::spawn(&limited, &args).wait();
        assert!(
            status.code() == Some(1) && output.stderr.concat().contains("make room"),
            "{:?}",
            output.stderr
        );
        assert_eq!(
            (fs::read_to_string(&file).unwrap().as_str(), fs::read_dir(folder.path()).unwrap().count()),
            (old.as_str(), 1)
        );
    }
}

#[test]
fn the_matrix_is_of_machines() {
    let names = tempfile::NamedTempFile::new().unwrap();
    let line =
        |host: u32| format!("10.0.0.{} training-pool-h100-worker-0{}.example.org\n", host + 1, host / 2);
    fs::write(&names, (0..6).map(line).collect::<String>()).unwrap();
    let (file, folder) = (capture(&Scenario::ring(6)).0, tempfile::tempdir().unwrap());
    let page = folder.path().join("report.html");
    read(file.path(), &["--names", names.path().to_str().unwrap(), "--html", page.to_str().unwrap()]);
    let page = fs::read_to_string(page).unwrap();
    let matrix = page.split_once(r#"aria-label="Traffic""#).unwrap().1.split_once("</svg>").unwrap().0;
    // Each is a row and a column.
    assert_eq!(["…00…", "…01…", "…02…", "training"].map(|label| matrix.matches(label).count()), [2, 2, 2, 6]);
    assert!(page.contains(" 3 machines ") && !page.contains("Trouble:") && !page.contains("<pre"), "{page}");
}

#[test]
fn the_page_tells_what_was_wrong_with_the_capture() {
    let cut = tempfile::NamedTempFile::new().unwrap();
    fs::write(&cut, &fs::read(lab("mixed")).unwrap()[..5000]).unwrap();
    assert!(export(cut.path(), "--html").contains("is missing from 1 file"));
    let mut other = Tape::new();
    other.add([&[2; 12][..], &[0x08, 0x06], &[0; 46]].concat());
    assert!(export(other.file().path(), "--html").contains("no RDMA frames among the 1 frame"));
}

//! Files that Wireshark's tools write, and one that they must read.

use serde_json::json;

use crate::{
    support::{answers::assert_has, fault, lab, logs::verdicts, read, run, sourceless},
    tool,
};

#[test]
#[ignore = "needs editcap"]
fn every_form_of_a_capture_gives_the_same_summary() {
    let (folder, original) = (tempfile::tempdir().unwrap(), lab("cas-lock-lossy"));
    let summary = |file: &std::path::Path| sourceless(&read(file, &[]));
    let converted = folder.path().join("converted");
    for form in [
        &["-F", "pcapng"][..],
        &["-F", "nsecpcap"],
        &["-F", "modpcap"],
        &["-C", "14", "-L", "-T", "rawip"],
        &["-s", "96"],
    ] {
        tool("editcap", &[form, &[original.to_str().unwrap(), converted.to_str().unwrap()]].concat());
        assert_eq!(summary(&converted), summary(&original), "{form:?}");
        for compressor in ["gzip", "zstd", "pzstd", "xz", "bzip2", "lz4"] {
            // In two parts, as appending and the parallel compressors leave it.
            let script = format!(
                "(head -c 9000 {0} | {compressor} -c; tail -c +9001 {0} | {compressor} -c) > {0}.z",
                converted.display()
            );
            tool("sh", &["-c", &script]);
            assert_eq!(summary(&converted.with_extension("z")), summary(&original), "{form:?} {compressor}");
        }
    }
}

#[test]
#[ignore = "needs editcap and mergecap"]
fn sections_and_interfaces_of_different_link_types() {
    let folder = tempfile::tempdir().unwrap();
    let [vlan, cooked, table] =
        ["vlan", "cooked-any", "ib-sa-table"].map(|name| lab(name).display().to_string());
    let script = format!(
        "cd {}; mergecap -a -F pcapng -w one {vlan} {cooked}; editcap -F pcapng {table} two; cat one two > both",
        folder.path().display()
    );
    tool("sh", &["-ec", &script]);
    let output = read(&folder.path().join("both"), &[]);
    assert_eq!(
        (&output.summary()["operations"]["write"]["count"], &output.events("rmpp")[0]["bytes"]),
        (&10.into(), &1088.into())
    );
}

#[test]
#[ignore = "needs xz and zstd"]
fn a_window_that_would_take_gigabytes_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let packed = folder.path().join("packed");
    for compressor in ["xz --lzma2=preset=0,dict=256MiB", "zstd --long=31"] {
        tool("sh", &["-c", &format!("cat {} | {compressor} > {}", lab("mixed").display(), packed.display())]);
        let (status, output) = run(&["--read", packed.to_str().unwrap()]);
        assert!(
            status == 1 && output.stderr.concat().contains("memory"),
            "{compressor}: {:?}",
            output.stderr
        );
    }
}

#[test]
#[ignore = "needs editcap and mergecap"]
fn what_mergecap_makes_of_two_points_is_one_clean_job() {
    let folder = tempfile::tempdir().unwrap();
    let [sender, receiver] =
        ["two-points-sender", "two-points-receiver"].map(|name| fault(name).display().to_string());
    for shift in ["0", "-0.03", "60", "-60"] {
        for interfaces in ["all", "none"] {
            let script = format!(
                "cd {}; editcap -t {shift} {receiver} shifted; mergecap -I {interfaces} -w merged {sender} shifted",
                folder.path().display()
            );
            tool("sh", &["-ec", &script]);
            let summary = read(&folder.path().join("merged"), &[]).summary();
            let write =
                json!({ "count": 400, "latency_ns": { "samples": 400, "min": 10_700, "max": 10_700 } });
            assert_has(
                &summary,
                &json!({ "packets": 3600, "retransmitted_frames": 0, "operations": { "write": write } }),
                &script,
            );
            assert_eq!(verdicts(&summary), [""; 0], "{script}");
        }
    }
}

#[test]
#[ignore = "needs tshark"]
fn wireshark_opens_a_recording_and_shows_its_comment() {
    let folder = tempfile::tempdir().unwrap();
    read(&lab("rnr-stall"), &["--record", folder.path().to_str().unwrap()]);
    let file = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let fields = |file: &std::path::Path| {
        tool(
            "tshark",
            &[
                "-r",
                file.to_str().unwrap(),
                "-T",
                "fields",
                "-e",
                "frame.time_epoch",
                "-e",
                "frame.len",
                "-e",
                "ip.id",
            ],
        )
    };
    assert_eq!(fields(&file), fields(&lab("rnr-stall")));
    assert!(tool("capinfos", &["-k", file.to_str().unwrap()]).contains("rnr_stall"));
}

//! Files that Wireshark's tools write, and one that they must read.

use crate::{
    support::{lab, read},
    tool,
};

#[test]
#[ignore = "needs editcap"]
fn every_form_of_a_capture_gives_the_same_summary() {
    let (folder, original) = (tempfile::tempdir().unwrap(), lab("cas-lock-lossy"));
    let summary = |file: &std::path::Path| {
        let mut summary = read(file, &[]).summary();
        summary["sources"].take();
        summary
    };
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
        for compressor in ["gzip", "zstd"] {
            tool("sh", &["-c", &format!("{compressor} < {0} > {0}.z", converted.display())]);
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

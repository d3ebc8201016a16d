//! Today's output, so that a change to it is seen in review. It promises nothing: accept a better one with
//! `INSTA_UPDATE=always cargo test --test captures snapshots`.

use std::path::Path;

use crate::support::{answers, fault, lab, run};

/// Without the capture's folder, which differs between checkouts.
fn printed(capture: &Path, args: &[&str]) -> String {
    let (status, output) = run(&[&["--read", capture.to_str().unwrap()], args].concat());
    assert_eq!(status, 0, "{:?}", output.stderr);
    output.stdout.join("\n").replace(&format!("{}/", capture.parent().unwrap().display()), "")
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn the_text_of_each_lab_capture() {
    for answer in answers::all() {
        assert_snapshot(answer.name, &printed(&lab(answer.name), &[]));
    }
}

#[test]
fn the_text_of_a_job_a_storage_server_and_a_switch() {
    for name in ["ring-rank-stopped", "ring-rank-slow", "nvme-slow-backend", "sflow-ovs"] {
        assert_snapshot(name, &printed(&fault(name), &[]));
    }
}

#[test]
fn the_json_of_each_type_of_line() {
    for name in
        ["atomic-access-error", "iwarp-terminate", "reject-nvme", "rmpp-stalled", "rping", "loss-requests"]
    {
        assert_snapshot(&format!("{name}.json"), &printed(&lab(name), &["--output", "json"]));
    }
}

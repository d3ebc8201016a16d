//! Stored logs are read back whole, and the schema in the docs is that of the types.

use std::{fs, path::Path};

use serde_json::Value;

use super::{Line, schema};

fn in_package(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Whether `copy` has every key and value of `original`.
fn covers(copy: &Value, original: &Value) -> bool {
    match (copy, original) {
        (Value::Object(copy), Value::Object(original)) => {
            original.iter().all(|(key, value)| copy.get(key).is_some_and(|copy| covers(copy, value)))
        }
        (Value::Array(copy), Value::Array(original)) => {
            copy.len() == original.len()
                && copy.iter().zip(original).all(|(copy, original)| covers(copy, original))
        }
        _ => copy == original,
    }
}

#[test]
fn every_line_of_the_released_logs_is_read_back_whole() {
    let files = fs::read_dir(in_package("tests/released")).unwrap().map(|entry| entry.unwrap().path());
    let logs: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")).collect();
    assert!(logs.len() > 40);
    for log in logs {
        for text in fs::read_to_string(&log).unwrap().lines() {
            let line: Line = serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"));
            let copy = serde_json::to_value(line).unwrap();
            assert!(covers(&copy, &serde_json::from_str(text).unwrap()), "{text}\nbecame\n{copy}");
        }
    }
}

#[test]
fn the_findings_of_a_port_are_read_back_whole() {
    let port = r#""source": "host", "device": "mlx5_0", "port": 1"#;
    for (kind, figures) in [
        ("packet_loss", r#""packets": 9, "sequence_errors": 2"#),
        ("rnr_stall", r#""packets": 9, "rnr_naks_received": 2, "rnr_retry_exceeded": null"#),
        ("congestion", r#""packets": 9, "cnps_sent": 0, "cnps_received": 5"#),
        ("retry_exceeded", r#""retry_exceeded": 1, "candidates": []"#),
        ("blind_spot", r#""packets": 9, "sniffer": null"#),
    ] {
        let text = format!(
            r#"{{"type": "finding", "time": "2027-01-15T08:00:00.000000001Z", "id": 1, "active": true, "kind": "{kind}",
                "severity": "note", "ends": [], "message": "", "hint": "", "count": 2, "evidence": {{{port}, {figures}}}}}"#
        );
        let copy = serde_json::to_value(serde_json::from_str::<Line>(&text).unwrap()).unwrap();
        assert!(covers(&copy, &serde_json::from_str(&text).unwrap()), "{copy}");
    }
}

#[test]
fn the_schema_in_the_docs_is_current() {
    let documented = fs::read_to_string(in_package("../docs/schema.json")).unwrap();
    assert!(
        documented == schema(),
        "run `cargo run -- generate target/generated`, and copy its schema.json to docs"
    );
}

//! Findings are read back whole, and the schema in the docs is that of the types.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::schema;
use crate::model::finding::Finding;

/// No stored log has these, and their kinds have other evidence on the wire. `explain` reads a line as a `Finding`.
#[test]
fn the_findings_of_a_port_are_read_back_whole() {
    for (kind, mut evidence) in [
        ("packet_loss", json!({ "packets": 9, "sequence_errors": 2 })),
        ("rnr_stall", json!({ "packets": 9, "rnr_naks_received": 2, "rnr_retry_exceeded": null })),
        ("congestion", json!({ "packets": 9, "cnps_sent": 0, "cnps_received": 5 })),
        ("retry_exceeded", json!({ "retry_exceeded": 1, "candidates": [] })),
        ("blind_spot", json!({ "packets": 9, "sniffer": null })),
    ] {
        (evidence["source"], evidence["device"], evidence["port"]) =
            ("host".into(), "mlx5_0".into(), 1.into());
        let line = json!({
            "type": "finding", "id": 1, "active": true, "kind": kind, "severity": "note", "ends": [], "count": 2,
            "evidence": evidence,
        });
        let copy: Value = json!(serde_json::from_str::<Finding>(&line.to_string()).unwrap());
        for (key, value) in evidence.as_object().unwrap() {
            assert_eq!(copy["evidence"].get(key), Some(value), "{key} of {kind}");
        }
    }
}

#[test]
fn the_schema_in_the_docs_is_current() {
    let documented =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/schema.json")).unwrap();
    assert!(
        documented == schema(),
        "run `cargo run -- generate target/generated`, and copy its schema.json to docs"
    );
}

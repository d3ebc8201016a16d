//! The rules across hosts: one verdict for one cause, and none for a healthy job.

mod captures;

use serde_json::Value;

fn is_verdict(finding: &Value) -> bool {
    finding["severity"] != "note" && finding["explained_by"].is_null()
}

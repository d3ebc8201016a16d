//! Keeps out of `/summary` what would let its reader reach a peer's memory, and what applications say to each other.

use serde::Deserialize;
use serde_json::Value;

use crate::model::finding::Finding;

/// Endings of the keys that go. So does every value in hex, which is how addresses in memory are written.
const SECRETS: [&str; 10] = [
    "key",
    "keys",
    "stag",
    "remote_address",
    "private_data",
    "ari",
    "detail",
    "requested",
    "nvme_status",
    "nqn",
];

/// None if it means nothing without them, as contention for one address does.
pub fn finding(finding: &Finding) -> Option<Value> {
    let mut keys = serde_json::to_value(finding).ok()?;
    redact(keys.get_mut("evidence")?);
    Finding::deserialize(&keys).is_ok().then_some(keys)
}

fn redact(value: &mut Value) {
    match value {
        Value::Object(keys) => {
            keys.retain(|key, value| {
                !SECRETS.iter().any(|secret| key.ends_with(secret))
                    && !value.as_str().is_some_and(|text| text.starts_with("0x"))
            });
            keys.values_mut().for_each(redact);
        }
        Value::Array(items) => items.iter_mut().for_each(redact),
        _ => {}
    }
}

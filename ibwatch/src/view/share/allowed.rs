//! What of a finding may go out at `/summary`, which anyone on the network may read.

use std::{collections::BTreeSet, sync::LazyLock};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::model::{finding::SHARED_KEYS, host::PortCounter};

static KEYS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| SHARED_KEYS.split(' ').collect());
/// These map ibwatch's own names to counts.
const COUNTS: [&str; 3] = ["counters", "by_op", "by_status"];

/// A finding or a report, with only the allowed keys of its evidence. None if it means nothing without the others, as
/// contention for one address does.
pub fn allowed<T: Serialize + DeserializeOwned>(finding: &T) -> Option<Value> {
    let mut keys = serde_json::to_value(finding).ok()?;
    keep_allowed(keys.get_mut("evidence")?);
    T::deserialize(&keys).is_ok().then_some(keys)
}

fn keep_allowed(value: &mut Value) {
    match value {
        Value::Object(keys) => {
            keys.retain(|key, _| {
                KEYS.contains(key.as_str()) || PortCounter::deserialize(&Value::from(key.as_str())).is_ok()
            });
            keys.iter_mut()
                .filter(|(key, _)| !COUNTS.contains(&key.as_str()))
                .for_each(|(_, value)| keep_allowed(value));
        }
        Value::Array(items) => items.iter_mut().for_each(keep_allowed),
        _ => {}
    }
}

//! Compares JSON with a part of it.

use serde_json::Value;

/// Panics unless `actual` has all that `expected` has. A key that is absent is not null.
pub fn assert_has(actual: &Value, expected: &Value, context: &str) {
    match expected.as_object() {
        Some(parts) => {
            for (key, part) in parts {
                let found = actual.get(key).unwrap_or_else(|| panic!("{context} has no {key}: {actual}"));
                assert_has(found, part, &format!("{context}.{key}"));
            }
        }
        None => assert_eq!(actual, expected, "{context}"),
    }
}

//! A finding's evidence in words. The units follow from the keys' endings, so a new kind needs nothing here.

use ibwatch_common::wire::Address;
use serde_json::{Map, Value};

use super::Naming;
use crate::{
    model::{finding::Evidence, names::printable},
    units,
};

/// How many items of a list are named.
const ITEM_LIMIT: usize = 6;

/// Such as "resends 6, silent for 1.61 s".
pub fn evidence(evidence: &Evidence, naming: Naming<'_>) -> String {
    let keys = serde_json::to_value(evidence).unwrap_or_default();
    printable(&keys["evidence"].as_object().map(|keys| facts(keys, naming)).unwrap_or_default())
}

fn facts(keys: &Map<String, Value>, naming: Naming<'_>) -> String {
    keys.iter().filter_map(|(key, value)| fact(key, value, naming)).collect::<Vec<_>>().join(", ")
}

fn fact(key: &str, value: &Value, naming: Naming<'_>) -> Option<String> {
    let stem = ["_ns", "_ms", "_bytes"].iter().find_map(|unit| key.strip_suffix(unit)).unwrap_or(key);
    let words: Vec<_> = stem.split('_').map(word).collect();
    match value {
        Value::Bool(holds) => holds.then(|| words.join(" ")),
        _ => Some(format!("{} {}", words.join(" "), figure(key, value, naming)?)),
    }
}

fn word(word: &str) -> String {
    match word {
        "psn" | "qp" | "mtu" | "dscp" | "ecn" | "rnr" | "nak" | "gid" | "crc" | "mac" | "pid" | "nqn" => {
            word.to_uppercase()
        }
        "naks" | "cnps" | "qps" => word[..word.len() - 1].to_uppercase() + "s",
        "silent" | "quiet" => format!("{word} for"),
        _ => word.to_owned(),
    }
}

/// None for what is unknown or empty.
fn figure(key: &str, value: &Value, naming: Naming<'_>) -> Option<String> {
    let text = match value {
        Value::Null => return None,
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => match (key.rsplit('_').next(), number.as_u64(), number.as_f64()?) {
            (Some("ns"), _, time) => units::duration(time as u64),
            (Some("ms"), _, time) => units::duration((time * 1e6) as u64),
            (Some("bytes"), Some(bytes), _) => units::count(bytes, "byte"),
            (Some("rate" | "share"), None, share) => units::percent((share * 1e9) as u64, 1_000_000_000),
            (Some("rkey" | "keys"), Some(key), _) => format!("{key:#x}"),
            (_, Some(whole), _) => whole.to_string(),
            (_, None, fraction) => units::number(fraction),
        },
        Value::String(text) if let Ok(address) = text.parse::<Address>() => naming.of(address).to_string(),
        Value::String(text) => {
            serde_json::from_value(value.clone()).map_or_else(|_| text.clone(), super::clock)
        }
        Value::Array(items) => {
            let mut named: Vec<_> =
                items.iter().take(ITEM_LIMIT).filter_map(|item| figure(key, item, naming)).collect();
            named.extend((items.len() > ITEM_LIMIT).then(|| format!("{} more", items.len() - ITEM_LIMIT)));
            named.join(" and ")
        }
        Value::Object(keys) => {
            Some(facts(keys, naming)).filter(|facts| !facts.is_empty()).map(|facts| format!("({facts})"))?
        }
    };
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::names::Names;

    #[test]
    fn figures_have_units_and_nothing_looks_like_json() {
        let keys = json!({
            "dscp": [26, 0], "joined_late": false, "keys": [null, null], "last_answer": "2025-01-01T12:00:01.250Z",
            "loss_rate": 0.031, "page_faults": true, "request": { "op": "write", "rkey": 255, "length": null },
            "silent_ns": 1_610_000_000,
        });
        assert_eq!(
            facts(keys.as_object().unwrap(), Naming::new(&Names::default())),
            "DSCP 26 and 0, last answer 12:00:01.250, loss rate 3.10 %, page faults, request (op write, rkey 0xff), silent for 1.61 s"
        );
    }
}

//! The keys of the JSON lines and their types, by the release's schema against today's.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{LATEST, path, text};
use crate::support::run;

/// Each key that a line may have, with each of its types and fixed values: `nak.from.qp integer`.
fn keys(schema: &Value) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for line in schema["oneOf"].as_array().unwrap() {
        collect(schema, line, line["properties"]["type"]["const"].as_str().unwrap(), &mut keys);
    }
    keys
}

fn collect(root: &Value, schema: &Value, place: &str, keys: &mut BTreeSet<String>) {
    let list = |key| match &schema[key] {
        Value::Null => &[][..],
        Value::Array(items) => items,
        item => std::slice::from_ref(item),
    };
    keys.extend(list("type").iter().map(|kind| format!("{place} {}", kind.as_str().unwrap())));
    keys.extend(list("const").iter().chain(list("enum")).map(|value| format!("{place} = {value}")));
    let referred = schema["$ref"].as_str().map(|reference| root.pointer(&reference[1..]).unwrap());
    for alternative in list("oneOf").iter().chain(list("anyOf")).chain(referred) {
        collect(root, alternative, place, keys);
    }
    for item in list("items").iter().chain(list("additionalProperties")) {
        collect(root, item, &format!("{place}[]"), keys);
    }
    // What `digests` holds is for `explain` alone.
    for (key, value) in
        schema["properties"].as_object().into_iter().flatten().filter(|(key, _)| *key != "digests")
    {
        collect(root, value, &format!("{place}.{key}"), keys);
    }
}

#[test]
fn every_released_key_keeps_its_types_and_values() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(&["generate", folder.path().to_str().unwrap()]).0, 0);
    let [released, today] = [path(&format!("{LATEST}/schema.json.gz")), folder.path().join("schema.json")]
        .map(|file| keys(&serde_json::from_str(&text(&file)).unwrap()));
    assert!(released.contains("nak.from.qp integer") && released.contains("finding.kind = \"went_silent\""));
    assert_eq!(released.difference(&today).collect::<Vec<_>>(), [""; 0], "these are gone");

    // A script that reads a number breaks on a key that may now be null, too.
    let place = |key: &str| key.split(' ').next().unwrap().to_owned();
    let places: BTreeSet<_> = released.iter().map(|key| place(key)).collect();
    // Each kind of finding has its own evidence, so a new kind may give a key there another type.
    let is_widened =
        |key: &&String| places.contains(&place(key)) && !key.contains(" = ") && !key.contains(".evidence");
    assert_eq!(
        today.difference(&released).filter(is_widened).collect::<Vec<_>>(),
        [""; 0],
        "these are new types"
    );
}

#[test]
fn keys_are_found_behind_references_lists_and_alternatives() {
    let schema = json!({
        "$defs": { "End": { "properties": { "qp": { "type": ["integer", "null"] } } } },
        "oneOf": [{ "properties": { "type": { "const": "nak" }, "ends": { "items": { "anyOf": [{ "$ref": "#/$defs/End" }] } } } }],
    });
    assert_eq!(
        Vec::from_iter(keys(&schema)),
        ["nak.ends[].qp integer", "nak.ends[].qp null", "nak.type = \"nak\""]
    );
}

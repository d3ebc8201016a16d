//! What is printed for the lab captures, and for the recordings of the release.

use serde_json::{Value, json};

use super::pinned;
use crate::support::{findings, lab, read, run};

/// Lines of other types are later additions.
const RELEASED_TYPES: [&str; 9] =
    ["atomic", "nak", "terminate", "reject", "connection", "rmpp", "finding", "interval", "summary"];

/// The release was run from the capture's folder, so it printed the file's name alone.
fn printed(name: &str, format: &str) -> Vec<String> {
    let file = lab(name);
    let (status, output) = run(&["--read", file.to_str().unwrap(), "--output", format]);
    assert_eq!(status, 0, "{name}: {:?}", output.stderr);
    let folder = format!("{}/", file.parent().unwrap().display());
    output.stdout.iter().map(|line| line.replace(&folder, "")).collect()
}

/// The places where `today` lacks or has changed something of `released`.
fn differences(released: &Value, today: &Value, place: &str) -> Vec<String> {
    match (released, today) {
        (Value::Object(released), Value::Object(today)) => {
            let of_key = |(key, released)| match today.get(key) {
                Some(today) => differences(released, today, &format!("{place}.{key}")),
                None => vec![format!("{place}.{key} is gone")],
            };
            released.iter().flat_map(of_key).collect()
        }
        (Value::Array(released), Value::Array(today)) if released.len() == today.len() => {
            let of_item = |at: usize| differences(&released[at], &today[at], &format!("{place}[{at}]"));
            (0..released.len()).flat_map(of_item).collect()
        }
        _ if released == today => Vec::new(),
        _ => vec![format!("{place} was {released}, and is {today}")],
    }
}

fn objects<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Value> {
    let objects = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    objects.filter(|object| RELEASED_TYPES.iter().any(|&kind| object["type"] == kind)).collect()
}

fn types(objects: &[Value]) -> String {
    let runs = objects.chunk_by(|one, other| one["type"] == other["type"]);
    runs.map(|run| format!("{} {}", run.len(), run[0]["type"])).collect::<Vec<_>>().join(", ")
}

#[test]
fn json_has_every_released_line_key_and_value() {
    let mut faults = Vec::new();
    for name in pinned::names("", ".jsonl") {
        let released = objects(pinned::text(&format!("{name}.jsonl")).lines());
        let today = objects(printed(&name, "json").iter().map(String::as_str));
        if types(&released) != types(&today) {
            faults.push(format!("{name}.jsonl had {}, and has {}", types(&released), types(&today)));
            continue;
        }
        let lines = (1..).zip(released.iter().zip(&today));
        let of_lines = lines.flat_map(|(line, (released, today))| {
            differences(released, today, &format!("{name}.jsonl:{line} "))
        });
        faults.extend(of_lines.take(10));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn text_is_identical() {
    let mut faults = Vec::new();
    for name in pinned::names("", ".jsonl") {
        let today = printed(&name, "text");
        let released: Vec<_> = pinned::text(&format!("{name}.txt")).lines().map(str::to_owned).collect();
        let lines = (0..released.len().max(today.len())).map(|at| (at + 1, released.get(at), today.get(at)));
        let changed = lines.filter(|(_, was, now)| was != now).take(3);
        faults.extend(
            changed.map(|(line, was, now)| format!("{name}.txt:{line}\n  was {was:?}\n  is  {now:?}")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_recording_still_gives_its_finding() {
    for name in pinned::names("recordings", ".pcapng") {
        let summary = read(&pinned::path(&format!("recordings/{name}.pcapng")), &[]).summary();
        assert_eq!(findings(&summary), [format!("{}:error", name.rsplit('-').next().unwrap())]);
    }
}

#[test]
fn only_an_added_key_is_no_difference() {
    let released = json!({ "a": null, "b": [{ "c": 1 }] });
    for (today, expected) in [
        (json!({ "a": null, "b": [{ "c": 1, "d": 2 }], "e": 3 }), &[][..]),
        (json!({ "b": [{ "c": 1 }] }), &[".a is gone"]),
        (json!({ "a": null, "b": [{ "c": 2 }] }), &[".b[0].c was 1, and is 2"]),
        (json!({ "a": null, "b": [{ "c": 1 }, 2] }), &[r#".b was [{"c":1}], and is [{"c":1},2]"#]),
    ] {
        assert_eq!(differences(&released, &today, ""), expected);
    }
}

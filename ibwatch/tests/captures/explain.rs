//! `ibwatch explain` over a log for each host.

use std::{fs, io::Write, path::Path};

use ibwatch_common::sim::{Fault, Pattern};
use serde_json::Value;

use crate::support::{
    Random, lab,
    logs::{Logs, by_host, explain, job, ring, verdicts},
    run,
    tape::{MILLISECOND, SECOND, Tape, file_of},
};

const DEAD: Fault = Fault::Dead { host: 2, at: 9 * SECOND };
const STOPPED: Fault = Fault::Stopped { host: 2, at: 9 * SECOND };
const SLOW: Fault = Fault::Straggler { host: 2, at: 9 * SECOND, percent: 400 };

/// In a ring, only one peer has a request in flight to a host that dies.
fn tape(fault: Option<Fault>) -> Tape {
    if fault == Some(DEAD) { job(Pattern::AllToAll, 6, 60, fault) } else { ring(6, 60, fault) }
}

fn logs(fault: Option<Fault>) -> Logs {
    Logs::of_tapes(&by_host(&tape(fault)))
}

#[test]
fn the_culprit_is_named_whatever_the_clocks_say() {
    for (fault, expected) in [
        (None, &[][..]),
        (Some(DEAD), &["host_down 10.0.0.3"]),
        (Some(STOPPED), &["host_stalled 10.0.0.3"]),
        (Some(SLOW), &["straggler 10.0.0.3"]),
    ] {
        // The culprit's clock is the furthest ahead, so by its own account it stops last.
        for offsets in [[0; 6], [0, 30, 200, 5, 90, 60], [0, 1700, 4300, 250, 2900, 600]] {
            let mut tapes = by_host(&tape(fault));
            for (tape, offset) in tapes.values_mut().zip(offsets) {
                tape.frames.iter_mut().for_each(|frame| frame.time += offset * MILLISECOND);
            }
            assert_eq!(
                Logs::of_tapes(&tapes).verdicts(),
                expected,
                "{fault:?} with clocks {offsets:?} ms ahead"
            );
        }
    }
}

#[test]
fn what_several_instances_saw_counts_once() {
    let tape = ring(6, 60, None);
    let rdma = tape.frames.iter().filter(|frame| frame.bytes[12..14] == [8, 0]);
    let (logs, mirror) =
        (Logs::of_tapes(&by_host(&tape)), file_of(tape.read(&[]).stdout.join("\n").as_bytes()));
    for more in [&[][..], &[mirror.path().to_str().unwrap()]] {
        let summary = logs.explain(&[&["--output", "json"], more].concat()).summary();
        assert_eq!(summary["packets"], rdma.clone().count());
        assert_eq!(summary["hosts"].as_array().unwrap().len(), 6);
    }
}

#[test]
fn the_text_is_fit_for_a_ticket() {
    let (logs, names) = (logs(Some(DEAD)), file_of(b"10.0.0.2 gpu02\n10.0.0.3 gpu03"));
    let output = logs.explain(&["--names", names.path().to_str().unwrap()]);
    let text = output.stdout.join("\n");
    assert!(output.stdout.len() < 40 && output.stderr.is_empty(), "{output:#?}");
    let mut rest = text.as_str();
    for part in [
        "6 instances saw 6 hosts",
        "ERROR host_down",
        "Culprit   gpu03 (10.0.0.3)",
        "Affected  ",
        "gpu02 (10.0.0.2)",
        "Next",
        "Time line",
        "Hosts",
        "gpu03",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part} in its place:\n{text}")).1;
    }
}

#[test]
fn a_dead_host_is_named_without_its_own_log() {
    let mut logs = logs(Some(DEAD));
    logs.files.remove(2);
    assert_eq!(logs.verdicts(), ["host_down 10.0.0.3"]);
}

#[test]
fn a_log_that_is_cut_or_damaged_gives_what_it_holds_and_blames_nobody() {
    for (fault, expected) in [(None, &[][..]), (Some(DEAD), &["host_down 10.0.0.3"])] {
        let logs = logs(fault);
        let [cut, damaged, packed] = [0, 4, 5].map(|host| fs::read(&logs.files[host]).unwrap());
        fs::write(&logs.files[0], &cut[..cut.len() / 3]).unwrap();
        fs::write(&logs.files[4], [b"\0\xff\x1b[2J{\n", &damaged[900..]].concat()).unwrap();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&packed).unwrap();
        let packed = gzip.finish().unwrap();
        fs::write(&logs.files[5], &packed[..packed.len() * 3 / 4]).unwrap();

        let output = logs.explain(&["--output", "json"]);
        assert_eq!(verdicts(&output.summary()), expected);
        assert_eq!(output.stderr.len(), 3, "{:?}", output.stderr);
        for (warning, host) in output.stderr.iter().zip([0, 4, 5]) {
            assert!(warning.starts_with(&format!("warning: {}: ", logs.paths()[host])), "{warning}");
            assert_eq!(output.summary()["instances"][host]["state"], "partial");
        }
    }
}

/// Gives one value in twenty an extreme of its type.
fn damage(value: &mut Value, random: &mut Random) {
    const TIMES: [&str; 2] = ["1970-01-01T00:00:00Z", "2554-07-21T23:34:33Z"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| damage(item, random)),
        Value::Object(keys) => keys.values_mut().for_each(|item| damage(item, random)),
        _ if random.below(20) != 0 => {}
        Value::Number(_) => *value = [0, 1, u32::MAX.into(), u64::MAX][random.below(4)].into(),
        Value::String(text) if text.ends_with('Z') => *text = TIMES[random.below(2)].into(),
        Value::String(text) if text.starts_with("10.") => *text = "10.0.0.1".into(),
        _ => {}
    }
}

#[test]
fn no_value_in_a_log_ends_or_stalls_it() {
    for seed in 0..6 {
        let (logs, mut random) = (logs(Some([DEAD, STOPPED, SLOW][seed % 3])), Random(seed as u64));
        for file in &logs.files {
            let damaged = |line| {
                let mut line = serde_json::from_str(line).unwrap();
                damage(&mut line, &mut random);
                line.to_string() + "\n"
            };
            fs::write(file, fs::read_to_string(file).unwrap().lines().map(damaged).collect::<String>())
                .unwrap();
        }
        logs.explain(&[]);
    }
}

#[test]
fn text_in_a_log_never_steers_the_terminal() {
    let released = fs::read_to_string(released("reject-private-data")).unwrap();
    let instance = r#"{"type": "interval", "time": "2027-01-15T08:00:00Z", "instance": {"host_name": "a\u001b[2J\nb", "addresses": ["192.0.2.2"]}}"#;
    let log = file_of(
        format!(
            "{}{instance}",
            released.replace(r#""evidence":{"#, r#""evidence":{"detail":"\u001b]0;\u009b","#)
        )
        .as_bytes(),
    );
    let text = explain(&[log.path().to_str().unwrap()]).stdout.concat();
    assert!(
        text.contains("b (192.0.2.2)") && text.contains("]0;") && !text.contains(char::is_control),
        "{text:?}"
    );
}

fn released(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/released/{name}.jsonl")).display().to_string()
}

#[test]
fn released_logs_give_their_findings_once() {
    for (name, expected) in [
        ("mixed", &[][..]),
        ("peer-went-silent", &["went_silent"]),
        ("mtu-black-hole", &["large_packets_lost"]),
    ] {
        let output = explain(&["--output", "json", &released(name), &released(name)]);
        let kinds: Vec<_> = verdicts(&output.summary())
            .iter()
            .map(|verdict| verdict.split(' ').take(1).collect::<String>())
            .collect();
        assert!(kinds == expected && output.stderr.is_empty(), "{name}: {kinds:?} {:?}", output.stderr);
        let own = fs::read_to_string(released(name)).unwrap();
        let own: Value = serde_json::from_str(own.lines().last().unwrap()).unwrap();
        assert_eq!(output.summary()["packets"], own["packets"], "{name}");
    }
}

#[test]
fn a_window_of_time_leaves_the_rest_out() {
    let logs = logs(Some(DEAD));
    assert!(
        verdicts(&logs.explain(&["--output", "json", "--until", "2027-01-15 08:00:08"]).summary()).is_empty()
    );
    let summary = logs.explain(&["--output", "json", "--since", "2027-01-15T08:00:05Z"]).summary();
    assert_eq!(verdicts(&summary), ["host_down 10.0.0.3"]);
    assert_eq!(summary["instances"][0]["first_seen"], "2027-01-15T08:00:05.000000000Z");
    let too_late = self::logs(Some(STOPPED)).explain(&["--since", "2027-01-15T08:00:15Z"]).stdout.join("\n");
    assert!(too_late.contains("A hang shows only with the steps before it"), "{too_late}");
}

#[test]
fn what_cannot_be_a_source_is_named_with_a_remedy() {
    let (capture, empty) = (lab("mixed"), file_of(b""));
    for (source, cause) in [
        (capture.to_str().unwrap(), "none of its lines"),
        (empty.path().to_str().unwrap(), "is empty"),
        ("absent.jsonl", "No such file"),
        (env!("CARGO_MANIFEST_DIR"), "is a directory"),
        ("https://127.0.0.1:1", "only plain HTTP"),
    ] {
        let (status, output) = run(&["explain", source]);
        let error = output.stderr.join("\n");
        assert!(
            status == 1 && error.contains(source) && error.contains(cause) && error.contains("; "),
            "{error}"
        );
    }
    assert_eq!(run(&["explain"]).0, 2);
}

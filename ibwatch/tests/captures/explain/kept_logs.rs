//! Logs as people keep them: rotated, joined, wrapped, long, and across restarts and steps of the clock.

use std::fs;

use ibwatch_common::sim::{Fault, Job, Pattern, Scenario};
use serde_json::{Value, json};

use super::{DEAD, SLOW, STOPPED, logs, released, tape};
use crate::support::{
    Random, fault, findings, lab,
    logs::{Logs, by_host, explain, ring, verdicts},
    read,
    tape::{SECOND, Tape, file_of},
};

fn lines(fault: Option<Fault>) -> Vec<Vec<String>> {
    logs(fault)
        .files
        .iter()
        .map(|file| fs::read_to_string(file).unwrap().lines().map(str::to_owned).collect())
        .collect()
}

fn of_bytes(files: &[Vec<u8>]) -> Value {
    let files: Vec<_> = files.iter().map(|bytes| file_of(bytes)).collect();
    let paths: Vec<_> = files.iter().map(|file| file.path().to_str().unwrap()).collect();
    let mut summary = explain(&[&["--output", "json"], &paths[..]].concat()).summary();
    summary["instances"].take();
    summary
}

fn explained(files: &[Vec<String>]) -> Value {
    of_bytes(&files.iter().map(|lines| (lines.join("\n") + "\n").into_bytes()).collect::<Vec<_>>())
}

/// Cuts the logs into pieces, of which some overlap, and deals those out to files in any order.
fn rearranged(logs: &[Vec<String>], random: &mut Random) -> Vec<Vec<String>> {
    let mut pieces = Vec::new();
    for log in logs {
        let mut start = 0;
        while start < log.len() {
            let end = log.len().min(start + 1 + random.below(log.len()));
            pieces
                .insert(random.below(pieces.len() + 1), &log[start.saturating_sub(5 * random.below(2))..end]);
            start = end;
        }
    }
    let mut files = vec![Vec::new(); 1 + random.below(pieces.len())];
    for piece in pieces {
        let file = random.below(files.len());
        files[file].extend_from_slice(piece);
    }
    files.retain(|file| !file.is_empty());
    files
}

#[test]
fn logs_that_are_shuffled_split_and_joined_give_the_same_summary() {
    for (fault, count) in [(None, 0), (Some(DEAD), 1), (Some(STOPPED), 1), (Some(SLOW), 1)] {
        let logs = lines(fault);
        let expected = explained(&logs);
        assert_eq!(verdicts(&expected).len(), count);
        for seed in 0..8 {
            assert_eq!(
                explained(&rearranged(&logs, &mut Random(seed))),
                expected,
                "{fault:?} with seed {seed}"
            );
        }
    }
}

#[test]
fn interleaved_lines_come_out_of_their_collectors_envelopes() {
    let logs = lines(Some(STOPPED));
    let expected = explained(&logs);
    let interleaved = |wrap: &dyn Fn(usize, &str) -> String| {
        let turns = 0..logs.iter().map(Vec::len).max().unwrap();
        let lines = turns.flat_map(|turn| {
            logs.iter().enumerate().filter_map(move |(host, log)| Some((host, log.get(turn)?)))
        });
        lines.map(|(host, line)| wrap(host, line) + "\n").collect::<String>()
    };
    let pdsh =
        interleaved(&|host, line| format!("gpu0{host}: ibwatch: watching eth0\r\ngpu0{host}: {line}\r"));
    let docker = interleaved(&|_, line| {
        let (start, rest) = line.split_at(40);
        [start, &format!("{rest}\n")]
            .map(|log| json!({ "log": log, "stream": "stdout" }).to_string())
            .join("\n")
    });
    // Without `--all`, the journal gives null for a long message.
    let journal = interleaved(&|host, line| {
        json!({ "__CURSOR": "s=1", "_HOSTNAME": format!("gpu0{host}"), "MESSAGE": (line.len() < 4096).then_some(line) }).to_string()
    });
    let utf16 = format!("\u{feff}{pdsh}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (index, bytes) in
        [pdsh.into_bytes(), docker.into_bytes(), journal.into_bytes(), utf16].into_iter().enumerate()
    {
        assert_eq!(of_bytes(&[bytes]), expected, "form {index}");
    }
}

#[test]
fn ticks_do_not_depend_on_the_interval() {
    let tape = tape(Some(SLOW));
    let [every_second, every_hour] = ["1s", "1h"].map(|interval| tape.read(&["--interval", interval]));
    assert_eq!(every_second.events("tick"), every_hour.events("tick"));
    assert_eq!(verdicts(&explained(&[every_hour.stdout])), ["straggler 10.0.0.3"]);
}

#[test]
fn a_straggler_at_the_start_of_two_hours_is_still_found() {
    let (early, late) = (
        Job::new(0..4, Pattern::Ring { rounds: 2 }, 60, SECOND),
        Job::new(4..7, Pattern::Ring { rounds: 1 }, 3600, 2 * SECOND),
    );
    let faults = vec![Fault::Straggler { host: 2, at: 20 * SECOND, percent: 400 }];
    let (tape, _) =
        Tape::simulated(&Scenario { hosts: 7, jobs: vec![early, late], faults, ..Scenario::default() });
    assert_eq!(verdicts(&explained(&[tape.read(&["--interval", "1h"]).stdout])), ["straggler 10.0.0.3"]);
}

#[test]
fn a_restart_within_one_log_is_like_two_logs() {
    let names = ["peer-went-silent", "loss-requests"];
    let todays = names.map(|name| read(&lab(name), &[]).stdout);
    let stored =
        names.map(|name| fs::read_to_string(released(name)).unwrap().lines().map(str::to_owned).collect());
    for logs in [todays, stored] {
        let joined = explained(&[logs.concat()]);
        assert!(
            ["went_silent:error", "packet_loss:warning"]
                .iter()
                .all(|&own| findings(&joined).contains(&own.to_owned())),
            "{joined}"
        );
        assert_eq!(joined, explained(&logs));
    }
}

#[test]
fn a_clock_that_is_set_back_loses_no_verdict() {
    let mut tape = Tape::load(&fault("ring-rank-stopped"));
    let third = tape.frames.len() / 3;
    tape.frames[third..].iter_mut().for_each(|frame| frame.time -= 3600 * SECOND);
    let output = tape.read(&[]);
    assert_eq!(verdicts(&output.summary()), ["host_stalled 192.0.2.3"]);
    assert_eq!(verdicts(&explained(&[output.stdout])), ["host_stalled 192.0.2.3"]);
}

#[test]
fn the_same_job_an_hour_later_is_no_clock_that_is_wrong() {
    let mut tapes = by_host(&ring(4, 60, Some(STOPPED)));
    for tape in tapes.values_mut().skip(2) {
        tape.frames.iter_mut().for_each(|frame| frame.time += 3600 * SECOND);
    }
    let summary = Logs::of_tapes(&tapes).explain(&["--output", "json"]).summary();
    assert!(
        summary["instances"].as_array().unwrap().iter().all(|instance| instance["clock_offset_ns"] == 0),
        "{summary}"
    );
}

#[test]
fn a_piece_that_is_missing_from_the_logs_is_no_hang() {
    let mut logs = lines(None);
    let is_lost = |line: &String| {
        let time = serde_json::from_str::<Value>(line).unwrap()["time"].as_str().unwrap().to_owned();
        ("2027-01-15T08:00:04".."2027-01-15T08:00:17").contains(&time.as_str())
    };
    for log in &mut logs {
        log.retain(|line| !is_lost(line));
    }
    assert_eq!(verdicts(&explained(&logs)), [""; 0]);
}

#[test]
fn a_run_is_named_by_its_capture_and_its_filters() {
    let run = |name, args| {
        let output = read(&lab(name), args);
        let lines = output.stdout.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert!(
            lines.into_iter().all(|line| line["run"].is_string() && line["run"] == output.summary()["run"])
        );
        output.summary()["run"].take()
    };
    let own = run("mixed", &[]);
    assert_eq!(run("mixed", &["--interval", "1h"]), own);
    assert!(
        run("rping", &[]) != own
            && run("mixed", &["--peer", "192.0.2.1"]) != own
            && run("mixed", &["--qp", "17"]) != own
    );
}

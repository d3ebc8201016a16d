//! Real NVMe-oF, NFS and iSER, against the kernel's own figures.

use serde_json::{Value, json};

use crate::support::{
    answers::{self, assert_has},
    fault, lab,
    logs::{Logs, verdicts},
    read,
    storage::{row, sum},
    tape::{MILLISECOND, SECOND, Tape},
};

const SCENES: [(&str, &[&str]); 13] = [
    ("nvme-healthy", &[]),
    ("nfs3-healthy", &[]),
    ("nfs4-healthy", &[]),
    ("nvme-slow-backend", &["slow_server 192.0.2.2"]),
    ("nfs4-slow-backend", &["slow_server 192.0.2.2"]),
    ("iser-slow-backend", &["slow_server 192.0.2.2"]),
    ("nvme-slow-network", &["slow_path"]),
    ("nvme-hung-backend", &["commands_stuck 192.0.2.2"]),
    ("nvme-error-status", &["command_errors 192.0.2.2"]),
    ("nfs4-errors", &["command_errors 192.0.2.2"]),
    ("nvme-wrong-nqn", &["command_errors"]),
    ("nvme-loss", &["packet_loss"]),
    ("nvme-link-down", &["went_silent 192.0.2.2"]),
];

fn truth(name: &str) -> Value {
    let file = fault(name).with_file_name(format!("{name}.truth.json"));
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

fn summary(name: &str) -> Value {
    read(&fault(name), &[]).summary()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().unwrap().iter()
}

/// When something of the timeline happened, in nanoseconds since 1970.
fn when(name: &str, what: &str) -> u64 {
    let truth = truth(name);
    let entry = truth["timeline"].as_array().unwrap().iter().find(|entry| entry["what"] == what);
    (entry.unwrap()["unix_time"].as_f64().unwrap() * 1e9) as u64
}

fn nanoseconds(time: &Value) -> u64 {
    let time = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
    time.duration_since(std::time::UNIX_EPOCH).unwrap().as_nanos() as u64
}

#[test]
fn each_has_its_one_verdict_also_by_explain() {
    for (name, expected) in SCENES {
        assert_eq!(verdicts(&summary(name)), expected, "{name}");
        let logs = Logs::of_capture(&fault(name), ["192.0.2.1", "192.0.2.2"].map(str::to_owned));
        assert_eq!(logs.verdicts(), expected, "{name}, by explain");
    }
}

#[test]
fn nvme_commands_bytes_and_errors_are_those_of_the_tracepoints() {
    for (name, _) in SCENES.into_iter().filter(|(name, _)| name.starts_with("nvme")) {
        let (summary, truth) = (summary(name), &truth(name)["nvme"]);
        for (traced, _) in entries(&truth["host_latency_us"]) {
            let op = ["nvme_cmd_", "nvme_admin_", "nvme_fabrics_type_"]
                .iter()
                .find_map(|kind| traced.strip_prefix(kind));
            let of = |table: &'static str| {
                entries(&truth[table]).filter_map(|(key, count)| {
                    let (own, detail) = key.split_once(' ').unwrap_or((key, "0"));
                    (own == traced).then(|| (detail, count.as_u64().unwrap()))
                })
            };
            let issued = || of("commands_by_opcode_and_bytes");
            // 0x371 is the host's own status for a command that it has given up.
            let failed = of("completions_by_opcode_and_status")
                .filter(|(status, _)| !["0x0", "0x371"].contains(status));
            let (count, errors): (u64, u64) =
                (issued().map(|(_, count)| count).sum(), failed.map(|(_, count)| count).sum());
            let row = row(&summary, op.unwrap());
            assert_has(
                row,
                &json!({ "protocol": "nvme", "count": count, "errors": errors, "outstanding": 0 }),
                name,
            );
            if matches!(op, Some("read" | "write")) {
                let bytes: u64 = issued().map(|(size, count)| size.parse::<u64>().unwrap() * count).sum();
                assert_eq!(row["bytes"], bytes, "{name}");
            }
        }
    }
}

#[test]
fn nfs_and_iser_reads_writes_and_errors_are_those_of_the_kernel() {
    for (name, _) in SCENES.into_iter().filter(|(name, _)| name.starts_with("nfs")) {
        let (summary, truth) = (summary(name), &truth(name)["nfs"]);
        for (traced, figures) in entries(&truth["rpc_rtt_us"]) {
            let op = traced.split_once(' ').unwrap().1.to_lowercase();
            if ["read", "write", "create", "remove", "close", "setattr", "readdirplus"].contains(&&*op) {
                assert_has(
                    row(&summary, &op),
                    &json!({ "protocol": "nfs", "count": figures["count"] }),
                    name,
                );
            }
        }
        let errors: u64 = entries(&truth["errors"]).map(|(_, count)| count.as_u64().unwrap()).sum();
        assert_eq!((sum(&summary, "errors"), sum(&summary, "outstanding")), (errors, 0), "{name}");
    }
    // The disk's line in /sys/block: requests and sectors, read and written.
    let (summary, truth) = (summary("iser-slow-backend"), truth("iser-slow-backend"));
    let stat: Vec<u64> =
        truth["app"][0].as_str().unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
    for (op, at) in [("read", 0), ("write", 4)] {
        assert_has(row(&summary, op), &json!({ "count": stat[at], "bytes": 512 * stat[at + 2] }), op);
    }
    // The kernel's log has two pages of MODE SENSE that the target lacks.
    assert_eq!((sum(&summary, "errors"), sum(&summary, "routine_errors")), (0, 2));
}

#[test]
fn a_delay_of_200_ms_lands_in_the_share_of_its_cause() {
    for (name, slow, quick) in
        [("nvme-slow-backend", "server_ns", "network_ns"), ("nvme-slow-network", "network_ns", "server_ns")]
    {
        let (summary, truth) = (summary(name), truth(name));
        for op in ["read", "write"] {
            let [whole, slow, quick] =
                ["latency_ns", slow, quick].map(|key| row(&summary, op)[key]["max"].as_u64().unwrap());
            let at_host =
                1000 * truth["nvme"]["host_latency_us"][format!("nvme_cmd_{op}")]["max"].as_u64().unwrap();
            assert!(whole.abs_diff(at_host) < at_host / 10, "{name}: {whole} against {at_host}");
            assert!(slow >= 200 * MILLISECOND && quick < 50 * MILLISECOND, "{name}: {slow} and {quick}");
        }
    }
}

#[test]
fn commands_are_stuck_while_the_disk_hangs_and_not_afterwards() {
    let name = "nvme-hung-backend";
    let mut lines = read(&fault(name), &[]).events("finding");
    lines.retain(|line| line["kind"] == "commands_stuck");
    let [raised, resolved] = &lines[..] else { panic!("{lines:?}") };
    assert!(nanoseconds(&raised["time"]) < when(name, "backend_suspended") + 7 * SECOND);
    assert!(nanoseconds(&resolved["time"]).abs_diff(when(name, "backend_resumed")) < 2 * SECOND);
    assert_has(
        resolved,
        &json!({ "active": false, "evidence": { "commands": 2, "answers_others": true } }),
        name,
    );
}

#[test]
fn a_reset_is_one_event_with_the_time_that_fio_waited() {
    for name in ["nvme-hung-backend", "nvme-link-down"] {
        let output = read(&fault(name), &[]);
        let [reset] = &output.events("reset")[..] else { panic!("{name}: {:?}", output.events("reset")) };
        let waited = 1000 * truth(name)["fio"]["load"]["read"]["max_us"].as_u64().unwrap();
        assert!(reset["stood_still_ns"].as_u64().unwrap().abs_diff(waited) < 100 * MILLISECOND, "{reset}");
        assert_has(reset, &json!({ "nqn": "nqn.2026-12.lab:disk", "queues": 3, "reconnected": true }), name);
        assert_eq!(output.summary()["controllers"].as_array().unwrap().len(), 1);
    }
    let output = read(&fault("nvme-loss"), &[]);
    assert_eq!(output.events("reset").len(), 4);
    assert!(crate::support::findings(&output.summary()).contains(&"connection_flapping:warning".to_owned()));
    assert_eq!(read(&fault("nvme-healthy"), &[]).events("reset"), [] as [Value; 0]);
}

#[test]
fn an_error_has_its_status_by_name_and_what_was_asked() {
    let errors = |name| read(&fault(name), &[]).events("command_error");
    let block = json!({ "op": "read", "status": 6, "status_name": "internal_error", "namespace": 1, "block": 131_072 });
    let connect = json!({ "op": "connect", "status_name": "connect_invalid_parameters", "nqn": "nqn.2026-12.lab:typo" });
    let full = json!({ "op": "write", "status": 28, "status_name": "nospc", "client": "192.0.2.1" });
    for (name, count, first) in
        [("nvme-error-status", 16, block), ("nvme-wrong-nqn", 1, connect), ("nfs4-errors", 3, full)]
    {
        assert_eq!(errors(name).len(), count, "{name}");
        assert_has(&errors(name)[0], &first, name);
    }
}

/// The capture without its first frames.
fn from(name: &str, first: usize) -> Tape {
    let mut tape = Tape::load(&fault(name));
    tape.frames.drain(..first);
    tape
}

#[test]
fn each_is_recognised_in_mid_connection_and_has_the_same_verdict() {
    for (name, expected) in SCENES.into_iter().filter(|(name, _)| !name.contains("nqn")) {
        let length = Tape::load(&fault(name)).frames.len();
        for first in [length / 16, length / 12 + 1] {
            let summary = from(name, first).summary();
            assert_eq!(verdicts(&summary), expected, "{name} from {first}");
            assert_eq!(sum(&summary, "outstanding"), 0, "{name} from {first}");
            let has_reset = summary["controllers"].as_array().unwrap().iter().any(|row| row["resets"] != 0);
            assert_eq!(
                has_reset,
                ["nvme-hung-backend", "nvme-loss", "nvme-link-down"].contains(&name),
                "{name}"
            );
            assert!(
                row(&summary, "write")["latency_ns"]["samples"].as_u64() > Some(0),
                "{name} from {first}"
            );
        }
    }
}

#[test]
fn a_capture_that_begins_while_the_disk_is_slow_says_so() {
    let mut tape = from("nvme-slow-backend", 0);
    tape.frames.retain(|frame| frame.time > when("nvme-slow-backend", "backend_delay_ms 200"));
    assert_eq!(verdicts(&tape.summary()), ["slow_server 192.0.2.2"]);
}

#[test]
fn frames_that_the_capture_missed_are_no_stuck_commands() {
    for name in ["nvme-healthy", "nfs4-healthy"] {
        for period in [5, 17, 101] {
            let (mut tape, mut numbers) = (from(name, 0), 1_usize..);
            // Without the disconnect, whatever seems to be pending stays so.
            let dreq =
                tape.frames.iter().position(|frame| frame.bytes[42] == 0x64 && frame.bytes[79] == 0x15);
            tape.frames.truncate(dreq.unwrap());
            tape.frames.retain(|_| numbers.next().unwrap() % period != 0);
            tape.now = tape.frames.last().unwrap().time;
            assert_eq!(
                verdicts(&tape.idle(30 * SECOND).summary()),
                [] as [&str; 0],
                "{name}, one in {period}"
            );
        }
    }
}

#[test]
fn no_other_application_is_taken_for_storage() {
    let jobs = ["mpi-healthy", "mpi-reorder", "mpi-long-hang", "ring-healthy", "ring-rank-slow"].map(fault);
    for file in answers::all().iter().map(|answer| lab(answer.name)).chain(jobs) {
        let summary = read(&file, &[]).summary();
        assert_eq!(summary["commands"], json!([]), "{}", file.display());
        assert!(summary["connections"].as_array().unwrap().iter().all(|row| row["service"].is_null()));
    }
}

//! What each status means for each operation, by the protocols' specifications.

use ibwatch_common::build::nvme;
use serde_json::json;

use crate::support::{
    answers::assert_has,
    findings,
    storage::{Queue, iser_request, iser_response, sum, words},
    tape::{SECOND, Tape, connection, connection_of_pair},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    Routine,
    Refused,
    Failed,
}
use Meaning::{Failed, Refused, Routine};

type Pair = [Vec<u8>; 2];

/// Each pair on a connection of its own, after `opening`. Without a command, the capture has missed it.
fn tape(opening: &Pair, pairs: impl IntoIterator<Item = Pair>) -> Tape {
    let mut tape = Tape::new();
    for (index, pair) in (0..).zip(pairs) {
        let mut queue = Queue::new(connection_of_pair(index));
        for [command, completion] in [opening, &pair] {
            if !command.is_empty() {
                tape.exchange(queue.client.send_bytes(command));
            }
            tape.exchange(queue.server.send_bytes(completion));
        }
    }
    tape
}

fn check<C: Copy + std::fmt::Debug>(opening: &Pair, cases: &[(C, Meaning)], build: impl Fn(C) -> Pair) {
    for meaning in [Routine, Refused, Failed] {
        let cases: Vec<_> = cases.iter().filter(|case| case.1 == meaning).map(|case| case.0).collect();
        let output = tape(opening, cases.iter().copied().map(&build)).read(&[]);
        let (summary, errors) = (output.summary(), output.events("command_error"));
        if meaning == Routine {
            assert_eq!(json!([errors, summary["findings"]]), json!([[], []]));
            assert_eq!(sum(&summary, "routine_errors"), cases.len() as u64);
            continue;
        }
        assert_eq!(errors.len(), cases.len(), "{cases:x?}: {errors:?}");
        for (error, case) in errors.iter().zip(cases) {
            assert_eq!(error["server_at_fault"], meaning == Failed, "{case:x?}");
        }
        for finding in summary["findings"].as_array().unwrap() {
            assert_eq!(finding["severity"] == "error", meaning == Failed, "{finding}");
            assert_eq!(finding["culprits"] != json!([]), meaning == Failed, "{finding}");
        }
    }
}

const MISSED: u8 = 0xff;
const DO_NOT_RETRY: u16 = 0x4000;

fn nvme_pair((opcode, status): (u8, u16)) -> Pair {
    let command = if opcode == MISSED { Vec::new() } else { nvme::command(opcode, 2, 8, 4096, 1) };
    [command, nvme::completion(2, status)]
}

#[test]
fn nvme_io() {
    let (write, read, compare, dsm, report) = (1, 2, 5, 9, 0x0e);
    let cases = [
        ((compare, 0x285), Routine),
        ((write, 0x009), Routine),
        ((write, 0x01b), Routine),
        ((read, 0x021), Routine),
        ((read, 0x022), Routine),
        ((read, 0x082), Routine),
        ((write, 0x083), Routine),
        ((read, 0x287), Routine),
        ((read, 0x301), Routine),
        ((read, 0x303), Routine),
        ((dsm, 0x001), Routine),
        ((report, 0x018), Routine),
        ((MISSED, 0x002), Routine),
        ((write, 0x00a), Refused),
        ((read, 0x004), Refused),
        ((read, 0x00b), Refused),
        ((write, 0x020), Refused),
        ((read, 0x080), Refused),
        ((write, 0x182), Refused),
        ((write, 0x1b9), Refused),
        ((write, 0x282), Refused),
        ((read, 0x286), Refused),
        ((MISSED, 0x080), Refused),
        ((read, 0x006), Failed),
        ((write, 0x081), Failed),
        ((read, 0x082 | DO_NOT_RETRY), Failed),
        ((write, 0x280), Failed),
        ((read, 0x282), Failed),
        ((read, 0x300), Failed),
        ((MISSED, 0x281), Failed),
    ];
    check(&nvme_pair((read, 0)), &cases, nvme_pair);
}

#[test]
fn nvme_admin_and_fabrics() {
    let (abort, set_features, event, firmware, keep_alive, connect) = (0x08, 0x09, 0x0c, 0x10, 0x18, 0x7f);
    let pair = |(opcode, status)| {
        let mut command = nvme::command(opcode, 2, 0, if opcode == connect { 1024 } else { 0 }, 1);
        command[4] = (opcode == connect).into();
        let mut completion = nvme::completion(2, status);
        completion[10] = 0;
        [command, completion]
    };
    let cases = [
        ((abort, 0x103), Routine),
        ((event, 0x105), Routine),
        ((set_features, 0x10e), Routine),
        ((set_features, 0x00c), Routine),
        ((firmware, 0x10b), Routine),
        ((connect, 0x181), Routine),
        ((connect, 0x182), Refused),
        ((connect, 0x184), Refused),
        ((keep_alive, 0x006), Failed),
    ];
    check(&pair((keep_alive, 0)), &cases, pair);
}

const NULL: u32 = 0;
const V4: u32 = 0x100;
/// Plus the reason for which a credential is refused.
const AUTH_ERROR: u32 = 1 << 24;

fn nfs_pair((op, status): (u32, u32)) -> Pair {
    let xid = 0x7000 + op + status;
    let rdma = [xid, 1, 32, 0, 0, 0, 0];
    let (version, procedure, arguments) =
        if op < V4 { (3, op, [8, 1, 2, 0, 0, 4096]) } else { (4, 1, [0, 2, 2, 22, 0, op - V4]) };
    let call = words(&[&rdma, &[xid, 0, 2, 100_003, version, procedure, 0, 0, 0, 0], &arguments, &[0; 8]]);
    let results =
        if status < AUTH_ERROR { vec![0, 0, 0, 0, status, 0] } else { vec![1, 1, status - AUTH_ERROR] };
    [if op == u32::from(MISSED) { Vec::new() } else { call }, words(&[&rdma, &[xid, 1], &results])]
}

#[test]
fn nfs() {
    let (lookup, read, write, create, fsinfo, commit) = (3, 6, 7, 8, 19, 21);
    let [open, read4, write4, allocate, seek] = [18, 25, 38, 59, 69].map(|op| V4 + op);
    let (io, nxio, access, nospc, rofs, dquot, stale) = (5, 6, 13, 28, 30, 69, 70);
    let (delay, grace, bad_stateid) = (10_008, 10_013, 10_025);
    let cases = [
        ((seek, nxio), Routine),
        ((MISSED.into(), nxio), Routine),
        ((MISSED.into(), access), Routine),
        ((lookup, stale), Routine),
        ((open, access), Routine),
        ((open, grace), Routine),
        ((read, delay), Routine),
        ((write4, bad_stateid), Routine),
        // The length of a GSS context's handle.
        ((NULL, 28), Routine),
        ((write, AUTH_ERROR + 14), Routine),
        ((fsinfo, AUTH_ERROR + 5), Routine),
        ((create, rofs), Refused),
        ((write4, rofs), Refused),
        ((write, dquot), Refused),
        ((read4, stale), Refused),
        ((commit, stale), Refused),
        ((allocate, nospc), Refused),
        ((read, AUTH_ERROR + 5), Refused),
        ((read, nxio), Failed),
        ((write4, nospc), Failed),
        ((seek, io), Failed),
        ((MISSED.into(), io), Failed),
    ];
    check(&nfs_pair((1, 0)), &cases, nfs_pair);
}

#[test]
fn iser() {
    let (test_unit_ready, inquiry, read, write, flush, copy) = (0x00, 0x12, 0x28, 0x2a, 0x35, 0x83);
    let pair = |(opcode, status, sense)| [iser_request(1, 2, opcode), iser_response(1, 2, status, sense)];
    let cases = [
        ((read, 2, 0x02_040a), Routine),
        ((write, 2, 0x02_040b), Routine),
        ((read, 2, 0x02_040c), Routine),
        ((read, 2, 0x02_0401), Routine),
        ((test_unit_ready, 2, 0x02_3a00), Routine),
        ((read, 2, 0x06_2a06), Routine),
        ((read, 2, 0x0b_4705), Routine),
        ((inquiry, 2, 0x05_2400), Routine),
        ((copy, 2, 0x0a_0d02), Routine),
        ((write, 0x28, 0), Routine),
        ((write, 0x30, 0), Routine),
        ((write, 0x40, 0), Routine),
        ((read, 2, 0x05_2100), Refused),
        ((write, 2, 0x07_2700), Refused),
        ((write, 2, 0x0b_1001), Refused),
        ((read, 2, 0x03_1100), Failed),
        ((read, 2, 0x04_4400), Failed),
        ((flush, 2, 0x02_0800), Failed),
        ((write, 2, 0x07_2707), Failed),
    ];
    check(&pair((read, 0, 0)), &cases, pair);

    let mut cut = tape(&pair((read, 0, 0)), [pair((read, 2, 0x02_040a))]);
    cut.frames.iter_mut().for_each(|frame| frame.bytes.truncate(140));
    assert_eq!(cut.summary()["findings"], json!([]), "cut between the sense key and its code");
}

#[test]
fn a_refusal_is_a_warning_only_where_data_or_access_is_at_stake() {
    for (op, expected) in [(8, "command_errors:note"), (7, "command_errors:warning")] {
        assert_eq!(findings(&tape(&nfs_pair((1, 0)), [nfs_pair((op, 30))]).summary()), [expected]);
    }
}

#[test]
fn refusals_do_not_keep_a_failure_of_the_server_active() {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    for status in [0, 0x080, 0x281].into_iter().chain([0x080; 8]) {
        let id = queue.issue(&mut tape, 4096);
        queue.complete(&mut tape, id, status);
        tape.idle(10 * SECOND);
    }
    let summary = tape.summary();
    assert_eq!(summary["findings"].as_array().unwrap().len(), 2);
    for finding in summary["findings"].as_array().unwrap() {
        let is_error = finding["severity"] == "error";
        let culprits = if is_error { json!(["192.0.2.2"]) } else { json!([]) };
        assert_has(finding, &json!({ "active": !is_error, "culprits": culprits }), "");
    }
}

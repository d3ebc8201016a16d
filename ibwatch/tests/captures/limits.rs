//! What expires stays in the summary, and what a full table turns away is counted. The limits are
//! those of `docs/limits.md` and `docs/management.md`.

use std::{collections::BTreeMap, net::Ipv4Addr, ops::Range};

use ibwatch_common::{
    build::{Connection, Datagram, Path},
    wire::{Psn, mad::Mad},
};
use serde_json::{Value, json};

use crate::support::{
    answers::assert_has,
    instance::Instance,
    read, run,
    tape::{SECOND, Tape, connection, connection_of_pair, path},
};

const PEERS: u32 = 32_768;
const CLOSED_ROWS: u32 = 10_000;
/// Flows and peers are idle after 120 s, and a flow that may yet resend after 300 s.
const EXPIRY: u64 = 340 * SECOND;

/// One unanswered write each, which makes a peer and an unpaired flow.
fn lone_writes(tape: &mut Tape, pairs: Range<u32>) -> &mut Tape {
    tape.send(pairs.flat_map(|index| connection_of_pair(index).write(0, 8).request))
}

fn rows<'a>(summary: &'a Value, table: &str) -> &'a [Value] {
    summary[table].as_array().unwrap()
}

/// The tables that have turned something away.
fn turned_away(summary: &Value) -> BTreeMap<&str, u64> {
    let counts = summary["turned_away"].as_object().unwrap().iter();
    counts
        .map(|(table, count)| (table.as_str(), count.as_u64().unwrap()))
        .filter(|&(_, count)| count != 0)
        .collect()
}

/// The numbers in the text's `Turned away` line, sorted.
fn turned_away_in_text(file: &std::path::Path) -> Vec<u64> {
    let (status, output) = run(&["--read", file.to_str().unwrap()]);
    assert_eq!(status, 0, "{:?}", output.stderr);
    let lines = output.stdout.iter().filter_map(|line| line.strip_prefix("Turned away: "));
    let words = lines.flat_map(str::split_whitespace);
    let mut counts: Vec<_> = words.filter_map(|word| word.replace(',', "").parse().ok()).collect();
    counts.sort_unstable();
    counts
}

/// JSON, text and metrics must have these counts and no others. Returns the summary.
fn assert_turned_away(tape: &mut Tape, expected: &[(&str, u64)]) -> Value {
    // So that the rules have run by the last frame, where the scrape looks.
    let file = tape.idle(2 * SECOND).file();
    let summary = read(file.path(), &["--events", "finding"]).summary();
    assert_eq!(turned_away(&summary), expected.iter().copied().collect(), "in JSON");

    let mut counts: Vec<_> = expected.iter().map(|&(_, count)| count).collect();
    counts.sort_unstable();
    assert_eq!(turned_away_in_text(file.path()), counts, "in text");

    let mut instance = Instance::start();
    instance.tape = tape.clone();
    let metrics = instance.feed();
    let metric = |labels: &[_]| metrics.sum("ibwatch_turned_away_total", labels).unwrap_or(0.0) as u64;
    for &(table, count) in expected {
        assert_eq!(metric(&[("table", table)]), count, "{table} in the metrics");
    }
    assert_eq!(metric(&[]), counts.iter().sum::<u64>(), "all tables in the metrics");
    summary
}

#[test]
fn an_unpaired_flow_and_its_peer_outlive_their_expiry() {
    let summary = assert_turned_away(lone_writes(&mut Tape::new(), 0..3).idle(EXPIRY), &[]);
    for table in ["peers", "unpaired_flows"] {
        assert_eq!(rows(&summary, table).len(), 3, "{table}");
        for row in rows(&summary, table) {
            assert_has(row, &json!({ "packets": 1, "operations": { "write": { "count": 1 } } }), table);
        }
    }
}

#[test]
fn a_peer_has_the_sum_of_its_expired_and_its_open_connections() {
    let (mut tape, mut expired, mut open) = (Tape::new(), connection(17, 18), connection(19, 20));
    tape.timed(expired.write(0, 8), 5000).add(expired.cnp()).idle(EXPIRY);
    tape.timed(open.write(0, 16), 7000).add(open.cnp());
    let write = json!({ "count": 2, "bytes": 24, "latency_ns": { "samples": 2, "min": 5000, "max": 7000 } });
    let expected = json!({ "sent_packets": [2, 4], "cnps": 2, "operations": { "write": write } });
    let summary = tape.summary();
    assert_eq!(["peers", "connections"].map(|table| rows(&summary, table).len()), [1, 2]);
    assert_has(&summary["peers"][0], &expected, "the peer");
}

#[test]
fn idle_peers_give_way_only_to_newcomers_among_many() {
    let mut tape = Tape::new();
    // The five find every peer still fresh, and the seven find them all idle.
    lone_writes(&mut tape, 0..PEERS).idle(2 * SECOND);
    lone_writes(&mut tape, PEERS..PEERS + 5).idle(EXPIRY);
    lone_writes(&mut tape, PEERS + 5..PEERS + 12);
    let closed = u64::from(PEERS + 5 - CLOSED_ROWS);
    // Each pair has two ports of its own. `measure` has no room for some ports, and `diagnose` for their pairs.
    let (pairs, ports) = (u64::from(PEERS + 5), 32_768);
    let unfollowed = ("fabric_hosts", 2 * pairs - ports + pairs - ports / 2);
    let summary =
        assert_turned_away(&mut tape, &[("expired_peers", 7), ("closed_unpaired_flows", closed), unfollowed]);
    assert_eq!(rows(&summary, "peers").len(), PEERS as usize + 5);
    assert_eq!(rows(&summary, "unpaired_flows").len(), CLOSED_ROWS as usize + 7);
    assert_eq!(summary["packets"], PEERS + 12);
}

#[test]
fn busy_peers_beyond_the_limit() {
    const BUSY_PEERS: u32 = 131_072;
    // 513 hosts have so many pairs, and no table of ports fills.
    let host = |number: u32| Ipv4Addr::from(0x0a00_0001 + number);
    let pairs = (0..513).flat_map(|one| (0..one).map(move |other| Path::new(host(one), host(other))));
    let writes = pairs
        .take(BUSY_PEERS as usize + 5)
        .flat_map(|path| Connection::new(path, 17, 18).write(0, 8).request);
    let file = Tape::new().send(writes).file();
    let (status, output) = run(&["--read", file.path().to_str().unwrap(), "--flows", "200000"]);
    assert_eq!(status, 0, "{:?}", output.stderr);
    let has_line =
        |parts: [&str; 2]| output.stdout.iter().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(has_line(["Turned away: ", " 5 untracked peer updates"]), "{:?}", output.stdout);
    assert!(has_line(["131077 frames", "131077 of them RDMA"]), "{:?}", output.stdout);
}

#[test]
fn closed_connections_beyond_the_limit() {
    let mut tape = Tape::new();
    for index in 0..CLOSED_ROWS + 25 {
        let mut writer = connection(100 + index, 20_000 + index);
        (writer.psn, writer.forward.source_port) = (Psn::new(1000 * index), 0xc000 + index as u16);
        writer.backward.source_port = writer.forward.source_port;
        tape.exchange(writer.write(0, 8));
    }
    let summary = assert_turned_away(tape.idle(EXPIRY), &[("closed_connections", 25)]);
    assert_eq!(rows(&summary, "connections").len(), CLOSED_ROWS as usize);
}

#[test]
fn the_less_used_half_of_too_many_atomic_targets() {
    let (mut tape, mut adder) = (Tape::new(), connection(17, 18));
    for address in (0..10).map(|_| 0).chain(1..5000) {
        tape.exchange(adder.fetch_add(8 * address, 1, 0));
    }
    let summary = assert_turned_away(&mut tape, &[("hot_addresses", 4096 / 2)]);
    assert_has(&summary["hot_addresses"][0], &json!({ "remote_address": "0x0", "count": 10 }), "the hottest");
}

#[test]
fn pending_operations_beyond_a_flows_limit() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    tape.exchange(writer.write(0, 8))
        .idle(3 * SECOND)
        .send((0..8192 + 100).flat_map(|_| writer.write(0, 8).request));
    let summary = assert_turned_away(&mut tape, &[("pending_operations", 100)]);
    assert_eq!(summary["operations"]["write"]["count"], 1 + 8192 + 100);
}

#[test]
fn active_findings_beyond_the_limit() {
    let mut tape = Tape::new();
    for mut writer in (0..1024 + 50).map(connection_of_pair) {
        tape.send(writer.write(0, 8).request).send([writer.acknowledge(Psn::new(0), 0x62)]);
    }
    assert_eq!(rows(&assert_turned_away(&mut tape, &[("findings", 50)]), "findings").len(), 1024);
}

#[test]
fn kinds_of_datagram_beyond_the_limit() {
    let (mut tape, mut path) = (Tape::new(), path());
    for class in 0..200 {
        let mad = Mad { base_version: 1, class, method: Mad::METHOD_GET, ..Mad::default() };
        tape.send([path.roce(&Datagram { mad, body: Vec::new() }.packet(Psn::new(class.into())))]);
    }
    assert_eq!(rows(&assert_turned_away(&mut tape, &[("mad_kinds", 200 - 128)]), "mads").len(), 128);
}

#[test]
fn the_number_of_flows_can_be_lowered_and_raised() {
    for (limit, flows, refused) in [("1500", 2000, 500), ("140000", 135_000, 0)] {
        let mut tape = Tape::new();
        tape.send((0..flows).flat_map(|qp| connection(2, 2 + qp).write(0, 8).request));
        let summary = tape.read(&["--flows", limit, "--events", "finding"]).summary();
        assert_has(&summary, &json!({ "packets": flows, "turned_away": { "flows": refused } }), limit);
    }
}

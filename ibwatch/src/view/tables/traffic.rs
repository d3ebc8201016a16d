//! The pairs of ports, and their connections.

use std::cmp::Reverse;

use foldhash::HashMap;
use ibwatch_common::{
    layout::{Counter, Protocol, Trouble},
    wire::Address,
};

use super::{
    figures::{Figures, Order},
    host::Owners,
    table::{Cell, Declaration, Table, Tone, declare},
};
use crate::{
    model::{End, Number, Row, TrafficStats, finding::Finding},
    view::wording::{p50, p99, switches::about},
};

/// With the gravest finding that concerns it.
pub type Traffic<'a> = (&'a Row, Option<&'a Finding>);

pub fn peers(figures: Figures<'_>) -> Table<'_> {
    let peers = &figures.snapshot.peers;
    let is_mixed = peers.iter().any(|peer| peer.protocol != peers[0].protocol);
    let table = declare("Peers", format!("by {}", figures.order), sorted(figures, peers))
        .hosts(|(row, _)| Some(row.ends.map(|end| end.address)))
        .name("HOST", move |(row, _)| figures.host(row.ends[0].address))
        .name("PEER", move |(row, _)| figures.host(row.ends[1].address))
        .name("PROTOCOL", move |(row, _)| row.protocol.filter(|_| is_mixed).map(Protocol::name))
        .optional(8);
    with_traffic(table, figures, 0)
}

pub fn connections(figures: Figures<'_>) -> Table<'_> {
    let snapshot = figures.snapshot;
    connections_of(figures, None, &sorted(figures, snapshot.connections.iter().chain(&snapshot.unpaired)))
}

/// The title names the `hosts` to which the rows have been narrowed.
pub fn connections_of<'a>(
    figures: Figures<'a>,
    hosts: Option<[Address; 2]>,
    rows: &[Traffic<'a>],
) -> Table<'a> {
    let (title, hosts_optional) = match hosts.map(|hosts| hosts.map(|host| figures.host(host))) {
        None => ("Connections".to_owned(), 0),
        Some([one, other]) if one == other => (format!("Connections of {one}"), 0),
        Some([one, other]) => (format!("Connections of {one} and {other}"), 8),
    };
    let owners = Owners::new(&figures.snapshot.host);
    let table = declare(title, format!("by {}", figures.order), rows.to_vec())
        .name("HOST", move |(row, _)| figures.host(row.ends[0].address))
        .optional(hosts_optional)
        .name("QP", |(row, _)| number(row.ends[0]))
        .name("PEER", move |(row, _)| figures.host(row.ends[1].address))
        .optional(hosts_optional)
        .name("PEER QP", |(row, _)| number(row.ends[1]))
        .optional(3)
        .name("OWNER", move |(row, _)| owners.of(row))
        .name("SERVICE", |(row, _)| row.service.map(|service| service.protocol.title()))
        .optional(4);
    with_traffic(table, figures, 1)
}

fn with_traffic<'a>(
    table: Declaration<'a, Traffic<'a>>,
    figures: Figures<'a>,
    bytes_optional: u8,
) -> Table<'a> {
    let bytes = move |row: &Row, way: usize| {
        format!("{}{}", about(row.uncertainty()), figures.bytes(row.directions[way].counters[Counter::BYTES]))
    };
    let count = move |row: &Row, count: fn(&TrafficStats) -> u64| {
        format!("{}{}", about(row.uncertainty()), figures.count(both(row, count)))
    };
    table
        .key(|(row, _)| (row.ends.iter().min(), row.ends.iter().max(), row.protocol, row.closed))
        .idle_if(|(row, finding)| row.directions.iter().all(TrafficStats::is_empty) && finding.is_none())
        .figure("SENT", 9, move |(row, _)| bytes(row, 0))
        .optional(bytes_optional)
        .figure("RECEIVED", 9, move |(row, _)| bytes(row, 1))
        .optional(2 * bytes_optional)
        .figure("PACKETS", 8, move |(row, _)| count(row, |stats| stats.counters[Counter::PACKETS]))
        .optional(7)
        .figure("OPS", 8, move |(row, _)| count(row, TrafficStats::operations))
        .optional(5)
        .figure("P50", 8, |(row, _)| p50(&row.sum().overall_latency()))
        .optional(6)
        .figure("P99", 8, |(row, _)| p99(&row.sum().overall_latency()))
        .prose("TROUBLE", trouble)
        .finish()
}

fn both(row: &Row, count: fn(&TrafficStats) -> u64) -> u64 {
    row.directions.iter().map(count).sum()
}

fn number(end: End) -> Option<String> {
    match end.number {
        Number::Unknown => None,
        Number::Qp(qp) => Some(qp.to_string()),
        Number::Port(port) => Some(format!(":{port}")),
    }
}

fn trouble(&(row, finding): &Traffic<'_>) -> Cell {
    let counts = troubles(&row.sum()).into_iter().map(|count| format!("{}{count}", about(row.uncertainty())));
    let words: Vec<_> = finding.map(|finding| finding.kind().to_string()).into_iter().chain(counts).collect();
    finding.map_or(Tone::Warning, Tone::of).on(words.join(", "))
}

pub fn troubles(stats: &TrafficStats) -> Vec<String> {
    let counts = Trouble::ALL.iter().map(|trouble| (stats.counters.unpack().of(trouble), trouble.short_noun));
    counts.filter(|&(count, _)| count != 0).map(|(count, word)| format!("{count} {word}")).collect()
}

pub fn sorted<'a>(figures: Figures<'a>, rows: impl IntoIterator<Item = &'a Row>) -> Vec<Traffic<'a>> {
    // By address, so that a row is compared only with the findings about its own ports.
    let mut findings = HashMap::<_, Vec<_>>::default();
    for (place, finding) in figures.cluster().current_findings().enumerate() {
        for &address in finding.ends.first().map(|end| &end.address).into_iter().chain(&finding.culprits) {
            findings.entry(address).or_default().push((place, finding));
        }
    }
    let gravest = |row: &Row| {
        let first =
            |end: &End| findings.get(&end.address)?.iter().find(|(_, finding)| concerns(finding, row));
        row.ends.iter().filter_map(first).min_by_key(|(place, _)| place).map(|&(_, finding)| finding)
    };
    let mut rows: Vec<_> = rows.into_iter().map(|row| (row, gravest(row))).collect();
    rows.sort_by_cached_key(|(row, finding)| {
        let bytes = both(row, |stats| stats.counters[Counter::BYTES]);
        let weight = match figures.order {
            Order::Trouble => {
                (finding.map(|finding| Reverse(finding.severity)), both(row, TrafficStats::troubles), bytes)
            }
            Order::Traffic => (None, 0, bytes),
            Order::Operations => (None, 0, both(row, TrafficStats::operations)),
            Order::Latency => (None, 0, row.sum().overall_latency().percentiles().map_or(0, |all| all.p99)),
            Order::Address => (None, 0, 0),
        };
        // Among the idle, a connection that has stopped matters more than a flow of datagrams.
        let past = (figures.order != Order::Address).then(|| {
            (
                is_open_connection(row),
                row.since_start().iter().map(|stats| stats.counters[Counter::BYTES]).sum::<u64>(),
            )
        });
        (Reverse((weight, past)), row.ends)
    });
    rows
}

/// A peer has every finding between its ports, and a connection those that name one of its QPs. Both have the
/// verdicts on one of their ports.
fn concerns(finding: &Finding, row: &Row) -> bool {
    if finding.ends.len() < 2 && row.ends.iter().any(|end| finding.culprits.contains(&end.address)) {
        return row.is_peer() || is_open_connection(row);
    }
    let names_qp = finding.ends.iter().any(|end| end.number != Number::Unknown && row.ends.contains(end));
    !finding.ends.is_empty()
        && finding.ends.iter().all(|end| touches(row, end.address))
        && (row.is_peer() || names_qp)
}

pub fn touches(row: &Row, address: Address) -> bool {
    row.ends.iter().any(|end| end.address == address)
}

/// QPs 0 and 1 carry management datagrams.
fn is_open_connection(row: &Row) -> bool {
    !row.closed && row.ends.iter().all(|end| !matches!(end.number, Number::Unknown | Number::Qp(0 | 1)))
}

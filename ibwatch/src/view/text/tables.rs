//! The tables of the text view.

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use foldhash::HashMap;
use ibwatch_common::{
    layout::{Counter, Trouble},
    wire::Operation,
};

use super::Detail;
use crate::{
    model::{End, Number, Row, Snapshot, TrafficStats, switches::Uncertainty},
    units::{self, per_second},
    view::wording::{UNKNOWN, atomic_target, host, latencies, latency, switches::about},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Amounts {
    Rates,
    Totals,
}

/// How many peers a table shows, and how many connections of each while the whole stays within so many lines.
#[derive(Clone, Copy)]
pub struct Rows {
    pub peers: usize,
    pub connections: usize,
    pub lines: usize,
}

impl Rows {
    pub fn unless_all(self, detail: Detail) -> Self {
        match detail {
            Detail::Brief => self,
            Detail::All => Self { peers: usize::MAX, connections: usize::MAX, lines: usize::MAX },
        }
    }
}

/// The first `names` columns are aligned left, and the figures after them right.
pub fn table(header: &[&str], names: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0)).set_cell_alignment(if index < names {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

pub fn operations(snapshot: &Snapshot) -> Option<String> {
    let (counters, about) = (&snapshot.overall.counters.unpack(), about(snapshot.switches.uncertainty));
    let rows: Vec<_> = Operation::ALL
        .into_iter()
        .filter(|&operation| counters[Counter::operations(operation)] != 0)
        .map(|operation| {
            let (count, percentiles) =
                (counters[Counter::operations(operation)], snapshot.latencies[operation as usize]);
            let mut row = vec![
                operation.name().to_owned(),
                format!("{about}{count}"),
                format!("{about}{}", units::bytes(counters.operation_bytes(operation))),
                percentiles.map_or(0, |percentiles| percentiles.samples).to_string(),
            ];
            row.push(latency(percentiles.map(|all| all.min)));
            row.extend(latencies(percentiles));
            row.push(latency(percentiles.map(|all| all.max)));
            row
        })
        .collect();
    (!rows.is_empty())
        .then(|| table(&["OPERATION", "COUNT", "BYTES", "TIMED", "MIN", "P50", "P99", "MAX"], 1, rows))
}

/// Each peer with its connections beneath it, up to `limits` of each.
pub fn traffic(snapshot: &Snapshot, amounts: Amounts, limits: Rows) -> String {
    let is_active = |row: &&Row| !row.directions.iter().all(TrafficStats::is_empty);
    let hosts = |row: &Row| {
        let [one, other] = row.ends.map(|end| end.address);
        (one.min(other), one.max(other), row.protocol)
    };
    let mut connections: HashMap<_, Vec<&Row>> = HashMap::default();
    for row in snapshot.connections.iter().chain(&snapshot.unpaired).filter(is_active) {
        connections.entry(hosts(row)).or_default().push(row);
    }
    let more = |count: usize, noun| vec![format!("  and {}", units::count(count as u64, noun))];

    let peers: Vec<_> = snapshot.peers.iter().filter(is_active).collect();
    let is_mixed = peers.iter().any(|peer| peer.protocol != peers[0].protocol);
    let mut rows = Vec::new();
    // The troubled peers come first, and so have the first claim to the spare lines.
    let mut spare = limits.lines.saturating_sub(peers.len().min(limits.peers));
    for peer in peers.iter().take(limits.peers) {
        let mut names = peer.ends.map(|end| host(end.address));
        if let Some(protocol) = peer.protocol.filter(|_| is_mixed) {
            names[1] = format!("{} ({})", names[1], protocol.name());
        }
        rows.push(traffic_row(
            names,
            peer.directions.each_ref(),
            peer.uncertainty(),
            amounts,
            snapshot.elapsed,
        ));
        let own = connections.get(&hosts(peer)).map_or(&[][..], Vec::as_slice);
        let shown = own.len().min(limits.connections);
        let Some(left) = spare.checked_sub(shown + usize::from(own.len() > shown)) else { continue };
        spare = left;
        for connection in &own[..shown] {
            let (mut ends, mut directions) = (connection.ends, connection.directions.each_ref());
            if ends[0].address != peer.ends[0].address {
                ends.reverse();
                directions.reverse();
            }
            let mut names = ends.map(number);
            if let Some(service) = connection.service {
                names[1] = format!("{} {}", names[1], service.protocol.name());
            }
            rows.push(traffic_row(names, directions, connection.uncertainty(), amounts, snapshot.elapsed));
        }
        rows.extend((own.len() > shown).then(|| more(own.len() - shown, "other")));
    }
    rows.extend((peers.len() > limits.peers).then(|| more(peers.len() - limits.peers, "other peer")));

    let (packets, operations) =
        if amounts == Amounts::Rates { ("PKT/S", "OPS/S") } else { ("PACKETS", "OPS") };
    let mut header = vec!["HOST", "PEER", "SENT", "RECEIVED", packets, operations, "P50", "P99"];
    header.extend(Trouble::ALL.iter().map(|trouble| trouble.column));
    table(&header, 2, rows)
}

fn number(end: End) -> String {
    match end.number {
        Number::Unknown => "  qp ?".to_owned(),
        Number::Qp(qp) => format!("  qp {qp}"),
        Number::Port(port) => format!("  port {port}"),
    }
}

fn traffic_row(
    names: [String; 2],
    directions: [&TrafficStats; 2],
    uncertainty: Option<Uncertainty>,
    amounts: Amounts,
    elapsed: u64,
) -> Vec<String> {
    let mut sum = directions[0].clone();
    sum += directions[1];
    let counters = &sum.counters.unpack();
    let mut row = Vec::from(names);
    row.extend(directions.map(|direction| match (direction.counters[Counter::BYTES], amounts) {
        (bytes, Amounts::Rates) => units::bit_rate(per_second(bytes, elapsed)),
        (bytes, Amounts::Totals) => units::bytes(bytes),
    }));
    row.extend([counters[Counter::PACKETS], counters.all_operations()].map(|count| match amounts {
        Amounts::Rates => units::number(per_second(count, elapsed)),
        Amounts::Totals => count.to_string(),
    }));
    row[2..].iter_mut().for_each(|figure| figure.insert_str(0, about(uncertainty)));
    row.extend(latencies(sum.overall_latency().percentiles()));
    row.extend(Trouble::ALL.iter().map(|trouble| match counters.of(trouble) {
        _ if uncertainty.is_some() && trouble.includes(Counter::RETRANSMITTED) => UNKNOWN.to_owned(),
        count => format!("{}{count}", about(uncertainty)),
    }));
    row
}

pub fn hot_addresses(snapshot: &Snapshot, limit: usize) -> Option<String> {
    let rows = snapshot.hot_addresses.iter().take(limit).map(|hot| {
        let failed =
            if hot.cmp_swaps == 0 { UNKNOWN.to_owned() } else { units::percent(hot.failed, hot.cmp_swaps) };
        let mut row = vec![
            atomic_target(hot, &snapshot.hot_addresses),
            host(hot.responder),
            hot.count.to_string(),
            failed,
            hot.requesters.len().to_string(),
        ];
        row.extend(latencies(hot.latency.percentiles()));
        row
    });
    (!snapshot.hot_addresses.is_empty())
        .then(|| table(&["ATOMIC TARGET", "ON", "COUNT", "FAILED", "QPS", "P50", "P99"], 2, rows))
}

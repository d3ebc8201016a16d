//! The figures of a snapshot as the panels word and sort them.

use std::cmp::Reverse;

use ibwatch_common::layout::{Counter, Trouble};
use ratatui::text::Span;

use super::{
    state::{Order, Scope},
    theme,
};
use crate::{
    model::{Number, Row, Snapshot, TrafficStats, finding::Finding},
    units::{self, per_second},
};

/// A snapshot, whose amounts are shown as rates while the input runs and as totals once it has ended.
#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub snapshot: &'a Snapshot,
    pub are_totals: bool,
}

/// The row of a peer or connection, with what sorts it.
pub struct Traffic<'a> {
    pub row: &'a Row,
    pub sum: TrafficStats,
    /// The gravest that concerns it.
    pub finding: Option<&'a Finding>,
}

impl<'a> Figures<'a> {
    /// Whether the ports' counters are all there is to show, as where the NIC offloads RDMA.
    pub fn is_from_ports(self) -> bool {
        self.snapshot.rdma_frames == 0 && !self.snapshot.host.ports.is_empty()
    }

    pub fn bytes(self, stats: &TrafficStats) -> String {
        let bytes = stats.counters[Counter::BYTES];
        if self.are_totals { units::bytes(bytes) } else { units::bit_rate(self.rate(bytes)) }
    }

    pub fn count(self, count: u64) -> String {
        if self.are_totals {
            units::number(count as f64)
        } else {
            units::number(self.rate(count).round()) + "/s"
        }
    }

    fn rate(self, count: u64) -> f64 {
        per_second(count, self.snapshot.elapsed)
    }

    pub fn sorted(self, rows: impl IntoIterator<Item = &'a Row>, order: Order) -> Vec<Traffic<'a>> {
        let traffic = |row| Traffic { row, sum: row.sum(), finding: self.finding(row) };
        let mut rows: Vec<_> = rows.into_iter().map(traffic).collect();
        rows.sort_by_cached_key(|Traffic { row, sum, finding }| {
            let bytes = sum.counters[Counter::BYTES];
            let weight = match order {
                Order::Trouble => (finding.map(|finding| Reverse(finding.severity)), sum.troubles(), bytes),
                Order::Traffic => (None, 0, bytes),
                Order::Operations => (None, 0, sum.operations()),
                Order::Latency => (None, 0, sum.overall_latency().percentiles().map_or(0, |all| all.p99)),
                Order::Address => (None, 0, 0),
            };
            // Among the idle, a connection that has stopped matters more than a flow of datagrams.
            let past = (order != Order::Address)
                .then(|| (is_open_connection(row), row.total.counters[Counter::BYTES]));
            (Reverse((weight, past)), row.ends)
        });
        rows
    }

    /// Those that count: the active ones, and once the input has ended all.
    pub fn findings(self) -> impl Iterator<Item = &'a Finding> {
        self.snapshot.findings.iter().filter(move |finding| finding.active || self.are_totals)
    }

    /// A peer has every finding between its hosts, and a connection those that name one of its QPs.
    /// Both have the verdicts on one of their hosts.
    fn finding(self, row: &Row) -> Option<&'a Finding> {
        self.findings().find(|finding| {
            if finding.ends.len() < 2 && row.ends.iter().any(|end| finding.culprits.contains(&end.address)) {
                return row.is_peer() || is_open_connection(row);
            }
            Scope::of(&finding.ends).is_some_and(|scope| scope.covers(&row.ends))
                && (row.is_peer()
                    || finding.ends.iter().any(|end| end.number != Number::Unknown && row.ends.contains(end)))
        })
    }
}

/// QPs 0 and 1 carry management datagrams.
fn is_open_connection(row: &Row) -> bool {
    !row.closed && row.ends.iter().all(|end| !matches!(end.number, Number::Unknown | Number::Qp(0 | 1)))
}

impl Traffic<'_> {
    /// What is wrong with it, in a few words.
    pub fn trouble(&self) -> Span<'static> {
        match self.finding {
            Some(finding) => {
                let words = std::iter::once(finding.kind().to_string()).chain(troubles(&self.sum));
                Span::styled(words.collect::<Vec<_>>().join(", "), theme::finding(finding))
            }
            None => Span::styled(troubles(&self.sum).join(", "), theme::TROUBLE),
        }
    }
}

/// Bytes a second, of all ports in both directions. Some drivers count only packets.
pub fn port_rate(snapshot: &Snapshot) -> Option<f64> {
    let rates = snapshot
        .host
        .ports
        .iter()
        .flat_map(|port| [port.sent_bytes_per_second, port.received_bytes_per_second]);
    rates.flatten().reduce(|sum, rate| sum + rate)
}

pub fn troubles(stats: &TrafficStats) -> Vec<String> {
    let counts = Trouble::ALL.iter().map(|trouble| (stats.counters.unpack().of(trouble), trouble.short_noun));
    let seen = counts.filter(|&(count, _)| count != 0);
    seen.map(|(count, word)| format!("{} {word}", units::number(count as f64))).collect()
}

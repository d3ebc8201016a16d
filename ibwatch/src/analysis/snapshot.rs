//! What the views read: the figures of one interval, or of the whole run.

use std::cmp::Reverse;

use ibwatch_common::{
    layout::{Counter, Protocol},
    wire::{Operation, mad::GENERAL_SERVICES_QP},
};
use serde::Serialize;

use super::{
    Analysis, Capture, End, Hosts, HotAddress, Moment, Percentiles, Tally,
    findings::Finding,
    flows::{Flow, Flows},
    host::HostSnapshot,
    ledger::Account,
    management::ManagementSummary,
};

/// How many peers and connections an interval lists. A summary lists all.
pub(super) const INTERVAL_ROWS: usize = 1000;
const HOT_ADDRESS_ROWS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    Interval,
    Run,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub at: Moment,
    /// The nanoseconds that `overall`, `latencies` and the rows' `directions` cover.
    pub elapsed: u64,
    pub overall: Tally,
    /// By [`Operation`].
    pub latencies: [Option<Percentiles>; Operation::ALL.len()],
    /// Troubled ones first, then the busiest; so too the connections.
    pub peers: Vec<Row>,
    pub connections: Vec<Row>,
    /// Flows that are not part of a connection: datagrams, UC, or one direction of RC.
    pub unpaired: Vec<Row>,
    pub hot_addresses: Vec<HotAddress>,
    /// The active ones; in the summary, all of the run. The gravest first.
    pub findings: Vec<Finding>,
    pub host: HostSnapshot,
    // The rest is since the start.
    pub capture: Capture,
    pub rdma_frames: u64,
    pub rejects: u64,
    pub management: ManagementSummary,
    pub overflow: Overflow,
}

/// What the tables have turned away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Overflow {
    pub flows: u64,
    pub peers: u64,
    pub pending_operations: u64,
    pub closed_connections: u64,
    pub hot_addresses: u64,
    pub findings: u64,
}

/// The traffic between two hosts, or two QPs.
#[derive(Clone, Debug)]
pub struct Row {
    /// The one that makes more requests comes first.
    pub ends: [End; 2],
    pub protocol: Option<Protocol>,
    /// From the first end and from the second, over the snapshot's span.
    pub directions: [Tally; 2],
    /// Both directions together, since the start.
    pub total: Tally,
    // The rest is for connections only.
    pub path_mtu: Option<u16>,
    pub dscp: [Option<u8>; 2],
    pub deepest_pipeline: u16,
    pub closed: bool,
}

impl Row {
    /// Whether it stands for all traffic between two hosts.
    pub fn is_peer(&self) -> bool {
        self.ends.iter().all(|end| end.number == super::Number::Unknown)
    }

    /// Both directions together, over the snapshot's span.
    pub fn sum(&self) -> Tally {
        let mut sum = self.directions[0].clone();
        sum += &self.directions[1];
        sum
    }

    /// What is not booked yet is left out.
    pub(super) fn connection(flows: &Flows, flow: &Flow, partner: Option<&Flow>, span: Span) -> Self {
        let both = [Some(flow), partner];
        let traits = both.map(|flow| flow.map(|flow| flow.traits).unwrap_or_default());
        let mut row = Self {
            path_mtu: traits.iter().find_map(|traits| traits.mtu).or(traits[0].agreed_mtu),
            dscp: traits.map(|traits| traits.dscp),
            deepest_pipeline: traits[0].deepest_pipeline.max(traits[1].deepest_pipeline),
            closed: flow.closed_at.is_some(),
            ..Self::between(flows.ends(flow), flow.key.protocol())
        };
        row.fill(both.map(|flow| flow.map(|flow| [&flow.interval, &flow.earlier])), span);
        row
    }

    fn peer(hosts: Hosts, accounts: [Option<&Account>; 2], span: Span) -> Self {
        let protocol = Protocol::from_number(hosts.protocol);
        let mut row = Self::between([hosts.source, hosts.destination].map(End::host), protocol);
        row.fill(accounts.map(|account| account.map(|account| [&account.interval, &account.earlier])), span);
        row
    }

    fn between(ends: [End; 2], protocol: Option<Protocol>) -> Self {
        let (directions, total) = Default::default();
        Self {
            ends,
            protocol,
            directions,
            total,
            path_mtu: None,
            dscp: [None; 2],
            deepest_pipeline: 0,
            closed: false,
        }
    }

    /// Takes each direction's tallies of this interval and of earlier ones, and puts the requester first.
    fn fill(&mut self, tallies: [Option<[&Tally; 2]>; 2], span: Span) {
        let mut requests = [0; 2];
        for (index, [interval, earlier]) in tallies.into_iter().enumerate().filter_map(|(i, t)| Some((i, t?)))
        {
            self.directions[index] += interval;
            if span == Span::Run {
                self.directions[index] += earlier;
            }
            self.total += interval;
            self.total += earlier;
            requests[index] = interval.counters.all_operations() + earlier.counters.all_operations();
        }
        if tallies[1].is_some() && (requests[1], self.ends[0]) > (requests[0], self.ends[1]) {
            self.ends.reverse();
            self.directions.reverse();
            self.dscp.reverse();
        }
    }
}

/// Sorts first what deserves attention first.
fn rank<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Reverse<(bool, u64)> {
    let add = |(troubled, bytes), tally: &Tally| {
        (troubled || tally.troubles() != 0, bytes + tally.counters[Counter::BYTES])
    };
    Reverse(tallies.into_iter().fold((false, 0), add))
}

/// Builds only the rows that make the list, of which an interval has few.
fn list<T>(mut ranked: Vec<(Reverse<(bool, u64)>, T)>, span: Span, row: impl Fn(T) -> Row) -> Vec<Row> {
    if span == Span::Interval && ranked.len() > INTERVAL_ROWS {
        ranked.select_nth_unstable_by_key(INTERVAL_ROWS, |(rank, _)| *rank);
        ranked.truncate(INTERVAL_ROWS);
    }
    sorted(ranked.into_iter().map(|(_, item)| row(item)).collect())
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_cached_key(|row| (rank(&row.directions), row.ends));
    rows
}

impl Analysis {
    /// The figures since the last call. `elapsed` is how long ago that was.
    pub fn close_interval(&mut self, now: Moment, elapsed: u64) -> Snapshot {
        let snapshot = self.snapshot(Span::Interval, now, elapsed);
        self.start_interval();
        snapshot
    }

    /// The figures of the whole run.
    pub fn summary(&mut self, now: Moment) -> Snapshot {
        self.start_interval();
        self.snapshot(Span::Run, now, self.capture.duration)
    }

    fn start_interval(&mut self) {
        for flow in self.flows.iter_mut() {
            flow.earlier += &std::mem::take(&mut flow.interval);
        }
        for latencies in &mut self.results.latencies {
            latencies.interval.drain_into(&mut latencies.earlier);
        }
        self.ledger.close_interval();
        self.host.close_interval();
        self.results.hot.close_interval();
    }

    fn snapshot(&self, span: Span, at: Moment, elapsed: u64) -> Snapshot {
        let (results, totals, total) = (&self.results, &self.capture.totals, self.ledger.overall.total());
        let mut findings: Vec<_> =
            results.findings.all().filter(|finding| finding.active || span == Span::Run).cloned().collect();
        findings.sort_by_key(|finding| (finding.severity, finding.id));
        let mut hot_addresses: Vec<_> = results.hot.iter().collect();
        hot_addresses
            .sort_by_key(|hot| (Reverse((hot.interval_count, hot.count)), hot.responder, hot.remote_address));
        let mut connections = self.flow_rows(span, true);
        if span == Span::Run {
            connections.extend(
                self.flows
                    .closed
                    .iter()
                    .filter(|row| super::QpFilter::selects(&results.qps, &row.ends))
                    .cloned(),
            );
        }
        Snapshot {
            at,
            elapsed,
            rdma_frames: total.counters[Counter::PACKETS],
            overall: if span == Span::Run { total } else { self.ledger.overall.interval.clone() },
            latencies: results.latencies.each_ref().map(|latencies| match span {
                Span::Interval => latencies.interval.percentiles(),
                Span::Run => latencies.earlier.percentiles(),
            }),
            peers: self.peer_rows(span),
            connections: sorted(connections),
            unpaired: self.flow_rows(span, false),
            hot_addresses: hot_addresses.into_iter().take(HOT_ADDRESS_ROWS).cloned().collect(),
            findings,
            host: self.host.snapshot(span, &results.qps),
            capture: self.capture,
            rejects: results.rejects + totals.lost_rejects,
            management: self.management.summary(),
            overflow: Overflow {
                flows: totals.untracked + self.flows.turned_away,
                peers: self.ledger.turned_away,
                pending_operations: results.pending_dropped,
                closed_connections: self.flows.closed_dropped,
                hot_addresses: results.hot.evicted,
                findings: results.findings.turned_away(),
            },
        }
    }

    fn peer_rows(&self, span: Span) -> Vec<Row> {
        let peers = &self.ledger.peers;
        let pairs = peers.iter().filter_map(|(&hosts, account)| {
            let back = peers.get(&hosts.reversed()).filter(|_| hosts != hosts.reversed());
            let accounts = [Some(account), back];
            let rank = rank(accounts.into_iter().flatten().map(|account| &account.interval));
            (back.is_none() || hosts < hosts.reversed()).then_some((rank, (hosts, accounts)))
        });
        list(pairs.collect(), span, |(hosts, accounts)| Row::peer(hosts, accounts, span))
    }

    fn flow_rows(&self, span: Span, paired: bool) -> Vec<Row> {
        let listed = self.flows.connections().filter(|(flow, partner)| {
            partner.is_some() == paired
                && !flow.refused
                && (flow.key.is_iwarp() || flow.key.id > GENERAL_SERVICES_QP)
                && self.flows.is_selected(flow, &self.results.qps)
        });
        let ranked = listed.map(|both| {
            (rank([Some(both.0), both.1].into_iter().flatten().map(|flow| &flow.interval)), both)
        });
        list(ranked.collect(), span, |(flow, partner)| Row::connection(&self.flows, flow, partner, span))
    }
}

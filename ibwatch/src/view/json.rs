//! One JSON object a line. `docs/json.md` describes the keys, which scripts rely on.

use std::{collections::BTreeMap, io};

use ibwatch_common::{
    layout::{Counter, Protocol},
    wire::{Operation, transport::Nak},
};
use serde::{Serialize, Serializer};

use super::{
    View,
    stdout::{Priority, Stdout},
};
use crate::{
    analysis::{
        End, Event, EventType, Hex, HotAddress, Moment, Overflow, Percentiles, Row, Snapshot, Tally, Vantage,
        findings::Finding,
        host::{PortFigures, QueuePair},
        management::ManagementSummary,
    },
    units::per_second,
};

const SCHEMA: u32 = 1;
/// How many peers, connections and addresses an interval lists.
const INTERVAL_ROWS: usize = 100;

pub struct Json {
    stdout: Stdout,
    vantages: Vec<Vantage>,
    /// The frame count at the last interval.
    frames: u64,
    /// A capture's idle intervals are left out.
    reports_idle: bool,
}

/// Writes `body`'s keys after `type` and `time`, as one line.
pub fn write_line(
    out: &mut Vec<u8>,
    kind: impl Serialize,
    at: Moment,
    body: impl Serialize,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line<K, B> {
        r#type: K,
        #[serde(serialize_with = "rfc3339")]
        time: Moment,
        #[serde(flatten)]
        body: B,
    }
    serde_json::to_writer(&mut *out, &Line { r#type: kind, time: at, body })?;
    out.push(b'\n');
    Ok(())
}

fn rfc3339<S: Serializer>(at: &Moment, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_nanos(at.time_of_day()))
}

impl Json {
    pub fn new(stdout: Stdout, vantages: &[Vantage], reports_idle: bool) -> Self {
        Self { stdout, vantages: vantages.to_vec(), frames: 0, reports_idle }
    }
}

impl View for Json {
    fn event(&mut self, event: &Event) {
        let kind = event.what.event_type();
        let priority = if kind == EventType::Atomic { Priority::Bulk } else { Priority::Notable };
        self.stdout.entry(priority, |out| write_line(out, kind, event.at, &event.what));
    }

    fn interval(&mut self, snapshot: &Snapshot) {
        let total = snapshot.capture.totals.frames;
        let frames = total - std::mem::replace(&mut self.frames, total);
        if frames != 0 || self.reports_idle {
            let interval = Interval {
                duration_ns: snapshot.elapsed,
                frames,
                rdma_frames: snapshot.overall.counters[Counter::PACKETS],
                lost_events: snapshot.capture.lost_events(),
                sampled: snapshot.capture.sampling,
                traffic: Traffic::new(snapshot, false),
            };
            self.stdout.entry(Priority::Bulk, |out| write_line(out, "interval", snapshot.at, interval));
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }

    fn dropped(&self) -> u64 {
        self.stdout.dropped
    }

    fn stop_dropping(&mut self) {
        self.stdout.stop_dropping();
    }

    fn summary(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let (capture, totals) = (&snapshot.capture, &snapshot.capture.totals);
        let summary = Summary {
            schema: SCHEMA,
            sources: &self.vantages,
            duration_ns: snapshot.elapsed,
            frames: totals.frames,
            rdma_frames: snapshot.rdma_frames,
            malformed_frames: totals.malformed,
            cut_frames: totals.cut,
            duplicate_frames: snapshot.overall.counters[Counter::COPIES],
            unknown_opcode_frames: totals.unknown_opcodes,
            unframed_segments: totals.unframed,
            pause_frames: totals.pause_frames,
            other_gre: (totals.other_gre != 0)
                .then_some(OtherGre { frames: totals.other_gre, protocol: Hex(totals.other_gre_type) }),
            lost_events: capture.lost_events(),
            lost_events_by_ring: capture.lost().collect(),
            sampled: capture.sampled,
            rejects: snapshot.rejects,
            reject_frames: totals.reject_frames,
            traffic: Traffic::new(snapshot, true),
            queue_pairs: &snapshot.host.queue_pairs,
            management: &snapshot.management,
            turned_away: TurnedAway {
                overflow: snapshot.overflow,
                management: &snapshot.management.turned_away,
                host: &snapshot.host.turned_away,
            },
            findings: &snapshot.findings,
        };
        self.stdout.entry(Priority::Notable, |out| write_line(out, "summary", snapshot.at, summary));
        self.stdout.close()
    }
}

#[derive(Serialize)]
struct Interval<'a> {
    duration_ns: u64,
    frames: u64,
    rdma_frames: u64,
    lost_events: u64,
    sampled: bool,
    #[serde(flatten)]
    traffic: Traffic<'a>,
}

#[derive(Serialize)]
struct Summary<'a> {
    schema: u32,
    sources: &'a [Vantage],
    duration_ns: u64,
    frames: u64,
    rdma_frames: u64,
    malformed_frames: u64,
    cut_frames: u64,
    duplicate_frames: u64,
    unknown_opcode_frames: u64,
    unframed_segments: u64,
    pause_frames: u64,
    other_gre: Option<OtherGre>,
    lost_events: u64,
    lost_events_by_ring: BTreeMap<&'static str, u64>,
    sampled: bool,
    rejects: u64,
    reject_frames: u64,
    #[serde(flatten)]
    traffic: Traffic<'a>,
    queue_pairs: &'a [QueuePair],
    #[serde(flatten)]
    management: &'a ManagementSummary,
    turned_away: TurnedAway<'a>,
    findings: &'a [Finding],
}

#[derive(Serialize)]
struct TurnedAway<'a> {
    #[serde(flatten)]
    overflow: Overflow,
    #[serde(flatten)]
    management: &'a BTreeMap<&'static str, u64>,
    #[serde(flatten)]
    host: &'a BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
struct OtherGre {
    frames: u64,
    protocol: Hex,
}

/// What intervals and the summary have in common.
#[derive(Serialize)]
struct Traffic<'a> {
    #[serde(flatten)]
    overall: Figures,
    peers: Rows<'a>,
    connections: Rows<'a>,
    unpaired_flows: Rows<'a>,
    hot_addresses: Vec<Hot>,
    ports: &'a [PortFigures],
}

impl<'a> Traffic<'a> {
    fn new(snapshot: &'a Snapshot, is_summary: bool) -> Self {
        let elapsed = snapshot.elapsed;
        let rows = |all| Rows { all, elapsed, is_summary };
        let uses = |hot: &HotAddress| if is_summary { hot.count } else { hot.interval_count };
        let hot_addresses = snapshot.hot_addresses.iter().filter(|hot| uses(hot) != 0);
        Self {
            overall: Figures::new(&snapshot.overall, elapsed, |operation| {
                snapshot.latencies[operation as usize]
            }),
            peers: rows(&snapshot.peers),
            connections: rows(&snapshot.connections),
            unpaired_flows: rows(&snapshot.unpaired),
            hot_addresses: hot_addresses.map(|hot| Hot::new(hot, per_second(uses(hot), elapsed))).collect(),
            ports: &snapshot.host.ports,
        }
    }
}

#[derive(Serialize)]
struct Figures {
    packets: u64,
    bytes: u64,
    packets_per_second: f64,
    bytes_per_second: f64,
    operations: BTreeMap<&'static str, OperationFigures>,
    cmp_swap_failed: u64,
    retransmitted_frames: u64,
    ecn_marked: u64,
    cnps: u64,
    naks: BTreeMap<&'static str, u64>,
    stall_ns: u64,
}

#[derive(Serialize)]
struct OperationFigures {
    count: u64,
    bytes: u64,
    per_second: f64,
    latency_ns: Option<Percentiles>,
}

impl Figures {
    fn new(tally: &Tally, elapsed: u64, latency: impl Fn(Operation) -> Option<Percentiles>) -> Self {
        let counters = &tally.counters;
        let operation = |operation: Operation| {
            let (count, bytes) =
                (counters[Counter::operations(operation)], counters.operation_bytes(operation));
            let figures = OperationFigures {
                count,
                bytes,
                per_second: per_second(count, elapsed),
                latency_ns: latency(operation),
            };
            (count + bytes != 0 || figures.latency_ns.is_some()).then_some((operation.name(), figures))
        };
        Self {
            packets: counters[Counter::PACKETS],
            bytes: counters[Counter::BYTES],
            packets_per_second: per_second(counters[Counter::PACKETS], elapsed),
            bytes_per_second: per_second(counters[Counter::BYTES], elapsed),
            operations: Operation::ALL.into_iter().filter_map(operation).collect(),
            cmp_swap_failed: tally.cmp_swap_failed,
            retransmitted_frames: counters[Counter::RETRANSMITTED],
            ecn_marked: counters.ecn_marked(),
            cnps: counters[Counter::CNPS],
            naks: Nak::ALL.into_iter().map(|nak| (nak.name(), counters[Counter::naks(nak)])).collect(),
            stall_ns: tally.stall_ns(),
        }
    }
}

/// Serialised a row at a time, since a summary may have very many.
struct Rows<'a> {
    all: &'a [Row],
    elapsed: u64,
    is_summary: bool,
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let listed =
            self.all.iter().filter(|row| self.is_summary || !row.directions.iter().all(Tally::is_empty));
        let limit = if self.is_summary { usize::MAX } else { INTERVAL_ROWS };
        serializer.collect_seq(listed.take(limit).map(|row| RowFigures::new(row, self.elapsed)))
    }
}

#[derive(Serialize)]
struct RowFigures {
    ends: [End; 2],
    protocol: Option<&'static str>,
    #[serde(flatten)]
    figures: Figures,
    sent_packets: [u64; 2],
    sent_bytes: [u64; 2],
    #[serde(flatten)]
    details: Option<Details>,
}

#[derive(Serialize)]
struct Details {
    path_mtu: Option<u16>,
    dscp: [Option<u8>; 2],
    deepest_pipeline: Option<u16>,
    closed: bool,
}

impl RowFigures {
    fn new(row: &Row, elapsed: u64) -> Self {
        let sum = row.sum();
        let sent = |counter| row.directions.each_ref().map(|direction| direction.counters[counter]);
        Self {
            ends: row.ends,
            protocol: row.protocol.map(Protocol::name),
            figures: Figures::new(&sum, elapsed, |operation| sum.latency(operation)?.percentiles()),
            sent_packets: sent(Counter::PACKETS),
            sent_bytes: sent(Counter::BYTES),
            details: (!row.is_peer()).then(|| Details {
                path_mtu: row.path_mtu,
                dscp: row.dscp,
                deepest_pipeline: Some(row.deepest_pipeline).filter(|&depth| depth != 0),
                closed: row.closed,
            }),
        }
    }
}

#[derive(Serialize)]
struct Hot {
    responder: String,
    remote_address: Hex,
    count: u64,
    cmp_swaps: u64,
    failed: u64,
    failure_share: Option<f64>,
    requesters: usize,
    per_second: f64,
    latency_ns: Option<Percentiles>,
}

impl Hot {
    fn new(hot: &HotAddress, per_second: f64) -> Self {
        Self {
            responder: hot.responder.to_string(),
            remote_address: Hex(hot.remote_address),
            count: hot.count,
            cmp_swaps: hot.cmp_swaps,
            failed: hot.failed,
            failure_share: (hot.cmp_swaps != 0).then(|| hot.failed as f64 / hot.cmp_swaps as f64),
            requesters: hot.requesters.len(),
            per_second,
            latency_ns: hot.latency.percentiles(),
        }
    }
}

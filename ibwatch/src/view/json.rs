//! One JSON object a line, as [`model::log`](crate::model::log) lays them out.

use std::{io, sync::Arc};

use ibwatch_common::layout::Counter;
use serde::{Serialize, Serializer};

use super::{
    View,
    json_names::write_named,
    stdout::{Priority, Stdout},
    wording::{self, Naming},
};
use crate::{
    model::{
        Event, EventKind, Hex, HotAddress, Moment, Row, Scope, Snapshot, Timestamp, TrafficStats, Vantage,
        finding::Finding,
        host::Instance,
        log::{
            CommandFigures, Figures, HotFigures, Interval, Line, MadFigures, OtherGre, Progress, RowFigures,
            SCHEMA, Summary, Timed, WordedFinding,
        },
        names::Names,
        tick::{RunId, Tick},
        time::SECOND,
    },
    units::per_second,
};

/// How many peers, connections, unpaired flows and QPs an interval lists.
const INTERVAL_ROWS: usize = 100;

pub struct Json {
    stdout: Stdout,
    vantages: Vec<Vantage>,
    names: Arc<Names>,
    /// The frame count at the last interval.
    frames: u64,
    /// A capture's idle intervals are left out.
    reports_idle: bool,
    run: RunId,
    instance: Option<Instance>,
    /// What a line has last said of it, and when.
    introduced: Option<(Instance, Timestamp)>,
}

/// Writes `body`'s keys after `type` and `time`, as one line of `decode`.
pub fn write_line(
    out: &mut Vec<u8>,
    names: &Names,
    kind: &str,
    at: Moment,
    body: impl Serialize,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Typed<'a, B> {
        r#type: &'a str,
        time: Timestamp,
        #[serde(flatten)]
        body: B,
    }
    write(out, names, &Typed { r#type: kind, time: at.timestamp(), body })
}

pub fn write(out: &mut Vec<u8>, names: &Names, line: &impl Serialize) -> io::Result<()> {
    write_named(&mut *out, names, line)?;
    out.push(b'\n');
    Ok(())
}

pub fn event_line(Event { at, kind }: Event, run: RunId, names: &Names) -> Line {
    let time = at.timestamp();
    match kind {
        EventKind::Atomic(body) => Line::Atomic(Timed { time, run, body }),
        EventKind::Reject(body) => Line::Reject(Timed { time, run, body }),
        EventKind::Connection(body) => Line::Connection(Timed { time, run, body }),
        EventKind::Nak(body) => Line::Nak(Timed { time, run, body }),
        EventKind::Terminate(body) => Line::Terminate(Timed { time, run, body }),
        EventKind::Rmpp(body) => Line::Rmpp(Timed { time, run, body }),
        EventKind::CompletionError(body) => Line::CompletionError(Timed { time, run, body }),
        EventKind::QpError(body) => Line::QpError(Timed { time, run, body }),
        EventKind::Owner(body) => Line::Owner(Timed { time, run, body }),
        EventKind::CommandError(body) => Line::CommandError(Timed { time, run, body }),
        EventKind::Reset(body) => Line::Reset(Timed { time, run, body }),
        EventKind::Finding(finding) => Line::Finding(boxed(time, run, worded(*finding, names))),
    }
}

fn boxed<T>(time: Timestamp, run: RunId, body: T) -> Timed<Box<T>> {
    Timed { time, run, body: Box::new(body) }
}

pub fn worded(finding: Finding, names: &Names) -> WordedFinding {
    let wording::Words { message, hint } = wording::finding(&finding, Naming::new(names));
    WordedFinding { finding, message, hint }
}

impl Json {
    pub fn new(
        stdout: Stdout,
        vantages: &[Vantage],
        names: &Arc<Names>,
        reports_idle: bool,
        instance: Option<Instance>,
    ) -> Self {
        Self {
            stdout,
            vantages: vantages.to_vec(),
            names: names.clone(),
            frames: 0,
            reports_idle,
            run: RunId::default(),
            instance,
            introduced: None,
        }
    }

    /// Repeated, since a log may lose its start to rotation and its summary to a crash.
    fn introduction(&mut self, snapshot: &Snapshot) -> Option<Instance> {
        let instance = self.instance.as_ref()?.with_ports(&snapshot.host.ports);
        let is_known =
            |(known, at): &(_, Timestamp)| *known == instance && snapshot.at.0.abs_diff(at.0) < 60 * SECOND;
        (!self.introduced.as_ref().is_some_and(is_known))
            .then(|| self.introduced.insert((instance, snapshot.at)).0.clone())
    }
}

impl View for Json {
    fn event(&mut self, event: Event) {
        self.stdout.entry(Priority::of(&event), |out| {
            write(out, &self.names, &event_line(event, self.run, &self.names))
        });
    }

    fn identify(&mut self, run: RunId) {
        self.run = run;
    }

    fn tick(&mut self, tick: &Tick) {
        let (states, traffic): (Vec<_>, Vec<_>) = tick.parts().partition(Tick::has_states);
        // Traffic is left out whole or not at all. It is no event, and the gap in the ticks' numbers counts it.
        let traffic = traffic.into_iter().filter(|_| !self.stdout.is_congested());
        for part in traffic.chain(states).collect::<Vec<_>>() {
            let line = <Line>::Tick(part.into());
            self.stdout.entry(Priority::Notable, |out| write(out, &Names::default(), &line));
        }
    }

    fn interval_scope(&self) -> Option<Scope> {
        Some(Scope::Changes)
    }

    fn interval(&mut self, snapshot: &Snapshot) {
        let total = snapshot.source.totals.frames;
        let frames = total - std::mem::replace(&mut self.frames, total);
        if frames != 0 || self.reports_idle {
            let (sampled, instance) = (snapshot.source.sampling, self.introduction(snapshot));
            let interval = Interval { frames, sampled, instance, ..traffic(snapshot, false) };
            self.stdout.entry(Priority::Bulk, |out| {
                write(out, &self.names, &Line::Interval(boxed(snapshot.at, self.run, interval)))
            });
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
        let (totals, management) = (&snapshot.source.totals, &snapshot.management);
        let extent = snapshot.source.extent;
        let summary = Summary {
            schema: SCHEMA,
            interrupted: extent.is_interrupted,
            progress: extent
                .total_bytes
                .filter(|_| extent.is_interrupted)
                .map(|total_bytes| Progress { read_bytes: extent.read_bytes, total_bytes }),
            sources: self.vantages.clone(),
            whole: Interval {
                instance: self.instance.as_ref().map(|instance| instance.with_ports(&snapshot.host.ports)),
                ..traffic(snapshot, true)
            },
            malformed_frames: totals.malformed,
            cut_frames: totals.cut,
            duplicate_frames: snapshot.overall.counters[Counter::COPIES],
            unknown_opcode_frames: totals.unknown_opcodes,
            unframed_segments: totals.unframed,
            contended_frames: (totals.contended != 0).then_some(totals.contended),
            pause_frames: totals.pause_frames,
            other_gre: (totals.other_gre != 0)
                .then_some(OtherGre { frames: totals.other_gre, protocol: Hex(totals.other_gre_type) }),
            lost_events_by_ring: snapshot.source.lost().map(|(ring, lost)| (ring.into(), lost)).collect(),
            rejects: snapshot.rejects,
            reject_frames: totals.reject_frames,
            mads: management.mads.iter().map(MadFigures::from).collect(),
            cm_messages: management.cm_messages.clone(),
            connection_events: management.connections.events.clone(),
            setup_latency_ns: management.connections.setup_latency.percentiles(),
            rmpp_transfers: management.rmpp_transfers.clone(),
            hosts: snapshot.hosts.clone(),
            machines: snapshot.machines.clone(),
            jobs: snapshot.jobs.clone(),
            controllers: snapshot.storage.controllers.clone(),
            sflow: snapshot.source.sflow,
            turned_away: snapshot.overflow.clone(),
            findings: snapshot.findings.iter().cloned().map(|finding| worded(finding, &self.names)).collect(),
        };
        self.stdout.entry(Priority::Notable, |out| {
            write(out, &self.names, &Line::Summary(boxed(snapshot.at, self.run, summary)))
        });
        self.stdout.close()
    }
}

fn traffic(snapshot: &Snapshot, is_summary: bool) -> Interval<Rows<'_>> {
    let (elapsed, limit) = (snapshot.elapsed, if is_summary { usize::MAX } else { INTERVAL_ROWS });
    let rows = |all| Rows { all, elapsed, is_summary };
    let uses = |hot: &HotAddress| if is_summary { hot.count } else { hot.interval_count };
    let hot_addresses = snapshot.hot_addresses.iter().filter(|hot| uses(hot) != 0);
    Interval {
        duration_ns: elapsed,
        frames: snapshot.source.totals.frames,
        rdma_frames: snapshot.overall.counters[Counter::PACKETS],
        lost_events: snapshot.source.lost_events(),
        sampled: snapshot.source.sampled,
        estimated: snapshot.switches.uncertainty.is_some(),
        uncertainty: snapshot.switches.uncertainty,
        instance: None,
        overall: Figures::new(&snapshot.overall, elapsed, |operation| snapshot.latencies[operation as usize]),
        peers: rows(&snapshot.peers),
        connections: rows(&snapshot.connections),
        unpaired_flows: rows(&snapshot.unpaired),
        hot_addresses: hot_addresses
            .map(|hot| HotFigures::new(hot, per_second(uses(hot), elapsed)))
            .collect(),
        ports: snapshot.host.ports.clone(),
        queue_pairs: snapshot.host.queue_pairs.iter().take(limit).cloned().collect(),
        host_peers: snapshot.host.peers.clone(),
        processes: snapshot.host.processes.clone(),
        commands: snapshot
            .storage
            .commands
            .iter()
            .take(limit)
            .map(|row| CommandFigures::new(row, elapsed))
            .collect(),
        switch_ports: snapshot.switches.ports.iter().take(limit).cloned().collect(),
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
        let listed = self
            .all
            .iter()
            .filter(|row| self.is_summary || !row.directions.iter().all(TrafficStats::is_empty));
        let limit = if self.is_summary { usize::MAX } else { INTERVAL_ROWS };
        serializer.collect_seq(listed.take(limit).map(|row| RowFigures::new(row, self.elapsed)))
    }
}

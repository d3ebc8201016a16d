//! Operations as spans for Perfetto, in Chrome's trace event format: a process for each host, and a
//! thread for each QP.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    io::{self, Write},
};

use ibwatch_common::{
    layout::Counter,
    wire::{Address, Operation},
};
use serde_json::{Value, json};

use crate::{
    model::{End, Snapshot, TimedOperation, Timestamp, finding::Finding},
    printable::write_json,
    units::count,
    view::wording::{self, Naming},
};

/// The first so many are kept, and of the rest the slowest.
const FIRST_LIMIT: usize = 200_000;
const SLOWEST_LIMIT: usize = 50_000;
/// Spans on one thread may not overlap, so a QP has one for each operation in flight, up to this many.
const LANE_LIMIT: usize = 128;
/// The process of what is about no one host.
const FABRIC: usize = 1;

#[derive(Default)]
pub struct Trace {
    first: Vec<TimedOperation>,
    slowest: BinaryHeap<Reverse<TimedOperation>>,
    left_out: u64,
}

/// A thread, and when its last span ends.
type Lane = (usize, Timestamp);

struct Events<'a> {
    out: &'a mut dyn Write,
    naming: Naming<'a>,
    start: Timestamp,
    processes: BTreeMap<Address, usize>,
    /// For each QP and kind of span, its threads.
    lanes: BTreeMap<([End; 2], &'static str), Vec<Lane>>,
    last_id: usize,
}

impl Trace {
    pub fn add(&mut self, operation: TimedOperation) {
        if self.first.len() < FIRST_LIMIT {
            return self.first.push(operation);
        }
        self.slowest.push(Reverse(operation));
        if self.slowest.len() > SLOWEST_LIMIT {
            self.slowest.pop();
            self.left_out += 1;
        }
    }

    pub fn write(self, out: &mut dyn Write, summary: &Snapshot, naming: Naming<'_>) -> io::Result<()> {
        let Self { first: mut operations, slowest, mut left_out } = self;
        let whole_until = operations.last().filter(|_| left_out != 0).map(TimedOperation::end);
        operations.extend(slowest.into_iter().map(|Reverse(operation)| operation));
        operations.sort_by_key(|operation| operation.start);
        let findings = summary.findings.iter().filter_map(|finding| finding.first_seen);
        let start = findings.chain(operations.first().map(|first| first.start)).min().unwrap_or(summary.at);

        let fabric =
            json!({ "ph": "M", "name": "process_name", "pid": FABRIC, "args": { "name": "Findings" } });
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{fabric}")?;
        let mut events = Events {
            out,
            naming,
            start,
            processes: BTreeMap::new(),
            lanes: BTreeMap::new(),
            last_id: FABRIC,
        };
        for operation in &operations {
            left_out += u64::from(!events.span(operation)?);
        }
        summary.findings.iter().try_for_each(|finding| events.finding(finding, summary.at))?;
        if left_out != 0 {
            let text = format!(
                "the trace leaves out {}; it has the first {FIRST_LIMIT}, the slowest {SLOWEST_LIMIT} of the rest, and {LANE_LIMIT} in flight on a QP; narrow it with --peer, --qp or --duration",
                count(left_out, "operation")
            );
            events.mark(
                "operations are left out",
                whole_until.unwrap_or(start),
                FABRIC,
                &json!({ "message": text }),
            )?;
            log::warn!("{text}");
        }
        let untimed = |operation: Operation| {
            let timed = summary.latencies[operation as usize].map_or(0, |latencies| latencies.samples);
            summary.overall.counters[Counter::operations(operation)].saturating_sub(timed)
        };
        let about = json!({
            "start": start,
            "left_out": left_out,
            "untimed": Operation::ALL.into_iter().map(untimed).sum::<u64>(),
            "sampled": summary.source.sampled,
        });
        writeln!(out, "\n],\"otherData\":{about}}}")
    }
}

impl Events<'_> {
    fn add(&mut self, event: &Value) -> io::Result<()> {
        self.out.write_all(b",\n")?;
        write_json(&mut *self.out, event)
    }

    /// Since the start, because a time of day in microseconds would lose its nanoseconds.
    fn microseconds(&self, at: Timestamp) -> f64 {
        at.age_of(self.start) as f64 / 1000.0
    }

    fn process(&mut self, host: Address) -> io::Result<usize> {
        if let Some(&pid) = self.processes.get(&host) {
            return Ok(pid);
        }
        self.last_id += 1;
        self.processes.insert(host, self.last_id);
        let name = self.naming.full().of(host).to_string();
        self.add(
            &json!({ "ph": "M", "name": "process_name", "pid": self.last_id, "args": { "name": name } }),
        )?;
        Ok(self.last_id)
    }

    /// Returns whether it had room.
    fn span(&mut self, operation: &TimedOperation) -> io::Result<bool> {
        let &TimedOperation { ends: ends @ [requester, responder], layer, name, start, duration_ns } =
            operation;
        let pid = self.process(requester.address)?;
        let lanes = self.lanes.entry((ends, layer)).or_default();
        let tid = if let Some((tid, end)) = lanes.iter_mut().find(|(_, end)| *end <= start) {
            *end = operation.end();
            *tid
        } else if lanes.len() < LANE_LIMIT {
            self.last_id += 1;
            lanes.push((self.last_id, operation.end()));
            let lane = if lanes.len() == 1 { String::new() } else { format!(" ({})", lanes.len()) };
            let name =
                format!("{layer}: {} → {}{lane}", self.naming.of(requester), self.naming.of(responder));
            self.add(&json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": self.last_id, "args": { "name": name } }))?;
            self.last_id
        } else {
            return Ok(false);
        };
        let (ts, dur) = (self.microseconds(start), duration_ns as f64 / 1000.0);
        self.add(
            &json!({ "ph": "X", "name": name, "cat": layer, "pid": pid, "tid": tid, "ts": ts, "dur": dur }),
        )?;
        Ok(true)
    }

    fn finding(&mut self, finding: &Finding, end: Timestamp) -> io::Result<()> {
        let wording::Words { message, hint } = wording::finding(finding, self.naming);
        let host = finding.culprits.first().copied().or(finding.ends.first().map(|end| end.address));
        // A verdict belongs at the top, and what it explains with its host.
        let host = host.filter(|_| finding.explained_by.is_some());
        let pid = host.map_or(Ok(FABRIC), |host| self.process(host))?;
        let details = json!({ "severity": finding.severity, "message": message, "hint": hint, "last_seen": finding.last_seen });
        self.mark(finding.kind().into(), finding.first_seen.unwrap_or(end), pid, &details)
    }

    fn mark(&mut self, name: &str, at: Timestamp, pid: usize, details: &Value) -> io::Result<()> {
        let ts = self.microseconds(at);
        self.add(&json!({ "ph": "i", "s": "p", "name": name, "cat": "finding", "pid": pid, "tid": pid, "ts": ts, "args": details }))
    }
}

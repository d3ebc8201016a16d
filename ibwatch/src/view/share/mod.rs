//! What `--share` serves at `/summary`: the latest ticks, and what stands.

mod allowed;

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use allowed::allowed;
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::{
    model::{
        Snapshot, Timestamp,
        finding::Finding,
        host::{Instance, ProcessActivity},
        log::{Line, SCHEMA},
        tick::{RunId, Tick},
    },
    printable::write_json,
};

/// In bytes. A quiet tick takes none, so what led up to a hang stays however long that lasts.
const TRAFFIC_LIMIT: usize = 2 << 20;
const STATES_LIMIT: usize = 1 << 20;
/// For each of what stands and the findings.
const PRESENT_LIMIT: usize = 1 << 20;
const PROCESS_LIMIT: usize = 128;

/// The lines of the latest ticks that fit. A tick is kept whole or not at all.
#[derive(Default)]
struct Ticks {
    kept: VecDeque<Arc<[Box<RawValue>]>>,
    bytes: usize,
}

impl Ticks {
    fn push(&mut self, parts: Vec<Tick>, limit: usize) {
        let size = |lines: &[Box<RawValue>]| lines.iter().map(|line| line.get().len() + 1).sum::<usize>();
        let lines: Arc<[_]> = parts.into_iter().filter_map(line).collect();
        self.bytes += size(&lines);
        self.kept.extend((!lines.is_empty()).then_some(lines));
        while self.bytes > limit
            && let Some(oldest) = self.kept.pop_front()
        {
            self.bytes -= size(&oldest);
        }
    }
}

fn line(mut part: Tick) -> Option<Box<RawValue>> {
    let reports: Vec<_> = part.reports.drain(..).filter_map(|report| allowed(&report)).collect();
    let line = <Line>::Tick(part.into());
    if reports.is_empty() {
        return serde_json::value::to_raw_value(&line).ok();
    }
    let mut keys = serde_json::to_value(line).ok()?;
    keys["reports"] = reports.into();
    serde_json::value::to_raw_value(&keys).ok()
}

#[derive(Default)]
pub struct Share {
    traffic: Ticks,
    states: Ticks,
    number: u64,
    /// The latest that had ranks. They may have ended long before anyone asks.
    processes: Arc<[ProcessActivity]>,
}

impl Share {
    pub fn add(&mut self, tick: &Tick) {
        if std::mem::replace(&mut self.number, tick.place.number) != tick.place.number {
            let (states, traffic) = tick.parts().partition(Tick::has_states);
            self.traffic.push(traffic, TRAFFIC_LIMIT);
            self.states.push(states, STATES_LIMIT);
        }
    }

    pub fn summary(&mut self, standing: Tick, status: &Snapshot) -> Summary {
        let mut ranks =
            status.host.processes.iter().filter(|process| process.owner.placement.rank.is_some()).peekable();
        if ranks.peek().is_some() {
            self.processes = ranks.take(PROCESS_LIMIT).cloned().collect();
        }
        Summary {
            instance: standing.instance.as_ref().map(|instance| instance.with_ports(&status.host.ports)),
            standing,
            history: self.traffic.kept.iter().chain(&self.states.kept).cloned().collect(),
            processes: self.processes.clone(),
            findings: status.findings.clone(),
            text: OnceLock::new(),
        }
    }
}

/// It becomes text only if it is asked for, on the server's thread, and once for all who ask.
#[derive(Default)]
pub struct Summary {
    standing: Tick,
    instance: Option<Instance>,
    history: Vec<Arc<[Box<RawValue>]>>,
    processes: Arc<[ProcessActivity]>,
    findings: Vec<Finding>,
    text: OnceLock<String>,
}

impl Summary {
    pub fn text(&self) -> &str {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "summary")]
        struct Keys<'a> {
            time: Timestamp,
            run: RunId,
            schema: u32,
            instance: Option<&'a Instance>,
            processes: &'a [ProcessActivity],
            findings: Vec<Value>,
            history: Vec<&'a RawValue>,
        }
        self.text.get_or_init(|| {
            let standing = fitting(self.standing.parts().filter_map(line));
            let keys = Keys {
                time: self.standing.time,
                run: self.standing.run,
                schema: SCHEMA,
                instance: self.instance.as_ref(),
                processes: &self.processes,
                findings: fitting(self.findings.iter().filter_map(allowed)),
                history: self
                    .history
                    .iter()
                    .flat_map(|lines| &**lines)
                    .chain(&standing)
                    .map(|line| &**line)
                    .collect(),
            };
            let mut text = Vec::new();
            write_json(&mut text, &keys).ok().and_then(|()| String::from_utf8(text).ok()).unwrap_or_default()
                + "\n"
        })
    }
}

fn fitting<T: ToString>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut bytes = 0;
    let fits = |one: &T| {
        bytes += one.to_string().len() + 1;
        bytes <= PRESENT_LIMIT
    };
    all.take_while(fits).collect()
}

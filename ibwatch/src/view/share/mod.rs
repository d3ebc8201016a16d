//! What `--share` serves at `/summary`: the latest lines of a log, cut down to what `explain` reads.

mod redaction;

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::model::{
    Event, EventKind, Snapshot, Timestamp,
    fabric::Digest,
    finding::Finding,
    log::{Instance, SCHEMA, Timed},
};

/// In bytes. A quiet tick takes none, so what led up to a hang stays however long that lasts.
const TICKS_LIMIT: usize = 2 << 20;
const EVENTS_LIMIT: usize = 1 << 20;
const FINDINGS_LIMIT: usize = 768 << 10;

/// The latest lines that fit.
#[derive(Clone, Default)]
struct Lines {
    kept: VecDeque<Arc<RawValue>>,
    bytes: usize,
}

impl Lines {
    fn push(&mut self, r#type: &str, time: Timestamp, body: impl Serialize, limit: usize) {
        #[derive(Serialize)]
        struct Line<'a, B> {
            r#type: &'a str,
            #[serde(flatten)]
            timed: Timed<B>,
        }
        let Ok(line) = serde_json::value::to_raw_value(&Line { r#type, timed: Timed { time, body } }) else {
            return;
        };
        self.bytes += line.get().len() + 1;
        self.kept.push_back(line.into());
        while self.bytes > limit
            && let Some(oldest) = self.kept.pop_front()
        {
            self.bytes -= oldest.get().len() + 1;
        }
    }
}

#[derive(Default)]
pub struct Share {
    instance: Option<Instance>,
    ticks: Lines,
    events: Lines,
}

#[derive(Serialize)]
struct Tick<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    digests: &'a [Digest],
}

impl Share {
    pub fn new(instance: Option<Instance>) -> Self {
        Self { instance, ..Self::default() }
    }

    pub fn event(&mut self, Event { at, kind }: &Event) {
        if let EventKind::Finding(finding) = kind
            && let Some(finding) = redaction::finding(finding)
        {
            self.events.push("finding", at.timestamp(), finding, EVENTS_LIMIT);
        }
    }

    /// Call it after each tick, with the status and what the tick has added.
    pub fn tick(&mut self, status: &Snapshot, digests: &[Digest]) -> Summary {
        if digests.iter().any(|digest| digest.rows() != 0) {
            self.ticks.push("interval", status.at, Tick { digests }, TICKS_LIMIT);
        }
        Summary {
            time: status.at,
            instance: self.instance.as_ref().map(|instance| instance.with_ports(&status.host.ports)),
            history: self.ticks.kept.iter().chain(&self.events.kept).cloned().collect(),
            findings: status.findings.clone(),
            text: OnceLock::new(),
        }
    }
}

/// It becomes text only if it is asked for, on the server's thread, and once for all who ask.
#[derive(Default)]
pub struct Summary {
    time: Timestamp,
    instance: Option<Instance>,
    history: Vec<Arc<RawValue>>,
    findings: Vec<Finding>,
    text: OnceLock<String>,
}

impl Summary {
    pub fn text(&self) -> &str {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "summary")]
        struct Keys<'a> {
            time: Timestamp,
            schema: u32,
            instance: Option<&'a Instance>,
            findings: Vec<Value>,
            history: Vec<&'a RawValue>,
        }
        self.text.get_or_init(|| {
            let mut bytes = 0;
            let findings = self.findings.iter().filter_map(redaction::finding).take_while(|finding| {
                bytes += finding.to_string().len() + 1;
                bytes <= FINDINGS_LIMIT
            });
            let keys = Keys {
                time: self.time,
                schema: SCHEMA,
                instance: self.instance.as_ref(),
                findings: findings.collect(),
                history: self.history.iter().map(|line| &**line).collect(),
            };
            serde_json::to_string(&keys).unwrap_or_default() + "\n"
        })
    }
}

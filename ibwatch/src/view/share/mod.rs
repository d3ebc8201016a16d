//! What `--share` serves at `/summary`: the latest lines of a log, cut down to what `explain` reads.

mod redaction;

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use ibwatch_common::wire::Address;
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::{
    model::{
        Event, EventKind, Snapshot, Timestamp,
        fabric::Digest,
        finding::Finding,
        host::{PeerActivity, ProcessActivity},
        log::{Instance, SCHEMA, Timed},
    },
    printable::write_json,
};

/// In bytes. A quiet tick takes none, so what led up to a hang stays however long that lasts.
const TICKS_LIMIT: usize = 2 << 20;
const EVENTS_LIMIT: usize = 1 << 20;
const FINDINGS_LIMIT: usize = 768 << 10;
const PROCESS_LIMIT: usize = 128;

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
    /// Those of this host's peers at the last tick. Only what has moved since is told again.
    counts: foldhash::HashSet<Counts>,
    /// The latest that had ranks. They may have ended long before anyone asks.
    processes: Arc<[ProcessActivity]>,
}

type Counts = (Option<Address>, Address, [Option<u64>; 2]);

fn counts(peer: &PeerActivity) -> Counts {
    (peer.address, peer.peer, [peer.activity.sent_packets, peer.activity.received_packets])
}

#[derive(Serialize)]
struct Tick<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    digests: &'a [Digest],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    host_peers: Vec<&'a PeerActivity>,
}

impl Share {
    pub fn new(instance: Option<Instance>) -> Self {
        Self { instance, ..Self::default() }
    }

    pub fn event(&mut self, Event { at, kind }: &Event) {
        match kind {
            EventKind::Finding(finding) if let Some(finding) = redaction::finding(finding) => {
                self.events.push("finding", at.timestamp(), finding, EVENTS_LIMIT);
            }
            EventKind::Owner(change) => self.events.push("owner", at.timestamp(), change, EVENTS_LIMIT),
            _ => {}
        }
    }

    /// Call it after each tick.
    pub fn tick(&mut self, status: &Snapshot) -> Summary {
        let (host, digests) = (&status.host, &status.digests[..]);
        let host_peers = host.peers.iter().filter(|peer| !self.counts.contains(&counts(peer))).collect();
        let tick = Tick { digests, host_peers };
        if !tick.host_peers.is_empty() || digests.iter().any(|digest| digest.rows() != 0) {
            self.ticks.push("interval", status.at, tick, TICKS_LIMIT);
        }
        self.counts = host.peers.iter().map(counts).collect();
        let mut ranks =
            host.processes.iter().filter(|process| process.owner.placement.rank.is_some()).peekable();
        if ranks.peek().is_some() {
            self.processes = ranks.take(PROCESS_LIMIT).cloned().collect();
        }
        Summary {
            time: status.at,
            instance: self.instance.as_ref().map(|instance| instance.with_ports(&status.host.ports)),
            history: self.ticks.kept.iter().chain(&self.events.kept).cloned().collect(),
            processes: self.processes.clone(),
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
            schema: u32,
            instance: Option<&'a Instance>,
            processes: &'a [ProcessActivity],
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
                processes: &self.processes,
                findings: findings.collect(),
                history: self.history.iter().map(|line| &**line).collect(),
            };
            let mut text = Vec::new();
            write_json(&mut text, &keys).ok().and_then(|()| String::from_utf8(text).ok()).unwrap_or_default()
                + "\n"
        })
    }
}

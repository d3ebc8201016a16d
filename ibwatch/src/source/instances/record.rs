//! Keeps of a log's lines what the rules across hosts read, within a bound.

use std::{borrow::Cow, collections::VecDeque, hash::BuildHasher, ops::RangeInclusive};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{offloaded, released};
use crate::model::{
    Timestamp,
    fabric::{Digest, History},
    finding::Finding,
    host::{Owner, OwnerChange, PeerActivity},
    log::{Instance, Progress, SourceReport, SourceState},
    names::{name, printable},
    switches::Interface,
};

/// Among all sources: how many rows of digests are kept, and how many lines of findings.
const ROW_LIMIT: usize = 1 << 21;
const FINDING_LIMIT: usize = 1 << 18;
/// For each source, how many changes of owners are kept for the time line.
const OWNER_LIMIT: usize = 32;
/// No finding or change of an owner has more bytes. A finding counts once for each `FINDING_BYTES` of them.
const ENTRY_LIMIT: usize = 256 << 10;
const FINDING_BYTES: usize = 4096;
/// About what a row of a digest takes. Its lists and names count as further rows.
const ROW_BYTES: usize = 256;
/// So many lines of a source are remembered, to know them when they come again.
const REPEAT_LIMIT: usize = 1 << 16;

/// Those of [`Keys`] that a line of over a megabyte can have. Its `peers` are the summary's, which are not read.
pub const KEYS_OF_LONG_LINES: &[&str] = &[
    "type",
    "time",
    "duration_ns",
    "instance",
    "estimated",
    "progress",
    "digests",
    "findings",
    "host_peers",
    "processes",
    "history",
];

/// What each source may keep.
pub struct Quota {
    rows: usize,
    findings: usize,
    window: RangeInclusive<Timestamp>,
}

impl Quota {
    pub fn among(sources: usize, window: RangeInclusive<Timestamp>) -> Self {
        Self { rows: ROW_LIMIT / sources.max(1), findings: FINDING_LIMIT / sources.max(1), window }
    }
}

pub struct Record {
    pub report: SourceReport,
    pub history: History,
}

/// The keys that are read, of all types of line. Unlike `model::log::Line` it skips the others without
/// building them, which is most of the time that reading would take.
#[derive(Deserialize)]
struct Keys<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    time: Timestamp,
    duration_ns: Option<u64>,
    instance: Option<Instance>,
    #[serde(default)]
    estimated: bool,
    progress: Option<Progress>,
    #[serde(default)]
    digests: Vec<Digest>,
    #[serde(borrow)]
    peers: Option<&'a RawValue>,
    #[serde(default, borrow)]
    findings: Vec<&'a RawValue>,
    #[serde(default)]
    host_peers: Vec<PeerActivity>,
    #[serde(default)]
    processes: Vec<Process>,
    /// Of `/summary`: earlier lines.
    #[serde(default, borrow)]
    history: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Process {
    owner: Owner,
}

fn weight(digest: &Digest) -> usize {
    let length = |port: &Interface| port.name.as_ref().map_or(0, String::len);
    let bytes = digest
        .pauses
        .iter()
        .map(|pause| pause.mac.len() + pause.priorities.len())
        .chain(digest.drops.iter().filter_map(|drops| drops.port.as_ref()).map(length))
        .chain(
            digest
                .switch_ports
                .iter()
                .map(|port| length(&port.identity.port) + size_of_val(&port.crossing[..])),
        );
    digest.rows() + bytes.sum::<usize>() / ROW_BYTES
}

/// The latest digests, up to a number of rows.
#[derive(Default)]
struct Digests {
    kept: VecDeque<Digest>,
    rows: usize,
    is_cut: bool,
}

impl Digests {
    fn push(&mut self, mut digest: Digest, quota: &Quota) {
        if digest.rows() == 0 || !quota.window.contains(&digest.time) {
            return;
        }
        // A tick has one row for each direction.
        digest.paths.dedup_by_key(|path| (path.source, path.destination));
        digest.paths.shrink_to_fit();
        digest.hosts.shrink_to_fit();
        self.rows += weight(&digest);
        self.kept.push_back(digest);
        while self.rows > quota.rows
            && let Some(oldest) = self.kept.pop_front()
        {
            (self.rows, self.is_cut) = (self.rows - weight(&oldest), true);
        }
    }
}

pub struct Builder<'a> {
    quota: &'a Quota,
    report: SourceReport,
    notes: Vec<String>,
    digests: Digests,
    /// Made of its intervals, until it has shown a digest of its own.
    substitutes: Option<Digests>,
    host_peers: offloaded::Peers,
    /// Each with its weight, and their sum.
    findings: VecDeque<(Timestamp, Finding, usize)>,
    findings_weight: usize,
    /// The hashes of the lines so far.
    seen: foldhash::HashSet<u64>,
    unknown_findings: u64,
    dropped_findings: u64,
}

impl<'a> Builder<'a> {
    pub fn new(source: &str, quota: &'a Quota) -> Self {
        Self {
            quota,
            report: SourceReport { source: printable(source), ..SourceReport::default() },
            notes: Vec::new(),
            digests: Digests::default(),
            substitutes: Some(Digests::default()),
            host_peers: offloaded::Peers::default(),
            findings: VecDeque::new(),
            findings_weight: 0,
            seen: foldhash::HashSet::default(),
            unknown_findings: 0,
            dropped_findings: 0,
        }
    }

    pub fn add(&mut self, line: &str) -> serde_json::Result<()> {
        let mut keys: Keys<'_> = serde_json::from_str(line)?;
        for earlier in std::mem::take(&mut keys.history) {
            self.take(serde_json::from_str(earlier.get())?, earlier.get())?;
        }
        self.take(keys, line)
    }

    fn take(&mut self, keys: Keys<'_>, line: &str) -> serde_json::Result<()> {
        // Logs that overlap may have been joined.
        if self.seen.len() == REPEAT_LIMIT {
            self.seen.clear();
        }
        if !self.seen.insert(foldhash::quality::FixedState::default().hash_one(line)) {
            return Ok(());
        }
        let (time, window) = (keys.time, &self.quota.window);
        if let Some(instance) = keys.instance {
            // A port that goes down loses its addresses.
            let Instance { host_name, addresses } = instance.with(std::mem::take(&mut self.report.addresses));
            (self.report.host_name, self.report.addresses) = (Some(name(&host_name)), addresses);
        }
        let start = Timestamp(time.0.saturating_sub(keys.duration_ns.unwrap_or(0))).max(*window.start());
        if time >= *window.start() && start <= *window.end() {
            self.report.first_seen = Some(self.report.first_seen.map_or(start, |first| first.min(start)));
            self.report.last_seen = self.report.last_seen.max(Some(time.min(*window.end())));
        }
        self.report.has_samples |= keys.estimated;
        if let Some(Progress { read_bytes, total_bytes }) = keys.progress {
            let share = crate::units::percent(read_bytes, total_bytes);
            self.note(&format!("the run that wrote it was interrupted after about {share} of its captures"));
        }
        for digest in keys.digests {
            self.substitutes = None;
            self.host_peers.note_frames(&digest);
            self.digests.push(digest, self.quota);
        }
        self.digests.push(self.host_peers.digest(time, keys.host_peers), self.quota);
        for process in keys.processes.iter().filter(|_| window.contains(&time)) {
            offloaded::add_rank(&mut self.report, &process.owner);
        }
        match (&*keys.r#type, keys.peers) {
            ("interval", Some(peers)) if let Some(substitutes) = &mut self.substitutes => {
                substitutes.push(released::digest(time, peers)?, self.quota);
            }
            ("owner", _) if line.len() <= ENTRY_LIMIT => self.add_owner(time, serde_json::from_str(line)?),
            ("finding", _) => self.add_finding(time, line),
            ("summary", _) => keys.findings.iter().for_each(|finding| self.add_finding(time, finding.get())),
            _ => {}
        }
        Ok(())
    }

    fn add_owner(&mut self, time: Timestamp, change: OwnerChange) {
        if self.quota.window.contains(&time) {
            self.digests.push(offloaded::facts(time, &change), self.quota);
            offloaded::add_rank(&mut self.report, &change.owner);
            if self.report.owners.len() == OWNER_LIMIT {
                self.report.owners.pop_front();
            }
            self.report.owners.push_back((time, change));
        }
    }

    fn add_finding(&mut self, time: Timestamp, text: &str) {
        let Some(Ok(finding)) = (text.len() <= ENTRY_LIMIT).then(|| serde_json::from_str::<Finding>(text))
        else {
            self.unknown_findings += 1;
            return;
        };
        let window = &self.quota.window;
        if window.contains(&time)
            && (finding.active || finding.last_seen.is_none_or(|last| last >= *window.start()))
        {
            let weight = text.len().div_ceil(FINDING_BYTES);
            self.findings.push_back((time, finding, weight));
            self.findings_weight += weight;
            while self.findings_weight > self.quota.findings
                && let Some((.., oldest)) = self.findings.pop_front()
            {
                self.findings_weight -= oldest;
                self.dropped_findings += 1;
            }
        }
    }

    /// Something of it is missing.
    pub fn note(&mut self, cause: &str) {
        self.notes.push(printable(cause));
    }

    pub fn fail(self, state: SourceState, problem: &str) -> Record {
        let report = SourceReport { state, problem: Some(printable(problem)), ..self.report };
        Record { report, history: History::default() }
    }

    pub fn finish(mut self) -> Record {
        let Some(end) = self.report.last_seen else {
            return self
                .fail(SourceState::Unusable, "it holds nothing between --since and --until; widen them");
        };
        if self.unknown_findings != 0 {
            let findings = crate::units::count(self.unknown_findings, "finding");
            self.note(&format!("{findings} damaged, or of a later release of ibwatch"));
        }
        let substitutes = self.substitutes.take().unwrap_or_default();
        if self.digests.is_cut || substitutes.is_cut || self.dropped_findings != 0 {
            self.note("there is no room for its start, which --until would reach");
        }
        if !self.notes.is_empty() {
            self.report.state = SourceState::Partial;
            self.report.problem = Some(self.notes.join("; ") + "; the rest is used");
        }
        let mut digests = Vec::from(self.digests.kept);
        let mut findings: Vec<_> =
            self.findings.into_iter().map(|(time, finding, _)| (time, finding)).collect();
        digests.extend(substitutes.kept);
        digests.sort_by_key(|digest| digest.time);
        findings.sort_by_key(|&(time, _)| time);
        let addresses = self.report.addresses.clone();
        Record { report: self.report, history: History { digests, findings, addresses, end } }
    }
}

//! Turns the logs and summaries of releases that wrote no ticks into ticks. This file splits their lines by time, and
//! [`playback`] does what needs the lines in order.

mod digest;
mod playback;
mod writers;

use std::{borrow::Cow, collections::hash_map};

use digest::Digest;
use foldhash::HashMap;
pub use playback::Playback;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use writers::Writers;

use super::{
    segment::{RELEASED_GAP, Segment},
    shared::Shared,
};
use crate::model::{
    Duration, End, Fingerprint, Timestamp,
    finding::{Evidence, Finding, Kind},
    host::{Instance, OwnerChange, OwnerChangeKind, PeerActivity, ProcessActivity},
    tick::{OwnerRow, PathRow, Place, Tick},
    time::SECOND,
};

/// What a line holds for one moment. Entries of the same moment are taken in this order.
#[derive(Serialize, Deserialize, strum::EnumDiscriminants)]
enum Entry {
    Traffic(Tick),
    /// Counts since the start.
    Peers(Vec<PeerActivity>),
    Process(ProcessActivity),
    Owner(OwnerRow),
    Raised(Finding),
    Resolved(Finding),
    /// In a summary.
    Listed(Finding),
}

#[derive(Deserialize)]
struct Keys<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    time: Timestamp,
    duration_ns: Option<Duration>,
    instance: Option<Instance>,
    /// Absent in the logs that have no digests.
    estimated: Option<bool>,
    #[serde(default, borrow)]
    digests: Vec<Digest<'a>>,
    #[serde(borrow)]
    peers: Option<&'a RawValue>,
    #[serde(default, borrow)]
    findings: Vec<&'a RawValue>,
    #[serde(default)]
    host_peers: Vec<PeerActivity>,
    #[serde(default)]
    processes: Vec<ProcessActivity>,
}

#[derive(Deserialize)]
struct Peer {
    ends: [End; 2],
    sent_packets: [u64; 2],
    sent_bytes: [u64; 2],
    last_seen: Option<Timestamp>,
}

/// One writer's latest segment.
struct Open {
    segment: Segment,
    /// Of its latest interval.
    latest: Option<Timestamp>,
    /// Its first finding. One of another kind with that ID shows a restart.
    first_finding: Option<(u64, Kind)>,
}

#[derive(Default)]
pub struct Reader {
    writers: Writers,
    open: HashMap<Fingerprint, Open>,
    closed: Vec<Segment>,
    pub unknown_findings: u64,
}

impl Reader {
    /// False if there is no room for it.
    pub fn add(
        &mut self,
        label: Fingerprint,
        line: &str,
        history: &[&RawValue],
        shared: &Shared,
    ) -> serde_json::Result<bool> {
        let (keys, mut entries): (Keys<'_>, _) = (serde_json::from_str(line)?, Vec::new());
        let (time, instance, has_samples) = (keys.time, keys.instance.clone(), keys.estimated == Some(true));
        let (is_summary, span) = (keys.r#type == "summary", keys.duration_ns);
        for earlier in history {
            self.split(serde_json::from_str(earlier.get())?, earlier.get(), &mut entries)?;
        }
        self.split(keys, line, &mut entries)?;
        let own = entries.iter().flat_map(|(_, entry)| match entry {
            Entry::Peers(peers) => peers.iter().filter_map(|peer| peer.address).collect(),
            Entry::Owner(row) => row.change.addresses.clone(),
            _ => Vec::new(),
        });
        let writer = self.writers.of(label, instance.as_ref(), own);
        let start = Timestamp(time.0.saturating_sub(span.unwrap_or_default().nanos()));
        // A summary covers its run, of which the start may have been rotated away.
        let has_start = !is_summary || !self.open.contains_key(&writer);
        let times = entries
            .iter()
            .filter(|(_, entry)| !matches!(entry, Entry::Owner(_) | Entry::Process(_)))
            .map(|&(time, _)| time);
        let first = times.chain(has_start.then_some(start)).min().unwrap_or(time);

        let raised = entries.iter().find_map(|(_, entry)| match entry {
            Entry::Raised(finding) if history.is_empty() => Some((finding.id, finding.kind())),
            _ => None,
        });
        let mut inherited = None;
        if let Some(open) = self.open.get_mut(&writer) {
            let known = open.segment.instance.as_ref();
            let is_another =
                known.zip(instance.as_ref()).is_some_and(|(known, new)| known.host_name != new.host_name);
            let has_restarted = open
                .first_finding
                .as_ref()
                .zip(raised.as_ref())
                .is_some_and(|(one, other)| one.0 == other.0 && one.1 != other.1);
            let goes_back = span.is_some() && open.latest > Some(time);
            // A capture's idle intervals are left out, and an instance's are not.
            let has_gap = known.is_some()
                && !is_summary
                && span.is_some()
                && open.latest.is_some_and(|latest| start.age_of(latest) > RELEASED_GAP.nanos());
            open.segment.has_ended |= has_restarted;
            if is_another || has_restarted || goes_back || has_gap || !history.is_empty() {
                inherited =
                    open.segment.instance.clone().filter(|_| !is_another && !goes_back && history.is_empty());
                self.close(writer);
            }
        }
        let Open { segment, latest, first_finding } = match self.open.entry(writer) {
            hash_map::Entry::Occupied(open) => open.into_mut(),
            hash_map::Entry::Vacant(slot) => {
                let Some(segment) = shared.new_segment(Fingerprint::of(line), place(first.min(time), 0))
                else {
                    return Ok(false);
                };
                let segment = Segment { is_released: true, instance: inherited, ..segment };
                slot.insert(Open { segment, latest: None, first_finding: None })
            }
        };
        (*latest, *first_finding) = (span.map(|_| time).or(*latest), first_finding.take().or(raised));
        (segment.first, segment.last) =
            (segment.first.min(place(first, 0)), segment.last.max(place(time, u32::MAX)));
        segment.has_samples |= has_samples;
        segment.note_instance(instance);
        for (time, entry) in entries {
            note(segment, &entry);
            let (time, order) =
                (time.min(segment.time_of(segment.last)), EntryDiscriminants::from(&entry) as u32);
            shared.keep(segment, place(time, order), serde_json::to_vec(&entry)?);
        }
        if is_summary {
            segment.has_ended = span.is_some();
            self.close(writer);
        }
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    pub fn finish(self) -> impl Iterator<Item = Segment> {
        self.closed.into_iter().chain(self.open.into_values().map(|open| open.segment)).map(|mut segment| {
            segment.close();
            segment
        })
    }

    fn close(&mut self, writer: Fingerprint) {
        self.closed.extend(self.open.remove(&writer).map(|open| open.segment));
    }

    fn split(
        &mut self,
        keys: Keys<'_>,
        line: &str,
        entries: &mut Vec<(Timestamp, Entry)>,
    ) -> serde_json::Result<()> {
        let time = keys.time;
        let traffic = |tick: Tick| (tick.time, Entry::Traffic(Tick { place: place(tick.time, 0), ..tick }));
        if let ("interval", Some(peers), None, []) =
            (&*keys.r#type, keys.peers, keys.estimated, &keys.digests[..])
        {
            let peers: Vec<Peer> = serde_json::from_str(peers.get())?;
            let paths = peers.iter().flat_map(directions).filter(|path| path.packets != 0).collect();
            entries.push(traffic(Tick { time, paths, ..Tick::default() }));
        }
        for digest in keys.digests {
            entries.push(traffic(digest.into_tick()?));
        }
        entries.extend((!keys.host_peers.is_empty()).then_some((time, Entry::Peers(keys.host_peers))));
        // A summary tells of a process long after its last packet, which the line after that has counted.
        let told = |process: &ProcessActivity| {
            process
                .activity
                .last_moved()
                .filter(|_| keys.r#type == "summary")
                .map_or(time, |moved| moved.after(SECOND).min(time))
        };
        entries.extend(keys.processes.into_iter().map(|process| (told(&process), Entry::Process(process))));
        let findings = match &*keys.r#type {
            "owner" => return serde_json::from_str(line).map(|row| entries.push((time, Entry::Owner(row)))),
            "finding" => vec![line],
            _ => keys.findings.iter().map(|finding| finding.get()).collect(),
        };
        for finding in findings {
            match serde_json::from_str(finding) {
                Ok(finding) => entries.extend(of_finding(finding, time, keys.r#type == "summary")),
                Err(_) => self.unknown_findings += 1,
            }
        }
        Ok(())
    }
}

fn place(time: Timestamp, part: u32) -> Place {
    Place { steady_ns: Duration::from_nanos(time.0), number: 0, part }
}

fn directions(peer: &Peer) -> [PathRow; 2] {
    [0, 1].map(|from| PathRow {
        source: peer.ends[from].address,
        destination: peer.ends[1 - from].address,
        packets: peer.sent_packets[from],
        bytes: peer.sent_bytes[from],
        last_packet: peer.last_seen,
        ..PathRow::default()
    })
}

/// None for what the rules find again.
fn of_finding(finding: Finding, time: Timestamp, is_listed: bool) -> Option<(Timestamp, Entry)> {
    use Kind as K;
    let owner = |time, change| Some((time, Entry::Owner(OwnerRow { time, change })));
    match (&finding.evidence, finding.kind()) {
        (Evidence::OwnerStopped(change), _) if !finding.active => {
            owner(time, OwnerChange { change: OwnerChangeKind::Continued, ..change.clone() })
                .filter(|_| !is_listed)
        }
        (Evidence::OwnerKilled(change) | Evidence::OwnerStopped(change), _) => {
            owner(finding.first_seen.unwrap_or(time), change.clone())
        }
        (evidence, K::PauseStorm | K::LinkFlapping | K::LinkErrors) if evidence.port().is_none() => None,
        (
            _,
            K::Partitioned
            | K::HostDown
            | K::ReceiverStuck
            | K::Incast
            | K::Reordering
            | K::SlowPath
            | K::HostStalled
            | K::Straggler,
        ) => None,
        (evidence, _) if evidence.is_from_a_switch() => None,
        _ if is_listed => Some((time, Entry::Listed(finding))),
        _ if finding.active => Some((time, Entry::Raised(finding))),
        _ => Some((time, Entry::Resolved(finding))),
    }
}

fn note(segment: &mut Segment, entry: &Entry) {
    match entry {
        Entry::Traffic(tick) => segment.note(tick),
        Entry::Peers(peers) => segment
            .used_lids
            .extend(peers.iter().filter_map(|peer| peer.address).filter(|own| own.lid().is_some())),
        Entry::Process(process) => segment.note_rank(&process.owner),
        Entry::Owner(row) => segment.note_rank(&row.change.owner),
        _ => {}
    }
}

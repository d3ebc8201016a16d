//! This host's QPs: who owns each and whom it talks to, kept after it has gone.

use std::{cmp::Reverse, collections::VecDeque, fmt};

use foldhash::{HashMap, HashSet};
use ibwatch_common::wire::Address;
use serde::{Serialize, Serializer};

use super::PortInfo;
use crate::analysis::{End, Moment, time::SECOND};

const OPEN_LIMIT: usize = 65_536;
/// The oldest give way.
const CLOSED_LIMIT: usize = 10_000;
/// Listings, frames and events that name a QP may arrive this long after it has closed.
const AFTERLIFE: u64 = 2 * SECOND;

/// Numbered as the verbs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::FromRepr, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Sqe,
    Error,
}

/// Numbered as the verbs are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::FromRepr)]
#[serde(rename_all = "snake_case")]
pub enum QpType {
    Rc = 2,
    Uc,
    Ud,
    RawPacket = 8,
    XrcSend,
    XrcReceive,
    /// A driver's own, such as DC.
    #[default]
    Other = 0xff,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Owner {
    /// Of the process, or of the kernel module.
    pub name: String,
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Peer {
    #[serde(serialize_with = "as_text")]
    pub address: Option<Address>,
    pub qp: Option<u32>,
}

/// As much as is known of a QP.
#[derive(Clone, Debug, Default, Serialize)]
pub struct QueuePair {
    pub device: String,
    pub port: Option<u32>,
    pub qp: u32,
    #[serde(rename = "type")]
    pub kind: QpType,
    pub state: Option<QpState>,
    pub closed: bool,
    pub owner: Option<Owner>,
    pub peer: Peer,
    #[serde(serialize_with = "as_text")]
    pub gid: Option<Address>,
    pub gid_index: Option<u8>,
    pub traffic_class: Option<u8>,
    pub path_mtu: Option<u16>,
    /// None also where it waits for ever.
    pub ack_timeout_ns: Option<u64>,
    pub retry_count: Option<u8>,
}

#[expect(clippy::ref_option, reason = "serde fixes the signature")]
fn as_text<S: Serializer>(address: &Option<Address>, serializer: S) -> Result<S::Ok, S::Error> {
    address.map(|address| address.to_string()).serialize(serializer)
}

impl QueuePair {
    /// Its own and its peer's. An unknown address is `::`.
    pub fn ends(&self) -> [End; 2] {
        let peer = self.peer.address.unwrap_or_default();
        [
            End::qp(self.gid.unwrap_or_default(), self.qp),
            self.peer.qp.map_or(End::host(peer), |qp| End::qp(peer, qp)),
        ]
    }

    pub(super) fn is_on(&self, port: &PortInfo) -> bool {
        self.device == port.device && self.port.unwrap_or(1) == port.port
    }

    fn learn(&mut self, news: Self) {
        *self = Self {
            port: news.port.or(self.port),
            state: news.state.or(self.state),
            owner: news.owner.or(self.owner.take()),
            peer: Peer {
                address: news.peer.address.or(self.peer.address),
                qp: news.peer.qp.or(self.peer.qp),
            },
            gid: news.gid.or(self.gid),
            gid_index: news.gid_index.or(self.gid_index),
            traffic_class: news.traffic_class.or(self.traffic_class),
            path_mtu: news.path_mtu.or(self.path_mtu),
            ack_timeout_ns: news.ack_timeout_ns.or(self.ack_timeout_ns),
            retry_count: news.retry_count.or(self.retry_count),
            ..news
        };
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => write!(f, "{} (pid {pid})", self.name),
            None => write!(f, "{} (kernel)", self.name),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(f, "{address}")?,
            None => f.write_str("unknown")?,
        }
        self.qp.map_or(Ok(()), |qp| write!(f, " qp {qp}"))
    }
}

impl fmt::Display for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "qp {}", self.qp)?;
        if let Some(owner) = &self.owner {
            write!(f, " of {owner}")?;
        }
        write!(f, ", peer {}", self.peer)?;
        if let Some(index) = self.gid_index {
            write!(f, ", from GID {index}")?;
        }
        self.gid.map_or(Ok(()), |gid| write!(f, " ({gid})"))
    }
}

/// Times are steady.
#[derive(Default)]
struct Entry {
    facts: QueuePair,
    /// When the probe last saw it change. An older listing is out of date.
    modified: u64,
    is_listed: bool,
    /// When a listing found it in the error state, where no call had put it.
    failed: Option<u64>,
    closed: Option<u64>,
}

#[derive(Default)]
pub struct QueuePairs {
    /// By device and number. A closed one stays here for its [`AFTERLIFE`].
    current: HashMap<String, HashMap<u32, Entry>>,
    closed: VecDeque<Entry>,
    pub turned_away: u64,
    pub closed_dropped: u64,
}

impl QueuePairs {
    pub fn find(&self, device: &str, qp: u32) -> Option<&QueuePair> {
        Some(&self.current.get(device)?.get(&qp)?.facts)
    }

    pub fn open(&self) -> impl Iterator<Item = &QueuePair> {
        self.current.values().flat_map(HashMap::values).map(|entry| &entry.facts).filter(|qp| !qp.closed)
    }

    /// The open ones by number, then the closed ones, the latest first.
    pub fn all(&self) -> impl Iterator<Item = &QueuePair> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_key(|entry| (entry.closed.map(Reverse), &entry.facts.device, entry.facts.qp));
        entries.into_iter().map(|entry| &entry.facts)
    }

    pub fn modify(&mut self, change: QueuePair, at: Moment) {
        // Numbers are reused, and so is a QP that has been reset.
        let is_new = |known: &Entry| {
            known.facts.closed
                || (known.facts.state == Some(QpState::Reset) && known.facts.peer != Peer::default())
        };
        if let Some(known) = self.current.get_mut(&change.device)
            && known.get(&change.qp).is_some_and(is_new)
            && let Some(mut old) = known.remove(&change.qp)
        {
            old.close(at);
            self.archive(old);
        }
        if let Some(entry) = self.entry(&change) {
            entry.modified = at.steady;
            entry.facts.learn(change);
        }
    }

    pub fn destroy(&mut self, last: QueuePair, at: Moment) {
        if let Some(entry) = self.entry(&last) {
            entry.facts.learn(last);
            entry.close(at);
        }
    }

    /// Takes a listing that was begun `at`.
    pub fn list(&mut self, device: &str, listed: Vec<QueuePair>, at: Moment) {
        let numbers: HashSet<_> = listed.iter().map(|listed| listed.qp).collect();
        for entry in self.current.get_mut(device).into_iter().flat_map(HashMap::values_mut) {
            if entry.is_listed && !numbers.contains(&entry.facts.qp) {
                entry.close(at);
            }
        }
        for mut listed in listed {
            let Some(entry) = self.entry(&listed) else { continue };
            if entry.facts.closed || entry.modified > at.steady {
                continue;
            }
            if listed.state == Some(QpState::Error)
                && entry.facts.state.is_some_and(|state| state != QpState::Error)
            {
                entry.failed = Some(at.steady);
            }
            // On InfiniBand the probe's address is the one on the wire, and the listing's that of IPoIB.
            listed.peer.address = entry.facts.peer.address.or(listed.peer.address);
            entry.is_listed = true;
            entry.facts.learn(listed);
        }
    }

    pub fn close_all(&mut self, device: &str, at: Moment) {
        self.current
            .get_mut(device)
            .into_iter()
            .flat_map(HashMap::values_mut)
            .for_each(|entry| entry.close(at));
    }

    pub fn casualties(&self, port: &PortInfo, since: u64) -> Vec<&QueuePair> {
        let is_casualty = |entry: &&Entry| {
            let is_reliable = matches!(entry.facts.kind, QpType::Rc | QpType::XrcSend | QpType::Other);
            is_reliable
                && entry.facts.is_on(port)
                && entry.failed.or(entry.closed).is_some_and(|time| time >= since)
        };
        let mut casualties: Vec<_> = self.entries().filter(is_casualty).collect();
        casualties.sort_by_key(|entry| (entry.failed.is_none(), Reverse(entry.closed), entry.facts.qp));
        casualties.into_iter().map(|entry| &entry.facts).collect()
    }

    pub fn expire(&mut self, now: Moment) {
        let is_over =
            |_: &u32, entry: &mut Entry| entry.closed.is_some_and(|time| time + AFTERLIFE < now.steady);
        let mut over: Vec<_> =
            self.current.values_mut().flat_map(|device| device.extract_if(is_over)).collect();
        over.sort_by_key(|(_, entry)| entry.closed);
        for (_, entry) in over {
            self.archive(entry);
        }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.current.values().flat_map(HashMap::values).chain(&self.closed)
    }

    fn entry(&mut self, of: &QueuePair) -> Option<&mut Entry> {
        let is_full = self.current.values().map(HashMap::len).sum::<usize>() >= OPEN_LIMIT;
        if is_full && self.find(&of.device, of.qp).is_none() {
            self.turned_away += 1;
            return None;
        }
        Some(self.current.entry(of.device.clone()).or_default().entry(of.qp).or_default())
    }

    fn archive(&mut self, entry: Entry) {
        if self.closed.len() == CLOSED_LIMIT {
            self.closed.pop_front();
            self.closed_dropped += 1;
        }
        self.closed.push_back(entry);
    }
}

impl Entry {
    fn close(&mut self, at: Moment) {
        self.closed.get_or_insert(at.steady);
        self.facts.closed = true;
    }
}

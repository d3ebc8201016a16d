//! The recent headers of each pair of hosts.
//!
//! A finding may be raised a second after its cause, by which time a busy pair has sent far more
//! than can be kept. So the frames around any sign of trouble are kept for longer than the rest.

use std::{collections::VecDeque, rc::Rc};

use foldhash::HashMap;
use ibwatch_common::{
    layout::{Head, HeadersRecord, Record, TransportRecord},
    parser::Link,
    wire::{Address, network::CONGESTION_EXPERIENCED, transport::Nak},
};

use crate::model::Moment;

/// How many frames of a pair are kept: the latest, and older ones from around trouble.
const RECENT_LIMIT: usize = 2048;
const KEPT_LIMIT: usize = 4096;
/// How many frames before and after a sign of trouble count as around it.
const CONTEXT: u64 = 256;
/// When all pairs together hold this many frames, the half that has been quiet longest is forgotten.
const TOTAL_LIMIT: usize = 200_000;
/// A verdict on a job takes some twenty of its steps. For those, all pairs together keep this many older frames.
const OLDER_LIMIT: usize = 400_000;
/// A finding about one host gets the frames of this many of its peers.
const PEERS_PER_RECORDING: usize = 16;
/// So many frames of other CPUs may come between two records of one.
const INTERLEAVED: usize = 8;

#[derive(Clone)]
pub struct Headers {
    pub at: Moment,
    pub link: Link,
    pub length: u32,
    pub bytes: Rc<[u8]>,
}

impl Headers {
    pub fn new(record: &HeadersRecord, at: Moment) -> Self {
        let bytes = record.bytes.get(..record.captured.into()).unwrap_or_default();
        Self { at, link: record.link, length: record.length, bytes: bytes.into() }
    }

    /// A frame that is not RDMA, of the EtherType for local experiments. It shows for how long a job was quiet.
    pub fn end_mark(at: Moment) -> Self {
        let bytes = [&[0; 12][..], &[0x88, 0xb5], b"ibwatch: the end of the recording"].concat();
        Self { at, link: Link::ETHERNET, length: bytes.len() as u32, bytes: bytes.into() }
    }

    /// The parser passes a frame on again, and longer, once it has found a storage command in it. Returns
    /// whether that was one of the latest, which it has then replaced.
    pub fn extends<'a>(&self, latest: impl Iterator<Item = &'a mut Self>) -> bool {
        let is_start = |earlier: &&mut Self| {
            earlier.at == self.at
                && earlier.bytes.len() < self.bytes.len()
                && self.bytes.starts_with(&earlier.bytes)
        };
        latest.take(INTERLEAVED).find(is_start).map(|earlier| *earlier = self.clone()).is_some()
    }
}

/// Each frame with its place among all frames.
#[derive(Default)]
struct Pair {
    recent: VecDeque<(u64, Headers)>,
    kept: VecDeque<(u64, Headers)>,
    /// Right before `recent`.
    older: VecDeque<(u64, Headers)>,
    /// How many frames the pair has had, and which of them were signs of trouble.
    frames: u64,
    troubles: VecDeque<u64>,
}

impl Pair {
    fn note_trouble(&mut self) {
        if self.troubles.back().is_none_or(|&latest| self.frames >= latest + CONTEXT / 2) {
            self.troubles.push_back(self.frames);
        }
    }

    fn len(&self) -> usize {
        self.recent.len() + self.kept.len()
    }

    fn latest(&self) -> u64 {
        self.recent.back().map_or(0, |&(place, _)| place)
    }
}

#[derive(Default)]
pub struct History {
    pairs: HashMap<(Address, Address), Pair>,
    frames: u64,
    held: usize,
}

fn pair_of(head: &Head) -> (Address, Address) {
    (head.key.source.min(head.key.destination), head.key.source.max(head.key.destination))
}

impl History {
    pub fn add(&mut self, head: &Head, headers: Headers) {
        if self.held >= TOTAL_LIMIT {
            self.forget_quiet_pairs();
        }
        self.frames += 1;
        let older_limit = OLDER_LIMIT / (self.pairs.len() + 1);
        let pair = self.pairs.entry(pair_of(head)).or_default();
        if headers.extends(pair.recent.iter_mut().rev().map(|(_, earlier)| earlier)) {
            return;
        }
        self.held -= pair.len();
        pair.frames += 1;
        pair.recent.push_back((self.frames, headers));
        if head.traffic_class & 3 == CONGESTION_EXPERIENCED {
            pair.note_trouble();
        }
        if pair.recent.len() > RECENT_LIMIT {
            let (number, oldest) = (pair.frames - RECENT_LIMIT as u64, pair.recent.pop_front());
            while pair.troubles.pop_front_if(|trouble| *trouble + CONTEXT < number).is_some() {}
            if pair.troubles.front().is_some_and(|&trouble| trouble <= number + CONTEXT) {
                pair.kept.extend(oldest.clone());
                pair.kept.drain(..pair.kept.len().saturating_sub(KEPT_LIMIT));
            }
            pair.older.extend(oldest);
            pair.older.drain(..pair.older.len().saturating_sub(older_limit));
        }
        self.held += pair.len();
    }

    /// Looks at a record of the latest frame for signs of trouble.
    pub fn note(&mut self, record: Record<'_>) {
        let is_trouble = match record {
            Record::Transport(record) => {
                record.has(TransportRecord::REWIND) || Nak::from_syndrome(record.syndrome).is_some()
            }
            Record::Mad(_) | Record::Mpa(_) => true,
            Record::Command(record) => record.message.status != 0,
            Record::Fpdu(_) | Record::Headers(_) | Record::Pause(_) | Record::Name(_) | Record::TcpAck(_) => {
                false
            }
        };
        if is_trouble && let Some(pair) = self.pairs.get_mut(&pair_of(record.head())) {
            pair.note_trouble();
        }
    }

    /// The frames of the pairs that have all of `hosts` in them, in order.
    pub fn of(&self, hosts: &[Address]) -> Vec<Headers> {
        let involved = self
            .pairs
            .iter()
            .filter(|((one, other), _)| hosts.iter().all(|host| host == one || host == other));
        let mut pairs: Vec<_> = involved.map(|(_, pair)| pair).collect();
        pairs.sort_by_key(|pair| std::cmp::Reverse(pair.latest()));
        let mut frames: Vec<_> = pairs
            .iter()
            .take(PEERS_PER_RECORDING)
            .flat_map(|pair| pair.kept.iter().chain(&pair.recent))
            .collect();
        frames.sort_by_key(|(place, _)| place);
        frames.into_iter().map(|(_, headers)| headers.clone()).collect()
    }

    /// The frames of all pairs, in order, from when none of them lacks any.
    pub fn of_all(&self) -> Vec<Headers> {
        let whole = |pair: &Pair| pair.older.len() + pair.recent.len();
        let cut = self.pairs.values().filter(|pair| pair.frames > whole(pair) as u64);
        let start =
            cut.filter_map(|pair| Some(pair.older.front().or(pair.recent.front())?.0)).max().unwrap_or(0);
        let frames = self.pairs.values().flat_map(|pair| pair.older.iter().chain(&pair.recent));
        let mut frames: Vec<_> = frames.filter(|&&(place, _)| place >= start).collect();
        frames.sort_by_key(|(place, _)| place);
        frames.into_iter().map(|(_, headers)| headers.clone()).collect()
    }

    fn forget_quiet_pairs(&mut self) {
        let mut latest: Vec<_> = self.pairs.values().map(Pair::latest).collect();
        let (_, &mut median, _) = latest.select_nth_unstable(self.pairs.len() / 2);
        self.pairs.retain(|_, pair| pair.latest() > median);
        self.held = self.pairs.values().map(Pair::len).sum();
    }
}

//! The queues of one process on one device, by the peer.

use std::collections::{BTreeMap, hash_map::Entry};

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::{
    qp::{Change, QpMeter},
    sends::{PortTime, SendMeter},
};
use crate::{
    measure::waits::{KEPT, WaitMeter},
    model::{
        Instant, Moment,
        host::Indices,
        tick::{QueueRow, Receives, RoundTrip, Sends},
        time::SECOND,
    },
};

/// Samples come at least twice a second. Without them, as when a read blocks, queues only seem to stand still.
const OVERDUE: u64 = 3 * SECOND;

/// Times are steady. The table of QPs bounds both maps.
#[derive(Default)]
pub struct RankQueues {
    pub is_sampled: bool,
    pub qps: HashMap<u32, QpMeter>,
    paths: BTreeMap<[Address; 2], Path>,
    /// When it last sent or had an acknowledgement, and when it last received.
    latest: [u64; 2],
    /// The first and the latest look, and the time between two.
    looks: Option<[u64; 2]>,
    period: u64,
    is_overdue: bool,
}

#[derive(Default)]
struct Path {
    /// From the first time that a QP was seen to clear messages, or to send.
    waits: Option<WaitMeter>,
    sends: Option<SendMeter>,
    open: u32,
    changed: u64,
    idle_ns: u64,
    has_news: bool,
    /// Its latest row, without counts.
    told: Option<QueueRow>,
}

impl RankQueues {
    /// `path_of` gives the two addresses of a QP that is new here.
    pub fn add(
        &mut self,
        moved: &[(u32, Indices)],
        path_of: impl Fn(u32) -> Option<[Address; 2]>,
        port: &mut PortTime,
        at: u64,
        period: u64,
    ) {
        let first = self.looks.map_or(at, |[first, _]| first);
        (self.looks, self.period) = (Some([first, at]), period);
        let (mut sent_on, mut has_received, mut was_waiting, mut is_acknowledged) =
            (None, false, false, false);
        for &(qp, indices) in moved {
            let Some((path, before, change)) = self.advance(qp, indices, &path_of, port, at) else {
                continue;
            };
            sent_on = sent_on.or((change.posted != 0).then_some(path));
            has_received |= change.received != 0;
            was_waiting |= change.received != 0 && before.open() > Some(0);
            is_acknowledged |= change.acknowledged != 0;
        }

        // One sample has no order. A rank that was waiting has sent because its message came, unless it already had another.
        if was_waiting && self.latest[1] <= self.latest[0] {
            self.latest[1] = at;
        }
        if let Some(path) = sent_on.and_then(|path| self.paths.get_mut(&path)) {
            path.idle_ns += at.saturating_sub(self.latest[0].max(self.latest[1]).max(first));
        }
        for (latest, has_moved) in
            self.latest.iter_mut().zip([sent_on.is_some() || is_acknowledged, has_received])
        {
            *latest = if has_moved { at } else { *latest };
        }
    }

    pub fn close(&mut self, is_open: impl Fn(u32) -> bool, port: &mut PortTime, at: u64) {
        for qp in self.qps.keys().copied().filter(|&qp| !is_open(qp)).collect::<Vec<_>>() {
            self.advance(qp, Indices::default(), &|_| None, port, at);
            self.qps.remove(&qp);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.qps.is_empty()
    }

    /// Adds the rows and the round trips of the paths that have news, or of all.
    pub fn fill(
        &mut self,
        pid: u32,
        tells_all: bool,
        now: Moment,
        rows: &mut Vec<QueueRow>,
        trips: &mut Vec<([Address; 2], RoundTrip)>,
    ) {
        let patience = OVERDUE.max(4 * self.period);
        let is_overdue =
            self.is_sampled && self.looks.is_some_and(|[_, last]| now.steady.saturating_sub(last) > patience);
        let tells_all = tells_all || std::mem::replace(&mut self.is_overdue, is_overdue) != is_overdue;
        // A first listing does not say when the next will come, and so not how long a quiet must be.
        if self.period == 0 || !tells_all && self.paths.values().all(|path| !path.has_news) {
            return;
        }
        let mut receivers = HashMap::<_, Vec<Indices>>::default();
        for qp in self.qps.values() {
            receivers.entry(qp.path).or_default().extend(qp.indices.open().map(|_| qp.indices));
        }
        for (&ends @ [address, peer], path) in
            self.paths.iter_mut().filter(|(_, path)| tells_all || path.has_news)
        {
            let mut row = QueueRow {
                pid,
                address,
                peer,
                period_ns: self.period,
                is_listed: !self.is_sampled,
                ..QueueRow::default()
            };
            if let Some(qps) = receivers.get(&ends) {
                (row.receives, row.sends) = (path.receives(qps, is_overdue, now), path.sends(self.period));
            }
            let round_trip =
                path.sends.as_mut().and_then(SendMeter::take_round_trip).filter(|_| self.is_sampled);
            trips.extend(round_trip.map(|trip| (ends, trip)));
            let told = (row.receives.is_some() || row.sends.is_some()).then_some(row.without_counts());
            rows.extend(std::mem::replace(&mut path.told, told).or(told).map(|_| row));
            path.has_news = false;
        }
        self.paths.retain(|ends, _| receivers.contains_key(ends));
    }

    pub fn standing(&self) -> impl Iterator<Item = QueueRow> {
        self.paths.values().filter_map(|path| path.told)
    }

    /// Returns the QP's path, how it stood before, and what has happened since.
    fn advance(
        &mut self,
        qp: u32,
        indices: Indices,
        path_of: &impl Fn(u32) -> Option<[Address; 2]>,
        port: &mut PortTime,
        at: u64,
    ) -> Option<([Address; 2], Indices, Change)> {
        let meter = match self.qps.entry(qp) {
            Entry::Occupied(known) if known.get().indices == indices => return None,
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(QpMeter::new(path_of(qp)?, at)),
        };
        let (before, change) = (meter.indices, meter.advance(indices, at, self.period));
        let path = self.paths.entry(meter.path).or_default();
        path.has_news = true;
        if before.open() != indices.open() || change.received != 0 {
            let waits = path.waits.get_or_insert_with(|| WaitMeter::new(at));
            if change.received != 0 {
                waits.deliver(at, change.received, self.period, KEPT);
            }
            path.changed = if path.open == 0 || change.received != 0 { at } else { path.changed };
            path.open = path.open + indices.open().unwrap_or(0) - before.open().unwrap_or(0);
            waits.set_open(at, path.open);
        }
        if before.unacknowledged().or(indices.unacknowledged()).is_some() {
            let sends = path.sends.get_or_insert_default();
            let outstanding = sends.unacknowledged + indices.unacknowledged().unwrap_or(0)
                - before.unacknowledged().unwrap_or(0);
            sends.add(change, outstanding, port, at, self.period);
        }
        Some((meter.path, before, change))
    }
}

impl Path {
    /// `qps` are those that are known to clear messages.
    fn receives(&mut self, qps: &[Indices], is_overdue: bool, now: Moment) -> Option<Receives> {
        let (meter, wall) = (self.waits.as_mut()?, |at| now.timestamp_of(Instant::from_nanos(at)));
        let mask = qps.iter().map(|qp| qp.receive.mask).min().unwrap_or(0);
        let received = qps.iter().filter_map(|qp| qp.receive.completed).fold(0, u32::wrapping_add);
        let (waits, is_uncertain) = (meter.take(now.steady), is_overdue || qps.is_empty());
        Some(Receives {
            messages: waits.messages,
            last: meter.last_message().map(wall),
            unchanged_since: wall(self.changed),
            open: if is_uncertain { 0 } else { self.open },
            waited_ns: waits.waited_ns,
            position: [received & mask, mask.saturating_add(1)],
            step: meter.latest_step(),
            is_uncertain,
        })
    }

    fn sends(&mut self, period: u64) -> Option<Sends> {
        let (meter, idle_ns) = (self.sends.as_mut()?, std::mem::take(&mut self.idle_ns));
        let (bytes_per_second, is_rough) = meter.rate(period).unzip();
        Some(Sends {
            unacknowledged: meter.unacknowledged,
            idle_ns,
            busy_ns: std::mem::take(&mut meter.busy_ns),
            bytes_per_second,
            is_rough: is_rough == Some(true),
        })
    }
}

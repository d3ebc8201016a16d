//! One direction between two ports.

use std::ops::AddAssign;

use super::{
    observers::Observers,
    recent::{Latest, Recent},
};
use crate::{
    diagnose::thresholds::{LAPSE, RHYTHM, RNR_GAP, ROUND_TRIPS, TICK},
    model::{
        Instant, Moment,
        tick::{Loss, PathRow, RoundTrip},
    },
};

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
    pub requests: u64,
    pub loss: Loss,
    pub marked: bool,
}

impl Tally {
    pub fn of(rows: &[PathRow]) -> Self {
        rows.iter().fold(Self::default(), |mut sum, row| {
            let &PathRow { packets, bytes, marked, .. } = row;
            let requests = row.requests.map_or(0, |requests| requests.count);
            sum += Self { packets, bytes, requests, loss: row.loss(), marked };
            sum
        })
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.saturating_add(other.packets);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.requests = self.requests.saturating_add(other.requests);
        self.loss += other.loss;
        self.marked |= other.marked;
    }
}

/// The destination has answered with nothing but RNR NAKs.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub since: Instant,
    pub latest: Instant,
    pub naks: u64,
}

/// Packets, bytes and requests.
#[derive(Clone, Copy, Default)]
struct Volume([u64; 3]);

impl AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.0 = [0, 1, 2].map(|kind| self.0[kind].saturating_add(other.0[kind]));
    }
}

/// What a healthy path has no need of.
#[derive(Default)]
pub struct Trouble {
    /// Only the losses and the marks.
    recent: Recent<Tally>,
    /// The ticks in which the latest run of losses began and went on.
    pub lossy: Option<[Instant; 2]>,
    pub last_stall: Option<Instant>,
    pub dscp: Option<u8>,
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy)]
pub struct Trip {
    samples: u64,
    min_ns: u64,
    pub median_ns: u64,
}

#[derive(Default)]
pub struct Path {
    recent: Recent<Volume>,
    pub observers: Observers,
    /// Its latest request. None where single requests are not seen.
    pub is_unacknowledged: Option<bool>,
    pub is_from_queues: bool,
    /// Its ports know each other as peers.
    pub is_listed: bool,
    /// The last request; or packet, where single requests are not seen.
    pub last_active: Option<Instant>,
    pub last_answer: Option<Instant>,
    pub trouble: Option<Box<Trouble>>,
    pub round_trips: Latest<Trip>,
    /// The median round trip before those.
    pub usual_round_trip: Option<u64>,
    /// Requests so far; or ticks with packets.
    activity: u64,
}

impl Path {
    pub fn is_regular(&self) -> bool {
        self.activity >= RHYTHM
    }

    /// The quickest of the latest round trips, and their median, once there are enough.
    pub fn round_trip(&self) -> Option<[u64; 2]> {
        let quickest = self.round_trips.values().map(|trip| trip.min_ns).min()?;
        let median = self.round_trips.values().max_by_key(|trip| trip.samples)?.median_ns;
        self.round_trips.has(ROUND_TRIPS).then_some([quickest, median])
    }

    pub fn recent(&self, now: Instant) -> Tally {
        let Volume([packets, bytes, requests]) = self.recent.sum(now);
        let troubles = self.trouble.as_ref().map(|trouble| trouble.recent.sum(now)).unwrap_or_default();
        Tally { packets, bytes, requests, ..troubles }
    }

    /// The mean bytes for each request.
    pub fn message_size(&self, now: Instant) -> u64 {
        let recent = self.recent(now);
        recent.bytes / recent.requests.max(1)
    }

    pub fn add(&mut self, row: &PathRow, clock: Moment) {
        let (now, requests) = (clock.instant(), row.requests.map_or(0, |requests| requests.count));
        self.recent.add(now, Volume([row.packets, row.bytes, requests]));
        if let Some(latest) = row.requests {
            self.is_unacknowledged = Some(latest.unacknowledged);
            (self.last_active, self.activity) =
                (Some(clock.instant_of(latest.last)), self.activity.saturating_add(requests));
        } else if row.packets != 0 && (self.is_unacknowledged.is_none() || row.from_queues) {
            let last = row.last_packet.map_or(now, |last| clock.instant_of(last));
            (self.is_unacknowledged, self.last_active, self.activity) = (None, Some(last), self.activity + 1);
        }
        self.is_from_queues = row.from_queues;
        self.last_answer = row.last_answer.map(|last| clock.instant_of(last)).or(self.last_answer);
        if self.trouble.is_some()
            || row.loss.is_some()
            || row.rnr_naks != 0
            || row.marked
            || row.dscp.is_some()
        {
            self.trouble.get_or_insert_default().add(row, self.last_active, now);
        }
        // A read's latency is as much the size of the read as the path.
        if let Some(RoundTrip { samples, min_ns, median_ns, of_reads: false }) = row.round_trip {
            self.add_round_trip(Trip { samples, min_ns, median_ns }, now);
        }
    }

    /// Nobody watches it any more, so a quiet says nothing of how its last step stands.
    pub fn lose_sight(&mut self) {
        self.is_unacknowledged = self.is_unacknowledged.map(|_| true);
    }

    fn add_round_trip(&mut self, trip: Trip, now: Instant) {
        let Some(old) = self.round_trips.add(now, trip.samples, trip, ROUND_TRIPS) else { return };
        // It falls quickly and rises slowly, and not at all to a figure that is far above it.
        self.usual_round_trip = Some(match self.usual_round_trip {
            None => old.median_ns,
            Some(usual) if old.median_ns < usual => usual.midpoint(old.median_ns),
            Some(usual) if old.min_ns / 4 > usual => usual,
            Some(usual) => usual + (old.median_ns - usual) / 16,
        });
    }
}

impl Trouble {
    /// `last_active` is the path's, with this row.
    fn add(&mut self, row: &PathRow, last_active: Option<Instant>, now: Instant) {
        let loss = row.loss();
        self.recent.add(now, Tally { loss, marked: row.marked, ..Tally::default() });
        self.dscp = row.dscp.or(self.dscp);
        if loss.count != 0 {
            let run = self.lossy.filter(|&[_, last]| (now - last) < LAPSE);
            self.lossy = Some([run.map_or(now, |[first, _]| first), now]);
        }
        if loss.stall_ns != 0 || row.rnr_naks != 0 {
            self.last_stall = Some(now);
        }
        self.add_refusals(row, last_active, now);
    }

    fn add_refusals(&mut self, row: &PathRow, last_active: Option<Instant>, now: Instant) {
        let has_got_on = row.requests.is_some_and(|requests| requests.count != 0) || row.round_trip.is_some();
        let earlier = self.refusal.filter(|refusal| !has_got_on && (now - refusal.latest) <= RNR_GAP);
        self.refusal = match (earlier, row.rnr_naks) {
            (earlier, 0) => earlier,
            (Some(earlier), naks) => {
                Some(Refusal { latest: now, naks: earlier.naks.saturating_add(naks), ..earlier })
            }
            (None, naks) => {
                let began = row.requests.and(last_active).unwrap_or(now);
                Some(Refusal { since: began.max(now - TICK), latest: now, naks })
            }
        };
    }
}

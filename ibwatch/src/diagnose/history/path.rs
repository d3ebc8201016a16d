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

#[derive(Default)]
pub struct Path {
    pub recent: Recent<Tally>,
    pub observers: Observers,
    /// Its latest request. None where single requests are not seen.
    pub is_unacknowledged: Option<bool>,
    pub is_from_queues: bool,
    /// The last request; or packet, where single requests are not seen.
    pub last_active: Option<Instant>,
    pub last_answer: Option<Instant>,
    /// The ticks in which the latest run of losses began and went on.
    pub lossy: Option<[Instant; 2]>,
    pub last_stall: Option<Instant>,
    pub dscp: Option<u8>,
    pub refusal: Option<Refusal>,
    pub round_trips: Latest<RoundTrip>,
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

    /// The mean bytes for each request.
    pub fn message_size(&self, now: Instant) -> u64 {
        let recent = self.recent.sum(now);
        recent.bytes / recent.requests.max(1)
    }

    /// Returns what it has added to `recent`.
    pub fn add(&mut self, row: &PathRow, clock: Moment) -> Tally {
        let (now, loss) = (clock.instant(), row.loss());
        let requests = row.requests.map_or(0, |requests| requests.count);
        let tally = Tally { packets: row.packets, bytes: row.bytes, requests, loss, marked: row.marked };
        self.recent.add(now, tally);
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
        self.dscp = row.dscp.or(self.dscp);
        if loss.count != 0 {
            let run = self.lossy.filter(|&[_, last]| (now - last) < LAPSE);
            self.lossy = Some([run.map_or(now, |[first, _]| first), now]);
        }
        if loss.stall_ns != 0 || row.rnr_naks != 0 {
            self.last_stall = Some(now);
        }
        self.add_refusals(row, requests != 0 || row.round_trip.is_some(), now);
        // A read's latency is as much the size of the read as the path.
        if let Some(trip) = row.round_trip.filter(|trip| !trip.of_reads) {
            self.add_round_trip(trip, now);
        }
        tally
    }

    /// Nobody watches it any more, so a quiet says nothing of how its last step stands.
    pub fn lose_sight(&mut self) {
        self.is_unacknowledged = self.is_unacknowledged.map(|_| true);
    }

    fn add_refusals(&mut self, row: &PathRow, has_got_on: bool, now: Instant) {
        let earlier = self.refusal.filter(|refusal| !has_got_on && (now - refusal.latest) <= RNR_GAP);
        self.refusal = match (earlier, row.rnr_naks) {
            (earlier, 0) => earlier,
            (Some(earlier), naks) => {
                Some(Refusal { latest: now, naks: earlier.naks.saturating_add(naks), ..earlier })
            }
            (None, naks) => {
                let began = row.requests.and(self.last_active).unwrap_or(now);
                Some(Refusal { since: began.max(now - TICK), latest: now, naks })
            }
        };
    }

    fn add_round_trip(&mut self, trip: RoundTrip, now: Instant) {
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

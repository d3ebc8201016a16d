//! One direction between two hosts.

use std::ops::AddAssign;

use super::recent::{Latest, Recent};
use crate::{
    diagnose::thresholds::{RHYTHM, RNR_GAP, ROUND_TRIPS},
    model::{
        Timestamp,
        fabric::{Loss, PathDigest, Requests, RoundTrip},
        time::{LAPSE, SECOND},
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
    pub since: Timestamp,
    pub latest: Timestamp,
    pub naks: u64,
}

#[derive(Default)]
pub struct Path {
    pub recent: Recent<Tally>,
    /// The latest state. None where single requests are not seen.
    pub requests: Option<Requests>,
    /// The two hosts have at some time exchanged requests in step.
    pub is_exchange: bool,
    /// The last request; or packet, where single requests are not seen.
    pub last_active: Option<Timestamp>,
    pub last_answer: Option<Timestamp>,
    /// The ticks in which the latest run of losses began and went on.
    pub lossy: Option<[Timestamp; 2]>,
    pub last_stall: Option<Timestamp>,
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
    pub fn message_size(&self, now: Timestamp) -> u64 {
        let recent = self.recent.sum(now);
        recent.bytes / recent.requests.max(1)
    }

    /// Returns what it has added to `recent`.
    pub fn add(&mut self, news: &PathDigest, now: Timestamp) -> Tally {
        let (loss, requests) =
            (news.loss.unwrap_or_default(), news.requests.map_or(0, |requests| requests.count));
        let tally = Tally { packets: news.packets, bytes: news.bytes, requests, loss, marked: news.marked };
        self.recent.add(now, tally);
        self.requests = news.requests.or(self.requests);
        if let Some(state) = self.requests {
            self.is_exchange |= state.balance.is_some();
            (self.last_active, self.activity) = (Some(state.last), self.activity.saturating_add(requests));
        } else if news.packets != 0 {
            (self.last_active, self.activity) = (news.last_packet.or(Some(now)), self.activity + 1);
        }
        (self.last_answer, self.dscp) = (news.last_answer.or(self.last_answer), news.dscp.or(self.dscp));
        if loss.count != 0 {
            let run = self.lossy.filter(|&[_, last]| now.age_of(last) < LAPSE);
            self.lossy = Some([run.map_or(now, |[first, _]| first), now]);
        }
        if loss.stall_ns != 0 || news.rnr_naks != 0 {
            self.last_stall = Some(now);
        }
        self.add_refusals(news, requests != 0 || news.round_trip.is_some(), now);
        // A read's latency is as much the size of the read as the path.
        if let Some(trip) = news.round_trip.filter(|trip| !trip.of_reads) {
            self.add_round_trip(trip, now);
        }
        tally
    }

    fn add_refusals(&mut self, news: &PathDigest, has_got_on: bool, now: Timestamp) {
        let earlier = self.refusal.filter(|refusal| !has_got_on && now.age_of(refusal.latest) <= RNR_GAP);
        self.refusal = match (earlier, news.rnr_naks) {
            (earlier, 0) => earlier,
            (Some(earlier), naks) => {
                Some(Refusal { latest: now, naks: earlier.naks.saturating_add(naks), ..earlier })
            }
            (None, naks) => {
                let began = news.requests.map_or(now, |requests| requests.last);
                Some(Refusal { since: began.max(Timestamp(now.0.saturating_sub(SECOND))), latest: now, naks })
            }
        };
    }

    fn add_round_trip(&mut self, trip: RoundTrip, now: Timestamp) {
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

//! Adds up packets, and turns them into rates by the pace of their device's listings.

use crate::{
    model::{
        Moment, Scope, Timestamp,
        host::{Activity, QueueTotals},
        time::IDLE_LIMIT,
    },
    units::per_second,
};

/// The packets of one QP between two readings. Each pair is sent, then received.
#[derive(Clone, Copy, Debug, Default)]
pub struct Advance {
    pub packets: [u64; 2],
    /// Whether it has that PSN at all.
    pub is_known: [bool; 2],
    pub may_have_wrapped: bool,
}

/// When a device's QPs were listed. Listings keep their own pace, so an interval may have several, or none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// Its PSNs are known to move, or have been seen to.
    pub is_live: bool,
    /// When the latest began, and how long that was after the one before.
    began: Option<u64>,
    pub period: u64,
    /// When it was observed.
    latest: u64,
    /// The sum of the periods that ended in this interval.
    in_interval: u64,
}

impl Pace {
    pub fn note_listing(&mut self, began: u64, at: Moment) {
        self.period = self.began.replace(began).map_or(0, |before| began.saturating_sub(before));
        self.in_interval += self.period;
        self.latest = at.steady;
    }

    pub fn close_interval(&mut self) {
        self.in_interval = 0;
    }
}

/// What a snapshot covers: `elapsed` nanoseconds, up to `now`.
#[derive(Clone, Copy)]
pub struct Cover {
    pub scope: Scope,
    pub now: Moment,
    pub elapsed: u64,
}

impl Cover {
    /// Whether it lists a peer or process whose last QP closed at this steady time.
    pub fn reaches_back_to(self, time: u64) -> bool {
        let age = self.now.steady.saturating_sub(time);
        age <= IDLE_LIMIT || (age <= self.elapsed && self.scope.is_interval()) || self.scope == Scope::Run
    }
}

#[derive(Clone, Debug, Default)]
pub struct Meter {
    total: Advance,
    in_interval: [u64; 2],
    /// What was added at the steady time `latest_at`.
    latest: [u64; 2],
    latest_at: u64,
    last_moved: [Option<Timestamp>; 2],
    queues: Option<Box<QueueTotals>>,
}

impl Meter {
    pub fn add(&mut self, advance: Advance, at: Moment) {
        if std::mem::replace(&mut self.latest_at, at.steady) != at.steady {
            self.latest = [0; 2];
        }
        self.total.may_have_wrapped |= advance.may_have_wrapped;
        for (way, packets) in advance.packets.into_iter().enumerate() {
            self.total.is_known[way] |= advance.is_known[way];
            for sum in [&mut self.total.packets, &mut self.in_interval, &mut self.latest] {
                sum[way] = sum[way].saturating_add(packets);
            }
            if packets != 0 {
                self.last_moved[way] = Some(at.timestamp());
            }
        }
    }

    pub fn add_queues(&mut self, totals: QueueTotals) {
        **self.queues.get_or_insert_default() += totals;
    }

    /// In this interval, or at the latest listing.
    pub fn has_moved(&self) -> bool {
        self.in_interval != [0; 2] || self.latest != [0; 2]
    }

    pub fn close_interval(&mut self) {
        self.in_interval = [0; 2];
    }

    pub fn activity(&self, pace: Pace, cover: Cover) -> Activity {
        let (packets, time) = match pace.in_interval {
            _ if !cover.scope.is_interval() => (self.total.packets, cover.elapsed),
            0 if self.latest_at == pace.latest => (self.latest, pace.period),
            time => (self.in_interval, time),
        };
        let known = |way: usize| (pace.is_live && self.total.is_known[way]).then_some(way);
        let [sent_packets, received_packets] = [0, 1].map(|way| Some(self.total.packets[known(way)?]));
        let [sent_packets_per_second, received_packets_per_second] =
            [0, 1].map(|way| Some(per_second(packets[known(way)?], time)));
        let [last_sent, last_received] = self.last_moved;
        Activity {
            sent_packets,
            received_packets,
            sent_packets_per_second,
            received_packets_per_second,
            last_sent,
            last_received,
            may_have_wrapped: self.total.may_have_wrapped,
            queues: self.queues.as_ref().map(|totals| totals.figures()),
        }
    }
}

/// The pace of each device. The ports' table bounds their number.
#[derive(Default)]
pub struct Paces(foldhash::HashMap<String, Pace>);

impl Paces {
    pub fn of(&self, device: &str) -> Pace {
        self.0.get(device).copied().unwrap_or_default()
    }

    pub fn of_mut(&mut self, device: &str) -> &mut Pace {
        self.0.entry(device.to_owned()).or_default()
    }

    pub fn close_interval(&mut self) {
        self.0.values_mut().for_each(Pace::close_interval);
    }
}

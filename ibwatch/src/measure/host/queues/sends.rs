//! How quickly the sends of one path are acknowledged.

use super::qp::Change;
use crate::{
    model::{
        tick::RoundTrip,
        time::{LAPSE, MILLISECOND},
    },
    units::per_second,
};

/// A rate rests on so many samples with sends outstanding, which makes it right to a tenth. Then the sums are halved.
const BUSY_SAMPLES: u64 = 128;
/// The rate of smaller messages is that of their latency, and not of the port.
const BULK_BYTES: u64 = 16 << 10;
/// A busy machine may take this long to notice an acknowledgement, so only longer times count as the path's.
const SCHEDULING: u64 = 30 * MILLISECOND;

/// The time that each path of a port has had of it, where those with sends outstanding share it evenly.
#[derive(Default)]
pub struct PortTime {
    busy_paths: u64,
    counted_until: u64,
    each_ns: u64,
}

impl PortTime {
    fn until(&mut self, now: u64) -> u64 {
        self.each_ns += now.saturating_sub(self.counted_until).checked_div(self.busy_paths).unwrap_or(0);
        self.counted_until = self.counted_until.max(now);
        self.each_ns
    }
}

/// The sums behind the rate.
#[derive(Default)]
struct Stretch {
    halved: u64,
    is_firm: bool,
    messages: u64,
    bytes: u64,
    busy_ns: u64,
    port_ns: u64,
    outstanding_ns: u64,
}

/// Times are steady.
#[derive(Default)]
pub struct SendMeter {
    pub unacknowledged: u32,
    /// By the clock, and by the port's time.
    counted_until: [u64; 2],
    stretch: Stretch,
    /// Since they were last taken.
    pub busy_ns: u64,
    round_trip: Option<RoundTrip>,
}

impl SendMeter {
    pub fn add(&mut self, change: Change, unacknowledged: u32, port: &mut PortTime, at: u64, period: u64) {
        if at.saturating_sub(self.stretch.halved) > LAPSE {
            self.stretch = Stretch { halved: at, ..Stretch::default() };
        }
        let (now, stretch) = ([at, port.until(at)], &mut self.stretch);
        let before = std::mem::replace(&mut self.counted_until, now);
        let outstanding = std::mem::replace(&mut self.unacknowledged, unacknowledged);
        if outstanding != 0 {
            let [elapsed, of_the_port] = [0, 1].map(|clock| now[clock].saturating_sub(before[clock]));
            (stretch.busy_ns, stretch.port_ns) = (stretch.busy_ns + elapsed, stretch.port_ns + of_the_port);
            self.busy_ns += elapsed;
            stretch.outstanding_ns =
                stretch.outstanding_ns.saturating_add(elapsed.saturating_mul(outstanding.into()));
        }
        port.busy_paths = port.busy_paths + u64::from(unacknowledged != 0) - u64::from(outstanding != 0);
        stretch.messages += u64::from(change.acknowledged);
        stretch.bytes = stretch.bytes.saturating_add(change.acknowledged_bytes);

        if let Some(quickest) = change.quickest_ns.map(|time| if time < SCHEDULING { 0 } else { time }) {
            let trip = self.round_trip.get_or_insert(RoundTrip { min_ns: quickest, ..RoundTrip::default() });
            (trip.samples, trip.min_ns) =
                (trip.samples + u64::from(change.acknowledged), trip.min_ns.min(quickest));
            // The mean stands in for the median. Where no sample has caught a send, the next may.
            trip.median_ns = (stretch.outstanding_ns.max(period) / stretch.messages.max(1)).max(trip.min_ns);
        }
        if stretch.busy_ns >= BUSY_SAMPLES * period {
            let Stretch { halved, is_firm, messages, bytes, busy_ns, port_ns, outstanding_ns } = stretch;
            for sum in [messages, bytes, busy_ns, port_ns, outstanding_ns] {
                *sum /= 2;
            }
            (*halved, *is_firm) = (at, true);
        }
    }

    /// In bytes a second, and whether that is only the least that it can be.
    pub fn rate(&self, period: u64) -> Option<(u64, bool)> {
        let Stretch { is_firm, messages, bytes, busy_ns, port_ns, .. } = self.stretch;
        // Samples catch short sends at random. With this many more, their number is seldom too low.
        let unseen_ns = if is_firm { 0 } else { (2 * (busy_ns / period.max(1)).isqrt() + 6) * period };
        (bytes / messages.max(1) >= BULK_BYTES)
            .then(|| (per_second(bytes, port_ns + unseen_ns) as u64, !is_firm))
    }

    pub fn take_round_trip(&mut self) -> Option<RoundTrip> {
        self.round_trip.take()
    }
}

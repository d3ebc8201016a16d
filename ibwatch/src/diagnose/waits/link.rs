//! One port's waits for another's messages.

use super::MachineId;
use crate::{
    diagnose::thresholds::{RATE_WINDOWS, TICK},
    model::{
        Duration, Instant, Moment,
        tick::{LatestStep, Receives, Sends, Waits},
    },
};

#[derive(Default)]
pub struct Link {
    /// The sender's, and the receiver's.
    pub machines: [MachineId; 2],
    pub open: u32,
    pub last_message: Instant,
    /// The longest quiet after which a message has come.
    pub longest_gap: Duration,
    /// Since when a message has been open and none has come, to within a tick.
    pub waiting_since: Option<Instant>,
    pub step: Option<LatestStep>,
    pub is_uncertain: bool,
    /// All messages that its QPs have ever received, and where that count wraps. Only queues tell.
    pub position: Option<[u32; 2]>,
    /// Its rate is only the least that it can be.
    pub is_rough: bool,
    /// The messages of the latest window, and how long they were waited for in all.
    pub latest: (u64, Duration),
    /// The highest rate within a message, in each of the latest windows.
    peaks: [Option<u64>; RATE_WINDOWS],
    /// Its latest row, and all its waiting until then.
    told: Instant,
    waited: Duration,
    /// How much of its waiting the windows, and the job's shares, have counted.
    counted: [Duration; 2],
    /// In the current window.
    messages: u64,
    peak: Option<u64>,
    pub(super) idle: Duration,
    pub(super) busy: Duration,
}

impl Link {
    pub(super) fn new(machines: [MachineId; 2], now: Instant) -> Self {
        Self { machines, told: now, last_message: now - TICK, ..Self::default() }
    }

    pub fn peak_bytes_per_second(&self) -> Option<u64> {
        self.peaks.into_iter().max()?
    }

    pub(super) fn add(&mut self, row: &Waits, clock: Moment) {
        let now = clock.instant();
        if row.messages != 0 {
            self.longest_gap = self.longest_gap.max(now - TICK - self.last_message);
        }
        (self.open, self.step, self.is_uncertain) = (row.open, row.step, row.is_uncertain);
        (self.last_message, self.told) = (clock.instant_of(row.last), now);
        self.waiting_since =
            self.waiting_since.filter(|_| row.messages == 0).or(Some(now)).filter(|_| row.open != 0);
        self.messages = self.messages.saturating_add(row.messages);
        self.waited = self.waited + Duration::from_nanos(row.waited_ns);
        self.peak = self.peak.max(row.peak_bytes_per_second);
    }

    /// `slack` is by how much the times of its messages may be wrong.
    pub(super) fn add_receives(&mut self, row: &Receives, slack: Duration, clock: Moment) {
        let &Receives { messages, open, waited_ns, is_uncertain, .. } = row;
        let (step, last) =
            (row.step.map(|step| LatestStep { slack_ns: slack.nanos(), ..step }), self.last_message);
        self.add(&Waits { messages, open, waited_ns, step, is_uncertain, ..Waits::default() }, clock);
        // A row that is only told again gives the same time a little differently.
        let is_news = messages != 0 || self.position.is_none();
        self.last_message = row.last.filter(|_| is_news).map_or(last, |last| clock.instant_of(last));
        (self.waiting_since, self.position) =
            ((open != 0).then(|| clock.instant_of(row.unchanged_since)), Some(row.position));
    }

    pub(super) fn add_sends(&mut self, row: &Sends) {
        (self.peak, self.is_rough) = (self.peak.max(row.bytes_per_second), row.is_rough);
        self.idle = self.idle + Duration::from_nanos(row.idle_ns);
        self.busy = self.busy + Duration::from_nanos(row.busy_ns);
    }

    pub(super) fn close_window(&mut self, now: Instant) {
        self.latest = (std::mem::take(&mut self.messages), self.count(0, now));
        self.peaks.rotate_right(1);
        self.peaks[0] = self.peak.take();
    }

    /// Since the last call.
    pub(super) fn take_waiting(&mut self, now: Instant) -> Duration {
        self.count(1, now)
    }

    /// A path without traffic has no rows, though its waits go on.
    fn count(&mut self, counter: usize, now: Instant) -> Duration {
        let waited = self.waited + (now - self.told) * self.open.into();
        waited - std::mem::replace(&mut self.counted[counter], waited)
    }
}

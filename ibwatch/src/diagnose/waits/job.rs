//! The machines that wait for each other's messages, and how those waits stand.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{
    MachineId,
    pace::{Pace, Share, Window},
};
use crate::{
    diagnose::thresholds::{
        QUIET_STEPS, QUIET_TIME, RATE_WINDOWS, RHYTHM, SAME_STEP_PERCENT, TICK, WINDOW_STEPS,
        WINDOW_WITHOUT_STEPS, lasts,
    },
    model::{
        Duration, Instant, Moment,
        finding::verdicts::Wait,
        tick::{LatestStep, TimingRow, Waits},
    },
};

/// A verdict quotes so many waits.
const CHAIN_LIMIT: usize = 3;

/// A path whose destination clears the source's messages.
#[derive(Default)]
pub struct Link {
    /// The sender's, and the receiver's.
    pub machines: [MachineId; 2],
    pub open: u32,
    pub last_message: Instant,
    /// Since when a message has been open and none has come, to within a tick.
    pub waiting_since: Option<Instant>,
    pub step: Option<LatestStep>,
    pub is_uncertain: bool,
    /// The messages of the latest window, and how long they were waited for in all.
    pub latest: (u64, Duration),
    /// The highest rate within a message, in each of the latest windows.
    peaks: [Option<u64>; RATE_WINDOWS],
    /// Its latest row.
    told: Instant,
    /// In the current window. `waited` runs up to `told`, and `counted` of it belongs to earlier windows.
    messages: u64,
    waited: Duration,
    counted: Duration,
    peak: Option<u64>,
}

impl Link {
    pub fn peak_bytes_per_second(&self) -> Option<u64> {
        self.peaks.into_iter().max()?
    }

    fn close_window(&mut self, now: Instant) {
        let waited = self.waited + (now - self.told) * self.open.into();
        self.latest = (std::mem::take(&mut self.messages), waited - self.counted);
        (self.waited, self.counted) = (Duration::ZERO, waited - self.waited);
        self.peaks.rotate_right(1);
        self.peaks[0] = self.peak.take();
    }
}

#[derive(Default)]
pub struct Machine {
    pub ports: BTreeSet<Address>,
    pub peers: BTreeSet<MachineId>,
    pub last_sent: Option<Instant>,
    /// The longest time after which it has sent again.
    pub longest_silence: Duration,
    /// The machines that wait for it, and since when the first has.
    pub waiters: BTreeSet<MachineId>,
    pub awaited_since: Option<Instant>,
    /// Or may be: the capture has missed frames of a message to it.
    pub is_waiting: bool,
    /// In the current window.
    share: Share,
}

#[derive(Default)]
pub struct Job {
    /// By source and destination.
    pub links: BTreeMap<[Address; 2], Link>,
    pub machines: BTreeMap<MachineId, Machine>,
    pub last_message: Instant,
    /// The longest quiet after which it has gone on.
    pub longest_pause: Duration,
    /// What most of its links agree on. None where its traffic does not repeat.
    pub step: Option<Duration>,
    pub has_open_waits: bool,
    pub pace: Pace,
    /// When the latest window ended, and the current one began.
    pub window_began: Instant,
    /// In the current window.
    stalled: Duration,
    active_ticks: u64,
}

impl Job {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_message: now - TICK, window_began: now - TICK, ..Self::default() }
    }

    pub fn ports(&self) -> impl Iterator<Item = Address> {
        self.machines.values().flat_map(|machine| machine.ports.iter().copied())
    }

    /// A job that is still starting may wait long for one rank.
    pub fn is_under_way(&self) -> bool {
        self.step.is_some() || self.active_ticks >= RHYTHM
    }

    /// Without the noise of a single step.
    pub fn mean_step(&self) -> Option<Duration> {
        self.step.map(|step| self.pace.recent_step().unwrap_or(step))
    }

    /// A quiet of up to this length is nothing new for the job.
    pub fn usual_quiet(&self) -> Duration {
        (self.step.unwrap_or_default() * QUIET_STEPS).max(self.longest_pause * 2)
    }

    /// Whether a link's latest step is the job's.
    pub fn is_in_step(&self, step: LatestStep) -> bool {
        self.step.is_some_and(|usual| are_alike(usual, Duration::from_nanos(step.length_ns)))
    }

    /// Who waits for `first`, who for that one, and so on. `wait` gives a link's messages and time, if it counts.
    pub fn chain(&self, first: MachineId, wait: impl Fn(&Link) -> Option<(u64, Duration)>) -> Vec<Wait> {
        let (mut chain, mut passed) = (Vec::new(), vec![first]);
        while chain.len() < CHAIN_LIMIT {
            let leads_on =
                |link: &Link| passed.last() == Some(&link.machines[0]) && !passed.contains(&link.machines[1]);
            let waits = self.links.iter().filter(|(_, link)| leads_on(link));
            let waits = waits.filter_map(|(&path, link)| Some((wait(link)?, path, link.machines[1])));
            let Some(((messages, time), [awaited, waiter], next)) =
                waits.max_by_key(|&((messages, time), ..)| (time, messages))
            else {
                break;
            };
            chain.push(Wait { waiter, awaited, messages, waited_ns: time.nanos() });
            passed.push(next);
        }
        chain
    }

    pub(super) fn connect(&mut self, path: [Address; 2], machines: [MachineId; 2], now: Instant) {
        self.links.insert(path, Link { machines, told: now, ..Link::default() });
        for side in 0..2 {
            let machine = self.machines.entry(machines[side]).or_default();
            machine.ports.insert(path[side]);
            machine.peers.insert(machines[1 - side]);
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.links.extend(other.links);
        self.machines.extend(other.machines);
        self.last_message = self.last_message.max(other.last_message);
        self.pace = Pace::default();
    }

    pub(super) fn add(&mut self, path: [Address; 2], row: &Waits, clock: Moment) {
        let (now, Some(link)) = (clock.instant(), self.links.get_mut(&path)) else { return };
        (link.open, link.step, link.is_uncertain) = (row.open, row.step, row.is_uncertain);
        (link.last_message, link.told) = (clock.instant_of(row.last), now);
        link.waiting_since =
            link.waiting_since.filter(|_| row.messages == 0).or(Some(now)).filter(|_| row.open != 0);
        link.messages = link.messages.saturating_add(row.messages);
        link.waited = link.waited + Duration::from_nanos(row.waited_ns);
        link.peak = link.peak.max(row.peak_bytes_per_second);
    }

    pub(super) fn add_timing(&mut self, machine: MachineId, row: &TimingRow) {
        let share = Share { idle: row.idle_ns as f64, held: row.held_ns as f64, owed: 0.0 };
        self.machines.entry(machine).and_modify(|machine| machine.share = share.plus(machine.share, 1.0));
    }

    pub(super) fn add_stall(&mut self, stall_ns: u64) {
        self.stalled = self.stalled + Duration::from_nanos(stall_ns);
    }

    /// After a tick that had rows of the job.
    pub(super) fn end_tick(&mut self, now: Instant) {
        self.sum_by_machine(now);
        let last = self.machines.values().filter_map(|machine| machine.last_sent).max();
        let Some(last) = last.filter(|&last| last > self.last_message) else { return };
        let pause = now - TICK - std::mem::replace(&mut self.last_message, last);
        (self.longest_pause, self.active_ticks) = (self.longest_pause.max(pause), self.active_ticks + 1);
        // The step that has a pause in it says nothing of the job's pace.
        let agreed = self.agreed_step();
        if pause >= QUIET_TIME.max(self.step.or(agreed).unwrap_or_default() * WINDOW_STEPS) {
            self.close_window(now);
            return;
        }
        self.step = agreed;
        let steps = self.links.values().filter_map(|link| link.step).filter(|&step| self.is_in_step(step));
        if let Some(messages) = steps.map(|step| step.messages).max() {
            self.pace.note_pattern(messages);
        }
        if now - self.window_began >= self.step.map_or(WINDOW_WITHOUT_STEPS, |step| step * WINDOW_STEPS) {
            let window = self.close_window(now);
            self.pace.add(window, now);
        }
    }

    fn sum_by_machine(&mut self, now: Instant) {
        for machine in self.machines.values_mut() {
            machine.waiters.clear();
            (machine.awaited_since, machine.is_waiting) = (None, false);
        }
        self.has_open_waits = false;
        for &Link { machines: [sender, receiver], last_message, waiting_since, is_uncertain, .. } in
            self.links.values()
        {
            self.machines.entry(sender).and_modify(|machine| {
                if let Some(before) = machine.last_sent.filter(|&before| before < last_message) {
                    machine.longest_silence = machine.longest_silence.max(now - TICK - before);
                }
                machine.last_sent = machine.last_sent.max(Some(last_message));
                machine.waiters.extend(waiting_since.map(|_| receiver));
                machine.awaited_since = machine.awaited_since.into_iter().chain(waiting_since).min();
            });
            self.machines
                .entry(receiver)
                .and_modify(|machine| machine.is_waiting |= waiting_since.is_some() || is_uncertain);
            self.has_open_waits |= waiting_since.is_some();
        }
    }

    fn agreed_step(&self) -> Option<Duration> {
        let busy = || {
            self.links
                .values()
                .filter(|link| self.last_message - link.last_message < QUIET_TIME.max(self.usual_quiet()))
        };
        let mut steps: Vec<_> =
            busy().filter_map(|link| Some(Duration::from_nanos(link.step?.length_ns))).collect();
        steps.sort_unstable();
        let median = *steps.get(steps.len() / 2)?;
        (2 * steps.iter().filter(|&&step| are_alike(step, median)).count() > busy().count()).then_some(median)
    }

    fn close_window(&mut self, now: Instant) -> Window {
        for link in self.links.values_mut() {
            link.close_window(now);
            let waited = link.latest.1.nanos() as f64;
            for (machine, owed) in link.machines.into_iter().zip([waited, -waited]) {
                self.machines.entry(machine).and_modify(|machine| machine.share.owed += owed);
            }
        }
        let per_port = |machine: &mut Machine| {
            Share::default().plus(std::mem::take(&mut machine.share), 1.0 / machine.ports.len() as f64)
        };
        let shares = self.machines.iter_mut().map(|(&id, machine)| (id, per_port(machine))).collect();
        let length = now - std::mem::replace(&mut self.window_began, now);
        Window { length, step: self.step, stalled: std::mem::take(&mut self.stalled), shares }
    }
}

fn are_alike(one: Duration, other: Duration) -> bool {
    lasts(one.min(other), SAME_STEP_PERCENT, one.max(other))
}

//! Waits that recur: whether a job has become slower, and which machine it waits for more than it used to.
//!
//! Stages and places in a tree differ by design, so each machine is compared with its own past first.

use std::collections::{BTreeMap, VecDeque};

use super::MachineId;
use crate::{
    diagnose::history::median,
    diagnose::thresholds::{
        ABOVE_NOISE, CERTAINTY, COSTLY_PERCENT, HELD_ALONE, NETWORK_PERCENT, PAST_LIMIT, PAST_WINDOWS,
        RECENT_WINDOWS, SAME_STEP_PERCENT, SLOWED_PERCENT, lasts, reaches,
    },
    model::{Duration, Instant},
};

/// Three signs that a machine is waited for, in nanoseconds for each of its ports. Each can mislead by itself.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// The others' waits for it, less its own for them. Along a chain these cancel, and remain at its head; but what is
    /// cleared for a later collective can put them elsewhere.
    pub owed: f64,
    /// Its message was cleared, and nothing came or went. That is also so of the machine after a straggler, while it
    /// computes.
    pub idle: f64,
    /// The same, once a peer's data had come. None does where a machine clears only when it is ready itself.
    pub held: f64,
}

impl Share {
    pub fn plus(self, other: Self, weight: f64) -> Self {
        Self {
            owed: self.owed + weight * other.owed,
            idle: self.idle + weight * other.idle,
            held: self.held + weight * other.held,
        }
    }
}

/// A few steps.
#[derive(Default)]
pub struct Window {
    pub length: Duration,
    pub step: Option<Duration>,
    /// The time that requesters lost to resends.
    pub stalled: Duration,
    pub shares: BTreeMap<MachineId, Share>,
}

impl Window {
    fn rate(&self, machine: MachineId, sign: Sign) -> f64 {
        self.shares.get(&machine).map_or(0.0, sign) / self.length.nanos().max(1) as f64
    }
}

type Sign = fn(&Share) -> f64;

/// The machine in which a sign has risen most.
#[derive(Clone, Copy)]
struct Leader {
    machine: MachineId,
    /// Over its own past and over the next machine's rise, as a share of the time.
    lead: f64,
    /// The same in standard errors.
    certainty: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Straggler {
    pub machine: MachineId,
    /// How much longer the others wait for it, as a share of the time.
    pub share: f64,
}

#[derive(Default)]
pub struct Pace {
    recent: VecDeque<Window>,
    /// The sum of the windows before those, but for the ones in which the job was slow.
    past: Window,
    past_windows: usize,
    past_steps: Vec<Duration>,
    /// Of a step, on the busiest link.
    step_messages: u64,
    pub straggler: Option<Straggler>,
    /// Since when the job has been slow, or has had its straggler.
    pub since: Option<Instant>,
}

impl Pace {
    pub fn add(&mut self, window: Window, now: Instant) {
        self.recent.push_back(window);
        if self.recent.len() > RECENT_WINDOWS
            && let Some(oldest) = self.recent.pop_front().filter(|_| self.since.is_none())
        {
            self.remember(oldest);
        }
        if self.past_windows >= PAST_WINDOWS {
            self.straggler = self.find_straggler();
            let is_slow = self.straggler.is_some() || self.slowed().is_some();
            self.since = is_slow.then(|| self.since.unwrap_or(now - self.span()));
        }
    }

    /// A job's first steps are taken for shorter ones, until enough have been seen. A step with other messages in it is
    /// another step, and not a slower one.
    pub fn note_pattern(&mut self, messages: u64) {
        let before = std::mem::replace(&mut self.step_messages, messages);
        if !reaches(before.min(messages), SAME_STEP_PERCENT, before.max(messages)) {
            self.past_steps.clear();
            self.recent.iter_mut().chain([&mut self.past]).for_each(|window| window.step = None);
        }
    }

    /// Of the windows that are judged.
    pub fn span(&self) -> Duration {
        self.recent.iter().fold(Duration::ZERO, |sum, window| sum + window.length)
    }

    pub fn windows(&self) -> usize {
        self.recent.len()
    }

    pub fn recent_step(&self) -> Option<Duration> {
        median(self.recent.iter().filter_map(|window| window.step).collect())
    }

    pub fn usual_step(&self) -> Option<Duration> {
        self.past.step
    }

    /// The quickest of the recent steps, if even that is plainly longer than the usual one.
    pub fn slowed(&self) -> Option<Duration> {
        let step = self.recent.iter().map(|window| window.step).min()??;
        lasts(step, SLOWED_PERCENT, self.past.step?).then_some(step)
    }

    fn remember(&mut self, window: Window) {
        self.past_steps.extend(window.step);
        self.past_steps.drain(..self.past_steps.len().saturating_sub(RECENT_WINDOWS));
        self.past.step = median(self.past_steps.clone());
        let kept = if self.past.length < PAST_LIMIT { 1 } else { 2 };
        (self.past.length, self.past_windows) =
            (self.past.length / kept + window.length, self.past_windows / kept as usize + 1);
        for (machine, share) in window.shares {
            let sum = self.past.shares.entry(machine).or_default();
            *sum = share.plus(*sum, 1.0 / kept as f64);
        }
    }

    fn find_straggler(&self) -> Option<Straggler> {
        // A wait for a resend is the network's.
        let stalled = self.recent.iter().fold(Duration::ZERO, |sum, window| sum + window.stalled);
        if lasts(stalled, NETWORK_PERCENT, self.span()) {
            return None;
        }
        let [owed, idle, held]: [Sign; 3] = [|share| share.owed, |share| share.idle, |share| share.held];
        let (owed, idle, held) = (self.leader(owed)?, self.leader(idle)?, self.leader(held)?);
        // Half of the evidence keeps a verdict that stands.
        let weight = |leader: Leader| {
            leader.certainty
                * if self.straggler.is_some_and(|known| known.machine == leader.machine) { 2.0 } else { 1.0 }
        };
        let step = self.recent.back()?.step;
        let leader =
            if held.machine == owed.machine && held.lead > 0.0 && weight(held) + weight(owed) >= CERTAINTY {
                owed
            } else if weight(held) >= CERTAINTY && held.lead >= HELD_ALONE {
                held
            } else if idle.machine == owed.machine && weight(idle) >= ABOVE_NOISE && weight(owed) >= CERTAINTY
            {
                owed
            } else {
                return None;
            };
        let is_costly =
            step.zip(self.past.step).is_none_or(|(step, usual)| lasts(step, COSTLY_PERCENT, usual));
        is_costly.then_some(Straggler { machine: leader.machine, share: leader.lead })
    }

    fn leader(&self, sign: Sign) -> Option<Leader> {
        let count = self.recent.len() as f64;
        let rise = |&machine: &MachineId| {
            let rates = || self.recent.iter().map(move |window| window.rate(machine, sign));
            let mean = rates().sum::<f64>() / count;
            let variance = rates().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count - 1.0);
            (mean - self.past.rate(machine, sign), variance, machine)
        };
        // A machine that has joined since has no past to rise from.
        let mut rises: Vec<_> = self.past.shares.keys().map(rise).collect();
        rises.sort_by(|one, other| one.1.total_cmp(&other.1));
        let usual_variance = rises.get(rises.len() / 2)?.1;
        rises.sort_by(|one, other| other.0.total_cmp(&one.0));
        let &[(first, variance, machine), (second, ..), ..] = &rises[..] else { return None };
        let error = (variance.max(usual_variance) * (1.0 / count + 1.0 / self.past_windows as f64)).sqrt();
        let lead = first - second.max(0.0);
        Some(Leader { machine, lead, certainty: lead / error.max(f64::EPSILON) })
    }
}

//! Waits that recur: whether a job has become slower, and which machine it waits for more than it used to.
//!
//! Stages and places in a tree differ by design, so each machine is compared with its own past first. Where all machines do
//! the same, it is also compared with the others, which finds one that was slow before the watch began.

use std::collections::{BTreeMap, VecDeque};

use super::MachineId;
use crate::{
    diagnose::thresholds::{
        ABOVE_ITS_LIKE, ABOVE_NOISE, ALIKE, CERTAINTY, COSTLY_PERCENT, HELD_ALONE, NETWORK_PERCENT,
        NETWORK_SHARE, OUTLIER_SHARE, OUTLIER_STEPS, OWN_SHARE, PAST_LIMIT, PAST_WINDOWS, RATE_WINDOWS,
        RECENT_WINDOWS, SAME_STEP_PERCENT, SLOWED_PERCENT, lasts, reaches,
    },
    model::{Duration, Instant, median, tick::Basis},
};

/// The signs that a machine is waited for, in nanoseconds for each of its ports. Each can mislead by itself.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// The others' waits for it, less its own for them. Along a chain these cancel, and remain at its head; but what is
    /// cleared for a later collective can put them elsewhere.
    pub owed: f64,
    /// Its own waits for the others. A straggler's do not rise, unless it clears messages before it computes.
    pub waited: f64,
    /// Its message was cleared, and nothing came or went. That is also so of the machine after a straggler, while it
    /// computes.
    pub idle: f64,
    /// The same, once a peer's data had come. None does where a machine clears only when it is ready itself.
    pub held: f64,
    /// Where queues tell: nothing came or went before its message, whether or not that was cleared.
    pub gaps: f64,
    /// Where queues tell: sends were outstanding from or to its busiest port. That is a wait for the network.
    pub busy: f64,
    /// No sign, but its messages.
    pub sent: f64,
}

impl Share {
    pub fn plus(self, other: Self, weight: f64) -> Self {
        Self {
            owed: self.owed + weight * other.owed,
            waited: self.waited + weight * other.waited,
            idle: self.idle + weight * other.idle,
            held: self.held + weight * other.held,
            gaps: self.gaps + weight * other.gaps,
            busy: self.busy + weight * other.busy,
            sent: self.sent + weight * other.sent,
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
    /// Where queues tell: how many messages a port may be waited for at once.
    pub depth: f64,
    pub shares: BTreeMap<MachineId, Share>,
}

impl Window {
    fn rate(&self, machine: MachineId, sign: Sign) -> f64 {
        self.shares.get(&machine).map_or(0.0, sign) / self.length.nanos().max(1) as f64
    }
}

type Sign = fn(&Share) -> f64;
const OWED: Sign = |share| share.owed;
const WAITED: Sign = |share| share.waited;
const SPARED: Sign = |share| -share.waited;
const IDLE: Sign = |share| share.idle;
const HELD: Sign = |share| share.held;
const GAPS: Sign = |share| share.gaps;
const BUSY: Sign = |share| share.busy;
const SENT: Sign = |share| share.sent;

/// Whether a job's machines can be compared with each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    /// All have as many peers.
    Alike,
    /// All but the server have only that one.
    Workers {
        server: MachineId,
    },
    Unlike,
}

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
    /// The same for the next machine, where it was compared with the others.
    pub runner_up: f64,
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
    pub fn add(&mut self, window: Window, basis: Basis, likeness: Likeness, now: Instant) {
        self.recent.push_back(window);
        if self.recent.len() > RECENT_WINDOWS
            && let Some(oldest) = self.recent.pop_front().filter(|_| self.since.is_none())
        {
            self.remember(oldest);
        }
        let has_past = self.past_windows >= PAST_WINDOWS;
        // A wait for a resend is the network's.
        let stalled = self.recent.iter().fold(Duration::ZERO, |sum, window| sum + window.stalled);
        self.straggler = if lasts(stalled, NETWORK_PERCENT, self.span()) {
            None
        } else {
            let has_slowed =
                if has_past && basis != Basis::Exchange { self.against_its_past(basis) } else { None };
            // A machine that has stopped sending hangs, though the wait may take long to reach the rest of a large job.
            let goes_on = |found: &Straggler| {
                self.recent.back().is_some_and(|window| window.rate(found.machine, SENT) > 0.0)
            };
            has_slowed.or_else(|| self.against_its_like(basis, likeness)).filter(goes_on)
        };
        let is_slow = self.straggler.is_some() || has_past && self.slowed().is_some();
        self.since = is_slow.then(|| self.since.unwrap_or(now - self.slow_span()));
    }

    /// Of the windows that are judged, from the first whose steps were not the usual ones.
    fn slow_span(&self) -> Duration {
        let is_slow = |window: &Window| {
            window.step.zip(self.past.step).is_none_or(|(step, usual)| lasts(step, COSTLY_PERCENT, usual))
        };
        self.span_from(self.recent.iter().position(is_slow).unwrap_or(0))
    }

    fn span_from(&self, first: usize) -> Duration {
        self.recent.range(first..).fold(Duration::ZERO, |sum, window| sum + window.length)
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
        self.span_from(0)
    }

    pub fn windows(&self) -> usize {
        self.recent.len()
    }

    pub fn recent_step(&self) -> Option<Duration> {
        median(self.recent.iter().filter_map(|window| window.step))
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
        self.past.step = median(self.past_steps.iter().copied());
        let kept = if self.past.length < PAST_LIMIT { 1 } else { 2 };
        (self.past.length, self.past_windows) =
            (self.past.length / kept + window.length, self.past_windows / kept as usize + 1);
        for (machine, share) in window.shares {
            let sum = self.past.shares.entry(machine).or_default();
            *sum = share.plus(*sum, 1.0 / kept as f64);
        }
    }

    fn against_its_like(&self, basis: Basis, likeness: Likeness) -> Option<Straggler> {
        let (sign, server) = match likeness {
            Likeness::Unlike => return None,
            // A worker's time to answer is all its work.
            Likeness::Workers { server } => (IDLE, Some(server)),
            Likeness::Alike => (if basis == Basis::Exchange { HELD } else { IDLE }, None),
        };
        // A slow port has to be named first, and its rule takes some windows.
        let fewest = RATE_WINDOWS + usize::from(basis != Basis::Exchange);
        let (mut windows, mut steps) = (Vec::new(), 0);
        while steps < OUTLIER_STEPS || windows.len() < fewest {
            let window = self.recent.iter().nth_back(windows.len())?;
            steps += window.length.nanos() / window.step?.nanos().max(1);
            windows.push(window);
        }
        // The median of the windows, since a hiccup is in one only. `per` allows for a window that ends in mid-step.
        let rates = |machine, sign: Sign, per: Option<Sign>| {
            let rate = |window: &&Window| {
                window.rate(machine, sign) / per.map_or(1.0, |per| window.rate(machine, per))
            };
            let mut rates: Vec<_> =
                windows.iter().map(rate).map(|rate| if rate.is_finite() { rate } else { 0.0 }).collect();
            rates.sort_by(f64::total_cmp);
            rates
        };
        let usual = |machine, sign, per| rates(machine, sign, per)[windows.len() / 2];
        let ranked = |sign, per| {
            let machines = windows[0].shares.keys().filter(|&&machine| Some(machine) != server);
            let mut all: Vec<_> = machines.map(|&machine| (usual(machine, sign, per), machine)).collect();
            all.sort_by(|one, other| other.0.total_cmp(&one.0));
            all
        };
        let are_alike =
            |all: &[(f64, MachineId)]| all.last().is_some_and(|least| least.0 >= ALIKE * all[0].0);
        if basis == Basis::Queues {
            let machine = ranked(OWED, None).first()?.1;
            let owed = rates(machine, OWED, None)[0];
            let (share, waits_little) = (owed / windows[0].depth, usual(machine, WAITED, None) <= owed / 2.0);
            return (waits_little && share >= OUTLIER_SHARE).then_some(Straggler {
                machine,
                share,
                runner_up: 0.0,
            });
        }
        let all = ranked(sign, Some(SENT));
        let &[(_, machine), (second, _), ..] = &all[..] else { return None };
        let (least, are_in_lockstep) = (rates(machine, sign, Some(SENT))[0], are_alike(&ranked(SENT, None)));
        let [share, runner_up] = [least, second].map(|per_message| per_message * usual(machine, SENT, None));
        let stands_out = match (server, basis) {
            (Some(_), _) => are_in_lockstep && are_alike(&all[1..]) && second < ALIKE * least,
            (None, Basis::Exchange) => least >= ABOVE_ITS_LIKE * second,
            // The quickest machine is idle alone too, but nobody waits long for it.
            (None, _) => {
                let is_awaited = ranked(OWED, None)
                    .first()
                    .is_some_and(|&(owed, most)| most == machine && owed >= OUTLIER_SHARE);
                are_in_lockstep && least >= ABOVE_ITS_LIKE * second && is_awaited
            }
        };
        let added = if server.is_some() { share - runner_up } else { share };
        (stands_out && share >= OUTLIER_SHARE).then_some(Straggler { machine, share: added, runner_up })
    }

    fn against_its_past(&self, basis: Basis) -> Option<Straggler> {
        let (owed, idle, held) = (self.leader(OWED)?, self.leader(IDLE)?, self.leader(HELD)?);
        // Half of the evidence keeps a verdict that stands.
        let weight = |leader: Leader| {
            leader.certainty
                * if self.straggler.is_some_and(|known| known.machine == leader.machine) { 2.0 } else { 1.0 }
        };
        let step = self.recent.back()?.step;
        let confirms = |other: Leader| {
            other.machine == owed.machine && other.lead > 0.0 && weight(other) + weight(owed) >= CERTAINTY
        };
        // A machine that clears only when it is ready is never idle, and queues show idleness only roughly. Without steps, waits come
        // and go too freely for this.
        let is_undisputed =
            basis == Basis::Queues || idle.machine == owed.machine || weight(idle) < ABOVE_NOISE;
        let waits_little = self.recent_rate(owed.machine, WAITED)
            <= self.recent_rate(owed.machine, OWED) / 2.0
            && weight(owed) >= CERTAINTY;
        let is_spared = step.is_some()
            && is_undisputed
            && owed.lead > 0.0
            && (waits_little || self.leader(SPARED).is_some_and(confirms));
        // The gaps before the messages of the machine after a straggler have not grown.
        let is_idle_by_itself = basis == Basis::Queues && self.accounts_for(idle.machine, GAPS, OWN_SHARE);
        let leader = if confirms(held) {
            owed
        } else if weight(held) >= CERTAINTY && held.lead >= HELD_ALONE {
            held
        } else if is_spared
            || idle.machine == owed.machine && weight(idle) >= ABOVE_NOISE && weight(owed) >= CERTAINTY
        {
            owed
        } else if is_idle_by_itself && weight(idle) >= CERTAINTY {
            idle
        } else {
            return None;
        };
        let is_costly =
            step.zip(self.past.step).is_none_or(|(step, usual)| lasts(step, COSTLY_PERCENT, usual));
        (is_costly && !self.accounts_for(leader.machine, BUSY, NETWORK_SHARE)).then_some(Straggler {
            machine: leader.machine,
            share: leader.lead,
            runner_up: 0.0,
        })
    }

    /// Whether a machine's time in each step has grown by that share of what the step has.
    fn accounts_for(&self, machine: MachineId, sign: Sign, share: f64) -> bool {
        let Some((step, usual)) = self.recent_step().zip(self.past.step).filter(|(step, usual)| step > usual)
        else {
            return false;
        };
        let [step, usual] = [step, usual].map(|time| time.nanos() as f64);
        self.recent_rate(machine, sign) * step - self.past.rate(machine, sign) * usual
            >= share * (step - usual)
    }

    fn recent_rate(&self, machine: MachineId, sign: Sign) -> f64 {
        self.recent.iter().map(|window| window.rate(machine, sign)).sum::<f64>() / self.recent.len() as f64
    }

    fn leader(&self, sign: Sign) -> Option<Leader> {
        let count = self.recent.len() as f64;
        let rise = |&machine: &MachineId| {
            let mean = self.recent_rate(machine, sign);
            let squares = self.recent.iter().map(|window| (window.rate(machine, sign) - mean).powi(2));
            (mean - self.past.rate(machine, sign), squares.sum::<f64>() / (count - 1.0), machine)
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

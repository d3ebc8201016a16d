//! The machines that wait for each other's messages, and how those waits stand.

mod queues;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Address;
use queues::QueueFacts;

use super::{
    Link, MachineId,
    pace::{Likeness, Pace, Share, Window},
    shares::Shares,
};
use crate::{
    diagnose::thresholds::{
        QUIET_STEPS, QUIET_TIME, RHYTHM, SAME_STEP_PERCENT, SEVERAL_PEERS, TICK, WINDOW_STEPS,
        WINDOW_WITHOUT_STEPS, lasts,
    },
    model::{
        Duration, Instant,
        finding::verdicts::Wait,
        tick::{Basis, LatestStep, TimingRow},
    },
};

/// A verdict quotes so many waits.
const CHAIN_LIMIT: usize = 3;

#[derive(Default)]
pub struct Machine {
    pub ports: BTreeSet<Address>,
    pub peers: BTreeSet<MachineId>,
    pub last_sent: Option<Instant>,
    /// The machines that wait for it, and since when the first has.
    pub waiters: BTreeSet<MachineId>,
    pub awaited_since: Option<Instant>,
    /// Or may be: the capture has missed frames of a message to it.
    pub is_waiting: bool,
    /// By PID, where queues tell: the time before each rank's messages in which it did nothing, of late.
    pub idle_ranks: BTreeMap<u32, Duration>,
    /// In the current window.
    share: Share,
}

/// A source and a destination. Where queues tell, also the PID of the receiver, since ranks may share a port.
pub type LinkId = ([Address; 2], u32);

#[derive(Default)]
pub struct Job {
    pub basis: Basis,
    pub queues: QueueFacts,
    /// Boxed, since half of a tree's places stay empty.
    pub links: BTreeMap<LinkId, Box<Link>>,
    pub machines: BTreeMap<MachineId, Machine>,
    pub last_message: Instant,
    /// The longest quiet after which it has gone on.
    pub longest_pause: Duration,
    /// The same with waits open, as in a checkpoint that one rank writes.
    longest_wait: Duration,
    /// What most of its links agree on. None where its traffic does not repeat.
    pub step: Option<Duration>,
    pub has_open_waits: bool,
    pub pace: Pace,
    pub shares: Shares,
    /// When the latest window ended, and the current one began.
    pub window_began: Instant,
    /// In the current window.
    stalled: Duration,
    active_ticks: u64,
}

impl Job {
    pub(super) fn new(basis: Basis, now: Instant) -> Self {
        Self {
            basis,
            last_message: now - TICK,
            window_began: now - TICK,
            shares: Shares::new(now),
            ..Self::default()
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = Address> {
        self.machines.values().flat_map(|machine| machine.ports.iter().copied())
    }

    /// Two machines that take turns are a client and its server.
    pub fn is_collective(&self) -> bool {
        self.basis != Basis::Exchange || self.machines.len() > 2
    }

    /// A job that is still starting may wait long for one rank.
    pub fn is_under_way(&self) -> bool {
        self.step.is_some() || self.active_ticks >= RHYTHM || self.queues.is_older
    }

    /// Without the noise of a single step.
    pub fn mean_step(&self) -> Option<Duration> {
        self.step.map(|step| self.pace.recent_step().unwrap_or(step))
    }

    /// A quiet of up to this length is nothing new for the job.
    pub fn usual_quiet(&self) -> Duration {
        (self.step.unwrap_or_default() * QUIET_STEPS).max(self.longest_wait * 2).max(self.queues.period * 3)
    }

    /// Whether a link's latest step is the job's.
    pub fn is_in_step(&self, step: LatestStep) -> bool {
        self.step.is_some_and(|usual| are_alike(usual, Duration::from_nanos(step.length_ns)))
    }

    /// The one machine with which all others exchange their messages, if there are several of those and they clear nothing.
    pub fn server(&self) -> Option<(MachineId, &Machine)> {
        let mut hubs = self.machines.iter().filter(|(_, machine)| machine.peers.len() > 1);
        let (&id, hub) = hubs.next().filter(|_| self.basis == Basis::Exchange && hubs.next().is_none())?;
        (hub.peers.len() > SEVERAL_PEERS).then_some((id, hub))
    }

    /// A machine that is seen with one peer only may itself wait for one that is out of sight, unless that is its server.
    pub fn has_all_peers_of(&self, id: MachineId) -> bool {
        if self.basis == Basis::Queues {
            return self.has_all_queues_of(id);
        }
        self.machines.get(&id).is_some_and(|machine| machine.peers.len() >= SEVERAL_PEERS)
            || self.server().is_some()
    }

    /// Who waits for `first`, who for that one, and so on. `wait` gives a link's messages and time, if it counts.
    pub fn chain(&self, first: MachineId, wait: impl Fn(&Link) -> Option<(u64, Duration)>) -> Vec<Wait> {
        let (mut chain, mut passed) = (Vec::new(), vec![first]);
        while chain.len() < CHAIN_LIMIT {
            let leads_on =
                |link: &Link| passed.last() == Some(&link.machines[0]) && !passed.contains(&link.machines[1]);
            let waits = self.links.iter().filter(|(_, link)| leads_on(link));
            let waits = waits.filter_map(|(&(path, _), link)| Some((wait(link)?, path, link.machines[1])));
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

    pub fn links_from(&self, port: Address) -> impl Iterator<Item = &Link> {
        let later = self.links.range(([port, Address::default()], 0)..);
        later.take_while(move |((path, _), _)| path[0] == port).map(|(_, link)| &**link)
    }

    pub(super) fn connect(
        &mut self,
        id @ (path, _): LinkId,
        machines: [MachineId; 2],
        now: Instant,
    ) -> &mut Link {
        for side in 0..2 {
            let machine = self.machines.entry(machines[side]).or_default();
            machine.ports.insert(path[side]);
            machine.peers.insert(machines[1 - side]);
        }
        self.links.entry(id).insert_entry(Box::new(Link::new(machines, now))).into_mut()
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.links.extend(other.links);
        self.machines.extend(other.machines);
        self.last_message = self.last_message.max(other.last_message);
        self.pace = Pace::default();
    }

    pub(super) fn add_timing(&mut self, id: MachineId, row: &TimingRow, now: Instant) {
        let share = Share { idle: row.idle_ns as f64, held: row.held_ns as f64, ..Share::default() };
        self.machines.entry(id).and_modify(|machine| machine.share = share.plus(machine.share, 1.0));
        if self.basis == Basis::Exchange {
            *self.shares.at(now).entry(id).or_default() += row.held_ns as f32 / 1e9;
        }
    }

    pub(super) fn share_out_waiting(&mut self, now: Instant) {
        let waits = self.waits_by_machine(|link| link.take_waiting(now));
        let column = self.shares.at(now);
        for (machine, [awaited, waited]) in waits {
            *column.entry(machine).or_default() += ((awaited - waited) / 1e9) as f32;
        }
    }

    /// How long each machine was waited for, and has waited, in nanoseconds. A wait on one port holds up all of its ports, so the
    /// longest stands for the machine.
    fn waits_by_machine(
        &mut self,
        mut waited: impl FnMut(&mut Link) -> Duration,
    ) -> BTreeMap<MachineId, [f64; 2]> {
        let mut ports = HashMap::<_, [f64; 2]>::default();
        for (&(path, _), link) in &mut self.links {
            let time = waited(link).nanos() as f64;
            (0..2).for_each(|side| ports.entry((link.machines[side], path[side])).or_default()[side] += time);
        }
        let mut machines = BTreeMap::<_, [f64; 2]>::new();
        for ((machine, _), times) in ports {
            let longest = machines.entry(machine).or_default();
            *longest = [0, 1].map(|side| longest[side].max(times[side]));
        }
        machines
    }

    pub(super) fn add_stall(&mut self, stall_ns: u64) {
        self.stalled = self.stalled + Duration::from_nanos(stall_ns);
    }

    /// After a tick that had rows of the job.
    pub(super) fn end_tick(&mut self, now: Instant) {
        let had_open_waits = self.has_open_waits;
        self.sum_by_machine();
        let last = self.machines.values().filter_map(|machine| machine.last_sent).max();
        let Some(last) = last.filter(|&last| last > self.last_message) else { return };
        let pause = now - TICK - std::mem::replace(&mut self.last_message, last);
        if std::mem::take(&mut self.queues.has_lost_sight) {
            self.close_window(now);
            return;
        }
        (self.longest_pause, self.active_ticks) = (self.longest_pause.max(pause), self.active_ticks + 1);
        self.longest_wait = self.longest_wait.max(if had_open_waits { pause } else { Duration::ZERO });
        if !self.queues.is_sampled && self.basis == Basis::Queues {
            return;
        }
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
            self.pace.add(window, self.basis, self.likeness(), now);
        }
    }

    fn sum_by_machine(&mut self) {
        for machine in self.machines.values_mut() {
            machine.waiters.clear();
            (machine.awaited_since, machine.is_waiting) = (None, false);
        }
        self.has_open_waits = false;
        for &Link { machines: [sender, receiver], last_message, waiting_since, is_uncertain, .. } in
            self.links.values().map(Box::as_ref)
        {
            self.machines.entry(sender).and_modify(|machine| {
                machine.last_sent = machine.last_sent.max(Some(last_message));
                machine.waiters.extend(waiting_since.map(|_| receiver));
                machine.awaited_since = machine.awaited_since.into_iter().chain(waiting_since).min();
            });
            if waiting_since.is_some() || is_uncertain {
                self.machines.entry(receiver).and_modify(|machine| machine.is_waiting = true);
            }
            self.has_open_waits |= waiting_since.is_some();
        }
    }

    fn likeness(&self) -> Likeness {
        let mut peers = self.machines.values().map(|machine| machine.peers.len());
        match (self.server(), peers.next()) {
            (Some((server, _)), _) => Likeness::Workers { server },
            (_, Some(first @ SEVERAL_PEERS..)) if peers.all(|other| other == first) => Likeness::Alike,
            _ => Likeness::Unlike,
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
            // A sender's queues do not show whether it is cleared, but it cannot have held up a receiver for longer than that waited.
            let (gaps, (messages, waited)) = (std::mem::take(&mut link.idle), link.latest);
            let [idle, gaps] = [gaps.min(waited), gaps].map(|time| time.nanos() as f64);
            let share = Share { sent: messages as f64, idle, gaps, ..Share::default() };
            self.machines
                .entry(link.machines[0])
                .and_modify(|machine| machine.share = machine.share.plus(share, 1.0));
        }
        let waits = self.waits_by_machine(|link| link.latest.1);
        let sending = self.waits_by_machine(|link| std::mem::take(&mut link.busy));
        let per_port = |(&id, machine): (&MachineId, &mut Machine)| {
            let [awaited, waited] = waits.get(&id).copied().unwrap_or_default();
            machine.idle_ranks.values_mut().for_each(|idle| *idle = *idle - *idle / 4);
            let [outbound, inbound] = sending.get(&id).copied().unwrap_or_default();
            let share =
                Share { owed: awaited - waited, waited, busy: outbound.max(inbound), ..Share::default() };
            (id, share.plus(std::mem::take(&mut machine.share), 1.0 / machine.ports.len() as f64))
        };
        let shares = self.machines.iter_mut().map(per_port).collect();
        let length = now - std::mem::replace(&mut self.window_began, now);
        let depth = f64::from(self.queues.most_open.max(1))
            * (self.links.len() as f64 / self.ports().count().max(1) as f64).max(1.0);
        Window { length, depth, step: self.step, stalled: std::mem::take(&mut self.stalled), shares }
    }
}

fn are_alike(one: Duration, other: Duration) -> bool {
    lasts(one.min(other), SAME_STEP_PERCENT, one.max(other))
}

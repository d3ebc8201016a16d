//! Turns jobs into the connections that they need, and a list of actions for each host.

mod training;

use alloc::{
    collections::{BTreeMap, VecDeque},
    vec,
    vec::Vec,
};
use core::ops::Range;

use fastrand::Rng;

use super::{
    job::{Checkpoint, Job, Pattern, Writers},
    scenario::{MICROSECOND, Scenario},
    topology::Link,
};
use crate::wire::Operation::{self, Read, Send, Write};

const CLEAR_TO_SEND_SIZE: u32 = 64;
/// How long an application takes to act on a completion.
const REACTION: Range<u64> = MICROSECOND..5 * MICROSECOND;
/// Of each writer.
const WRITES_PER_CHECKPOINT: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Connects to the peers that have joined already.
    Join,
    /// Begins a step.
    Compute(u64),
    /// Computes further within a step.
    Work(u64),
    Sleep(u64),
    /// One message on this connection, once it is established.
    Post(usize),
    /// Waits for the next message on this connection.
    Receive(usize),
    /// Waits until all that was posted on this connection has completed.
    Complete(usize),
    /// Waits until all these hosts have come to it.
    Barrier(Group),
    Exit,
}

/// Evenly spaced hosts: those of a rail, or those of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    first: usize,
    stride: usize,
    pub count: usize,
}

impl Group {
    pub fn hosts(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.first + index * self.stride)
    }
}

/// The messages that a connection repeats.
#[derive(Clone, Copy)]
pub struct Cycle {
    pub operations: &'static [Operation],
    pub size: u32,
    pub has_immediate: bool,
    /// In NCCL a pair of QPs carries data one way only: from this host.
    pub data_from: Option<usize>,
}

#[derive(Default)]
pub struct Programs {
    /// For each connection.
    pub links: Vec<Link>,
    pub cycles: Vec<Cycle>,
    /// For each host.
    pub actions: Vec<VecDeque<Action>>,
}

impl Programs {
    pub fn new(scenario: &Scenario) -> Self {
        let mut builder = Builder {
            programs: Self { actions: vec![VecDeque::new(); scenario.hosts], ..Self::default() },
            first_connections: BTreeMap::new(),
            qps_per_link: scenario.qps_per_link,
            // Not the network's generator, so that a fault changes no rank's noise.
            rng: Rng::with_seed(!scenario.seed),
        };
        for job in &scenario.jobs {
            assert!(job.hosts.len() >= 2 && job.hosts.end <= scenario.hosts, "{job:?} lacks hosts");
            let stride = scenario.machines.map_or(0, |machines| machines.count);
            for rail in 0..job.rails {
                let hosts = job.hosts.start + rail * stride..job.hosts.end + rail * stride;
                let on_rail = Job { hosts: hosts.clone(), ..job.clone() };
                for (host, first) in hosts.zip(job.hosts.clone()) {
                    builder.rank(&on_rail, host, Group { first, stride, count: job.rails });
                }
            }
        }
        for actions in builder.programs.actions.iter_mut().filter(|actions| actions.is_empty()) {
            actions.extend([Action::Join, Action::Exit]);
        }
        builder.programs
    }
}

struct Builder {
    programs: Programs,
    /// By requester, responder and the sender of data.
    first_connections: BTreeMap<(usize, usize, Option<usize>), usize>,
    qps_per_link: usize,
    rng: Rng,
}

impl Builder {
    /// `machine` has the job's ranks on the host's machine.
    fn rank(&mut self, job: &Job, host: usize, machine: Group) {
        assert!(self.programs.actions[host].is_empty(), "host {host} is in two jobs");
        let start = self.rng.u64(..=job.ramp_up.joining);
        self.programs.actions[host].extend([Action::Sleep(start), Action::Join]);
        let (rank, ranks) = (host - job.hosts.start, job.hosts.len());
        let steps = match job.pattern {
            Pattern::Storage { servers, .. } if rank < servers => 0,
            Pattern::Storage { idle, .. } if rank + idle >= ranks => 1,
            Pattern::Storage { idle, leaving, .. } if rank + idle + leaving >= ranks => {
                self.rng.u64(1..job.steps.max(2))
            }
            _ => job.steps,
        };
        let usual = job.compute + self.rng.u64(..=job.noise);
        for step in 0..steps {
            for checkpoint in job.checkpoints.iter().filter(|checkpoint| checkpoint.after == step) {
                self.checkpoint(job, checkpoint, host);
            }
            let mut compute = usual + self.rng.u64(..=job.noise);
            if step < job.ramp_up.slow_steps
                || job.hiccup_every.is_some_and(|steps| self.rng.u64(..steps) == 0)
            {
                compute = self.rng.u64(2 * compute..=4 * compute);
            }
            self.step(job, host, machine, compute, step);
        }
        self.push(host, Action::Exit);
    }

    fn step(&mut self, job: &Job, host: usize, machine: Group, compute: u64, number: u64) {
        let (first, ranks) = (job.hosts.start, job.hosts.len());
        let after = |hops: usize| first + (host - first + hops) % ranks;
        let data = Cycle { operations: &[Write], size: job.size, has_immediate: false, data_from: None };
        match job.pattern {
            Pattern::Ring { rounds } => {
                assert!(ranks >= 3, "a ring needs three ranks");
                let (previous, next) = (after(ranks - 1), after(1));
                let clear_to_send = Cycle { size: CLEAR_TO_SEND_SIZE, ..data };
                self.compute(host, machine, compute);
                for _ in 0..rounds {
                    self.exchange(host, &[previous], &[next], clear_to_send);
                    self.exchange(host, &[next], &[previous], data);
                }
            }
            Pattern::DataParallel { .. }
            | Pattern::Tree { .. }
            | Pattern::Sharded { .. }
            | Pattern::Pipeline { .. }
            | Pattern::Experts { .. }
            | Pattern::PrefillDecode => {
                training::Step { builder: self, job, host, machine }.add(compute, number);
            }
            Pattern::AllToAll => {
                let others: Vec<_> = (1..ranks).map(after).collect();
                self.compute(host, machine, compute);
                self.exchange(host, &others, &others, data);
            }
            Pattern::RecursiveDoubling => {
                assert!(ranks.is_power_of_two(), "{ranks} ranks cannot be doubled up to");
                self.compute(host, machine, compute);
                for bit in 0..ranks.ilog2() {
                    let partner = [first + ((host - first) ^ 1 << bit)];
                    self.exchange(host, &partner, &partner, Cycle { operations: &[Send], ..data });
                }
            }
            Pattern::ParameterServer { update } if host == first => {
                let workers: Vec<_> = (1..ranks).map(after).collect();
                let update = update + self.rng.u64(..=job.noise);
                self.exchange(host, &[], &workers, data);
                self.compute(host, machine, update);
                self.exchange(host, &workers, &[], data);
            }
            Pattern::ParameterServer { .. } => {
                self.compute(host, machine, compute);
                self.exchange(host, &[first], &[first], data);
            }
            Pattern::Storage { servers, .. } => {
                let longest = if self.rng.u8(..20) == 0 { 10 * compute } else { 3 * compute / 2 };
                let (think, server) = (self.rng.u64(..=longest), first + self.rng.usize(..servers));
                self.push(host, Action::Compute(think));
                self.exchange(host, &[server], &[], Cycle { operations: &[Write, Read], ..data });
            }
        }
    }

    fn compute(&mut self, host: usize, machine: Group, time: u64) {
        self.push(host, Action::Compute(time));
        if machine.count > 1 {
            self.push(host, Action::Barrier(machine));
        }
    }

    fn checkpoint(&mut self, job: &Job, checkpoint: &Checkpoint, host: usize) {
        assert!(!matches!(job.pattern, Pattern::Storage { .. }), "storage clients do not pause together");
        let storage = match checkpoint.writers {
            Writers::Nobody => None,
            Writers::FirstRank { storage } => Some(storage).filter(|_| host == job.hosts.start),
            Writers::All { storage } => Some(storage),
        };
        let rail = Group { first: job.hosts.start, stride: 1, count: job.hosts.len() };
        self.push(host, Action::Barrier(rail));
        let mut left = checkpoint.pause;
        if let Some(storage) = storage {
            for _ in 0..WRITES_PER_CHECKPOINT {
                let gap = self.rng.u64(..=checkpoint.pause / WRITES_PER_CHECKPOINT);
                left -= gap;
                self.push(host, Action::Sleep(gap));
                self.exchange(
                    host,
                    &[storage],
                    &[],
                    Cycle { operations: &[Write], size: job.size, has_immediate: false, data_from: None },
                );
            }
        }
        self.programs.actions[host].extend([Action::Sleep(left), Action::Barrier(rail)]);
    }

    /// Posts a message to each of `to`, then waits for one from each of `from`, and for its own.
    fn exchange(&mut self, host: usize, to: &[usize], from: &[usize], cycle: Cycle) {
        let outgoing: Vec<_> = to.iter().flat_map(|&peer| self.connections(host, peer, cycle)).collect();
        let incoming: Vec<_> = from.iter().flat_map(|&peer| self.connections(peer, host, cycle)).collect();
        let actions = &mut self.programs.actions[host];
        actions.extend(outgoing.iter().copied().map(Action::Post));
        actions.extend(incoming.into_iter().map(Action::Receive));
        actions.extend(outgoing.into_iter().map(Action::Complete));
        actions.push_back(Action::Sleep(self.rng.u64(REACTION)));
    }

    fn connections(&mut self, from: usize, to: usize, cycle: Cycle) -> Range<usize> {
        let Programs { links, cycles, .. } = &mut self.programs;
        let reverse = self.first_connections.get(&(to, from, cycle.data_from)).copied();
        let first = *self.first_connections.entry((from, to, cycle.data_from)).or_insert_with(|| {
            for index in 0..self.qps_per_link {
                links.push(Link { from, to, reverse_of: reverse.map(|first| first + index) });
                cycles.push(cycle);
            }
            links.len() - self.qps_per_link
        });
        first..first + self.qps_per_link
    }

    fn push(&mut self, host: usize, action: Action) {
        self.programs.actions[host].push_back(action);
    }
}

//! One rank's part in a step of training over NCCL. A receiver clears each message, some way ahead, and data is written with
//! immediate. The ranks of a machine meet before each message, as they do over NVLink.

use alloc::vec::Vec;

use fastrand::Rng;

use super::{Action, Builder, CLEAR_TO_SEND_SIZE, Cycle, Group};
use crate::{
    sim::job::{Job, Pattern},
    wire::Operation::Write,
};

/// How many messages a receiver clears before the first has come.
const CLEARED_AHEAD: usize = 4;
const MICROBATCHES: u64 = 6;
/// Of each prefill rank, in the time of a step.
const REQUESTS: u64 = 3;

pub struct Step<'a> {
    pub(super) builder: &'a mut Builder,
    pub job: &'a Job,
    pub host: usize,
    pub machine: Group,
}

impl Step<'_> {
    /// The step of that `number`, with `compute` nanoseconds of work.
    pub fn add(mut self, compute: u64, number: u64) {
        let all: Vec<_> = self.job.hosts.clone().collect();
        let (rank, laps) = (self.host - all[0], |laps: usize| laps * (all.len() - 1));
        self.push(Action::Compute(0));
        match self.job.pattern {
            Pattern::DataParallel { buckets } => {
                self.push(Action::Work(compute / 3));
                (0..buckets).for_each(|_| self.ring(&all, laps(2), 2 * compute / 3 / buckets));
            }
            Pattern::Tree { buckets } => {
                self.push(Action::Work(compute / 3));
                (0..buckets).for_each(|_| self.trees(&all, rank, 2 * compute / 3 / buckets));
            }
            Pattern::Sharded { layers } => {
                let part = compute / 3 / layers;
                let works = (0..layers).map(|_| part).chain((0..layers).flat_map(|_| [0, 2 * part]));
                works.for_each(|work| self.ring(&all, laps(1), work));
                self.push(Action::Work(part / 2));
            }
            Pattern::Pipeline { stages, last_percent } => {
                let stage = rank % stages;
                let work =
                    compute * if stage + 1 == stages { last_percent } else { 100 } / 100 / MICROBATCHES / 6;
                let [before, after] = [stage > 0, stage + 1 < stages];
                let [before, after] = [before.then(|| self.host - 1), after.then_some(self.host + 1)];
                self.pass_microbatches(before, after, work);
                self.pass_microbatches(after, before, 2 * work);
                let replicas: Vec<_> = all.iter().copied().skip(stage).step_by(stages).collect();
                self.ring(&replicas, 2 * (replicas.len() - 1), 0);
            }
            Pattern::Experts { layers } => {
                let others: Vec<_> = (1..all.len()).map(|hops| all[(rank + hops) % all.len()]).collect();
                for _ in 0..2 * layers {
                    let load = self.builder.rng.u64(70..=130);
                    self.push(Action::Work(compute * load / 200 / layers));
                    self.all_to_all(&others);
                }
            }
            _ => self.serve(&all, rank, compute, number),
        }
    }

    /// So many hops round a ring, after computing for `work`.
    fn ring(&mut self, ring: &[usize], hops: usize, work: u64) {
        let place = ring.iter().position(|&host| host == self.host).expect("a rank is in its ring");
        let [previous, next] = [ring.len() - 1, 1].map(|ahead| ring[(place + ahead) % ring.len()]);
        // The CPU is ahead of the GPU, so it clears the first messages while the GPU still computes.
        (0..hops.min(CLEARED_AHEAD)).for_each(|_| self.clear(&[previous]));
        self.push(Action::Work(work));
        for hop in 0..hops {
            self.send(&[next]);
            self.receive(&[previous]);
            if hop + CLEARED_AHEAD < hops {
                self.clear(&[previous]);
            }
        }
    }

    /// Half of the data goes through each of two trees, and the leaves of one are the branches of the other.
    fn trees(&mut self, all: &[usize], rank: usize, work: u64) {
        let mirrored: Vec<_> = all.iter().copied().rev().collect();
        let trees = [(all, rank), (&mirrored[..], all.len() - 1 - rank)].map(|(tree, place)| {
            let parent = Vec::from_iter(place.checked_sub(1).map(|below| tree[below / 2]));
            (parent, tree.iter().copied().skip(2 * place + 1).take(2).collect::<Vec<_>>())
        });
        for (parent, children) in &trees {
            self.clear(&[&children[..], parent].concat());
        }
        self.push(Action::Work(work));
        for (parent, children) in trees {
            self.receive(&children);
            self.send(&parent);
            self.receive(&parent);
            self.send(&children);
        }
    }

    fn pass_microbatches(&mut self, from: Option<usize>, to: Option<usize>, work: u64) {
        for _ in 0..MICROBATCHES {
            if let Some(from) = from {
                self.clear(&[from]);
                self.receive(&[from]);
            }
            self.push(Action::Work(work));
            self.send(to.as_slice());
        }
    }

    /// The CPU needs the sizes first, so it clears nothing ahead.
    fn all_to_all(&mut self, others: &[usize]) {
        self.push(Action::Barrier(self.machine));
        self.clear(others);
        self.send(others);
        self.receive(others);
    }

    /// A decoder clears a cache when its request comes, and goes on with other work meanwhile.
    fn serve(&mut self, all: &[usize], rank: usize, compute: u64, number: u64) {
        // All ranks draw the same requests.
        let (mut rng, half) = (Rng::with_seed(number), all.len() / 2);
        let count = REQUESTS * half as u64;
        for _ in 0..count {
            let (gap, [prefill, decode]) =
                (rng.u64(..2 * self.job.compute / count), [rng.usize(..half), rng.usize(half..all.len())]);
            let work = compute * rng.u64(10..=70) / 100 / REQUESTS;
            if rank >= half {
                self.push(Action::Sleep(gap));
            }
            if rank == decode {
                self.clear(&[all[prefill]]);
            } else if rank == prefill {
                self.await_clearing(all[decode]);
                self.push(Action::Work(work));
                self.push(Action::Barrier(self.machine));
                self.builder.exchange(self.host, &[all[decode]], &[], self.data(self.host));
            }
        }
    }

    fn clear(&mut self, senders: &[usize]) {
        for &sender in senders {
            self.builder.exchange(self.host, &[sender], &[], self.clearing(sender));
        }
    }

    fn await_clearing(&mut self, receiver: usize) {
        self.builder.exchange(self.host, &[], &[receiver], self.clearing(self.host));
    }

    fn send(&mut self, receivers: &[usize]) {
        self.push(Action::Barrier(self.machine));
        for &receiver in receivers {
            self.await_clearing(receiver);
            self.builder.exchange(self.host, &[receiver], &[], self.data(self.host));
        }
    }

    fn receive(&mut self, senders: &[usize]) {
        for &sender in senders {
            self.builder.exchange(self.host, &[], &[sender], self.data(sender));
        }
    }

    fn data(&self, sender: usize) -> Cycle {
        Cycle { operations: &[Write], size: self.job.size, has_immediate: true, data_from: Some(sender) }
    }

    fn clearing(&self, sender: usize) -> Cycle {
        Cycle { size: CLEAR_TO_SEND_SIZE, has_immediate: false, ..self.data(sender) }
    }

    fn push(&mut self, action: Action) {
        self.builder.push(self.host, action);
    }
}

//! A job for each seed, healthy or with one fault, to judge rules by.
//!
//! A fault goes only where the wire can show it: a straggler where others wait for it, and a bad
//! link at a host that has more than one peer.

use alloc::{format, string::String, vec, vec::Vec};
use core::{net::Ipv4Addr, ops::Range};

use fastrand::Rng;

use super::{
    fault::{Fault, FaultKind},
    job::{Checkpoint, Job, Pattern, RampUp, Writers},
    scenario::{FirstPsn, MICROSECOND, MILLISECOND, Recovery, Retry, SECOND, Scenario, SourcePorts},
    truth::Step,
};

/// Seeds take these in turn, so any run of them has an even share of each.
const KINDS: [Option<FaultKind>; 13] = [
    None,
    None,
    None,
    None,
    None,
    Some(FaultKind::SlowPath),
    Some(FaultKind::Straggler),
    Some(FaultKind::Lossy),
    Some(FaultKind::Dead),
    Some(FaultKind::Flapping),
    Some(FaultKind::Stopped),
    Some(FaultKind::Incast),
    Some(FaultKind::Partitioned),
];
/// Of the default workload.
const MTU: u32 = 1024;
/// In a ring, a stop reaches one more rank on each side with each round. It must reach all in so
/// many steps, as it does within one step of a real all-reduce.
const STEPS_TO_HALT_A_RING: u64 = 6;

pub struct SeededJob {
    pub scenario: Scenario,
    /// One line.
    pub description: String,
}

impl SeededJob {
    pub fn new(seed: u64) -> Self {
        let kind = KINDS[(seed % KINDS.len() as u64) as usize];
        let mut draw = Draw { rng: Rng::with_seed(seed), kind };
        let hosts = match seed % 50 {
            49 => 1024,
            12 | 24 => 256,
            _ => draw.pick(&[4, 4, 6, 8, 8, 12, 16, 16, 24, 32, 64]),
        };
        let retry = Retry { timeout: 4096 << draw.pick(&[14, 16, 18, 20, 20, 20]), ..Retry::default() };
        let mut job = draw.job(0, hosts, retry);
        let fault_step = match kind {
            Some(FaultKind::Flapping) => draw.rng.u64(10..15),
            _ => draw.rng.u64((job.steps / 3).max(10)..=job.steps * 2 / 3),
        };
        let mut jobs = vec![];
        if hosts <= 64 && draw.one_in(4) {
            let (hosts, mut healthy) = (draw.pick(&[4, 8]), Draw { rng: draw.rng.fork(), kind: None });
            jobs.push(healthy.job(job.hosts.end, hosts, retry));
        }
        let storage = jobs.last().unwrap_or(&job).hosts.end;
        // A fault in a checkpoint would show only when that ends, so checkpoints come before it.
        let steps = 4..if kind.is_some() { fault_step - 3 } else { job.steps };
        job.checkpoints = draw.checkpoints(&job, steps, storage);
        let has_storage = job.checkpoints.iter().any(|checkpoint| checkpoint.writers != Writers::Nobody);
        jobs.insert(0, job);

        let mut scenario = draw.fabric(seed, storage + usize::from(has_storage), jobs, retry);
        if let Some(kind) = kind {
            scenario.faults = draw.faults(kind, &scenario, fault_step as usize);
        }
        Self { description: describe(&scenario), scenario }
    }
}

/// The random choices for a job with one kind of fault, or with none.
struct Draw {
    rng: Rng,
    kind: Option<FaultKind>,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.u32(..choices.len() as u32) as usize]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn job(&mut self, first: usize, hosts: usize, retry: Retry) -> Job {
        let mut compute = self.pick(&[50, 80, 120, 200, 300, 500, 800, 1200, 2000, 3000]) * MILLISECOND;
        if self.kind == Some(FaultKind::Flapping) {
            // An outage must span a step to be seen, and still be bridged by the retries.
            compute = compute.min(2 * retry.timeout);
        }
        let (pattern, hosts) = self.pattern(hosts, compute);
        if let (Some(FaultKind::Stopped), Pattern::Ring { rounds }) = (self.kind, pattern) {
            compute = compute.min(9 * SECOND / (hosts as u64).div_ceil(2 * rounds));
        }
        let packets = match self.kind {
            Some(FaultKind::Incast) => 8,
            Some(FaultKind::Lossy) if hosts <= 64 => 4,
            _ if hosts > 32 => 1,
            _ => self.rng.u32(1..=3),
        };
        let frames = frames_per_step(pattern, hosts as u64, packets.into());
        let fewest = if self.kind == Some(FaultKind::Flapping) { 45 } else { 30 };
        let steps = self.rng.u64(30..=80).min(40_000 / frames).max(fewest).min(400_000 / frames);
        let noise = match self.kind {
            // The senders' bursts must overlap.
            Some(FaultKind::Incast) => 5 * MICROSECOND,
            _ => compute * self.rng.u64(1..=6) / 100,
        };
        let ramp_up = RampUp { joining: self.rng.u64(SECOND..20 * SECOND), slow_steps: self.rng.u64(1..=4) };
        Job {
            noise,
            hiccup_every: Some(hosts as u64 * self.rng.u64(8..30)),
            size: packets * MTU,
            ramp_up: if self.one_in(3) { ramp_up } else { RampUp::default() },
            ..Job::new(first..first + hosts, pattern, steps, compute)
        }
    }

    /// One that suits the fault, and the nearest number of hosts that suits both.
    fn pattern(&mut self, hosts: usize, compute: u64) -> (Pattern, usize) {
        use FaultKind::{Dead, Incast, Partitioned, Stopped, Straggler};
        let hosts = match self.kind {
            Some(Incast) => hosts.clamp(6, 24),
            Some(Partitioned) => hosts.max(12),
            _ => hosts,
        };
        let rounds = match self.kind {
            Some(Stopped) => self.rng.u64(1..=4).max((hosts as u64).div_ceil(2 * STEPS_TO_HALT_A_RING)),
            _ => self.rng.u64(1..=if hosts > 32 { 2 } else { 4 }),
        };
        let update = compute * self.rng.u64(2..=if self.kind.is_some() { 30 } else { 300 }) / 100;
        let (ring, doubling) = (Pattern::Ring { rounds }, Pattern::RecursiveDoubling);
        let storage =
            Pattern::Storage { servers: (hosts / 8).clamp(2, 4), idle: hosts / 6, leaving: hosts / 5 };
        let mut patterns =
            vec![ring, ring, Pattern::AllToAll, doubling, Pattern::ParameterServer { update }, storage];
        patterns.retain(|pattern| match (pattern, self.kind) {
            (Pattern::ParameterServer { .. }, _) => true,
            (_, Some(Incast))
            | (Pattern::Ring { .. } | Pattern::RecursiveDoubling, Some(Partitioned))
            | (Pattern::Storage { .. }, Some(Stopped | Straggler)) => false,
            (Pattern::Ring { .. }, Some(Stopped)) => hosts <= 64,
            (Pattern::AllToAll, _) => hosts <= 16,
            // The largest has too few steps for a fault that must show again and again.
            (Pattern::RecursiveDoubling, kind) => {
                hosts <= 256 || matches!(kind, None | Some(Dead | Stopped | Straggler))
            }
            _ => true,
        });
        let pattern = self.pick(&patterns);
        (pattern, if pattern == doubling { 1 << hosts.ilog2() } else { hosts })
    }

    fn checkpoints(&mut self, job: &Job, steps: Range<u64>, storage: usize) -> Vec<Checkpoint> {
        let count = match (job.pattern, self.kind) {
            (Pattern::Storage { .. }, _) => 0,
            (_, None) => self.pick(&[0, 1, 1, 2]),
            _ => self.pick(&[0, 0, 0, 1]),
        };
        let writers = self.pick(&[Writers::Nobody, Writers::FirstRank { storage }, Writers::All { storage }]);
        let mut after: Vec<_> = (0..count).map(|_| self.rng.u64(steps.clone())).collect();
        after.dedup();
        let checkpoint = |after| Checkpoint { after, pause: self.rng.u64(5..=60) * SECOND, writers };
        after.into_iter().map(checkpoint).collect()
    }

    fn fabric(&mut self, seed: u64, hosts: usize, jobs: Vec<Job>, retry: Retry) -> Scenario {
        let ranks = jobs[0].hosts.len();
        let partitioned = self.kind == Some(FaultKind::Partitioned);
        let per_subnet = (ranks / if partitioned { 2 } else { self.pick(&[1, 2, 4]) }).clamp(4, 128);
        let address = |host| Ipv4Addr::new(10, 0, (host / per_subnet) as u8, (host % per_subnet + 1) as u8);
        // No fault touches a handshake, so one would cross the partition.
        let handshakes = !partitioned && ranks <= 256 && self.one_in(3);
        let (delay, incast) = (self.rng.u64(1..=5) * MICROSECOND, self.kind == Some(FaultKind::Incast));
        Scenario {
            seed,
            hosts,
            addresses: (0..hosts).map(address).collect(),
            qps_per_link: if ranks <= 8 && !incast { self.pick(&[1, 1, 2]) } else { 1 },
            handshakes,
            first_psn: self.pick(&[FirstPsn::Zero, FirstPsn::Random]),
            source_ports: self.pick(&[SourcePorts::Derived, SourcePorts::Random]),
            jobs,
            recovery: self.pick(&[Recovery::GoBackN, Recovery::GoBackN, Recovery::SelectiveRepeat]),
            retry,
            requester_delay: delay,
            responder_delay: delay,
            delay_noise: self.rng.u64(1..=if incast { 2 } else { 20 }) * MICROSECOND,
            // With small messages, only a slow link makes a burst last longer than the ranks' noise.
            megabits_per_second: 1000 * if incast { 10 } else { self.pick(&[25, 100, 400]) },
            snap_length: if handshakes { 350 } else { 128 },
            ..Scenario::default()
        }
    }

    fn culprit(&mut self, kind: FaultKind, job: &Job) -> usize {
        let ranks = job.hosts.len() as u32;
        let candidates = match (job.pattern, kind) {
            (Pattern::Storage { servers, .. }, _) => 0..servers as u32,
            (Pattern::ParameterServer { .. }, FaultKind::Straggler) => 1..ranks,
            (Pattern::ParameterServer { .. }, FaultKind::Dead | FaultKind::Stopped) if !self.one_in(3) => {
                1..ranks
            }
            (Pattern::ParameterServer { .. }, _) => 0..1,
            _ => 0..ranks,
        };
        self.rng.u32(candidates) as usize
    }

    fn faults(&mut self, kind: FaultKind, healthy: &Scenario, step: usize) -> Vec<Fault> {
        let job = &healthy.jobs[0];
        let host = self.culprit(kind, job);
        // A storage server takes no steps, so its first client's stand for them.
        let timed = if let Pattern::Storage { servers, .. } = job.pattern { servers } else { host };
        let step = if timed == host { step } else { step / 2 };
        let [this, next] = steps_of(healthy, timed, step);
        // Exchanges are brief, so a time drawn evenly would hardly ever fall in one.
        let phase = if self.one_in(3) { this.computed..next.began } else { this.began..this.computed };
        let at = self.rng.u64(phase.start..=phase.end);
        let start = if self.one_in(3) { 0 } else { this.began };
        let fault = match kind {
            FaultKind::Dead => Fault::Dead { host, at },
            FaultKind::Stopped => Fault::Stopped { host, at },
            FaultKind::Straggler => Fault::Straggler { host, at: start, percent: self.rng.u64(200..=500) },
            FaultKind::SlowPath => {
                Fault::SlowPath { host, at: start, delay: self.pick(&[1, 2, 5, 10, 20, 40]) * MILLISECOND }
            }
            FaultKind::Lossy => {
                Fault::Lossy { host, at: start, per_mille: self.rng.u32(40..=80), both_ways: self.one_in(2) }
            }
            FaultKind::Incast => {
                let burst = (job.hosts.len() as u64 - 1) * u64::from(job.size);
                Fault::Incast { host, at: start, buffer: burst * self.rng.u64(20..=35) / 100 }
            }
            FaultKind::Partitioned => Fault::Partitioned { host, at: if start == 0 { 0 } else { at } },
            FaultKind::Flapping => return self.outages(host, at, job.compute, healthy.retry.timeout),
        };
        vec![fault]
    }

    /// Each is bridged by the retries, and the job takes a few steps between them.
    fn outages(&mut self, host: usize, mut at: u64, compute: u64, timeout: u64) -> Vec<Fault> {
        let shortest = (2 * compute).max(timeout * 6 / 5);
        let outage = |_| {
            let until = at + self.rng.u64(shortest..=(5 * timeout).min(shortest + 5 * SECOND));
            let outage = Fault::Outage { host, at, until };
            at = until + timeout + self.rng.u64(3 * compute..=5 * compute);
            outage
        };
        (0..3 + host % 2).map(outage).collect()
    }
}

fn frames_per_step(pattern: Pattern, hosts: u64, packets: u64) -> u64 {
    let message = packets + 1;
    hosts
        * match pattern {
            Pattern::Ring { rounds } => rounds * (2 + message),
            Pattern::AllToAll => (hosts - 1) * message,
            Pattern::RecursiveDoubling => u64::from(hosts.ilog2()) * message,
            Pattern::ParameterServer { .. } => 2 * message,
            Pattern::Storage { .. } => message,
            _ => unreachable!("training has scenes of its own"),
        }
}

/// A host's step and the one after it. Until its fault begins, a faulty run is the same as this one.
fn steps_of(healthy: &Scenario, host: usize, step: usize) -> [Step; 2] {
    let mut simulator = healthy.run();
    loop {
        if let Some(&[this, next]) = simulator.truth().steps[host].get(step..step + 2) {
            return [this, next];
        }
        simulator.next().expect("a healthy job takes all its steps");
    }
}

fn describe(scenario: &Scenario) -> String {
    let mut parts = Vec::new();
    for job in &scenario.jobs {
        let Job { hosts, pattern, steps, compute, .. } = job;
        parts.push(format!("{pattern:?} on {hosts:?}, {steps} steps of {} ms", compute / MILLISECOND));
        if job.ramp_up.joining > 0 {
            parts.push(format!("joining for {} s", job.ramp_up.joining / SECOND));
        }
        parts.extend(job.checkpoints.iter().map(|Checkpoint { after, pause, writers }| {
            format!("checkpoint of {} s after {after} steps by {writers:?}", pause / SECOND)
        }));
    }
    parts.push(format!("timeout {} ms", scenario.retry.timeout / MILLISECOND));
    parts.push(match scenario.faults[..] {
        [] => "healthy".into(),
        [fault] => format!("{fault:?}"),
        [first, ..] => format!("{} times {first:?}", scenario.faults.len()),
    });
    parts.join("; ")
}

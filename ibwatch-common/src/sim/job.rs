//! Jobs that compute and communicate in turn, as plain data.

use alloc::vec::Vec;
use core::ops::Range;

/// One rank runs on each of its hosts. A rank goes on only when the data that it needs has arrived.
#[derive(Clone, Debug)]
pub struct Job {
    pub hosts: Range<usize>,
    /// On how many rails of its [`Machines`](super::Machines) the pattern runs; `hosts` are those of the first.
    /// The ranks of one machine wait for each other when they have computed, as NCCL's do over NVLink.
    pub rails: usize,
    pub pattern: Pattern,
    pub steps: u64,
    /// The least time that a rank computes in a step.
    pub compute: u64,
    /// Each rank takes up to this much longer in all its steps, and up to as much again in each one.
    pub noise: u64,
    /// In about one of this many steps, a rank takes two to four times as long.
    pub hiccup_every: Option<u64>,
    /// Bytes in a message of data.
    pub size: u32,
    pub ramp_up: RampUp,
    pub checkpoints: Vec<Checkpoint>,
}

impl Job {
    /// On one rail, with no noise, ramp-up or checkpoint.
    pub fn new(hosts: Range<usize>, pattern: Pattern, steps: u64, compute: u64) -> Self {
        Self {
            hosts,
            rails: 1,
            pattern,
            steps,
            compute,
            noise: 0,
            hiccup_every: None,
            size: 1024,
            ramp_up: RampUp::default(),
            checkpoints: Vec::new(),
        }
    }
}

/// What the ranks exchange in a step. Where requests go both ways, they share a pair of QPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// As NCCL does it. In each round a rank writes a clear-to-send to the rank before it, and
    /// writes its data to the rank after it once it has that rank's clear-to-send.
    Ring { rounds: u64 },
    /// As distributed data parallelism does it over NCCL. After a third of a step's computing, each further part ends with an all-reduce
    /// on a ring. Receivers clear messages ahead, data is written with immediate, and each hop passes through all ranks of
    /// a machine.
    DataParallel { buckets: u64 },
    /// The same on a binary tree: up to the first rank, and down again.
    Tree { buckets: u64 },
    /// Fully sharded: each layer's weights go round a ring before it computes, forward and backward, and its gradients after.
    Sharded { layers: u64 },
    /// Consecutive ranks are the stages of a pipeline, which passes microbatches forward and then backward. The replicas of each
    /// stage then all-reduce. The last stage computes for `last_percent` of the others' time.
    Pipeline { stages: usize, last_percent: u64 },
    /// Mixture of experts: all to all after each layer, whose load varies from expert to expert and from step to step.
    Experts { layers: u64 },
    /// No steps. Requests come at random times; a rank of the first half computes each, and sends its cache to one of the second.
    PrefillDecode,
    /// Each rank writes to all others at once.
    AllToAll,
    /// In round `k`, ranks whose numbers differ in bit `k` swap sends. Needs a power of two of them.
    RecursiveDoubling,
    /// The others write to the first host. When it has heard from all, it computes for `update`,
    /// and writes to each.
    ParameterServer { update: u64 },
    /// The first hosts are servers. The others wait for nobody: each thinks for a random time, of
    /// about `compute`, and then writes to a server or reads from it. The last `idle` clients make
    /// one request only, and the `leaving` before those end at a random step.
    Storage { servers: usize, idle: usize, leaving: usize },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RampUp {
    /// Each rank starts at a random time up to this. Two ranks connect once both have started.
    pub joining: u64,
    /// In so many first steps, each rank takes two to four times as long.
    pub slow_steps: u64,
}

/// All ranks pause together, between barriers that do not use RDMA.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    /// How many steps come before it.
    pub after: u64,
    pub pause: u64,
    pub writers: Writers,
}

/// Who writes during a checkpoint, to a host outside the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    Nobody,
    FirstRank { storage: usize },
    All { storage: usize },
}

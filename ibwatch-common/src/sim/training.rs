//! Jobs shaped like real training, healthy or with one fault, to judge rules by.

use alloc::{vec, vec::Vec};

use fastrand::Rng;

use super::{
    fault::Fault,
    job::{Checkpoint, Job, Pattern, Writers},
    machines::Machines,
    scenario::{MILLISECOND, SECOND, Scenario},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Hang,
    SlowGpu { percent: u64 },
    SlowNic { percent: u64 },
    LossyLink,
    DeadMachine,
    // The rest are healthy.
    None,
    Checkpoint,
    Hiccups,
    Cancel,
}

impl Trouble {
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::None | Self::Checkpoint | Self::Hiccups | Self::Cancel)
    }
}

pub struct TrainingJob {
    pub scenario: Scenario,
    /// The rank and port that a fault strikes, and when.
    pub victim: usize,
    pub at: u64,
}

impl TrainingJob {
    pub const WORKLOADS: [Pattern; 6] = [
        Pattern::DataParallel { buckets: 3 },
        Pattern::Tree { buckets: 3 },
        Pattern::Sharded { layers: 2 },
        Pattern::Pipeline { stages: 4, last_percent: 130 },
        Pattern::Experts { layers: 2 },
        Pattern::PrefillDecode,
    ];
    pub const COMPUTE: u64 = 600 * MILLISECOND;
    const STEPS: u64 = 50;

    /// The number of machines must be a multiple of four, and for a pipeline at least eight.
    pub fn new(pattern: Pattern, machines: Machines, trouble: Trouble, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        // A decoder that hangs holds up nobody's messages.
        let suspects = if pattern == Pattern::PrefillDecode { machines.count / 2 } else { machines.count };
        let (machine, at) = (rng.usize(..suspects), rng.u64(12 * SECOND..14 * SECOND));
        let host = machines.host(machine, rng.usize(..machines.ports));
        let mut job = Job {
            noise: 10 * MILLISECOND,
            size: 2048,
            ..Job::new(0..machines.count, pattern, Self::STEPS, Self::COMPUTE)
        };
        match trouble {
            Trouble::Checkpoint => {
                job.checkpoints.push(Checkpoint { after: 20, pause: 40 * SECOND, writers: Writers::Nobody });
            }
            Trouble::Hiccups => job.hiccup_every = Some(10 * (machines.count * machines.ports) as u64),
            _ => {}
        }
        let faults = match trouble {
            Trouble::Hang => vec![Fault::Stopped { host, at }],
            Trouble::SlowGpu { percent } => vec![Fault::Straggler { host, at, percent }],
            Trouble::SlowNic { percent } => vec![Fault::SlowNic { host, at, percent }],
            Trouble::LossyLink => vec![Fault::Lossy { host, at, per_mille: 20, both_ways: true }],
            Trouble::DeadMachine => machines.death(machine, at),
            Trouble::Cancel => (0..machines.count).flat_map(|machine| machines.death(machine, at)).collect(),
            Trouble::None | Trouble::Checkpoint | Trouble::Hiccups => Vec::new(),
        };
        let jobs = vec![machines.place(job, 0..machines.ports)];
        Self { scenario: Scenario { seed, jobs, faults, ..Scenario::on(machines) }, victim: host, at }
    }
}

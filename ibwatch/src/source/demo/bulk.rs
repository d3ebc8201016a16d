//! The demo's bulk RoCE traffic, which the fabric simulator makes.

use std::{iter::Peekable, net::Ipv4Addr};

use ibwatch_common::sim::{Frame, MICROSECOND, Scenario, Simulator, Workload};

/// Endless traffic to one peer, which is handed out a step at a time.
pub struct Bulk {
    frames: Peekable<Simulator>,
    period: u64,
}

impl Bulk {
    /// Two QPs that each write 32 KiB.
    pub fn replication(hosts: [Ipv4Addr; 2]) -> Self {
        let workload =
            Workload { steps: u64::MAX, size: 32 << 10, jitter: 20 * MICROSECOND, ..Workload::default() };
        let scenario = Scenario {
            seed: hosts[1].to_bits().into(),
            addresses: hosts.into(),
            // A veth pair is fed at about this rate.
            megabits_per_second: 10_000,
            snap_length: usize::MAX,
            qps_per_link: 2,
            workload,
            ..Scenario::pair()
        };
        Self { frames: scenario.run().peekable(), period: scenario.workload.period }
    }

    /// The frames of the next step, with times from its start. Host 0 is the requester.
    pub fn step(&mut self) -> impl Iterator<Item = Frame> {
        let start = self.frames.peek().map_or(0, |frame| frame.time - frame.time % self.period);
        std::iter::from_fn(move || {
            let frame = self.frames.next_if(|frame| frame.time < start + self.period)?;
            Some(Frame { time: frame.time - start, ..frame })
        })
    }
}

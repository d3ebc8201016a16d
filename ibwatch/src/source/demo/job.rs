//! The demo's training job: a ring of six ranks, one of which soon falls behind.

use std::net::Ipv4Addr;

use ibwatch_common::sim::{Fault, Job, MICROSECOND, MILLISECOND, Pattern, Scenario, Simulator};

const RANKS: usize = 6;
const STRAGGLER: usize = 3;
/// They take about an hour.
const STEPS: u64 = 36_000;

pub fn training() -> Simulator {
    let job = Job::new(0..RANKS, Pattern::Ring { rounds: 2 }, STEPS, 30 * MILLISECOND);
    let scenario = Scenario {
        hosts: RANKS,
        addresses: (101..).take(RANKS).map(|host| Ipv4Addr::new(192, 0, 2, host)).collect(),
        jobs: vec![Job { noise: MILLISECOND / 2, size: 8 << 10, ..job }],
        faults: vec![Fault::Straggler { host: STRAGGLER, at: 500 * MILLISECOND, percent: 330 }],
        responder_delay: 15 * MICROSECOND,
        delay_noise: 10 * MICROSECOND,
        megabits_per_second: 10_000,
        snap_length: usize::MAX,
        ..Scenario::default()
    };
    scenario.run()
}

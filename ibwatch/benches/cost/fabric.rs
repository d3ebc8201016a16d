//! Reading captures of large simulated fabrics.

use ibwatch_common::sim::{
    Job, MICROSECOND, MILLISECOND, Machines, Pattern, Scenario, SourcePorts, Workload,
};

use crate::{files::compare, support::fabric::capture};

pub fn read() {
    // A write of one packet, and its ACK, on each connection in each step.
    let workload =
        |steps, period, jitter| Workload { steps, jitter, period, size: 1024, ..Workload::default() };
    let lockstep = Scenario {
        qps_per_link: 10_000,
        source_ports: SourcePorts::Single,
        // Every request of a step is on its way before the first ACK.
        responder_delay: MILLISECOND,
        workload: workload(20, 100 * MILLISECOND, 0),
        ..Scenario::pair()
    };
    let quick = |steps| workload(steps, 100 * MILLISECOND, 100 * MICROSECOND);
    let ring = Scenario { qps_per_link: 16, workload: quick(32), ..Scenario::ring(1024) };
    let all_to_all = Scenario { workload: quick(8), ..Scenario::all_to_all(256) };
    let drawn_out = Scenario {
        workload: workload(8, 1100 * MILLISECOND, 100 * MILLISECOND),
        delay_noise: 5 * MICROSECOND,
        ..all_to_all.clone()
    };
    for (name, scenario) in [
        ("10,000 QPs in lockstep with one source port", lockstep),
        ("A ring of 1,024 hosts with 16 QPs a link", ring),
        ("256 hosts, all to all", all_to_all),
        ("The same over nine seconds, with jitter", drawn_out),
        ("A training job on 32 machines of 8 ports", training()),
    ] {
        let (file, truth) = capture(&scenario);
        compare(&format!("{name}, {} frames", truth.frames), &file);
    }
}

/// Data parallel, with messages of four frames.
fn training() -> Scenario {
    let machines = Machines { count: 32, ports: 8 };
    let job = Job::new(0..machines.count, Pattern::DataParallel { buckets: 1 }, 9, 300 * MILLISECOND);
    let job = machines.place(Job { noise: 10 * MILLISECOND, size: 4096, ..job }, 0..machines.ports);
    Scenario { jobs: vec![job], delay_noise: 5 * MICROSECOND, ..Scenario::on(machines) }
}

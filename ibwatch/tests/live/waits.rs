//! Jobs get their verdicts through a probe that samples.

use ibwatch_common::sim::{Fault, Job, Pattern, Scenario};

use crate::support::{
    logs::verdicts,
    tape::{MILLISECOND, SECOND, Tape},
    wire::Wire,
};

#[test]
#[ignore = "needs root"]
fn a_hang_and_a_straggler_get_the_verdicts_of_their_files() {
    let faults = [
        (Fault::Stopped { host: 2, at: 3 * SECOND }, 30, "host_stalled 10.0.0.3"),
        (Fault::Straggler { host: 1, at: 2 * SECOND, percent: 400 }, 24, "straggler 10.0.0.2"),
    ];
    let through_the_probe = |(fault, steps, expected): (Fault, u64, &str)| {
        let job = Job {
            size: 4096,
            ..Job::new(0..6, Pattern::DataParallel { buckets: 2 }, steps, 200 * MILLISECOND)
        };
        let mut tape = Tape::simulated(&Scenario {
            hosts: 6,
            jobs: vec![job],
            faults: vec![fault],
            ..Scenario::default()
        })
        .0;
        let wire = Wire::new();
        let watcher = wire.watch(&["--sample-above", "100"]);
        wire.play_in_time(&tape);
        std::thread::sleep(std::time::Duration::from_secs(4));
        let live = watcher.stop().summary();
        assert_eq!(live["sampled"], true);
        assert_eq!([verdicts(&live), verdicts(&tape.idle(4 * SECOND).summary())], [[expected]; 2]);
    };
    std::thread::scope(|scope| {
        for fault in faults {
            scope.spawn(move || through_the_probe(fault));
        }
    });
}

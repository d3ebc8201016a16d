//! Reading captures of large simulated fabrics.

use ibwatch_common::sim::{MICROSECOND, Scenario, SourcePorts, Workload};

use crate::{
    files::{peak_memory, wall_and_cpu_time},
    median,
    support::fabric::capture,
};

pub fn read() {
    // A write of one packet, and its ACK, on each connection in each step.
    let workload = |steps, jitter| Workload {
        steps,
        jitter,
        period: 100_000 * MICROSECOND,
        size: 1024,
        ..Workload::default()
    };
    let lockstep = Scenario {
        qps_per_link: 10_000,
        source_ports: SourcePorts::Single,
        // Every request of a step is on its way before the first ACK.
        responder_delay: 1000 * MICROSECOND,
        workload: workload(20, 0),
        ..Scenario::pair()
    };
    let ring =
        Scenario { qps_per_link: 16, workload: workload(32, 100 * MICROSECOND), ..Scenario::ring(1024) };
    let all_to_all = Scenario { workload: workload(8, 100 * MICROSECOND), ..Scenario::all_to_all(256) };
    for (name, scenario) in [
        ("10,000 QPs in lockstep with one source port", lockstep),
        ("A ring of 1,024 hosts with 16 QPs a link", ring),
        ("256 hosts, all to all", all_to_all),
    ] {
        let (file, truth) = capture(&scenario);
        // Or the runs would compete with the writing back.
        file.as_file().sync_all().unwrap();
        let frames = truth.frames;
        let file = file.path().to_str().unwrap();
        let commands: [&[&str]; 2] = [
            &[env!("CARGO_BIN_EXE_ibwatch"), "--read", file],
            &["sh", "-c", "exec tcpdump -r - -w /dev/null < $0", file],
        ];
        let runs: Vec<_> = (0..5).map(|_| commands.map(wall_and_cpu_time)).collect();
        let [[own, own_cpu], [tcpdump, tcpdump_cpu]] =
            [0, 1].map(|tool| [0, 1].map(|clock| median(runs.iter().map(|run| run[tool][clock]))));
        let [own_memory, tcpdump_memory] = commands.map(peak_memory);
        println!(
            "{name}, {frames} frames: {own:.3} s, {own_cpu:.3} s of CPU and {own_memory:.1} MiB; tcpdump {tcpdump:.3} s, {tcpdump_cpu:.3} s of CPU and {tcpdump_memory:.1} MiB"
        );
    }
}

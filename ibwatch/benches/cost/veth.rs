//! CPU time a frame, in the kernel and in user space, at the highest rate that one sender gets through a veth.
//!
//! Sending costs several times what watching does, and drifts by more. So each monitor has a veth of
//! its own, and they take turns in short bursts with one that nothing watches.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Instant,
};

use aya::programs::XdpMode;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    median, process, rig,
    support::{
        tape::connection,
        wire::{FAR, NEAR, Wire, renumber},
    },
};

const ROUNDS: u32 = 401;
/// Messages, each with its ACK.
const BURST: u32 = 2000;
/// A fifth of the default, since each veth is busy for a fifth of the time.
const SAMPLE_ABOVE: &str = "20000";

/// The sender's nanoseconds a frame in each round, which include all that the kernel does with it.
fn send(wires: &[Wire; 5]) -> Vec<[f64; 5]> {
    let ports = wires.each_ref().map(|wire| [wire.port(NEAR), wire.port(FAR)]);
    let mut exchange = connection(1, 2).write(0, 64);
    let round = |round: u32| {
        ports.each_ref().map(|[near, far]| {
            let start = Instant::now();
            for psn in round * BURST..(round + 1) * BURST {
                for (port, frame) in [(near, &mut exchange.request[0]), (far, &mut exchange.response[0])] {
                    renumber(frame, None, psn);
                    port.send(frame);
                }
            }
            start.elapsed().as_nanos() as f64 / f64::from(2 * BURST)
        })
    };
    (0..ROUNDS).map(round).collect()
}

pub fn cpu() {
    let wires: [Wire; 5] = std::array::from_fn(|_| Wire::new());
    let tcpdump = ["tcpdump", "-i", NEAR, "-s", "128", "-w", "/dev/null"];
    let mut tcpdump = Command::new("ip")
        .args(&wires[1].prefix()[1..])
        .args(tcpdump)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut remarks = BufReader::new(tcpdump.stderr.take().unwrap()).lines();
    assert!(remarks.any(|line| line.unwrap().contains("listening")));
    let watchers = [(2, "xdp"), (3, "tc")]
        .map(|(wire, hook)| wires[wire].watch(&["--hook", hook, "--sample-above", SAMPLE_ABOVE]));
    let mut programs = rig::yardsticks(1);
    wires[4].inside(|| rig::xdp(&mut programs, "empty").attach(NEAR, XdpMode::Driver).unwrap());

    let monitors = [None, Some(tcpdump.id()), Some(watchers[0].id()), Some(watchers[1].id()), None];
    let user_time = || monitors.map(|monitor| monitor.map_or(0.0, process::cpu_time));
    let (before, rounds, after) = (user_time(), send(&wires), user_time());
    kill_process(Pid::from_child(&tcpdump), Signal::INT).unwrap();
    tcpdump.wait().unwrap();
    for watcher in watchers {
        assert_eq!(watcher.stop().summary()["rdma_frames"], 2 * BURST * ROUNDS);
    }

    let cost = |wire: usize| {
        let kernel = median(rounds.iter().map(|round| round[wire] - round[0]));
        (kernel, (after[wire] - before[wire]) / f64::from(2 * BURST * ROUNDS))
    };
    let bare = median(rounds.iter().map(|round| round[0]));
    println!("CPU a frame on a veth, in ns above the {bare:.0} that sending takes");
    println!("{:40}{:>8}{:>10}{:>8}", "", "sender", "monitor", "ratio");
    let names =
        ["tcpdump -s 128 -w /dev/null", "ibwatch --hook xdp", "ibwatch --hook tc", "an empty XDP program"];
    for (name, (kernel, user)) in names.into_iter().zip((1..).map(cost)) {
        println!("  {name:38}{kernel:8.0}{user:10.0}{:8.2}", (kernel + user) / (cost(1).0 + cost(1).1));
    }
}

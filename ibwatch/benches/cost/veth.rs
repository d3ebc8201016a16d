//! CPU time a frame, in the kernel and in user space, at the highest rate that one sender gets through a veth.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Instant,
};

use aya::programs::XdpMode;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    median, probe, process,
    support::{
        tape::connection,
        wire::{FAR, NEAR, Wire, renumber},
    },
};

const MESSAGES: u32 = 300_000;

/// The sender's own time, which includes all that the kernel does with its frames, plus the monitor's.
fn cost(wire: &Wire, monitor: Option<u32>) -> f64 {
    let (near, far, mut exchange) = (wire.port(NEAR), wire.port(FAR), connection(1, 2).write(0, 64));
    let monitor_time = || monitor.map_or(0.0, process::cpu_time);
    let mut psn = 0;
    median(5, || {
        let (start, before) = (Instant::now(), monitor_time());
        for _ in 0..MESSAGES {
            psn += 1;
            for (port, frame) in [(&near, &mut exchange.request[0]), (&far, &mut exchange.response[0])] {
                renumber(frame, None, psn);
                port.send(frame);
            }
        }
        (start.elapsed().as_nanos() as f64 + monitor_time() - before) / f64::from(2 * MESSAGES)
    })
}

pub fn cpu() {
    let wire = Wire::new();
    let bare = cost(&wire, None);
    println!("CPU a frame on a veth, in ns above the {bare:.0} that sending takes");

    let tcpdump = ["tcpdump", "-i", NEAR, "-s", "128", "-w", "/dev/null"];
    let mut tcpdump =
        Command::new("ip").args(&wire.prefix()[1..]).args(tcpdump).stderr(Stdio::piped()).spawn().unwrap();
    let mut remarks = BufReader::new(tcpdump.stderr.take().unwrap()).lines();
    assert!(remarks.any(|line| line.unwrap().contains("listening")));
    let yardstick = cost(&wire, Some(tcpdump.id())) - bare;
    kill_process(Pid::from_child(&tcpdump), Signal::INT).unwrap();
    tcpdump.wait().unwrap();
    println!("  {:38}{yardstick:8.0}", "tcpdump -s 128 -w /dev/null");

    for hook in ["xdp", "tc"] {
        let watcher = wire.watch(&["--hook", hook]);
        let own = cost(&wire, Some(watcher.id())) - bare;
        assert_eq!(watcher.stop().summary()["rdma_frames"], 10 * MESSAGES);
        println!("  {:38}{own:8.0}{:18.2}", format!("ibwatch --hook {hook}"), own / yardstick);
    }

    let mut programs = probe::yardsticks();
    wire.inside(|| probe::xdp(&mut programs, "empty").attach(NEAR, XdpMode::Driver).unwrap());
    let empty = cost(&wire, None) - bare;
    println!("  {:38}{empty:8.0}{:18.2}", "an empty XDP program", empty / yardstick);
}

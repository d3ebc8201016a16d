//! Receiving sFlow.

use std::{net::UdpSocket, time::Duration};

use ibwatch_common::sim::{LeafSpine, MICROSECOND, Scenario, Workload};

use crate::{process, support::watcher::Watcher};

/// Some 300,000 samples a second.
const BURST: usize = 50;
const PAUSE: Duration = Duration::from_millis(1);

/// The yardstick only receives the same datagrams.
pub fn samples() {
    let workload = Workload { steps: 10, period: 100_000 * MICROSECOND, ..Workload::default() };
    let fabric = LeafSpine { hosts_per_leaf: 16, spines: 16, sampling_rate: 1, ..LeafSpine::default() };
    let export = fabric.export(&Scenario { qps_per_link: 16, workload, ..Scenario::ring(1024) });
    let send = |address: &str| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        for burst in export.datagrams.chunks(BURST) {
            for (_, datagram) in burst {
                socket.send_to(datagram, address).unwrap();
            }
            std::thread::sleep(PAUSE);
        }
    };

    let mut watcher =
        Watcher::spawn(&[], &["--output", "json", "--sflow", "127.0.0.1:0", "--listen", "127.0.0.1:0"]);
    let (line, before) = (watcher.wait_until_watching(), process::cpu_time(watcher.id()));
    send(line.rsplit(' ').next().unwrap());
    std::thread::sleep(Duration::from_millis(1100));
    let (spent, (memory, _)) = (process::cpu_time(watcher.id()) - before, process::memory(watcher.id()));
    let summary = watcher.stop().summary();
    let samples = summary["sflow"]["samples"].as_f64().unwrap();

    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let receiver = std::thread::spawn(move || {
        let mut buffer = [0; 2048];
        while socket.recv(&mut buffer).is_ok() {}
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    });
    send(&address);
    println!(
        "sFlow of 1,024 hosts and 32,768 flows: {:.2} million samples a second of one core, in {memory:.0} MiB; receiving alone {:.2} million",
        samples / spent * 1e3,
        samples / receiver.join().unwrap() * 1e3,
    );
    println!(
        "  {samples} samples, {} datagrams lost; {} packets for {}",
        summary["sflow"]["lost_datagrams"], summary["packets"], export.truth.frames
    );
}

//! Polling 10,000 QPs of Soft-RoCE. It adds a device, so it runs only in the VM.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::{files::seconds, process::cpu_time, support::watcher::Watcher};

const QUEUE_PAIRS: usize = 10_000;
/// Long enough for several listings, however far apart their cost puts them.
const TIME: Duration = Duration::from_mins(3);

pub fn queue_pairs() {
    assert!(
        fs::read_to_string("/proc/cmdline").unwrap().contains("ibwatch.guest"),
        "run `cargo xtask bench polling`"
    );
    fs::write("/run/holder.c", include_str!("queue_pairs.c")).unwrap();
    let script = "cc -o /run/holder /run/holder.c -libverbs
        ip link add near up type veth peer name far; ip link set far up; ip address add 192.0.2.1/24 dev near
        rdma link add rdma0 type rxe netdev near; sysctl -qw vm.max_map_count=1000000";
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
    let (idle, _) = share_of_a_core(TIME / 6);

    let mut holder = Command::new("/run/holder")
        .arg(QUEUE_PAIRS.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (busy, with_peer) = share_of_a_core(TIME);
    let listing = seconds(&["rdma", "resource", "show", "qp"]);
    drop(holder.stdin.take());
    holder.wait().unwrap();
    println!(
        "{QUEUE_PAIRS} QPs, {with_peer} of them with their peer: {busy:.1} % of a core, and {idle:.1} % without any; one `rdma resource show qp` {listing:.2} s"
    );
}

/// In percent, and how many QPs it has found a peer for.
fn share_of_a_core(time: Duration) -> (f64, usize) {
    // Without the packet probe, as on a NIC that offloads.
    let mut watcher = Watcher::start_behind(&["setpriv", "--bounding-set", "-net_admin"], &["--inspect"]);
    // The first listing brings each QP's details, once.
    (0..10).for_each(|_| _ = watcher.wait_for("interval"));
    let (start, before) = (Instant::now(), cpu_time(watcher.id()));
    thread::sleep(time);
    let share = 100.0 * (cpu_time(watcher.id()) - before) / start.elapsed().as_nanos() as f64;
    let summary = watcher.stop().summary();
    (
        share,
        summary["queue_pairs"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|qp| qp["peer"]["address"] == "192.0.2.1")
            .count(),
    )
}

//! Watching a host without its frames, on Soft-RoCE in the VM.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    files::seconds,
    process::{self, cpu_time},
    soft_roce::{self, Holder},
    support::watcher::Watcher,
};

const QUEUE_PAIRS: usize = 10_000;
/// Long enough for several listings, however far apart their cost puts them.
const TIME: Duration = Duration::from_mins(3);

pub fn queue_pairs() {
    soft_roce::add_device();
    let (idle, _) = share_of_a_core(TIME / 6);

    let holder = Holder::of_job(QUEUE_PAIRS, 1);
    let (busy, with_peer) = share_of_a_core(TIME);
    let listing = seconds(&["rdma", "resource", "show", "qp"]);
    drop(holder);
    println!(
        "{QUEUE_PAIRS} QPs, {with_peer} of them with their peer: {busy:.1} % of a core, and {idle:.1} % without any; one `rdma resource show qp` {listing:.2} s"
    );
}

pub fn memory() {
    soft_roce::add_device();
    let (_holder, mut watcher) = (Holder::of_job(100, 1), watch_host());
    watcher.wait_for("interval");
    let (own, maps) = process::memory(watcher.id());
    println!("Memory on a host that sees no frames, with 100 QPs: {own:.0} MiB, and {maps:.0} MiB of maps");
}

/// Without the packet probe, as on a NIC that offloads.
fn watch_host() -> Watcher {
    Watcher::start_behind(&["setpriv", "--bounding-set", "-net_admin"], &["--inspect"])
}

/// In percent, and how many QPs it has found a peer for.
fn share_of_a_core(time: Duration) -> (f64, usize) {
    let mut watcher = watch_host();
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

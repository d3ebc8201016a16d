//! What user space costs behind the probe.

use std::{thread, time::Duration};

use crate::{
    process,
    rig::{Rig, Stream, Target},
    support::tape::connection,
};

/// In bursts that fit the ring, so that none is lost and only the reader's time counts.
pub fn atomics() {
    const BURSTS: u32 = 60;
    const BURST: u32 = 60_000;
    let rig = Rig::new(&["--sample-above", "0"]);
    let mut driver = rig.driver(&Stream::answered(connection(1, 2).fetch_add(0, 1, 0), 1));
    let before = process::cpu_time(rig.watcher.id());
    for _ in 0..BURSTS {
        driver.run(Target::Probe, 2 * BURST);
        thread::sleep(Duration::from_millis(60));
    }
    let spent = process::cpu_time(rig.watcher.id()) - before;
    let summary = rig.watcher.stop().summary();
    let joined = summary["operations"]["fetch_add"]["latency_ns"]["samples"].as_f64().unwrap();
    println!(
        "Atomics: {joined} of {} joined, {} lost, {:.2} million a second of one core",
        BURSTS * BURST,
        summary["lost_events"],
        joined / spent * 1e3
    );
}

pub fn memory() {
    for args in [&[][..], &["--flows", "80000"]] {
        let rig = Rig::new(args);
        let mut driver = rig.driver(&Stream::answered(connection(1, 2).write(0, 64), 32_768));
        for _ in 0..50 {
            driver.run(Target::Probe, 65_536);
            thread::sleep(Duration::from_millis(100));
        }
        let (own, maps) = process::memory(rig.watcher.id());
        let connections = rig.watcher.stop().summary()["connections"].as_array().unwrap().len();
        println!(
            "Memory with 65,536 active flows ({connections} pairs found) and {args:?}: {own:.0} MiB, and {maps:.0} MiB of maps"
        );
    }
    for args in [&[][..], &["--flows", "4096"]] {
        let mut rig = Rig::new(args);
        rig.watcher.wait_for("interval");
        let (own, maps) = process::memory(rig.watcher.id());
        println!("Memory without frames, and {args:?}: {own:.0} MiB, and {maps:.0} MiB of maps");
    }
}

//! One follower of simulated machines with eight ports, in jobs of 256, beside five instances that misbehave. One rank hangs.

use std::{
    thread,
    time::{Duration, Instant},
};

use ibwatch::benchmarks::Fleet;
use ibwatch_common::sim::{Fault, Machines, SECOND};

use crate::{
    process::{cpu_time, peak_memory},
    support::{
        following::{Follower, get, misbehaving, rings},
        instance::eventually,
        tape::file_of,
    },
};

/// By then each instance has more than a follower first asks for.
const WARM_UP: Duration = Duration::from_secs(30);
const MEASURED: Duration = Duration::from_secs(30);
const HANGS_AT: Duration = Duration::from_secs(75);

/// In seconds, all that is measured. The simulator would not keep up.
const AHEAD: usize = 112;

pub fn fleets() {
    for count in [256, 512, 1024] {
        let machines = Machines { count, ports: 8 };
        let mut scenario = rings(machines, 256, 130);
        scenario.faults.push(Fault::Stopped { host: machines.host(98, 3), at: HANGS_AT.as_secs() * SECOND });
        let fleet =
            Fleet::serve(count, AHEAD, None, move || Fleet::new(&scenario, Vec::new(), Machines::name))
                .unwrap();
        let start = Instant::now();
        let hosts = file_of([misbehaving(), fleet.urls.clone()].concat().join("\n").as_bytes());
        let follow = || Follower::start(&[hosts.path().to_str().unwrap()]);
        thread::sleep(WARM_UP);

        let follower = follow();
        let (pid, began, mut delay) = (follower.watcher.id(), Instant::now(), 0.0_f64);
        let before = cpu_time(pid);
        while began.elapsed() < MEASURED {
            thread::sleep(Duration::from_secs(5));
            delay = delay.max(follower.metrics().sum("ibwatch_follower_delay_seconds", &[]).unwrap());
        }
        let share = 100.0 * (cpu_time(pid) - before) / began.elapsed().as_nanos() as f64;
        let until_named = |follower: &Follower| {
            let named = || follower.metrics().sum("ibwatch_verdicts_active", &[("machine", "gpu99")]);
            eventually("the hang is named", || {
                named().or_else(|| {
                    thread::sleep(Duration::from_secs(1));
                    None
                })
            });
        };
        thread::sleep(HANGS_AT.saturating_sub(start.elapsed()));
        until_named(&follower);
        let (named, memory, metrics) =
            (start.elapsed().saturating_sub(HANGS_AT), peak_memory(pid), follower.metrics());
        let read = metrics.sum("ibwatch_instances", &[("state", "read")]).unwrap();
        let verdicts = metrics.sum("ibwatch_verdicts_active", &[]).unwrap();
        drop(follower);
        let restart = Instant::now();
        until_named(&follow());
        let again = restart.elapsed();

        // The yardstick is one machine's ticks so far, for each second that had any.
        let answer = get(&fleet.urls[count - 1][7..], "/summary", "");
        let (body, parsing) = (answer.split_once("\r\n\r\n").unwrap().1, Instant::now());
        let parsed: serde_json::Value = serde_json::from_str(body).unwrap();
        let per_second = count as f64 / parsed["place"]["number"].as_f64().unwrap();
        println!(
            "Following {count} machines: {share:.0} % of a core, at most {memory:.0} MiB and {delay:.1} s behind, with {read} instances read. \
             {verdicts} verdict, {named:.0?} after the hang, and {again:.0?} after a restart. \
             Their ticks are {:.1} MB a second, and parsing that JSON takes {:.0} % of a core",
            body.len() as f64 * per_second / 1e6,
            100.0 * parsing.elapsed().as_secs_f64() * per_second,
        );
    }
}

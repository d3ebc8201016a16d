//! `explain --follow`, against simulated machines in real time.

use std::fs;

use ibwatch_common::sim::{Fault, Machines, SECOND};

use crate::support::{
    following::{Follower, get, misbehaving, rings, serve},
    instance::eventually,
    run,
    watcher::{Metrics, Signal},
};

const MACHINES: Machines = Machines { count: 8, ports: 2 };

fn count(follower: &Follower, state: &str) -> u64 {
    follower.metrics().sum("ibwatch_instances", &[("state", state)]).unwrap() as u64
}

fn names_the_hang(metrics: &Metrics) -> bool {
    let labels = [("kind", "host_stalled"), ("machine", "gpu03"), ("job_id", "4711")];
    [&labels[..], &[]].iter().all(|labels| metrics.sum("ibwatch_verdicts_active", labels) == Some(1.0))
}

#[test]
#[ignore = "slow"]
fn it_names_a_hang_beside_instances_that_misbehave_and_follows_its_file() {
    let mut scenario = rings(MACHINES, 4, 1000);
    scenario.faults.push(Fault::Stopped { host: MACHINES.host(2, 1), at: 10 * SECOND });
    let (fleet, hosts) = (serve(scenario, Vec::new(), None), tempfile::NamedTempFile::new().unwrap());
    fs::write(&hosts, [&fleet.urls[..4], &misbehaving()].concat().join("\r\n")).unwrap();
    let path = hosts.path().to_str().unwrap();
    let follower = Follower::start(&[path]);
    eventually("the hang is named", || names_the_hang(&follower.metrics()).then_some(()));
    // The one that lies about its clock gives an answer that can be read.
    eventually("the others are told of", || {
        (count(&follower, "unusable") == 3 && count(&follower, "unreachable") == 1).then_some(())
    });
    assert!(get(&follower.address, "/", "").contains("4 sources could not be read"));

    fs::write(&hosts, fleet.urls.join("\n")).unwrap();
    eventually("the new list holds", || {
        (count(&follower, "read") == 8 && count(&follower, "unusable") == 0).then_some(())
    });
    let text = follower.watcher.stop().stdout.join("\n");
    assert!(text.contains("WARNING     host_stalled: ") && text.contains("Culprit   gpu03"), "{text}");

    let again = Follower::start(&[path, "--check", "--job", "4711", "--output", "json"]);
    eventually("the hang is named again", || names_the_hang(&again.metrics()).then_some(()));
    again.watcher.signal(Signal::TERM);
    let (status, output) = again.watcher.wait();
    assert_eq!(
        (status.code(), &output.events("finding").last().unwrap()["machine"]),
        (Some(3), &"gpu03".into())
    );

    let urls: Vec<_> = fleet.urls.iter().map(String::as_str).collect();
    let check = |args: &[&str]| run(&[&["explain", "--check"], args, &urls].concat()).0;
    assert_eq!([check(&[]), check(&["--job", "4711"]), check(&["--job", "4712"])], [3, 3, 0]);
    assert_eq!(
        [check(&["--job", "9"]), check(&["--job", "4712", &crate::prometheus::unused_address()])],
        [1, 1]
    );

    // A host that sees no frames exports nothing about them.
    let host = eventually("a scrape has figures", || {
        Some(Metrics::scrape(&fleet.urls[7][7..])).filter(|scrape| !scrape.text.is_empty())
    });
    let zeros = host.text.lines().filter(|line| line.ends_with(" 0"));
    let unexpected: Vec<_> = zeros
        .filter(|line| {
            !["ibwatch_process", "ibwatch_unlabelled", "ibwatch_host_"]
                .iter()
                .any(|start| line.starts_with(start))
        })
        .collect();
    assert!(unexpected.is_empty(), "{unexpected:?}");
}

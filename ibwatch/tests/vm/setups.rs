//! QPs that are set up in the roundabout ways of real programs.

use std::thread;

use serde_json::json;

use crate::{
    cluster::{Cluster, NODES},
    ranks::Job,
    shell::run,
    watcher::{PATIENCE, Watcher},
};

#[test]
#[ignore = "needs the VM"]
fn a_set_up_is_a_finding_only_if_its_retries_fail() {
    let cluster = Cluster::of(2);
    let mut watcher = NODES[0].watch_without_frames(&[]);
    let neighbour = format!("{} dev {}", NODES[1].address, NODES[0].interface);
    run(&format!("ip link set {} nomaster", NODES[1].switch_port));
    run(&format!("ip neighbour delete {neighbour}"));
    thread::scope(|scope| {
        let job = scope.spawn(|| Job::start(&cluster.nodes, "-a 35").close());
        for _ in 0..2 {
            assert_eq!(watcher.wait_for("qp_error")["cause"], "modify_failed");
        }
        run(&format!("ip neighbour replace {neighbour} lladdr 02:00:00:00:00:02"));
        job.join().unwrap();
    });
    let findings = watcher.stop().events("finding");
    assert!(findings.iter().all(|finding| finding["severity"] == "note"), "{findings:?}");

    let mut watcher = NODES[0].watch_without_frames(&[]);
    run(&format!("ip neighbour delete {neighbour}"));
    let errno = Job::fail_to_connect(&cluster.nodes, "-a 2");
    let finding = watcher.wait_for_match(PATIENCE, |line| line["kind"] == "qp_setup_failed");
    assert_eq!(json!([finding["severity"], finding["evidence"]["errno"]]), json!(["error", errno]));
}

#[test]
#[ignore = "needs the VM"]
fn a_qp_whose_thread_has_ended_has_its_owner_with_and_without_the_probe() {
    let cluster = Cluster::of(2);
    let job = Job::start(&cluster.nodes, "-e");
    let listed = run(&format!("rdma resource show qp link {} type RC", NODES[0].device));
    assert!(
        listed.contains("RTS") && !listed.contains("comm rank") && !listed.contains("comm proxy"),
        "{listed}"
    );
    for user in ["0", "65534"] {
        let watcher = Watcher::start_behind(&["setpriv", "--reuid", user], &["--iface", NODES[0].device]);
        let summary = watcher.stop().summary();
        let owners: Vec<_> =
            summary["queue_pairs"].as_array().unwrap().iter().map(|qp| &qp["owner"]).collect();
        assert_eq!(owners, [&json!({ "name": "rank", "pid": job.ranks[0].pid() }); 2], "user {user}");
    }
}

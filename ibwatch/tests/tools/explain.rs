//! `explain --prometheus`, against a real one on loopback.

use std::process::Stdio;

use ibwatch_common::sim::Fault;

use crate::{
    fleet::Prometheus,
    support::{
        instance::Instance,
        logs::{by_host, explain, ring, verdicts},
        run,
        tape::SECOND,
    },
};

#[test]
#[ignore = "needs Prometheus"]
fn the_instances_are_found_by_their_metrics_and_a_lost_one_by_its_label() {
    let tapes = by_host(&ring(4, 60, Some(Fault::Dead { host: 2, at: 9 * SECOND })));
    let hosts: Vec<_> = tapes.keys().map(ToString::to_string).collect();
    let mut instances: Vec<_> =
        tapes.into_values().map(|tape| Instance::start_on(tape, &["--share"], Stdio::null())).collect();
    for instance in &mut instances {
        instance.feed();
    }
    let targets: Vec<_> = instances.iter().zip(hosts.iter().map(String::as_str)).collect();
    let prometheus = Prometheus::scraping("rdma", &targets);
    prometheus.wait_for("sum(up)", 4.0);
    let lost = format!("http://{}", instances.remove(2).address);

    let summary = explain(&["--prometheus", &prometheus.url, "--output", "json"]).summary();
    assert_eq!(verdicts(&summary), ["host_down 10.0.0.3"]);
    let sources = summary["instances"].as_array().unwrap();
    let unread: Vec<_> = sources.iter().filter(|source| source["state"] != "read").collect();
    assert_eq!((sources.len(), unread.len()), (4, 1), "{sources:?}");
    assert_eq!([&unread[0]["source"], &unread[0]["addresses"][0]], [&lost, "10.0.0.3"]);

    let (status, output) = run(&["explain", "--prometheus", &instances[0].address]);
    assert!(status == 1 && output.stderr[0].contains("cannot ask the Prometheus at"), "{output:?}");
}

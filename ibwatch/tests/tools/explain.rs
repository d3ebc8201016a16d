//! `explain --prometheus`, against a real one on loopback.

use std::process::Stdio;

use ibwatch_common::sim::Fault;

use crate::{
    prometheus::{Prometheus, job, plain_job, unused_address},
    support::{
        following::{mock, respond},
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
    // Other people's pods share the job: one that is down, and one that must get nothing but scrapes.
    let (sender, requests) = std::sync::mpsc::channel();
    let stranger = mock(move |request, client| {
        let _ = sender.send(request);
        respond(&client, "other_metric 1\n");
    });
    let mut shared = job("kubernetes-pods", &targets);
    let others = plain_job("", &[&stranger, &unused_address()])["static_configs"][0].take();
    shared["static_configs"].as_array_mut().unwrap().push(others);
    let prometheus = Prometheus::run(&[shared], &[], "1s");
    prometheus.wait_for("count(up) + sum(up)", 11.0);
    let lost = format!("http://{}", instances.remove(2).address);

    let summary = explain(&["--prometheus", &prometheus.url, "--output", "json"]).summary();
    assert_eq!(verdicts(&summary), ["host_down 10.0.0.3"]);
    let sources = summary["instances"].as_array().unwrap();
    let unread: Vec<_> = sources.iter().filter(|source| source["state"] != "read").collect();
    assert_eq!((sources.len(), unread.len()), (4, 1), "{sources:?}");
    assert_eq!([&unread[0]["source"], &unread[0]["addresses"][0]], [&lost, "10.0.0.3"]);

    assert!(requests.try_iter().all(|request| request.starts_with("GET /metrics")));
    let one =
        explain(&["--prometheus", &prometheus.url, "--label", "rdma_address=10.0.0.1", "--output", "json"])
            .summary();
    assert_eq!(one["instances"].as_array().unwrap().len(), 1);

    let (status, output) = run(&["explain", "--prometheus", &instances[0].address]);
    assert!(status == 1 && output.stderr[0].contains("cannot ask the Prometheus at"), "{output:?}");
}

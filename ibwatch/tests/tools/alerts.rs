//! From simulated machines to a webhook: through a follower, Prometheus and Alertmanager, with the shipped rules and route.

use std::{fs, process::Command, sync::mpsc, time::Duration};

use ibwatch::benchmarks::Incident;
use ibwatch_common::sim::{Checkpoint, Fault, Machines, SECOND, Scenario, Writers};
use serde_json::Value;

use crate::{
    prometheus::{Prometheus, dashboard_queries, deployed, plain_job, unused_address},
    support::{
        following::{Follower, mock, respond, rings, serve},
        instance::Process,
        tape::file_of,
    },
};

const MACHINES: Machines = Machines { count: 20, ports: 2 };
/// By then Prometheus has found the instances, and the follower has asked them.
const AT: u64 = 50;
/// A hang is an error after two minutes.
const HANG_SECONDS: u64 = 150;

/// Job 4711 hangs and goes on, 4712 crashes, 4713 loses a machine, 4714 writes a checkpoint, and 4715 is cancelled.
fn five_jobs() -> (Scenario, Vec<(u64, Incident)>) {
    let (mut scenario, at, crashed) = (rings(MACHINES, 4, 1000), AT * SECOND, MACHINES.host(5, 0));
    let hosts = |job: usize| (4 * job..4 * job + 4).flat_map(|machine| MACHINES.hosts(machine));
    scenario.faults = MACHINES.death(10, at);
    scenario.faults.push(Fault::Paused { host: MACHINES.host(2, 1), at, until: at + HANG_SECONDS * SECOND });
    scenario.faults.extend(hosts(4).chain([crashed]).map(|host| Fault::Stopped { host, at }));
    scenario.jobs[3].checkpoints.push(Checkpoint {
        after: 2 * AT,
        pause: 60 * SECOND,
        writers: Writers::Nobody,
    });
    let mut incidents = vec![
        (AT, Incident::Killed { host: crashed, signal: 11 }),
        (AT, Incident::InstanceEnds { machine: 10 }),
    ];
    incidents.extend(
        hosts(1).filter(|&host| host != crashed).map(|host| (AT + 5, Incident::Exited { host, code: 1 })),
    );
    incidents.push((AT + 5, Incident::WaitsOnMount { host: MACHINES.host(2, 1) }));
    incidents.extend(hosts(4).map(|host| (AT, Incident::Killed { host, signal: 15 })));
    (scenario, incidents)
}

#[test]
#[ignore = "needs Prometheus and Alertmanager"]
fn a_hang_a_crash_and_a_dead_machine_each_page_once_and_a_checkpoint_and_a_cancel_never() {
    let (sender, notifications) = mpsc::channel();
    let webhook = mock(move |request, client| {
        let _ = sender.send(serde_json::from_str::<Value>(request.split_once("\n\n").unwrap().1).unwrap());
        respond(&client, "");
    });
    let (folder, [alertmanager, follower]) =
        (tempfile::tempdir().unwrap(), [(); 2].map(|()| unused_address()));
    let route = fs::read_to_string(deployed("prometheus/alertmanager.yml")).unwrap();
    fs::write(folder.path().join("route.yml"), route.replace("pager.example.com", &webhook)).unwrap();
    // The package is only unpacked, and looks for its templates where they would be installed.
    let script = r#"mount --bind "$(dirname "$(command -v "$0")")/../share" /usr/share && exec "$0" "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "prometheus-alertmanager"]);
    command.args([
        "--config.file=route.yml",
        "--storage.path=data",
        "--log.level=error",
        "--cluster.listen-address=",
    ]);
    let _alertmanager = Process(
        command.arg(format!("--web.listen-address={alertmanager}")).current_dir(&folder).spawn().unwrap(),
    );

    let ((scenario, incidents), token) = (five_jobs(), file_of(b"a-token\n"));
    let fleet = serve(scenario, incidents, Some(token.path()));
    let instances: Vec<_> = fleet.urls.iter().map(|url| url.trim_start_matches("http://")).collect();
    let jobs = [plain_job("ibwatch", &instances), plain_job("ibwatch-follower", &[&follower])];
    let prometheus = Prometheus::run(&jobs, &[&alertmanager], "3s");
    prometheus.wait_for("count(ibwatch_source_info)", 20.0);
    let _follower = Follower::start_at(
        &follower,
        &["--prometheus", &prometheus.url, "--token-file", token.path().to_str().unwrap()],
    );

    let mut told = Vec::new();
    while !told.contains(&"resolved host_stalled gpu03 5 4711".to_owned()) {
        let notification =
            notifications.recv_timeout(Duration::from_mins(4)).unwrap_or_else(|_| panic!("{told:?}"));
        for alert in notification["alerts"].as_array().unwrap() {
            let labels = ["kind", "machine", "rank", "job_id"].map(|label| alert["labels"][label].as_str());
            told.push(
                [alert["status"].as_str()].into_iter().chain(labels).flatten().collect::<Vec<_>>().join(" "),
            );
            let [description, machine] = [&alert["annotations"]["description"], &alert["labels"]["machine"]]
                .map(|text| text.as_str().unwrap_or("none"));
            assert!(description.contains(machine) && description.contains("Next: "), "{alert}");
        }
        for query in dashboard_queries(false).iter().filter(|_| told.len() == 2) {
            assert!(!prometheus.values(query).is_empty(), "{query}");
        }
    }
    told.sort();
    let expected = [
        "firing host_down gpu11 4713",
        "firing host_stalled gpu03 5 4711",
        "firing rank_failed gpu06 2 4712",
        "resolved host_stalled gpu03 5 4711",
        "resolved rank_failed gpu06 2 4712",
    ];
    assert_eq!(told, expected);
}

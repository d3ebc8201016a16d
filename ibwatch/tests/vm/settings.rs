//! Settings that break jobs, on real Soft-RoCE.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    process::Command,
};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, NODES, Node, WITHOUT_FRAMES},
    ranks::Job,
    shell::{Program, compiled, run},
    subset::assert_has,
    watcher::{PATIENCE, Watcher},
};

const ARP_IGNORE: &str = "/proc/sys/net/ipv4/conf/all/arp_ignore";

fn behind_host_name(name: &str, prefix: &[&str], args: &[&str]) -> Watcher {
    let script = format!(r#"hostname {name}; exec {} "$0" "$@""#, prefix.join(" "));
    Watcher::spawn(&["unshare", "--uts", "sh", "-ec", &script], args)
}

fn instance(name: &str, nodes: &[&Node]) -> Watcher {
    let devices: Vec<_> = nodes.iter().map(|node| node.device).collect();
    let mut watcher = behind_host_name(
        name,
        WITHOUT_FRAMES,
        &["--inspect", "--output", "json", "--iface", &devices.join(",")],
    );
    watcher.wait_until_watching();
    watcher
}

fn next(watcher: &mut Watcher, kind: &str) -> Value {
    watcher.wait_for_match(PATIENCE, |line| line["type"] == "finding" && line["kind"] == kind)
}

fn explain(logs: impl IntoIterator<Item = Vec<String>>) -> Vec<Value> {
    fs::write("/run/settings.jsonl", logs.into_iter().flatten().collect::<Vec<_>>().join("\n")).unwrap();
    let (_, output) = Watcher::spawn(&[], &["explain", "--output", "json", "/run/settings.jsonl"]).wait();
    output.summary()["findings"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs the VM"]
fn a_low_limit_on_locked_memory_is_named_unless_a_retry_succeeds() {
    let _cluster = Cluster::of(1);
    let (mut watcher, rank) = (instance("gpu01", &[&NODES[0]]), compiled("rank"));
    let limited = |flags: &str| {
        let folder = tempfile::tempdir_in("/run").unwrap();
        let (device, folder) = (NODES[0].device, folder.path().display());
        let line = format!(
            "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock {rank} {flags} {device} {folder} 0 1"
        );
        Program::start(&line).wait()
    };
    assert!(limited("-l 1000000").status.success());
    let failed = String::from_utf8(limited("-s 2000000").stderr).unwrap();
    assert!(failed.contains("ibv_reg_mr") && failed.contains("Cannot allocate memory"), "{failed}");

    let finding = next(&mut watcher, "verbs_failed");
    let locked_memory = json!({ "limit_bytes": 65_536, "wanted_bytes": 2_000_008 });
    let evidence = json!({ "verb": "register_memory", "errno": 12, "owner": { "name": "rank" }, "locked_memory": locked_memory });
    assert_has(&finding, &json!({ "severity": "error", "machine": "gpu01", "evidence": evidence }), "");
    assert!(finding["hint"].as_str().unwrap().contains("ulimit -l"), "{finding}");
    // Long enough for the first program's failure to be due.
    (0..6).for_each(|_| _ = watcher.wait_for("interval"));
    assert_has(&explain([watcher.stop().stdout])[0], &json!({ "kind": "verbs_failed", "count": 1 }), "");
}

#[test]
#[ignore = "needs the VM"]
fn two_rails_in_one_subnet_fail_the_doctors_check_until_they_are_mended() {
    let _cluster = Cluster::of(2);
    let doctor = || Watcher::spawn(&[], &["doctor", "--check", "--output", "json"]).wait();
    fs::write(ARP_IGNORE, "0").unwrap();
    let ((status, output), mut watcher) = (doctor(), instance("gpu01", &[&NODES[0], &NODES[1]]));
    let live = next(&mut watcher, "misconfigured");
    fs::write(ARP_IGNORE, "1").unwrap();

    assert_eq!(status.code(), Some(3));
    let evidence = json!({ "setting": "arp", "subnet": "192.0.2.0/24", "interfaces": ["node1", "node2"], "has_source_rule": true });
    for finding in [&output.events("finding")[0], &live, &explain([output.stdout.clone()])[0]] {
        assert_has(finding, &json!({ "severity": "note", "evidence": evidence }), "");
        assert!(finding["hint"].as_str().unwrap().contains("arp_ignore=1"), "{finding}");
    }
    let (status, output) = doctor();
    assert_eq!((status.code(), output.events("finding")), (Some(0), vec![]));
    assert_eq!(next(&mut watcher, "misconfigured")["active"], false);
}

#[test]
#[ignore = "needs the VM"]
fn the_machine_with_a_smaller_mtu_is_named_in_its_job_and_among_the_doctors() {
    let cluster = Cluster::of(3);
    let set = |mtus: [u32; 3]| {
        (0..3).for_each(|node| _ = run(&format!("ip link set {} mtu {}", NODES[node].interface, mtus[node])));
    };
    let checkup = |name, mtus| {
        set(mtus);
        behind_host_name(name, &[], &["doctor", "--output", "json"]).wait().1.stdout
    };
    let checkups =
        [checkup("gpu01", [9000; 3]), checkup("gpu03", [9000; 3]), checkup("gpu02", [9000, 1500, 9000])];

    let mut job = Job::start_with(&cluster.nodes, "", |_, command| _ = command.env("SLURM_JOB_ID", "4711"));
    let mut watchers = [0, 1, 2].map(|node| instance(&format!("gpu0{}", node + 1), &[&NODES[node]]));
    job.step(5);
    for watcher in &mut watchers {
        watcher.wait_for_match(PATIENCE, |line| line["ranks"][0]["owner"]["job"] == "4711");
    }
    for (logs, among) in [(watchers.map(|watcher| watcher.stop().stdout), "job"), (checkups, "machines")] {
        let evidence = json!({ "property": "mtu", "value": "1500", "usual": "9000", "among": among, "ports": ["rdma2/1"] });
        let findings = explain(logs);
        assert_eq!(findings.len(), 1, "{findings:?}");
        assert_has(
            &findings[0],
            &json!({ "machine": "gpu02", "culprits": ["192.0.2.2"], "evidence": evidence }),
            among,
        );
        assert!(findings[0]["hint"].as_str().unwrap().contains("ip link set dev node2 mtu 9000"));
    }
}

#[test]
#[ignore = "needs the VM"]
fn a_process_with_nccl_and_peers_has_fallen_back_unless_it_has_a_device_open() {
    const LIBRARY: &str = "/run/libnccl.so.2";
    let _cluster = Cluster::of(2);
    fs::copy(format!("/lib/{}-linux-gnu/libm.so.6", std::env::consts::ARCH), LIBRARY).unwrap();
    let server = TcpListener::bind((NODES[1].address, 0)).unwrap();
    // It fills a connection that nobody reads.
    let start = |input: &str| {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        net::bind(&socket, &SocketAddr::new(NODES[0].address.parse().unwrap(), 0)).unwrap();
        net::connect(&socket, &server.local_addr().unwrap()).unwrap();
        let mut command = Command::new("head");
        command.args(["--bytes=64M", "/dev/zero"]).envs([("LD_PRELOAD", LIBRARY), ("SLURM_JOB_ID", "4711")]);
        command.stdin(fs::File::open(input).unwrap()).stdout(socket).spawn().unwrap()
    };
    let mut processes = ["/dev/infiniband/uverbs0", "/dev/null"].map(start);
    let mut watcher = instance("gpu01", &[&NODES[0]]);
    let finding = watcher
        .wait_for_match(PATIENCE, |line| line["kind"] == "tcp_fallback" && line["severity"] == "warning");
    for process in &mut processes {
        process.kill().and_then(|()| process.wait()).unwrap();
    }
    let evidence = json!({ "library": "NCCL", "owner": { "pid": processes[1].id() }, "peers": ["192.0.2.2"], "processes": 1 });
    assert_has(&finding, &json!({ "machine": "gpu01", "job": "4711", "evidence": evidence }), "");
}

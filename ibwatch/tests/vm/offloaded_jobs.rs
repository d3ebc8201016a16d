//! A job of several ranks as a host sees it whose NIC keeps the frames. The ranks themselves tell the truth.

use std::{collections::BTreeSet, fs};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    applications::unused_port,
    cluster::{Cluster, NODES, WITHOUT_FRAMES},
    ranks::Job,
    shell::{Program, eventually, run},
    watcher::{Metrics, Output, PATIENCE, Watcher},
};

const SECRET: &str = "hunter2";

/// With no source named, it watches every host of the cluster.
fn watch_all(args: &[&str]) -> Watcher {
    Watcher::start_behind(WITHOUT_FRAMES, args)
}

/// The kinds of its warnings and errors, sorted.
fn troubles(output: &Output) -> Vec<String> {
    let findings = output.summary()["findings"].as_array().unwrap().clone();
    let grave = findings.iter().filter(|finding| finding["severity"] != "note");
    let mut kinds: Vec<_> = grave.map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect();
    kinds.sort();
    kinds
}

fn row(rows: &Value, wanted: impl Fn(&Value) -> bool) -> &Value {
    rows.as_array().unwrap().iter().find(|row| wanted(row)).unwrap_or_else(|| panic!("not among {rows}"))
}

/// Each series' name, followed by the names of its labels.
fn families(scrape: &str) -> BTreeSet<Vec<String>> {
    let names = |line: &str| {
        line.split(['{', ',']).map(|part| part.split(['=', ' ']).next().unwrap().to_owned()).collect()
    };
    scrape.lines().map(names).collect()
}

fn packets(row: &Value) -> [u64; 2] {
    ["sent_packets", "received_packets"].map(|key| row[key].as_u64().unwrap_or_else(|| panic!("{row}")))
}

#[test]
#[ignore = "needs the VM"]
fn an_older_job_has_its_peers_ranks_and_exact_packets_and_ends_in_silence() {
    let cluster = Cluster::of(3);
    // As udev would, so that a rank can run as another user.
    run("chmod --recursive a+rwX /dev/infiniband");
    // The PSNs wrap in the second step.
    let mut job = Job::start_with(&cluster.nodes, "-p 16777210 -c 104", |rank, command| {
        let launcher = [
            ["RANK", "TORCHELASTIC_RUN_ID"],
            ["SLURM_PROCID", "SLURM_JOB_ID"],
            ["OMPI_COMM_WORLD_RANK", "PMIX_NAMESPACE"],
        ][rank];
        command.env(launcher[0], rank.to_string()).env(launcher[1], "4711").env("TOKEN", SECRET);
        std::os::unix::process::CommandExt::uid(command, if rank == 1 { 65_534 } else { 0 });
    });
    let address = format!("127.0.0.1:{}", unused_port());
    let mut watcher = watch_all(&["--inspect", "--listen", &address]);
    let mut text = Watcher::spawn(WITHOUT_FRAMES, &["--output", "text", "--iface", NODES[0].device]);
    text.wait_until_watching();
    let held = job.step(30);
    let busy = watcher.wait_for_match(PATIENCE, |line| {
        line["queue_pairs"][0]["sent_packets_per_second"].as_f64() > Some(0.0)
    });
    assert!(busy["host_peers"].is_array() && busy["processes"].is_array(), "{busy}");
    let sent: u64 = held[0]["qps"].as_array().unwrap().iter().map(|qp| packets(qp)[0]).sum();
    eventually(|| {
        let metrics = Metrics::scrape(&address);
        let of_rank = metrics.sum("ibwatch_process_packets_total", &[("rank", "0"), ("direction", "sent")]);
        let of_peers = metrics
            .sum("ibwatch_host_peer_packets_total", &[("address", NODES[0].address), ("direction", "sent")]);
        ([of_rank, of_peers] == [Some(sent as f64); 2]).then_some(()).ok_or(metrics.text)
    });
    let live = families(&Metrics::scrape(&address).text);
    // Soft-RoCE counts no bytes, and nothing has failed.
    let mocked = families(include_str!("../tools/offloading_host.prom"));
    assert_eq!(
        mocked.difference(&live).map(|family| &family[0]).collect::<Vec<_>>(),
        ["ibwatch_completion_errors_total", "ibwatch_port_bytes_total"]
    );
    // The other instance lists at its own pace.
    eventually(|| {
        let printed = text.output().stdout.join("\n");
        printed.contains("packets/s, by the PSNs").then_some(()).ok_or(printed)
    });
    // The last steps come too shortly before the end for a listing.
    let held = job.step(3);
    job.exit();
    let output = watcher.stop();

    let summary = output.summary();
    for (rank, (truth, node)) in held.iter().zip(&cluster.nodes).enumerate() {
        for truth_qp in truth["qps"].as_array().unwrap() {
            let qp =
                row(&summary["queue_pairs"], |qp| qp["device"] == node.device && qp["qp"] == truth_qp["qp"]);
            assert_eq!(
                qp["owner"],
                json!({ "name": "rank", "pid": truth["pid"], "rank": rank, "job": "4711" })
            );
            assert_eq!((&qp["peer"], packets(qp)), (&truth_qp["peer"], packets(truth_qp)), "{qp}");
            let terms =
                ["gid", "path_mtu", "traffic_class", "ack_timeout_ns", "retry_count"].map(|key| &qp[key]);
            assert_eq!(json!(terms), json!([node.address, 1024, 104, 4096_u64 << 22, 7]));
            let peer = row(&summary["host_peers"], |peer| {
                peer["address"] == node.address && peer["peer"] == qp["peer"]["address"]
            });
            assert_eq!(packets(peer), packets(truth_qp), "{peer}");
        }
    }
    let ends: Vec<_> = output
        .events("owner")
        .iter()
        .map(|end| json!([end["change"], end["exit_code"], end["open_queue_pairs"]]))
        .collect();
    assert_eq!(ends, vec![json!(["exited", 0, 2]); 3]);
    assert_eq!(
        (troubles(&output), output.events("completion_error"), output.events("qp_error")),
        (vec![], vec![], vec![])
    );
    assert!(!output.stdout.concat().contains(SECRET));
    let text = text.stop().stdout.join("\n");
    assert!(
        text.contains("packets/s, by the PSNs")
            && text.contains(NODES[1].address)
            && !text.contains("rank 0"),
        "{text}"
    );
}

#[test]
#[ignore = "needs the VM"]
fn a_bad_key_and_a_killed_peer_give_the_ranks_own_status_whether_it_lingers_or_exits() {
    let cluster = Cluster::of(3);
    for flags in ["-t 16 -r 3", "-t 16 -r 3 -x"] {
        // The peer has an instance of its own, or its findings would depend on which device is listed first.
        let mut watcher = NODES[0].watch_without_frames(&["--inspect", "--iface", NODES[2].device]);
        let mut of_peer = NODES[1].watch_without_frames(&["--inspect"]);
        let mut job = Job::start(&cluster.nodes, flags);
        job.ranks[0].tell("bad-key");
        let refused = job.ranks[0].wait_for("failed");
        job.ranks[1].signal(Signal::KILL);
        job.ranks[1].wait();
        job.ranks[2].tell("until 1");
        let unanswered = job.ranks[2].wait_for("failed");
        for kind in ["access_error", "retry_exceeded"] {
            eventually(|| {
                watcher
                    .output()
                    .events("finding")
                    .iter()
                    .any(|finding| finding["kind"] == kind)
                    .then_some(())
                    .ok_or_else(|| {
                        format!(
                            "no {kind} for {refused} and {unanswered}: {:?}",
                            watcher.output().events("completion_error")
                        )
                    })
            });
        }
        // The same completions are there again when the QPs go.
        let killed = job.ranks[1].pid();
        for rank in job.ranks.iter_mut().step_by(2).filter(|_| !flags.contains("-x")) {
            rank.tell("close");
            assert!(rank.wait().success());
        }
        let output = watcher.stop();

        let (errors, summary) = (output.events("completion_error"), output.summary());
        assert_eq!(errors.len(), 2, "{errors:?}");
        for (truth, status, node, kind) in
            [(refused, 10, &NODES[0], "access_error"), (unanswered, 12, &NODES[2], "retry_exceeded")]
        {
            let error = errors.iter().find(|error| error["device"] == node.device).unwrap();
            assert_eq!((&truth["status"], &error["status"]), (&json!(status), &json!(status)), "{error}");
            assert_eq!(
                (&error["qp"], &error["owner"]["pid"], &error["vendor_error"]),
                (&truth["qp"], &truth["pid"], &truth["vendor_error"])
            );
            let mut request = truth["request"].clone();
            request["remote_address"] = format!("{:#x}", request["remote_address"].as_u64().unwrap()).into();
            assert_eq!((&error["request"], &error["peer"]["address"]), (&request, &json!(NODES[1].address)));
            let finding = row(&summary["findings"], |finding| finding["kind"] == kind);
            assert_eq!(finding["ends"][1], error["peer"], "{finding}");
        }
        assert_eq!(troubles(&output), ["access_error", "retry_exceeded"], "{summary}");

        // A QP that refuses a key fails too, and has no completion to show for it.
        let refusing = of_peer.wait_for("qp_error");
        assert_eq!(refusing["qp"], job.ranks[1].connected["qps"][1]["qp"], "{refusing}");
        let output = of_peer.stop();
        let summary = output.summary();
        let death = row(&summary["findings"], |finding| finding["kind"] == "owner_killed");
        assert_eq!(
            (&death["evidence"]["owner"]["pid"], &death["evidence"]["signal"]),
            (&json!(killed), &json!(9))
        );
        assert_eq!(troubles(&output), ["owner_killed", "qp_error"], "{summary}");
    }
}

#[test]
#[ignore = "needs the VM"]
fn a_later_device_a_stop_a_failed_qp_a_failed_set_up_and_a_lost_link_show_without_inspection() {
    run("modprobe --all rdma_rxe rdma_cm");
    let mut watcher = watch_all(&[]);
    let cluster = Cluster::of(2);
    let next = |watcher: &mut Watcher, kind: &str| {
        watcher.wait_for_match(PATIENCE, |line| line["type"] == "finding" && line["kind"] == kind)
    };

    let job = Job::start(&cluster.nodes, "");
    job.ranks[1].signal(Signal::STOP);
    let stopped = next(&mut watcher, "owner_stopped");
    assert_eq!(
        (&stopped["evidence"]["owner"]["pid"], &stopped["culprits"]),
        (&job.ranks[1].connected["pid"], &json!([NODES[1].address]))
    );
    job.ranks[1].signal(Signal::CONT);
    watcher.wait_for_match(PATIENCE, |line| line["change"] == "continued");
    // No listing finds the QP in the error state, as when its owner gives up at once.
    watcher.signal(Signal::STOP);
    job.ranks[0].tell("bad-key");
    let failed = job.ranks[0].wait_for("failed");
    job.close();
    watcher.signal(Signal::CONT);
    next(&mut watcher, "qp_error");

    // GID 0 is link-local, and nobody answers for the peer's once its link is down.
    run(&format!("ip link set {} down", NODES[1].switch_port));
    let down = next(&mut watcher, "link_down");
    assert_eq!((&down["severity"], &down["evidence"]["device"]), (&json!("error"), &json!(NODES[1].device)));
    let errno = Job::fail_to_connect(&cluster.nodes, "-g 0");
    let setup = next(&mut watcher, "qp_setup_failed");
    assert_eq!(
        (&setup["evidence"]["state"], &setup["evidence"]["gid_index"]),
        (&json!("rtr"), &json!(0)),
        "{setup}"
    );
    assert!(setup["hint"].as_str().unwrap().contains("link-local"), "{setup}");

    let output = watcher.stop();
    let errors = output.events("qp_error");
    let on_first = |cause: &str| {
        errors.iter().find(|error| error["device"] == NODES[0].device && error["cause"] == cause).unwrap()
    };
    assert_eq!(
        (&on_first("error_state")["qp"], &on_first("modify_failed")["errno"]),
        (&failed["qp"], &json!(errno))
    );
    let changes: Vec<_> = output.events("owner").iter().map(|event| event["change"].clone()).collect();
    assert_eq!(changes[..2], ["stopped", "continued"]);
    assert!(output.events("completion_error").is_empty());
}

#[test]
#[ignore = "needs the VM"]
fn the_probes_attach_to_the_real_mlx5_module() {
    let _cluster = Cluster::of(1);
    run("modprobe mlx5_ib");
    Program::start("mount -t debugfs debugfs /sys/kernel/debug").wait();
    let watcher = watch_all(&["--inspect"]);
    let probes = fs::read_to_string("/sys/kernel/debug/kprobes/list").unwrap();
    let output = watcher.stop();
    let doctor = run(&format!("{} doctor --all", env!("CARGO_BIN_EXE_ibwatch")));
    run("modprobe --remove mlx5_ib");
    assert!(
        probes.lines().any(|probe| probe.contains("mlx5_core_qp_query") && probe.contains(" mlx5_ib ")),
        "{probes}"
    );
    assert!(!output.stderr.concat().contains("the host will not tell"), "{:?}", output.stderr);
    assert!(
        doctor.contains("ok    BTF for mlx5's queues") && doctor.contains("ok    kprobes for mlx5's QP"),
        "{doctor}"
    );
}

#[test]
#[ignore = "needs the VM"]
fn without_btf_for_the_rdma_modules_packets_owners_and_connections_still_show() {
    let cluster = Cluster::of(2);
    let hide = "mkdir -p /run/btf; cp /sys/kernel/btf/vmlinux /sys/kernel/btf/veth /run/btf; mount --bind /run/btf /sys/kernel/btf";
    let script = format!(r#"{hide}; exec {} "$0" "$@""#, WITHOUT_FRAMES.join(" "));
    let mut job =
        Job::start_with(&cluster.nodes, "", |rank, command| _ = command.env("RANK", rank.to_string()));
    let mut watcher = Watcher::start_behind(&["unshare", "--mount", "sh", "-ec", &script], &["--inspect"]);
    let held = job.step(10);
    let sent: u64 = held[0]["qps"].as_array().unwrap().iter().map(|qp| packets(qp)[0]).sum();
    watcher.wait_for_match(PATIENCE, |line| {
        let mut processes = line["processes"].as_array().into_iter().flatten();
        processes.any(|process| process["owner"]["rank"] == 0 && process["sent_packets"] == sent)
    });
    job.ranks[1].signal(Signal::KILL);
    assert_eq!(watcher.wait_for("owner")["signal_name"], "SIGKILL");

    let (port, [client, server]) = (unused_port(), [0, 1].map(|node| NODES[node].address));
    let connect = format!("rping -c -I {client} -a {server} -p {port} -C 1");
    Program::start(&connect).wait();
    assert_eq!(watcher.wait_for("reject")["reason_code"], 8);
    let listener = Program::start(&format!("rping -s -a {server} -p {port} -C 1"));
    crate::applications::wait_for_rdma_listener(port);
    run(&connect);
    listener.finish();
    let established = watcher.wait_for("connection");
    assert_eq!(
        json!([established["state"], established["service_port"], established["client"]["address"]]),
        json!(["established", port, client])
    );

    let said = watcher.stop().stderr.concat();
    assert!(
        said.contains("ib_core was built without BTF") && !said.contains("CONFIG_DEBUG_INFO_BTF_MODULES"),
        "{said}"
    );
}

//! `explain` over four instances that see no frames, each on the device of one rank.

use std::{collections::BTreeSet, fs};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    applications::unused_port,
    cluster::{Cluster, NODES},
    ranks::{Job, Rank},
    shell::eventually,
    watcher::{Output, PATIENCE, Watcher},
};

/// In how many seconds each instance sees traffic before the fault. A rhythm takes six.
const BUSY_SECONDS: usize = 8;

fn explain(sources: &[String], format: &str) -> Output {
    let args = ["explain", "--output", format].into_iter().chain(sources.iter().map(String::as_str));
    let (status, output) = Watcher::spawn(&[], &args.collect::<Vec<_>>()).wait();
    assert!(status.success() && output.stderr.is_empty(), "{status}: {:?}", output.stderr);
    output
}

fn verdicts(sources: &[String]) -> Value {
    let summary = explain(sources, "json").summary();
    let findings = summary["findings"].as_array().unwrap().iter();
    let verdicts =
        findings.filter(|finding| finding["severity"] != "note" && finding["explained_by"].is_null());
    verdicts.map(|verdict| json!([verdict["kind"], verdict["culprits"]])).collect()
}

/// Runs a job until `end` has ended it. The URLs and then the logs must give `expected`. Returns the text.
fn watch_a_job(flags: &str, end: impl FnOnce(Job) -> Option<Job>, expected: &Value) -> String {
    let cluster = Cluster::of(4);
    let urls = NODES.each_ref().map(|_| format!("127.0.0.1:{}", unused_port()));
    let watch =
        |node: usize| NODES[node].watch_without_frames(&["--inspect", "--share", "--listen", &urls[node]]);
    let mut watchers = [0, 1, 2, 3].map(watch);
    let job = Job::start_with(&cluster.nodes, flags, |rank, command| {
        command.env("RANK", rank.to_string()).env("SLURM_JOB_ID", "4711");
    });
    job.run();
    let rate = |line: &Value| line["host_peers"][0]["sent_packets_per_second"].as_f64().unwrap_or(0.0);
    for watcher in &mut watchers {
        // On a busy machine, listings are further apart than intervals.
        let mut seconds = BTreeSet::new();
        watcher.wait_for_match(PATIENCE, |line| {
            let last_sent = line["host_peers"][0]["last_sent"].as_str();
            seconds.extend(last_sent.and_then(|time| time.split('.').next()).map(str::to_owned));
            seconds.len() >= BUSY_SECONDS
        });
    }
    let _job = end(job);
    // Long enough for the other ranks to give up, and for whatever that raises.
    for watcher in &mut watchers {
        (0..8).for_each(|_| {
            _ = watcher.wait_for_match(PATIENCE, |line| line["type"] == "interval" && rate(line) == 0.0);
        });
    }
    eventually(|| {
        let found = verdicts(&urls);
        (found == *expected)
            .then_some(())
            .ok_or_else(|| format!("{found}\n{}", explain(&urls, "text").stdout.join("\n")))
    });

    let save = |(index, watcher): (usize, Watcher)| {
        let (path, output) = (format!("/run/node{index}.jsonl"), watcher.stop());
        assert_eq!(output.summary()["rdma_frames"], 0);
        fs::write(&path, output.stdout.join("\n")).unwrap();
        path
    };
    let logs: Vec<_> = watchers.into_iter().enumerate().map(save).collect();
    let text = explain(&logs, "text").stdout.join("\n");
    assert_eq!(verdicts(&logs), *expected, "{text}");
    text
}

fn assert_blames(rank: usize, befall: impl FnOnce(&Rank), flags: &str, kind: &str, told: &str) {
    let fault = |job: Job| {
        befall(&job.ranks[rank]);
        Some(job)
    };
    let address = NODES[rank].address;
    let text = watch_a_job(flags, fault, &json!([[kind, [address]]]));
    let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let culprit = format!("Culprit   {host_name} ({address}, rank {rank} of job 4711)");
    assert!(text.contains(&culprit) && text.contains(told), "{text}");
}

/// Its neighbours give up and exit, and then theirs.
#[test]
#[ignore = "needs the VM"]
fn explain_names_a_rank_that_was_killed() {
    assert_blames(
        2,
        |rank| rank.signal(Signal::KILL),
        "-t 17 -r 3 -x",
        "rank_failed",
        "was killed by SIGKILL",
    );
}

/// As after an exception in Python. The others linger.
#[test]
#[ignore = "needs the VM"]
fn explain_names_a_rank_that_exited_with_a_failure() {
    assert_blames(3, |rank| rank.tell("fail"), "", "rank_failed", "has exited with status 1");
}

#[test]
#[ignore = "needs the VM"]
fn explain_names_a_rank_that_was_stopped() {
    assert_blames(1, |rank| rank.signal(Signal::STOP), "", "host_stalled", "is stopped");
}

#[test]
#[ignore = "needs the VM"]
fn explain_blames_nobody_for_a_job_that_ends_well() {
    let end_well = |mut job: Job| {
        job.hold();
        job.exit();
        None
    };
    watch_a_job("", end_well, &json!([]));
}

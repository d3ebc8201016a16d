//! Four machines with two rails, whose instances see no frames. Job 4711 has a rank on each port, and job 4712 stays healthy.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, NODES, SECOND_RAIL, WITHOUT_FRAMES},
    ranks::{Job, Rank},
    shell::{Program, eventually, run},
    watcher::{PATIENCE, Watcher},
};

const COMPUTE_MS: u64 = 300;
/// Before a fault. A job's past takes that long.
const HEALTHY_SECONDS: u64 = 20;
/// No hang is named sooner.
const HANG_SECONDS: u64 = 10;
const NAMED_WITHIN: Duration = Duration::from_secs(30);

struct Bed {
    rails: [Job; 2],
    _healthy: Job,
    _folder: tempfile::TempDir,
    _cluster: Cluster,
}

impl Bed {
    fn start() -> Self {
        let (cluster, folder) = (Cluster::of(8), tempfile::tempdir_in("/run").unwrap());
        let rails = [0, 1].map(|rail| {
            Job::start_with(
                &cluster.nodes[4 * rail..][..4],
                &format!("-w {COMPUTE_MS}"),
                |machine, command| {
                    command.env("RANK", (2 * machine + rail).to_string()).env("SLURM_JOB_ID", "4711");
                    command.arg("-m").arg(folder.path().join(format!("{machine}.{rail}")));
                },
            )
        });
        let healthy = Job::start_with(&cluster.nodes[..3], "-w 450", |rank, command| {
            command.env("RANK", rank.to_string()).env("SLURM_JOB_ID", "4712");
        });
        rails.iter().chain([&healthy]).for_each(Job::run);
        Self { rails, _healthy: healthy, _folder: folder, _cluster: cluster }
    }

    fn rank(&self, rank: usize) -> &Rank {
        &self.rails[rank % 2].ranks[rank / 2]
    }
}

struct Watch([Watcher; 4]);

impl Watch {
    fn start() -> Self {
        let mut watchers = [0, 1, 2, 3].map(|machine| {
            let script = format!(r#"hostname gpu0{machine}; exec {} "$0" "$@""#, WITHOUT_FRAMES.join(" "));
            let args = [
                "--inspect",
                "--share",
                "--listen",
                "127.0.0.1:0",
                "--output",
                "json",
                "--iface",
                NODES[machine].device,
                "--iface",
                SECOND_RAIL[machine].device,
            ];
            Watcher::spawn(&["unshare", "--uts", "sh", "-ec", &script], &args)
        });
        for watcher in &mut watchers {
            watcher.wait_until_watching();
        }
        Self(watchers)
    }

    /// Returns once it has heard of both jobs.
    fn follow(&mut self) -> Watcher {
        self.until_both_jobs_are_known();
        let url = |watcher: &mut Watcher| {
            let said =
                watcher.output().stderr.iter().find_map(|line| line.strip_prefix("serving metrics at "));
            said.unwrap().to_owned()
        };
        let urls = self.0.each_mut().map(url);
        let args =
            ["explain", "--follow", "--output", "json"].into_iter().chain(urls.iter().map(String::as_str));
        let mut follower = Watcher::spawn(&[], &args.collect::<Vec<_>>());
        follower.wait_for_remark("following 4 of 4");
        self.pass(8);
        follower
    }

    fn restart(&mut self) {
        self.0.iter().for_each(|watcher| watcher.signal(Signal::TERM));
        *self = Self::start();
    }

    fn pass(&mut self, seconds: u64) -> &mut Self {
        std::thread::sleep(Duration::from_secs(seconds));
        for watcher in &mut self.0 {
            watcher.wait_for_match(PATIENCE, |line| line["type"] == "interval");
        }
        self
    }

    /// What `explain` makes of the logs so far: the summary, and its verdicts.
    fn explain(&mut self) -> (Value, Vec<Value>) {
        let lines: Vec<_> = self.0.iter_mut().flat_map(|watcher| watcher.output().stdout.clone()).collect();
        fs::write("/run/logs.jsonl", lines.join("\n")).unwrap();
        let summary =
            Watcher::spawn(&[], &["explain", "--output", "json", "/run/logs.jsonl"]).wait().1.summary();
        let is_verdict =
            |finding: &&Value| finding["severity"] != "note" && finding["explained_by"].is_null();
        let verdicts = summary["findings"].as_array().unwrap().iter().filter(is_verdict).cloned().collect();
        (summary, verdicts)
    }

    fn until_both_jobs_are_known(&mut self) -> &mut Self {
        eventually(|| {
            let jobs = self.pass(2).explain().0["jobs"].take();
            let describe = |job: &Value| {
                format!("{} {} {}", job["job"], job["state"], job["ranks"].as_array().unwrap().len())
            };
            let states: BTreeSet<_> = jobs.as_array().unwrap().iter().map(describe).collect();
            states
                .iter()
                .eq([r#""4711" "running" 8"#, r#""4712" "running" 3"#])
                .then_some(())
                .ok_or(jobs.to_string())
        });
        self
    }

    fn until(&mut self, is_awaited: impl Fn(&Value) -> bool) -> &mut Self {
        eventually(|| {
            let (summary, verdicts) = self.pass(2).explain();
            verdicts.iter().any(&is_awaited).then_some(()).ok_or_else(|| summary["findings"].to_string())
        });
        self
    }

    /// Returns the verdict.
    fn assert_blames(&mut self, kind: &str, rank: usize) -> Value {
        let (summary, mut verdicts) = self.explain();
        let named: Vec<_> = verdicts
            .iter()
            .map(|verdict| json!(["kind", "machine", "rank", "job"].map(|key| &verdict[key])))
            .collect();
        assert_eq!(
            named,
            [json!([kind, format!("gpu0{}", rank / 2), rank, "4711"])],
            "{}",
            summary["findings"]
        );
        verdicts.remove(0)
    }
}

fn has_its_cause(verdict: &Value) -> bool {
    !verdict["evidence"]["stall"].is_null()
}

/// Each hang that is over has become a note.
#[test]
#[ignore = "needs the VM"]
fn a_rank_that_sleeps_spins_or_withholds_its_message_is_named_also_by_a_later_watch() {
    let (bed, mut watch) = (Bed::start(), Watch::start());
    for (rank, fault, threads, has_launched) in
        [(5, "compute 600000", "sleep", false), (2, "withhold", "sleep", true), (7, "spin", "spin", false)]
    {
        // A job that has gone on after a pause gets twice as long the next time.
        watch.restart();
        watch.until_both_jobs_are_known().pass(4);
        let began = Instant::now();
        bed.rank(rank).tell(fault);
        let evidence =
            watch.pass(HANG_SECONDS).until(has_its_cause).assert_blames("host_stalled", rank)["evidence"]
                .take();
        assert_eq!(
            (&evidence["stall"]["threads"], &evidence["began_unseen"]),
            (&json!(threads), &json!(false)),
            "{evidence}"
        );
        assert!(began.elapsed() < NAMED_WITHIN, "{:?} by the guest's count of instructions", began.elapsed());
        assert_eq!(evidence["has_launched"], has_launched, "{evidence}");
        if has_launched {
            let verdict =
                Watch::start().pass(HANG_SECONDS).until(has_its_cause).assert_blames("host_stalled", rank);
            assert!(verdict["message"].as_str().unwrap().contains("when that began is unknown"), "{verdict}");
        }
        bed.rank(rank).tell("release");
        bed.rank(rank).tell(&format!("compute {COMPUTE_MS}"));
        eventually(|| {
            let (summary, verdicts) = watch.pass(1).explain();
            verdicts.is_empty().then_some(()).ok_or_else(|| summary["findings"].to_string())
        });
    }
}

#[test]
#[ignore = "needs the VM"]
fn a_rank_that_blocks_on_a_frozen_file_system_is_named_with_the_mount_and_the_kernels_line() {
    run("modprobe brd rd_nr=1 rd_size=16384");
    run("mkfs.ext4 -q -F /dev/ram0");
    fs::create_dir_all("/run/scratch").unwrap();
    run("mount /dev/ram0 /run/scratch");
    fs::write("/run/scratch/secret-name", "").unwrap();
    let (bed, mut watch) = (Bed::start(), Watch::start());
    watch.until_both_jobs_are_known().pass(4);
    run("fsfreeze --freeze /run/scratch");
    bed.rank(1).tell("write /run/scratch/secret-name");
    fs::write("/dev/kmsg", "nfs: server filer not responding, still trying\n").unwrap();
    let (summary, _) = watch.pass(HANG_SECONDS).until(has_its_cause).explain();
    let log = fs::read_to_string("/run/logs.jsonl").unwrap();
    fs::write("/dev/kmsg", "nfs: server filer OK\n").unwrap();
    run("fsfreeze --unfreeze /run/scratch");
    drop(bed);
    run("umount /run/scratch");
    Program::start("modprobe --remove brd").wait();

    let verdict = &summary["findings"][0];
    assert_eq!(
        json!(["kind", "machine", "rank", "job"].map(|key| &verdict[key])),
        json!(["host_stalled", "gpu00", 1, "4711"]),
        "{}",
        summary["findings"]
    );
    let logged = json!([{ "event": "nfs_timeout", "server": "filer" }]);
    assert_eq!(
        verdict["evidence"]["stall"],
        json!({ "threads": "wait_on_mount", "mount": "/run/scratch", "file_system": "ext4", "logged": logged })
    );
    assert!(!log.contains("secret-name"));
}

#[test]
#[ignore = "needs the VM"]
fn a_rank_that_computes_five_times_as_long_is_the_straggler() {
    let (bed, mut watch) = (Bed::start(), Watch::start());
    watch.until_both_jobs_are_known().pass(HEALTHY_SECONDS);
    bed.rank(3).tell(&format!("compute {}", 5 * COMPUTE_MS));
    watch.pass(20).until(|verdict| verdict["kind"] == "straggler").assert_blames("straggler", 3);

    let summary = watch.0.into_iter().nth(2).unwrap().stop().summary();
    let processes = summary["processes"].as_array().unwrap();
    let waiter = processes.iter().find(|process| process["owner"]["pid"] == bed.rank(5).pid()).unwrap();
    assert!(waiter["queues"]["waiting_share"].as_f64() > Some(0.25), "{waiter}");
}

#[test]
#[ignore = "needs the VM"]
fn delay_names_the_port_and_a_checkpoint_and_a_cancel_nobody() {
    let (mut bed, mut watch) = (Bed::start(), Watch::start());
    watch.until_both_jobs_are_known().pass(6);
    bed.rails.iter().for_each(|rail| rail.tell("compute 14000"));
    watch.pass(13);
    bed.rails.iter().for_each(|rail| rail.tell(&format!("compute {COMPUTE_MS}")));
    let (summary, verdicts) = watch.pass(6).explain();
    assert!(verdicts.is_empty(), "{}", summary["findings"]);

    let port = &SECOND_RAIL[2];
    run(&format!("tc qdisc add dev {} root netem delay 100ms", port.switch_port));
    watch.pass(6).until(|verdict| verdict["kind"] == "slow_path");
    for rank in bed.rails.iter_mut().flat_map(|rail| &mut rail.ranks) {
        rank.signal(Signal::TERM);
    }
    let (summary, verdicts) = watch.pass(14).explain();
    let named: Vec<_> =
        verdicts.iter().map(|verdict| json!([verdict["kind"], verdict["culprits"]])).collect();
    assert_eq!(named, [json!(["slow_path", [port.address]])], "{}", summary["findings"]);
}

/// The verdicts that are active half a minute after the first of that kind, by when the peers' retries have run out.
fn lasting_verdicts(mut follower: Watcher, kind: &str) -> Vec<Value> {
    follower.wait_for_match(PATIENCE, |line| line["kind"] == kind);
    std::thread::sleep(Duration::from_secs(30));
    let summary = follower.stop().summary();
    let findings = summary["findings"].as_array().unwrap().iter();
    let verdicts = findings.filter(|finding| {
        finding["active"] == true && finding["severity"] != "note" && finding["explained_by"].is_null()
    });
    verdicts.map(|verdict| json!(["kind", "machine", "rank"].map(|key| &verdict[key]))).collect()
}

#[test]
#[ignore = "needs the VM"]
fn following_names_a_rank_that_crashes() {
    let (bed, mut watch) = (Bed::start(), Watch::start());
    let follower = watch.follow();
    bed.rank(5).signal(Signal::SEGV);
    assert_eq!(lasting_verdicts(follower, "rank_failed"), [json!(["rank_failed", "gpu02", 5])]);
}

#[test]
#[ignore = "needs the VM"]
fn following_names_a_machine_that_dies_once_for_both_its_jobs() {
    let (_bed, mut watch) = (Bed::start(), Watch::start());
    let follower = watch.follow();
    watch.0[1].signal(Signal::KILL);
    for node in [&NODES[1], &SECOND_RAIL[1]] {
        run(&format!("ip link set {} down", node.switch_port));
    }
    assert_eq!(lasting_verdicts(follower, "host_down"), [json!(["host_down", "gpu01", null])]);
}

//! Open vSwitch as the agent. Its datapath runs in user space, so it needs no module.

use std::{env, fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    instance::{Process, eventually},
    tape::connection,
    watcher::{PATIENCE, Watcher},
    wire::{NEAR, Port, Wire},
};

/// Fewer than the switch's socket holds.
const BURST: usize = 40;

/// A bridge from `far` to `out`. The processes go before their folder.
struct Switch {
    _processes: [Process; 2],
    _folder: TempDir,
}

impl Switch {
    fn start(wire: &Wire, sampling_rate: u32) -> Self {
        let folder = TempDir::new().unwrap();
        let run = folder.path().display();
        let path = env::var_os("PATH").unwrap();
        let mut schemas =
            env::split_paths(&path).map(|bin| bin.join("../share/openvswitch/vswitch.ovsschema"));
        let schema = schemas.find(|schema| schema.exists()).expect("Open vSwitch is not installed");
        wire.sh(&format!("ovsdb-tool create {run}/db {}", schema.display()));
        let daemon = |line: String| {
            let mut command = Command::new("ip");
            command.args(&wire.prefix()[1..]).args(line.split(' ')).arg("-vconsole:err").arg("-vsyslog:off");
            Process(command.env("OVS_RUNDIR", folder.path()).spawn().unwrap())
        };
        let control = format!("ovs-vsctl --db=unix:{run}/socket --retry --timeout=120 -vsyslog:off");
        let server = daemon(format!("ovsdb-server {run}/db --remote=punix:{run}/socket"));
        wire.sh(&format!("{control} --no-wait init"));
        let switch = daemon(format!("ovs-vswitchd --disable-system unix:{run}/socket"));
        wire.sh(&format!(
                r#"{control} add-br br -- set bridge br datapath_type=netdev -- add-port br far -- add-port br out \
                   -- --id=@agent create sflow agent=lo target='"127.0.0.1:6343"' sampling={sampling_rate} polling=1 \
                   -- set bridge br sflow=@agent"#
            ));
        Self { _processes: [switch, server], _folder: folder }
    }
}

/// How many frames have come through the switch. It is called inside the namespace.
fn forwarded() -> usize {
    let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
    let row = table.lines().find_map(|line| line.trim().strip_prefix("sink:")).unwrap();
    row.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn port<'a>(line: &'a Value, name: &str) -> Option<&'a Value> {
    line["switch_ports"]
        .as_array()?
        .iter()
        .find(|port| port["port"]["name"] == name && port["counters"]["received_bytes"].is_u64())
}

/// How many flow samples a frame from the agent has, read without the code under test.
fn flow_samples(frame: &[u8]) -> u64 {
    /// Behind Ethernet, IPv4, UDP and the datagram's header.
    const FIRST_SAMPLE: usize = 14 + 20 + 8 + 28;
    let word = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap()) as usize;
    let (mut at, mut count) = (FIRST_SAMPLE, 0);
    while frame[23] == libc::IPPROTO_UDP as u8 && at < frame.len() {
        count += u64::from(word(at) == 1);
        at += 8 + word(at + 4);
    }
    count
}

/// Returns the summary, the bytes that were sent, and how many frames the switch has sampled.
fn replay(sampling_rate: u32, frames: usize) -> (Value, u64, u64) {
    let wire = Wire::new();
    wire.add_pair("out", "sink");
    let mut watcher = Watcher::start_behind(&wire.prefix(), &["--sflow"]);
    let datagrams = wire.inside(|| Port::open("lo", libc::ETH_P_IP as u16));
    let _switch = Switch::start(&wire, sampling_rate);
    watcher.wait_for_match(PATIENCE, |line| port(line, "far").is_some());

    let (near, mut writer) = (wire.port(NEAR), connection(17, 18));
    let frames: Vec<_> = (0..frames / 4).flat_map(|_| writer.write(0, 4096).request).collect();
    wire.inside(|| {
        for burst in frames.chunks(BURST) {
            let due = forwarded() + burst.len();
            for frame in burst {
                near.send(frame);
            }
            if !(0..10_000).any(|_| forwarded() >= due) {
                eventually("the burst is forwarded", || (forwarded() >= due).then_some(()));
            }
        }
    });
    // The counters that have the last frame leave after its sample.
    let (bytes, mut counted) = (frames.iter().map(|frame| frame.len() as u64).sum(), 0);
    watcher.wait_for_match(PATIENCE, |line| {
        counted += port(line, "out").map_or(0, |port| port["counters"]["sent_bytes"].as_u64().unwrap());
        counted >= bytes
    });
    (watcher.stop().summary(), bytes, datagrams.received().iter().map(|frame| flow_samples(frame)).sum())
}

#[test]
#[ignore = "needs root and Open vSwitch"]
fn at_one_in_one_the_packets_are_those_replayed() {
    let (summary, bytes, samples) = replay(1, 2000);
    assert_eq!(samples, 2000);
    assert_eq!(
        [&summary["packets"], &summary["bytes"], &summary["operations"]["write"]["count"]],
        [2000, bytes, 500]
    );
    assert_eq!(port(&summary, "far").unwrap()["host"], "192.0.2.1");
    assert!(summary["estimated"] == true && summary["findings"][0].is_null(), "{}", summary["findings"]);
}

/// The switch draws its own lots, so the truth is what it drew. How often the uncertainty covers what was sent
/// is tested with seeds, in `captures/sflow`.
#[test]
#[ignore = "needs root and Open vSwitch"]
fn at_one_in_a_hundred_each_sample_stands_for_a_hundred() {
    let (summary, _, samples) = replay(100, 20_000);
    assert_eq!([&summary["uncertainty"]["samples"], &summary["packets"]], [samples, 100 * samples]);
    // 999 times in 1,000 are 3.3 standard deviations, and a few more allow for the skew.
    let deviations =
        summary["uncertainty"]["packets"].as_f64().unwrap() / (samples as f64 * 100.0 * 99.0).sqrt();
    assert!((3.3..4.2).contains(&deviations), "{} of {samples} samples", summary["uncertainty"]);
}

//! Several hosts on one bridge, each a veth with one address and a Soft-RoCE device of its own.
//!
//! As in `fabric`, all are in the first network namespace, and routing rules keep them apart.

use std::{fs, sync::MutexGuard};

use rustix::process::Signal;

use crate::{
    fabric::{take_turn, wait_for_gid},
    ranks::Job,
    shell::batch,
    watcher::Watcher,
};

pub struct Node {
    pub interface: &'static str,
    /// The veth's other end, on the bridge.
    pub switch_port: &'static str,
    pub device: &'static str,
    pub address: &'static str,
    number: u8,
}

pub static NODES: [Node; 4] = [
    Node { interface: "node1", switch_port: "port1", device: "rdma1", address: "192.0.2.1", number: 1 },
    Node { interface: "node2", switch_port: "port2", device: "rdma2", address: "192.0.2.2", number: 2 },
    Node { interface: "node3", switch_port: "port3", device: "rdma3", address: "192.0.2.3", number: 3 },
    Node { interface: "node4", switch_port: "port4", device: "rdma4", address: "192.0.2.4", number: 4 },
];

/// The second port of each of those.
pub static SECOND_RAIL: [Node; 4] = [
    Node { interface: "node5", switch_port: "port5", device: "rdma5", address: "192.0.2.5", number: 5 },
    Node { interface: "node6", switch_port: "port6", device: "rdma6", address: "192.0.2.6", number: 6 },
    Node { interface: "node7", switch_port: "port7", device: "rdma7", address: "192.0.2.7", number: 7 },
    Node { interface: "node8", switch_port: "port8", device: "rdma8", address: "192.0.2.8", number: 8 },
];

const SWITCH: &str = "switch0";

/// Without `CAP_NET_ADMIN` the packet probe cannot attach, so ibwatch is as blind as behind a NIC that
/// offloads. It warns of that once, and the host source goes on.
pub const WITHOUT_FRAMES: &[&str] = &["setpriv", "--bounding-set", "-net_admin"];

/// Fresh hosts with fresh devices. There is one cluster or fabric at a time, and dropping it removes it.
pub struct Cluster {
    pub nodes: Vec<&'static Node>,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// The first `size` of `NODES` and `SECOND_RAIL`.
    pub fn of(size: usize) -> Self {
        let cluster =
            Self { _turn: take_turn(), nodes: NODES.iter().chain(&SECOND_RAIL).take(size).collect() };
        let mut commands = vec![format!("link add {SWITCH} up type bridge")];
        for node @ Node { interface, switch_port, address, .. } in &cluster.nodes {
            let (mac, table) = (node.mac(), node.routing_table());
            commands.extend([
                format!("link add {interface} address {mac} up type veth peer name {switch_port}"),
                format!("link set {switch_port} master {SWITCH} up"),
                format!("address add {address}/24 dev {interface}"),
            ]);
            commands.extend(node.rules().map(|rule| format!("rule add {rule}")));
            for peer in cluster.nodes.iter().filter(|peer| peer.number != node.number) {
                commands.extend([
                    format!("route add {} dev {interface} src {address} table {table}", peer.address),
                    format!("neighbour add {} lladdr {} dev {interface}", peer.address, peer.mac()),
                ]);
            }
        }
        batch("ip", commands).finish();
        let add = |node: &&Node| format!("link add {} type rxe netdev {}", node.device, node.interface);
        batch("rdma", cluster.nodes.iter().map(add)).finish();
        for node in &cluster.nodes {
            wait_for_gid(node.device);
        }
        cluster
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Unchecked, since a cluster that failed to come up lacks some of these.
        let devices = self.nodes.iter().map(|node| format!("link delete {}", node.device));
        batch("rdma --force", devices).wait();
        let rules = self.nodes.iter().flat_map(|node| node.rules()).map(|rule| format!("rule delete {rule}"));
        let links = self.nodes.iter().map(|node| node.interface).chain([SWITCH]);
        let links = links.map(|link| format!("link delete {link}"));
        batch("ip -force", rules.chain(links)).wait();
    }
}

impl Node {
    /// Starts ibwatch on this host's device, with the frames hidden from it.
    pub fn watch_without_frames(&self, args: &[&str]) -> Watcher {
        Watcher::start_behind(WITHOUT_FRAMES, &[&["--iface", self.device], args].concat())
    }

    fn mac(&self) -> String {
        format!("02:00:00:00:00:{:02x}", self.number)
    }

    fn routing_table(&self) -> u8 {
        200 + self.number
    }

    /// What it sends to itself stays local, and all else crosses its veth.
    fn rules(&self) -> [String; 2] {
        let (address, table) = (self.address, self.routing_table());
        [
            format!("preference 5 iif lo from {address} to {address} lookup local"),
            format!("preference 10 iif lo from {address} lookup {table}"),
        ]
    }
}

#[test]
#[ignore = "needs the VM"]
fn the_test_bed_carries_a_ring_and_its_faults() {
    let cluster = Cluster::of(3);
    let mut watcher = NODES[0].watch_without_frames(&[]);
    let mut job = Job::start(&cluster.nodes, "");
    assert_eq!(job.step(20)[0]["qps"][0]["sent_packets"], 80);
    // A message and a clear-to-send, besides the ACKs.
    let sent = fs::read_to_string(format!("/sys/class/net/{}/statistics/rx_packets", NODES[0].switch_port));
    assert!(sent.unwrap().trim().parse::<u64>().unwrap() >= 20 * 5);
    job.run();
    watcher.wait_for("interval");
    let held = job.hold();
    assert_eq!(held[0]["qps"][0]["sent_packets"], held[1]["qps"][1]["received_packets"]);
    job.close();

    let mut job = Job::start(&cluster.nodes, "-x -t 16 -r 3");
    job.ranks[0].tell("bad-key");
    assert_eq!(job.ranks[0].wait_for("failed")["status"], 10);
    assert_eq!(job.ranks[0].wait().code(), Some(1));
    job.ranks[1].signal(Signal::KILL);
    job.ranks[1].wait();
    job.ranks[2].tell("until 1");
    assert_eq!(job.ranks[2].wait_for("failed")["status"], 12);
    assert_eq!(watcher.stop().summary()["rdma_frames"], 0);
}

//! Two software RDMA devices, one on each end of a veth pair.
//!
//! Both live in the first network namespace, the only one where Soft-RoCE works on these kernels. Routing
//! rules make their traffic cross the pair rather than the loopback device.

use std::{
    fs,
    sync::{Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};

use crate::{
    shell::{Program, batch, eventually, run},
    watcher::Watcher,
};

/// One end of the pair.
pub struct Host {
    pub interface: &'static str,
    pub device: &'static str,
    pub address: &'static str,
    mac: &'static str,
    routing_table: u8,
}

pub const CLIENT: Host = Host {
    interface: "client0",
    device: "rdma_client",
    address: "192.0.2.1",
    mac: "02:00:00:00:01:01",
    routing_table: 101,
};
pub const SERVER: Host = Host {
    interface: "server0",
    device: "rdma_server",
    address: "192.0.2.2",
    mac: "02:00:00:00:01:02",
    routing_table: 102,
};

const DIRECTIONS: [(Host, Host); 2] = [(CLIENT, SERVER), (SERVER, CLIENT)];

/// Where Soft-RoCE puts an interface's IPv4 address, after the link-local one.
pub const IPV4_GID_INDEX: u8 = 1;

const SIW_TRY_GSO: &str = "/sys/module/siw/parameters/try_gso";

/// A fresh pair with fresh devices. There is one at a time, and dropping it removes it.
pub struct Fabric {
    _turn: MutexGuard<'static, ()>,
}

impl Fabric {
    pub fn soft_roce() -> Self {
        let fabric = Self::with_driver("rxe");
        for Host { device, .. } in [CLIENT, SERVER] {
            wait_for_gid(device);
        }
        fabric
    }

    pub fn soft_iwarp() -> Self {
        let fabric = Self::with_driver("siw");
        fs::write(SIW_TRY_GSO, "N").unwrap();
        fabric
    }

    /// As shipped, siw sends no FPDU longer than a TCP segment, so there is nothing to offload. This lets
    /// one fill a whole offloaded packet.
    pub fn with_long_fpdus(self) -> Self {
        fs::write(SIW_TRY_GSO, "Y").unwrap();
        self
    }

    fn with_driver(driver: &str) -> Self {
        let fabric = Self { _turn: take_turn() };

        let (client, server) = (CLIENT.interface, SERVER.interface);
        let mut commands = vec![
            format!(
                "link add {client} address {} up type veth peer name {server} address {}",
                CLIENT.mac, SERVER.mac
            ),
            format!("link set {server} up"),
        ];
        for (Host { interface, address, routing_table, .. }, peer) in DIRECTIONS {
            commands.extend([
                format!("address add {address}/24 dev {interface}"),
                format!("route add {} dev {interface} src {address} table {routing_table}", peer.address),
                // So that a lossy link loses RDMA and not ARP.
                format!("neighbour add {} lladdr {} dev {interface}", peer.address, peer.mac),
            ]);
        }
        batch("ip", commands).finish();
        let add = |host: Host| format!("link add {} type {driver} netdev {}", host.device, host.interface);
        batch("rdma", [CLIENT, SERVER].map(add)).finish();
        fabric
    }

    /// Holds back all that the server sends.
    pub fn delay_server(self, delay: Duration) -> Self {
        let (interface, micros) = (SERVER.interface, delay.as_micros());
        run(&format!("tc qdisc add dev {interface} root netem delay {micros}us limit 100000"));
        self
    }

    /// A veth starts with segmentation offload on.
    pub fn without_offload(self) -> Self {
        for Host { interface, .. } in [CLIENT, SERVER] {
            run(&format!("ethtool --features {interface} tso off gso off gro off"));
        }
        self
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        // Unchecked, since a fabric that failed to come up lacks some of these.
        batch("rdma --force", [CLIENT, SERVER].map(|host| format!("link delete {}", host.device))).wait();
        Program::start(&format!("ip link delete {}", CLIENT.interface)).wait();
    }
}

impl Host {
    /// Attaches ibwatch to this end.
    pub fn watch(&self, args: &[&str]) -> Watcher {
        // Clearing the default tables takes an emulator seconds.
        Watcher::start(&[&["--iface", self.interface, "--flows", "16384"], args].concat())
    }

    /// The RoCE frames that this end's driver has sent and received.
    pub fn roce_frames(&self) -> u64 {
        let counters = format!("/sys/class/infiniband/{}/ports/1/hw_counters", self.device);
        // The kernel would otherwise answer from a cache.
        fs::write(format!("{counters}/lifespan"), "0").unwrap();
        read_number(&format!("{counters}/sent_pkts")) + read_number(&format!("{counters}/rcvd_pkts"))
    }

    /// The mean size of the packets that this end has sent, with an offloaded one counted once.
    pub fn mean_packet_sent(&self) -> u64 {
        let counters = format!("/sys/class/net/{}/statistics", self.interface);
        read_number(&format!("{counters}/tx_bytes")) / read_number(&format!("{counters}/tx_packets"))
    }
}

pub fn wait_for_gid(device: &str) {
    let path = format!("/sys/class/infiniband/{device}/ports/1/gids/{IPV4_GID_INDEX}");
    let has_gid = || fs::read_to_string(&path).unwrap().contains(":ffff:");
    eventually(|| has_gid().then_some(()).ok_or(format!("{device} has no GID")));
}

/// The right to rewire the guest's network.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static PREPARED: Once = Once::new();
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    PREPARED.call_once(prepare_guest);
    turn
}

fn prepare_guest() {
    let in_guest = fs::read_to_string("/proc/cmdline").unwrap().contains("ibwatch.guest");
    assert!(in_guest, "these tests rewire the machine's network; run them with `cargo xtask vm`");
    run("modprobe --all veth crc32_generic libcrc32c rdma_ucm");
    fs::write("/proc/sys/net/ipv4/conf/all/accept_local", "1").unwrap();
    // As on a machine with several rails in one subnet.
    fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1").unwrap();
    // At an emulator's pace TCP would offload only two or three segments at a time, not 64 KB.
    fs::write("/proc/sys/net/ipv4/tcp_min_tso_segs", "44").unwrap();
    run("ip rule add preference 100 lookup local");
    run("ip rule delete preference 0");
    for (Host { routing_table, .. }, peer) in DIRECTIONS {
        run(&format!("ip rule add preference 10 iif lo to {} lookup {routing_table}", peer.address));
    }
}

fn read_number(path: &str) -> u64 {
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

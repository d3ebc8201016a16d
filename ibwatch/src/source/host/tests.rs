//! Trees shaped like the sysfs of NICs that no test has had at hand. The names are from the drivers' source.

use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;

use super::{
    counters::{Cards, CounterReader},
    device::DeviceReader,
};
use crate::{
    model::host::{Count, Observation, PortCounter as C, PortReading},
    source::sysfs::Sysfs,
};

const PORT: &str = "ports/1";

struct Tree {
    root: TempDir,
}

impl Tree {
    fn new() -> Self {
        Self { root: TempDir::new().unwrap() }
    }

    fn sysfs(&self) -> Sysfs {
        Sysfs(self.root.path().into())
    }

    fn write(&self, folder: &str, files: &[(&str, &str)]) -> &Self {
        for (name, content) in files {
            let path = self.root.path().join("class").join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        self
    }

    fn in_port(&self, device: &str, folder: &str, files: &[(&str, &str)]) -> &Self {
        self.write(&format!("infiniband/{device}/{PORT}/{folder}"), files)
    }

    fn device(&self, name: &str, driver: &str, link_layer: &str) -> &Self {
        self.write(&format!("infiniband/{name}"), &[("node_type", "1: CA"), ("device/vendor", "0x0000")]);
        let link = self.root.path().join(format!("class/infiniband/{name}/device/driver"));
        symlink(format!("../../../bus/pci/drivers/{driver}"), link).unwrap();
        self.in_port(
            name,
            "",
            &[("state", "4: ACTIVE"), ("rate", "100 Gb/sec (4X EDR)"), ("link_layer", link_layer)],
        )
    }

    /// With its first GID, on an interface.
    fn roce(&self, name: &str, driver: &str, interface: &str) -> &Self {
        self.device(name, driver, "Ethernet").write(&format!("net/{interface}"), &[("type", "1")]).in_port(
            name,
            "",
            &[
                ("gids/0", "fe80:0000:0000:0000:0200:5eff:fe00:5301"),
                ("gid_attrs/types/0", "IB/RoCE v1"),
                ("gid_attrs/ndevs/0", interface),
            ],
        )
    }

    /// What each figure adds up to.
    fn figures(&self, device: &str, statistics: &[(&str, u64)]) -> Vec<(C, u64)> {
        let cards: Cards =
            vec![("eth0".into(), statistics.iter().map(|&(name, value)| (name.into(), value)).collect())];
        let counts =
            CounterReader::default().read(&self.sysfs().device(device).unwrap().ports[0].path, &cards);
        let sum = |same: &[Count]| (same[0].counter, same.iter().map(|count| count.value).sum());
        counts.chunk_by(|one, other| one.counter == other.counter).map(sum).collect()
    }

    fn reading(&self, device: &str) -> PortReading {
        match DeviceReader::new(self.sysfs(), device, false).read(1, false).remove(0) {
            (_, Observation::Port(reading)) => reading,
            other => panic!("{other:?}"),
        }
    }

    /// Where the packet probe would go, and the devices behind a name.
    fn target(&self, name: &str) -> (Vec<String>, Vec<String>) {
        let target = self.sysfs().target(name, &self.sysfs().devices());
        (target.interfaces, target.devices.into_iter().map(|device| device.name).collect())
    }
}

#[test]
fn mlx5_counts_words_and_pauses_by_priority() {
    let tree = Tree::new();
    tree.roce("mlx5_0", "mlx5_core", "eth0")
        .in_port(
            "mlx5_0",
            "counters",
            &[
                ("port_xmit_data", "1000"),
                ("port_rcv_data", "25"),
                ("port_xmit_packets", "7"),
                ("port_rcv_packets", "8"),
                ("port_xmit_wait", "N/A (no PMA)"),
            ],
        )
        .in_port(
            "mlx5_0",
            "hw_counters",
            &[
                ("out_of_sequence", "1"),
                ("packet_seq_err", "2"),
                ("implied_nak_seq_err", "4"),
                ("out_of_buffer", "9"),
                ("req_transport_retries_exceeded", "1"),
                ("rp_cnp_handled", "30"),
                ("lifespan", "10"),
                // A folder fails to read, as some counters do.
                ("np_cnp_sent/error", ""),
            ],
        );
    let statistics = [
        ("rx_prio3_pause", 5),
        ("rx_prio4_pause", 6),
        ("rx_prio3_pause_duration", 999),
        ("rx_crc_errors_phy", 2),
        ("link_down_events_phy", 3),
    ];
    assert_eq!(
        tree.figures("mlx5_0", &statistics),
        [
            (C::SentBytes, 4000),
            (C::ReceivedBytes, 100),
            (C::SentPackets, 7),
            (C::ReceivedPackets, 8),
            (C::SequenceErrors, 7),
            (C::RnrNaksSent, 9),
            (C::RetryExceeded, 1),
            (C::CnpsReceived, 30),
            (C::PfcReceived, 11),
            (C::PausedMicroseconds, 999),
            (C::CrcErrors, 2),
            (C::LinkFlaps, 3),
        ]
    );
    let device = tree.sysfs().device("mlx5_0").unwrap();
    let info = device.info(&device.ports[0]);
    assert!(info.offloads && tree.sysfs().is_offloaded("eth0"));
    assert_eq!((info.state.as_str(), info.link_bits_per_second), ("active", Some(100_000_000_000)));
    assert_eq!(info.sniffer.unwrap(), "sudo tcpdump -i mlx5_0 -w - | ibwatch --read -");
}

#[test]
fn irdma_counts_bytes_by_ip_version() {
    let tree = Tree::new();
    let counters = [
        ("ip4OutOctets", "1000"),
        ("ip6OutOctets", "24"),
        ("ip4OutMcastOctets", "5"),
        ("ip4InPkts", "3"),
        ("ip6InPkts", "4"),
        ("cnpSent", "2"),
        ("RxECNMrkd", "6"),
    ];
    tree.roce("irdma0", "ice", "eth0").in_port("irdma0", "hw_counters", &counters);
    assert_eq!(
        tree.figures("irdma0", &[("tx_priority_3_xoff.nic", 8), ("tx_priority_3_xon.nic", 1)]),
        [(C::SentBytes, 1024), (C::ReceivedPackets, 7), (C::CnpsSent, 2), (C::EcnMarked, 6), (C::PfcSent, 8)]
    );
}

#[test]
fn bnxt_re_is_counted_once_though_it_has_both_folders() {
    let tree = Tree::new();
    let counters = [
        ("tx_bytes", "4000"),
        ("tx_pkts", "10"),
        ("seq_err_naks_rcvd", "2"),
        ("to_retransmits", "3"),
        ("max_retry_exceeded", "1"),
        ("active_qps", "50"),
    ];
    tree.roce("bnxt_re0", "bnxt_en", "eth0").in_port("bnxt_re0", "hw_counters", &counters);
    assert_eq!(tree.reading("bnxt_re0").info.refresh_period, Some(1_000_000_000));
    tree.in_port("bnxt_re0", "counters", &[("port_xmit_data", "1000"), ("port_xmit_packets", "10")]);
    assert_eq!(
        tree.figures("bnxt_re0", &[("rx_pfc_frames", 5), ("rx_pfc_ena_frames_pri3", 5)]),
        [
            (C::SentBytes, 4000),
            (C::SentPackets, 10),
            (C::SequenceErrors, 2),
            (C::AckTimeouts, 3),
            (C::RetryExceeded, 1),
            (C::PfcReceived, 5)
        ]
    );
}

#[test]
fn ionic_and_efa_have_names_of_their_own() {
    let tree = Tree::new();
    let ionic = [
        ("tx_rdma_ucast_bytes", "4000"),
        ("rx_rdma_ucast_pkts", "9"),
        ("resp_rx_outouf_seq", "2"),
        ("req_tx_retry_excd_err", "1"),
    ];
    tree.roce("ionic_0", "ionic", "eth0").in_port("ionic_0", "hw_counters", &ionic);
    assert_eq!(
        tree.figures("ionic_0", &[]),
        [(C::SentBytes, 4000), (C::ReceivedPackets, 9), (C::SequenceErrors, 2), (C::RetryExceeded, 1)]
    );

    let efa = [
        ("tx_pkts", "7"),
        ("retrans_timeout_events", "3"),
        ("retrans_pkts", "5"),
        ("unresponsive_remote_events", "1"),
        ("rx_drops", "4"),
    ];
    tree.device("efa_0", "efa", "Unknown").in_port("efa_0", "hw_counters", &efa);
    assert_eq!(
        tree.figures("efa_0", &[]),
        [
            (C::SentPackets, 7),
            (C::AckTimeouts, 3),
            (C::Retransmissions, 5),
            (C::UnresponsivePeers, 1),
            (C::Discards, 4)
        ]
    );
}

#[test]
fn a_degraded_infiniband_card_shows_its_lanes_and_its_stuck_counters() {
    let tree = Tree::new();
    let pcie = [
        ("current_link_speed", "8.0 GT/s PCIe"),
        ("current_link_width", "8"),
        ("max_link_speed", "16.0 GT/s PCIe"),
        ("max_link_width", "16"),
    ];
    tree.device("mlx5_0", "mlx5_core", "InfiniBand").write("infiniband/mlx5_0/device", &pcie).in_port(
        "mlx5_0",
        "",
        &[
            ("rate", "50 Gb/sec (1X HDR)"),
            ("counters/symbol_error", "65535"),
            ("counters/link_downed", "254"),
        ],
    );
    let port = tree.reading("mlx5_0");
    let capability = port.info.capability;
    assert_eq!(capability.bits_per_second, Some(200_000_000_000));
    // 7.88 and 31.5 GB/s, as the PCIe specification has them.
    assert_eq!(capability.pcie.unwrap().map(|link| link.bits_per_second() / 80_000_000), [787, 3150]);
    let saturated: Vec<_> =
        port.counts.iter().filter(|count| count.is_saturated).map(|count| count.counter).collect();
    assert_eq!(saturated, [C::SymbolErrors]);
}

#[test]
fn devices_are_found_through_vlans_and_bonds() {
    let tree = Tree::new();
    tree.roce("mlx5_0", "mlx5_core", "eth0").roce("mlx5_1", "mlx5_core", "eth1").roce(
        "mlx5_bond_0",
        "mlx5_core",
        "bond1",
    );
    let stack = [
        "bond0/lower_eth0",
        "bond0/lower_eth1",
        "bond0.5/lower_bond0",
        "bond1/lower_eth2",
        "eth2/type",
        "eth3/type",
    ];
    tree.write("net", &stack.map(|file| (file, "")));
    assert_eq!(tree.target("bond0.5").1, ["mlx5_0", "mlx5_1"]);
    assert_eq!(tree.target("eth1").1, ["mlx5_1"]);
    assert_eq!(tree.target("eth2").1, ["mlx5_bond_0"]);
    assert_eq!(tree.target("mlx5_1"), (vec!["eth1".into()], vec!["mlx5_1".into()]));
    assert_eq!(tree.target("eth3"), (vec!["eth3".into()], vec![]));
    assert!(!tree.sysfs().is_offloaded("eth3"));
}

#[test]
fn an_iwarp_gid_leads_to_its_interface() {
    let tree = Tree::new();
    let gid = [("gids/0", "0200:5e00:5301:0000:0000:0000:0000:0000")];
    tree.roce("siw0", "ice", "eth0").in_port("siw0", "", &gid);
    assert_eq!(tree.target("eth0").1, ["siw0"]);
}

#[test]
fn ipoib_leads_to_its_device_and_takes_no_packet_probe() {
    let tree = Tree::new();
    tree.device("mlx5_0", "mlx5_core", "InfiniBand")
        .write("infiniband/mlx5_0/device/net", &[("ib0/dev_port", "0")]);
    let gids = [
        ("gids/0", "fe80:0000:0000:0000:0002:c903:0000:0001"),
        ("gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000"),
        ("lid", "0x1a"),
    ];
    tree.in_port("mlx5_0", "", &gids)
        .write("net", &[("ib0/type", "32"), ("ib0.8001/type", "32"), ("ib0.8001/lower_ib0", "")]);
    for name in ["ib0", "ib0.8001", "mlx5_0"] {
        assert_eq!(tree.target(name), (vec![], vec!["mlx5_0".into()]), "{name}");
    }
    let port = &tree.sysfs().devices()[0].ports[0];
    assert_eq!((port.lid, port.gids.len()), (Some(26), 1));
}

#[test]
fn a_device_that_vanishes_is_reported_once() {
    let tree = Tree::new();
    tree.device("mlx5_0", "mlx5_core", "InfiniBand");
    let mut reader = DeviceReader::new(tree.sysfs(), "mlx5_0", false);
    assert!(matches!(reader.read(1, false)[..], [(_, Observation::Port(_)), ..]));
    fs::remove_dir_all(tree.root.path().join("class")).unwrap();
    assert!(matches!(reader.read(1, false)[..], [(_, Observation::Vanished { .. })]));
    assert!(reader.read(1, false).is_empty());
}

#[test]
fn a_lid_or_gid_that_means_none_is_no_address() {
    let tree = Tree::new();
    tree.device("mlx5_0", "mlx5_core", "InfiniBand");
    let addresses = |state, lid, gid| {
        tree.in_port("mlx5_0", "", &[("state", state), ("lid", lid), ("gids/0", gid)]);
        format!("{:?}", tree.reading("mlx5_0").info.addresses)
    };
    assert_eq!(addresses("4: ACTIVE", "0x1a", "fe80::2:c903:0:1"), "[fe80::2:c903:0:1, lid:26]");
    assert_eq!(addresses("1: DOWN", "0xffff", "fe80::2:c903:0:1"), "[fe80::2:c903:0:1]");
    assert_eq!(addresses("4: ACTIVE", "0xffff", "fe80::ffff:ffff:ffff:ffff"), "[]");
    assert_eq!(addresses("2: INIT", "0x1a", "fec0:0:0:1::"), "[]");
}

#[test]
fn a_virtual_function_is_known_and_its_carrier_is_not_the_links() {
    for (marker, is_virtual) in [("physfn/vendor", true), ("sfnum", true), ("sriov_numvfs", false)] {
        let tree = Tree::new();
        tree.roce("irdma0", "ice", "rail0").write("infiniband/irdma0/device", &[(marker, "1")]);
        tree.write("net/rail0", &[("carrier_down_count", "3")]);
        let reading = tree.reading("irdma0");
        assert_eq!(
            (reading.info.is_virtual, reading.counts.is_empty()),
            (is_virtual, is_virtual),
            "{marker}"
        );
    }
}

#[test]
fn a_card_in_a_pod_does_not_get_the_counters_of_its_namesake_here() {
    let tree = Tree::new();
    tree.roce("mlx5_0", "mlx5_core", "rail0").write("net/rail0", &[("carrier_down_count", "3")]);
    fs::create_dir(tree.root.path().join("class/infiniband/mlx5_0/device/net")).unwrap();
    let PortReading { info, counts } = tree.reading("mlx5_0");
    assert_eq!((info.is_lent, info.interface, counts), (true, None, vec![]));

    tree.write("infiniband/mlx5_0/device/net", &[("rail0/dev_port", "0")]);
    let PortReading { info, counts } = tree.reading("mlx5_0");
    assert_eq!((info.is_lent, info.interface.as_deref(), counts.len()), (false, Some("rail0"), 1));
}

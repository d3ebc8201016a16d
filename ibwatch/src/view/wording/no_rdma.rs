//! Why a source has shown no RDMA.

use ibwatch_common::{
    layout::Totals,
    wire::{
        network::{ether_type, ip_protocol},
        sflow::SFLOW_PORT,
    },
};

use crate::{
    model::{
        other_traffic::{Commonest, OtherTraffic},
        sflow::SflowStats,
    },
    units::{count, percent},
};

const ULTRA_ETHERNET_PORT: u16 = 4793;
const BLAME_THE_NIC: &str = "an RDMA NIC keeps its traffic from the interface, so try its sniffer (`tcpdump -i mlx5_0 -w - | ibwatch --read -`) or a mirror port";

pub fn no_rdma(totals: &Totals, commonest: Option<Commonest>, source: &str, is_filtered: bool) -> String {
    let advice = if totals.other_gre != 0 {
        format!(
            "{} are GRE of type {:#06x}, which ibwatch does not unwrap; have the switch mirror as ERSPAN, or as GRE type 0x6558",
            totals.other_gre, totals.other_gre_type
        )
    } else if is_filtered {
        "or none that --peer and --qp let through".to_owned()
    } else if totals.cut != 0 {
        "or none whose headers are whole; capture with a snap length of 128 or more".to_owned()
    } else if let Some(Commonest { kind, frames, among }) = commonest {
        let (name, advice) = describe(kind);
        format!("the commonest are {name} ({}); {advice}", percent(frames, among))
    } else {
        BLAME_THE_NIC.to_owned()
    };
    format!("no RDMA frames among the {} of {source}; {advice}", count(totals.frames, "frame"))
}

pub fn no_sampled_rdma(sflow: &SflowStats, source: &str, is_filtered: bool) -> String {
    if let SflowStats { samples: 0, cut: 0, drop_notifications: drops @ 1.., .. } = *sflow {
        return format!(
            "{source} has {} and no sFlow samples; to see the traffic too, turn sampling on for the switches' ports",
            count(drops, "drop notification")
        );
    }
    let advice = match sflow {
        SflowStats { cut: 1.., .. } => "the datagrams are cut off, so capture with no snap length",
        SflowStats { datagrams: 0, refused: 1.., .. } => "--sflow-agents has refused every datagram",
        SflowStats { datagrams: 0, malformed: 1.., .. } => "no datagram was sFlow version 5",
        SflowStats { datagrams: 0, .. } => {
            "no datagram has come, so give --sflow an address that the switches reach, and point them at it"
        }
        SflowStats { samples: 0, .. } => "the agents send only counters, so turn sampling on for their ports",
        _ if is_filtered => "or none that --peer and --qp let through",
        _ => "watch for longer, or have the switches sample more often",
    };
    format!("no RDMA frames among the {} of {source}; {advice}", count(sflow.samples, "sFlow sample"))
}

/// The NIC is to blame only where the capture holds what any host's interface has.
fn describe(kind: OtherTraffic) -> (String, &'static str) {
    const UNWRAP: &str = "ibwatch does not look inside those, so capture where the frames are not wrapped";
    match kind {
        OtherTraffic::EtherType(number) => {
            let (name, advice) = match number {
                0x0806 => (", ARP", BLAME_THE_NIC),
                0x88cc => (", LLDP", BLAME_THE_NIC),
                0x88f7 => (", PTP", BLAME_THE_NIC),
                // LACP, pauses, and a length in place of a type, as in the spanning tree's frames.
                0x8809 | ether_type::MAC_CONTROL | ..=1500 => ("", BLAME_THE_NIC),
                0x8847 | 0x8848 => (", MPLS", UNWRAP),
                0x88e5 => (", MACsec", UNWRAP),
                _ => ("", UNWRAP),
            };
            (format!("of EtherType {number:#06x}{name}"), advice)
        }
        OtherTraffic::IpProtocol(ip_protocol::TCP) => ("TCP without iWARP".to_owned(), BLAME_THE_NIC),
        OtherTraffic::IpProtocol(1 | 58) => ("ICMP".to_owned(), BLAME_THE_NIC),
        OtherTraffic::IpProtocol(ip_protocol::UDP) => {
            ("cut off before their UDP port".to_owned(), "capture with a snap length of 128 or more")
        }
        OtherTraffic::IpProtocol(number) => (format!("of IP protocol {number}"), UNWRAP),
        OtherTraffic::UdpPort(ULTRA_ETHERNET_PORT) => (
            format!("Ultra Ethernet, UDP to port {ULTRA_ETHERNET_PORT}"),
            "ibwatch does not decode that transport; on the hosts, it still shows the ports' counters",
        ),
        OtherTraffic::UdpPort(port) => {
            let advice = match port {
                SFLOW_PORT => "that is sFlow, which has sampled none",
                ..1024 | 5353 | 5355 => BLAME_THE_NIC,
                _ => {
                    "RoCE is known only by its port 4791, so they may be a tunnel that ibwatch does not unwrap, or RoCE on another port"
                }
            };
            (format!("UDP to port {port}"), advice)
        }
    }
}

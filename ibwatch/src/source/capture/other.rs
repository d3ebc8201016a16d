//! What a frame carries that is not RDMA.

use ibwatch_common::{
    parser::Arrival,
    wire::{
        Address, Header,
        network::{Ipv4, Ipv6, Tcp, Udp, ether_type, ip_protocol},
        sflow::{Datagram, SFLOW_PORT},
    },
};

use crate::{
    model::other_traffic::OtherTraffic,
    source::{replay::Replay, sflow::Received},
};

pub struct Other<'a> {
    pub kind: OtherTraffic,
    pub sflow: Option<Received<'a>>,
    /// The hosts and the payload of a TCP segment between two ports that are no service's.
    pub tcp: Option<([Address; 2], u32)>,
}

/// NCCL, Gloo and UCX listen on a port that the kernel chooses, and Open MPI on the first that is free from 1024 on.
/// Services have fixed ports below the kernel's.
fn may_be_a_ranks(port: u16) -> bool {
    matches!(port, 1024..1056 | 32_768..)
}

impl<'a> Other<'a> {
    /// Of the innermost frame that the parser has reached.
    pub fn of(bytes: &'a [u8], arrival: Arrival, replay: &mut Replay) -> Option<Self> {
        replay.find(bytes, arrival);
        let (network, at) = replay.latest().network()?;
        let (hosts @ [sender, _], protocol, size, payload) = match network.0 {
            ether_type::IPV4 => {
                let ip = Ipv4::read(bytes, at)?;
                let (hosts, size) =
                    ([ip.source, ip.destination].map(Address::from_ipv4), 4 * u32::from(ip.header_words));
                (hosts, ip.protocol, size, u32::from(ip.length).saturating_sub(size))
            }
            ether_type::IPV6 => {
                let ip = Ipv6::read(bytes, at)?;
                ([ip.source, ip.destination], ip.next_header, Ipv6::SIZE, ip.payload_length.into())
            }
            other => return Some(Self { kind: OtherTraffic::EtherType(other), sflow: None, tcp: None }),
        };
        let Some(udp) = Udp::read(bytes, at + size).filter(|_| protocol == ip_protocol::UDP) else {
            let tcp = Tcp::read(bytes, at + size)
                .filter(|tcp| {
                    protocol == ip_protocol::TCP
                        && [tcp.source_port, tcp.destination_port].into_iter().all(may_be_a_ranks)
                })
                .map(|tcp| (hosts, payload.saturating_sub(4 * u32::from(tcp.header_words))));
            return Some(Self { kind: OtherTraffic::IpProtocol(protocol), sflow: None, tcp });
        };
        let (rest, length) = (
            &bytes[(at + size + Udp::SIZE) as usize..],
            u32::from(udp.length).saturating_sub(Udp::SIZE) as usize,
        );
        let received =
            Received { sender, bytes: &rest[..rest.len().min(length)], is_cut: rest.len() < length };
        // On another port, it has to be whole to be believed.
        let is_whole = |datagram: Datagram<'_>| {
            datagram.header.samples != 0 && datagram.samples().all(|sample| sample.is_some())
        };
        let is_sflow =
            udp.destination_port == SFLOW_PORT || Datagram::parse(received.bytes).is_some_and(is_whole);
        Some(Self {
            kind: OtherTraffic::UdpPort(udp.destination_port),
            sflow: is_sflow.then_some(received),
            tcp: None,
        })
    }
}

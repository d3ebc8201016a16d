//! What a frame carries that is not RDMA.

use ibwatch_common::{
    parser::Arrival,
    wire::{
        Address, Header,
        network::{Ipv4, Ipv6, Udp, ether_type, ip_protocol},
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
}

impl<'a> Other<'a> {
    /// Of the innermost frame that the parser has reached.
    pub fn of(bytes: &'a [u8], arrival: Arrival, replay: &mut Replay) -> Option<Self> {
        replay.find(bytes, arrival);
        let (network, at) = replay.latest().network()?;
        let (sender, protocol, size) = match network.0 {
            ether_type::IPV4 => {
                let ip = Ipv4::read(bytes, at)?;
                (Address::from_ipv4(ip.source), ip.protocol, 4 * u32::from(ip.header_words))
            }
            ether_type::IPV6 => Ipv6::read(bytes, at).map(|ip| (ip.source, ip.next_header, Ipv6::SIZE))?,
            other => return Some(Self { kind: OtherTraffic::EtherType(other), sflow: None }),
        };
        let Some(udp) = Udp::read(bytes, at + size).filter(|_| protocol == ip_protocol::UDP) else {
            return Some(Self { kind: OtherTraffic::IpProtocol(protocol), sflow: None });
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
        Some(Self { kind: OtherTraffic::UdpPort(udp.destination_port), sflow: is_sflow.then_some(received) })
    }
}

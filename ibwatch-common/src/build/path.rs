//! Ethernet, IP, UDP and tunnels around a payload.

use alloc::vec::Vec;
use core::net::IpAddr;

use super::{Append, Packet};
use crate::wire::{
    Address, Header,
    network::{Ethernet, Grh, Ipv4, Ipv6, Lrh, ROCE_V2_PORT, Udp, Vlan, ether_type, ip_protocol},
    transport::ICRC_SIZE,
    tunnel::{EVERFLOW_HEADER_SIZE, Erspan2, Erspan3, Gre, VXLAN_PORTS, Vxlan, gre_type},
};

/// One direction between two hosts.
#[derive(Clone, Debug)]
pub struct Path {
    pub source: Address,
    pub destination: Address,
    pub source_port: u16,
    pub traffic_class: u8,
    pub hop_limit: u8,
    /// Outermost first.
    pub vlans: Vec<u16>,
    /// Words of IPv4 options.
    pub ip_options: u8,
    /// Of the latest IPv4 packet.
    pub ip_id: u16,
}

#[derive(Clone, Copy, Debug)]
pub enum Tunnel {
    Erspan1,
    Erspan2,
    Erspan3(Erspan3),
    Gre,
    Everflow,
    Vxlan,
}

impl Path {
    pub fn new(source: impl Into<IpAddr>, destination: impl Into<IpAddr>) -> Self {
        Self {
            source: source.into().into(),
            destination: destination.into().into(),
            source_port: 0xc000,
            traffic_class: 26 << 2 | 2,
            hop_limit: 64,
            vlans: Vec::new(),
            ip_options: 0,
            ip_id: 0,
        }
    }

    pub fn reversed(&self) -> Self {
        Self { source: self.destination, destination: self.source, ..self.clone() }
    }

    /// A RoCEv2 frame with a valid ICRC.
    pub fn roce(&mut self, packet: &Packet) -> Vec<u8> {
        let transport = packet.bytes();
        let mut frame = self.udp(ROCE_V2_PORT, &transport.clone().and_bytes(&[0; ICRC_SIZE as usize]));
        let network_at = Ethernet::SIZE as usize + Vlan::SIZE as usize * self.vlans.len();
        let icrc_at = frame.len() - ICRC_SIZE as usize;
        let icrc = invariant_crc(&frame[network_at..icrc_at], transport.len());
        frame[icrc_at..].copy_from_slice(&icrc.to_le_bytes());
        frame
    }

    /// A RoCEv1 frame, whose ICRC is left 0.
    pub fn roce_v1(&self, packet: &Packet) -> Vec<u8> {
        let transport = packet.bytes().and_bytes(&[0; ICRC_SIZE as usize]);
        let grh = Grh {
            version: 6,
            traffic_class: self.traffic_class,
            flow_label: 0,
            payload_length: transport.len() as u16,
            next_header: ip_protocol::INFINIBAND,
            hop_limit: self.hop_limit,
            source: self.source,
            destination: self.destination,
        };
        self.link(ether_type::ROCE_V1).and(&grh).and_bytes(&transport)
    }

    /// A native InfiniBand packet between two LIDs, whose CRCs are left 0.
    pub fn infiniband(source_lid: u16, destination_lid: u16, packet: &Packet) -> Vec<u8> {
        let transport = packet.bytes();
        let length_words = ((Lrh::SIZE + transport.len() as u32 + ICRC_SIZE) / 4) as u16;
        let lrh = Lrh {
            next_header: Lrh::NEXT_IS_BTH,
            source_lid,
            destination_lid,
            length_words,
            ..Lrh::default()
        };
        Vec::new().and(&lrh).and_bytes(&transport).and_bytes(&[0; (ICRC_SIZE + Lrh::TRAILER) as usize])
    }

    /// The checksum is left 0, as RoCE leaves it.
    pub fn udp(&mut self, destination_port: u16, payload: &[u8]) -> Vec<u8> {
        let length = (Udp::SIZE as usize + payload.len()) as u16;
        let udp = Udp { source_port: self.source_port, destination_port, length, checksum: 0 };
        self.ip(ip_protocol::UDP, &Vec::new().and(&udp).and_bytes(payload))
    }

    pub fn tunnel(&mut self, tunnel: Tunnel, frame: &[u8]) -> Vec<u8> {
        let gre = |protocol| Vec::new().and(&Gre { protocol, ..Gre::default() });
        let sequenced = |protocol| {
            Vec::new().and(&Gre { protocol, has_sequence: true, ..Gre::default() }).and_bytes(&[0; 4])
        };
        let headers = match tunnel {
            Tunnel::Erspan1 => gre(gre_type::ERSPAN_1_OR_2),
            Tunnel::Erspan2 => {
                sequenced(gre_type::ERSPAN_1_OR_2).and(&Erspan2 { version: 1, ..Erspan2::default() })
            }
            Tunnel::Erspan3(header) => sequenced(gre_type::ERSPAN_3).and(&Erspan3 { version: 2, ..header }),
            Tunnel::Gre => gre(gre_type::ETHERNET),
            Tunnel::Everflow => gre(gre_type::EVERFLOW).and_bytes(&[0; EVERFLOW_HEADER_SIZE as usize]),
            Tunnel::Vxlan => {
                let vxlan = Vxlan { has_network: true, network: 1 };
                return self.udp(VXLAN_PORTS[0], &Vec::new().and(&vxlan).and_bytes(frame));
            }
        };
        self.ip(ip_protocol::GRE, &headers.and_bytes(frame))
    }

    pub fn ip(&mut self, protocol: u8, payload: &[u8]) -> Vec<u8> {
        let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.source.ip(), self.destination.ip()) else {
            let ip = Ipv6 {
                version: 6,
                traffic_class: self.traffic_class,
                flow_label: 0,
                payload_length: payload.len() as u16,
                next_header: protocol,
                hop_limit: self.hop_limit,
                source: self.source,
                destination: self.destination,
            };
            return self.link(ether_type::IPV6).and(&ip).and_bytes(payload);
        };
        self.ip_id = self.ip_id.wrapping_add(1);
        // Zeros end the list of options, and add nothing to the checksum.
        let options = alloc::vec![0; 4 * usize::from(self.ip_options)];
        let mut ip = Ipv4 {
            version: 4,
            header_words: 5 + self.ip_options,
            traffic_class: self.traffic_class,
            length: (Ipv4::SIZE as usize + options.len() + payload.len()) as u16,
            id: self.ip_id,
            dont_fragment: true,
            hop_limit: self.hop_limit,
            protocol,
            source: source.to_bits(),
            destination: destination.to_bits(),
            ..Ipv4::default()
        };
        let sum: u32 = ip.pack().as_chunks().0.iter().map(|&half| u32::from(u16::from_be_bytes(half))).sum();
        ip.checksum = !((sum % 0xffff) as u16);
        self.link(ether_type::IPV4).and(&ip).and_bytes(&options).and_bytes(payload)
    }

    fn link(&self, network: u16) -> Vec<u8> {
        const LOCALLY_ADMINISTERED: u64 = 0x02 << 40;
        let mac = |address: Address| LOCALLY_ADMINISTERED | address.low & 0xffff_ffff;
        let type_at = |depth: usize| if depth < self.vlans.len() { ether_type::VLAN } else { network };
        let ethernet =
            Ethernet { destination: mac(self.destination), source: mac(self.source), ether_type: type_at(0) };
        self.vlans.iter().enumerate().fold(Vec::new().and(&ethernet), |frame, (depth, &id)| {
            frame.and(&Vlan { id, ether_type: type_at(depth + 1), ..Vlan::default() })
        })
    }
}

/// The CRC of an IP packet whose last `transport_length` bytes start with the BTH, taken with all
/// ones in place of an LRH and of the fields that routers change.
fn invariant_crc(packet: &[u8], transport_length: usize) -> u32 {
    let mut masked = packet.to_vec();
    let bth_at = packet.len() - transport_length;
    let variant: &[usize] = if packet[0] >> 4 == 4 {
        &[1, 8, 10, 11]
    } else {
        masked[0] |= 0x0f;
        &[1, 2, 3, 7]
    };
    for &at in variant.iter().chain(&[bth_at - 2, bth_at - 1, bth_at + 4]) {
        masked[at] = 0xff;
    }
    crc32fast::hash(&[0xff; 8].to_vec().and_bytes(&masked))
}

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
        self.roce_cut(packet, usize::MAX)
    }

    /// The first `snap_length` bytes of [`Self::roce`], without the work of building the rest.
    pub fn roce_cut(&mut self, packet: &Packet, snap_length: usize) -> Vec<u8> {
        let headers = self.udp_headers(ROCE_V2_PORT, packet.length() + ICRC_SIZE as usize);
        let icrc_at = headers.len() + packet.length();
        let mut frame = packet.append_to(headers);
        frame.resize(icrc_at.min(snap_length), 0);
        if icrc_at < snap_length {
            let network_at = Ethernet::SIZE as usize + Vlan::SIZE as usize * self.vlans.len();
            let icrc = invariant_crc(&frame[network_at..], packet.length());
            frame.extend(icrc.to_le_bytes());
            frame.truncate(snap_length);
        }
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
        self.udp_headers(destination_port, payload.len()).and_bytes(payload)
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
        self.ip_headers(protocol, payload.len()).and_bytes(payload)
    }

    fn udp_headers(&mut self, destination_port: u16, payload_length: usize) -> Vec<u8> {
        let length = Udp::SIZE as usize + payload_length;
        let udp = Udp { source_port: self.source_port, destination_port, length: length as u16, checksum: 0 };
        self.ip_headers(ip_protocol::UDP, length).and(&udp)
    }

    fn ip_headers(&mut self, protocol: u8, payload_length: usize) -> Vec<u8> {
        let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.source.ip(), self.destination.ip()) else {
            let ip = Ipv6 {
                version: 6,
                traffic_class: self.traffic_class,
                flow_label: 0,
                payload_length: payload_length as u16,
                next_header: protocol,
                hop_limit: self.hop_limit,
                source: self.source,
                destination: self.destination,
            };
            return self.link(ether_type::IPV6).and(&ip);
        };
        self.ip_id = self.ip_id.wrapping_add(1);
        // Zeros end the list of options, and add nothing to the checksum.
        let options = alloc::vec![0; 4 * usize::from(self.ip_options)];
        let mut ip = Ipv4 {
            version: 4,
            header_words: 5 + self.ip_options,
            traffic_class: self.traffic_class,
            length: (Ipv4::SIZE as usize + options.len() + payload_length) as u16,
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
        self.link(ether_type::IPV4).and(&ip).and_bytes(&options)
    }

    fn link(&self, network: u16) -> Vec<u8> {
        const LOCALLY_ADMINISTERED: u64 = 0x02 << 40;
        let mac = |address: Address| LOCALLY_ADMINISTERED | address.low & 0xffff_ffff;
        let type_at = |depth: usize| if depth < self.vlans.len() { ether_type::VLAN } else { network };
        let ethernet =
            Ethernet { destination: mac(self.destination), source: mac(self.source), ether_type: type_at(0) };
        // Room for the headers that follow.
        let frame = Vec::with_capacity(128).and(&ethernet);
        self.vlans.iter().enumerate().fold(frame, |frame, (depth, &id)| {
            frame.and(&Vlan { id, ether_type: type_at(depth + 1), ..Vlan::default() })
        })
    }
}

/// The CRC of an IP packet whose last `transport_length` bytes start with the BTH, taken with all
/// ones in place of an LRH and of the fields that routers change.
fn invariant_crc(packet: &[u8], transport_length: usize) -> u32 {
    let mut covered = [&[0xff; 8], packet].concat();
    let masked = &mut covered[8..];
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
    crc32fast::hash(&covered)
}

#[cfg(test)]
mod tests {
    use super::{Packet, Path};
    use crate::wire::{Opcode, Psn};

    #[test]
    fn a_cut_frame_is_the_start_of_the_whole_one() {
        let path = Path::new([10, 0, 0, 1], [10, 0, 0, 2]);
        let packet = Packet::new(Opcode::SEND_ONLY, 17, Psn::new(5)).and_zeros(21);
        let whole = path.clone().roce(&packet);
        assert_eq!(whole.len(), 14 + 20 + 8 + 12 + 24 + 4);
        for snap_length in 0..90 {
            assert_eq!(path.clone().roce_cut(&packet, snap_length), whole[..snap_length.min(82)]);
        }
    }
}

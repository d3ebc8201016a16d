//! Finds the RDMA transport header, or a TCP header, beneath links, tags and tunnels.

use super::{
    context::{Arrival, Parser, Stage},
    env::{Env, Flows},
};
use crate::{
    layout::{Head, PauseRecord, Protocol, Ring, Transport},
    wire::{
        Frame, Header, Link,
        network::{
            Ethernet, Grh, Ipv4, Ipv6, Ipv6Extension, Lrh, MacControl, ROCE_V2_PORT, Udp, Vlan, ether_type,
            ip_protocol,
        },
        tunnel::{
            Arista, EVERFLOW_HEADER_SIZE, Erspan2, Erspan3, GENEVE_PORT, Geneve, Gre, VXLAN_PORTS, Vxlan,
            gre_type,
        },
    },
};

const VLAN_TAG_LIMIT: usize = 2;
const IPV6_EXTENSION_LIMIT: usize = 2;
/// Enough for the mirror of an overlay.
const TUNNEL_LIMIT: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Nothing,
    Bth,
    /// RDMA that the peer filter leaves out.
    Excluded,
    /// The middle of a message, for which the shortcut has done all.
    Counted,
    Tcp,
    Tunnel,
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    #[inline(always)]
    fn arrive(&mut self, arrival: Arrival) {
        let offsets = &mut self.scratch.offsets;
        (offsets.link, offsets.link_at) = (arrival.link, 0);
        (offsets.place, offsets.cut, offsets.mirrored, offsets.switch_clock) =
            (arrival.place, arrival.cut.into(), 0, 0);
    }

    /// Where it finds a BTH, it has also named the frame's flow.
    #[inline(always)]
    pub(super) fn locate(&mut self, arrival: Arrival, flows: &mut impl Flows<E::Counters>) -> Found {
        self.arrive(arrival);
        (0..=TUNNEL_LIMIT).all(|_| E::enter(self, Stage::Layer, flows));
        match self.scratch.offsets.transport() {
            None => Found::Nothing,
            Some(Transport::Tcp) => Found::Tcp,
            Some(Transport::Bth) if E::enter(self, Stage::Identify, flows) => Found::Bth,
            Some(Transport::Bth) => Found::Excluded,
        }
    }

    /// Returns whether the frame is a tunnel, with another inside.
    #[inline(always)]
    pub(super) fn next_layer(&mut self) -> bool {
        self.scratch.offsets.protocol = 0;
        self.layer(self.scratch.offsets.link, self.scratch.offsets.link_at) == Some(Found::Tunnel)
    }

    /// Reads one frame's link and network headers. None if it ends among them.
    #[inline(always)]
    fn layer(&mut self, link: Link, link_at: u32) -> Option<Found> {
        let frame = self.frame;
        if link == Link::INFINIBAND {
            return self.infiniband(link_at);
        }
        let (mut network, mut at) = (link.0, link_at);
        if link == Link::ETHERNET {
            (network, at) = (Ethernet::read(frame, at)?.ether_type, at + Ethernet::SIZE);
        }
        for _ in 0..VLAN_TAG_LIMIT {
            if matches!(network, ether_type::VLAN | ether_type::SERVICE_VLAN | ether_type::OLD_SERVICE_VLAN) {
                (network, at) = (Vlan::read(frame, at)?.ether_type, at + Vlan::SIZE);
            }
        }
        (self.scratch.offsets.network, self.scratch.offsets.network_at) = (Link(network), at);

        let (protocol, payload_at, end) = match network {
            ether_type::IPV4 => ipv4(frame, at)?,
            ether_type::IPV6 => ipv6(frame, at)?,
            ether_type::ROCE_V1 => {
                let length = Grh::read(frame, at)?.payload_length;
                return Some(self.found(Protocol::RoceV1, at + Grh::SIZE, length.into()));
            }
            ether_type::MAC_CONTROL => return self.pause(at),
            // As a tunnel, so that its bytes do not count.
            ether_type::ARISTA => {
                return arista(frame, at).map(|(network, at)| self.tunnel(Link(network), at));
            }
            _ => return None,
        };
        let length = end.saturating_sub(payload_at);
        match protocol {
            ip_protocol::UDP => self.udp(payload_at, length),
            ip_protocol::TCP => Some(self.found(Protocol::Iwarp, payload_at, length)),
            ip_protocol::IPV4 => Some(self.tunnel(Link(ether_type::IPV4), payload_at)),
            ip_protocol::IPV6 => Some(self.tunnel(Link(ether_type::IPV6), payload_at)),
            ip_protocol::GRE => {
                self.scratch.offsets.transport_at = payload_at;
                self.gre()
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn found(&mut self, protocol: Protocol, at: u32, length: u32) -> Found {
        let offsets = &mut self.scratch.offsets;
        (offsets.protocol, offsets.transport_at, offsets.transport_length) = (protocol as u8, at, length);
        offsets.source_port = 0;
        match protocol.transport() {
            Transport::Bth => Found::Bth,
            Transport::Tcp => Found::Tcp,
        }
    }

    #[inline(always)]
    fn tunnel(&mut self, link: Link, at: u32) -> Found {
        (self.scratch.offsets.link, self.scratch.offsets.link_at) = (link, at);
        Found::Tunnel
    }

    #[inline(always)]
    fn infiniband(&mut self, at: u32) -> Option<Found> {
        let lrh = Lrh::read(self.frame, at)?;
        let (network, network_at, headers) = match lrh.next_header {
            Lrh::NEXT_IS_BTH => (Link::INFINIBAND, at, Lrh::SIZE),
            Lrh::NEXT_IS_GRH => (Link(ether_type::ROCE_V1), at + Lrh::SIZE, Lrh::SIZE + Grh::SIZE),
            _ => return None,
        };
        if lrh.next_header == Lrh::NEXT_IS_GRH {
            Grh::read(self.frame, network_at)?;
        }
        (self.scratch.offsets.network, self.scratch.offsets.network_at) = (network, network_at);
        let length = (4 * u32::from(lrh.length_words)).saturating_sub(headers);
        Some(self.found(Protocol::InfiniBand, at + headers, length))
    }

    /// Zeros where the innermost frame has no Ethernet header.
    #[inline(always)]
    pub(super) fn macs(&self) -> [[u8; 6]; 2] {
        let offsets = &self.scratch.offsets;
        match self.frame.bytes::<12>(offsets.link_at) {
            Some(bytes) if offsets.link == Link::ETHERNET => bytemuck::must_cast(bytes),
            _ => [[0; 6]; 2],
        }
    }

    #[inline(always)]
    fn pause(&mut self, at: u32) -> Option<Found> {
        let control = MacControl::read(self.frame, at)?;
        let totals = &mut self.scratch.totals;
        match control.opcode {
            MacControl::PAUSE => {}
            MacControl::PRIORITY_PAUSE => totals.paused_priorities |= u64::from(control.argument & 0xff),
            _ => return None,
        }
        totals.pause_frames += 1;
        let (frame, source_mac) = (self.frame, self.macs()[1]);
        self.scratch.record.head = Head::default();
        self.send(Ring::Timing, |record: &mut PauseRecord, _| {
            (record.source_mac, record.times) = (source_mac, [0; 16]);
            frame.copy(at + MacControl::SIZE, 16, &mut record.times);
            (record.opcode, record.argument) = (control.opcode, control.argument.into());
        });
        Some(Found::Nothing)
    }

    #[inline(always)]
    fn udp(&mut self, at: u32, ip_payload: u32) -> Option<Found> {
        let udp = Udp::read(self.frame, at)?;
        let payload_at = at + Udp::SIZE;
        if udp.destination_port == ROCE_V2_PORT {
            // A length that its IP packet cannot hold leaves no room for a BTH: malformed.
            let length = if u32::from(udp.length) <= ip_payload { u32::from(udp.length) } else { 0 };
            let found = self.found(Protocol::RoceV2, payload_at, length.saturating_sub(Udp::SIZE));
            self.scratch.offsets.source_port = udp.source_port;
            return Some(found);
        }
        let [port, other_port] = VXLAN_PORTS;
        if udp.destination_port == port || udp.destination_port == other_port {
            Vxlan::read(self.frame, payload_at)?;
            return Some(self.tunnel(Link::ETHERNET, payload_at + Vxlan::SIZE));
        }
        if udp.destination_port == GENEVE_PORT {
            let geneve = Geneve::read(self.frame, payload_at).filter(|geneve| geneve.version == 0)?;
            let size = Geneve::SIZE + 4 * u32::from(geneve.option_words);
            return Some(self.tunnel(Link(geneve.protocol), payload_at + size));
        }
        None
    }

    #[inline(never)]
    fn gre(&mut self) -> Option<Found> {
        let (frame, offsets) = (self.frame, &mut self.scratch.offsets);
        let gre = Gre::read(frame, offsets.transport_at)?;
        let options = u32::from(gre.has_checksum) + u32::from(gre.has_key) + u32::from(gre.has_sequence);
        let mut at = offsets.transport_at + Gre::SIZE + 4 * options;
        let mut link = Link::ETHERNET;
        match gre.protocol {
            gre_type::ETHERNET => return Some(self.tunnel(link, at)),
            gre_type::EVERFLOW => at += EVERFLOW_HEADER_SIZE,
            gre_type::ERSPAN_1_OR_2 if gre.has_sequence => {
                Erspan2::read(frame, at)?;
                at += Erspan2::SIZE;
            }
            gre_type::ERSPAN_1_OR_2 => {}
            gre_type::ERSPAN_3 => {
                let erspan = Erspan3::read(frame, at)?;
                at += Erspan3::SIZE + if erspan.has_subheader { Erspan3::SUBHEADER_SIZE } else { 0 };
                (offsets.switch_time, offsets.switch_clock) = (erspan.timestamp, erspan.granularity);
                offsets.place ^= u32::from(erspan.egress) << 31;
                if erspan.frame_type == Erspan3::IP_FRAME {
                    link = Link::ip(frame.bytes::<4>(at)?[0]);
                }
            }
            other => {
                self.scratch.totals.other_gre += 1;
                self.scratch.totals.other_gre_type = other.into();
                return None;
            }
        }
        // Switches truncate what they mirror.
        (offsets.mirrored, offsets.cut) = (1, 1);
        Some(self.tunnel(link, at))
    }
}

/// The EtherType behind Arista's time stamp, and where its header starts.
#[inline(always)]
fn arista(frame: impl Frame, at: u32) -> Option<(u16, u32)> {
    let header = Arista::read(frame, at).filter(|header| header.subtype == Arista::TIME_STAMP)?;
    let end = match header.format {
        Arista::FORMAT_64_BITS => at + Arista::SIZE + 8,
        Arista::FORMAT_48_BITS => at + Arista::SIZE + 6,
        _ => return None,
    };
    Some((u16::from_be_bytes(frame.bytes(end)?), end + 2))
}

/// The protocol that an IPv4 packet carries, and where its payload starts and ends.
#[inline(always)]
fn ipv4(frame: impl Frame, at: u32) -> Option<(u8, u32, u32)> {
    let ip = Ipv4::read(frame, at)?;
    let size = 4 * u32::from(ip.header_words);
    (ip.version == 4 && size >= Ipv4::SIZE && ip.fragment_offset == 0)
        .then(|| (ip.protocol, at + size, packet_end(frame, at, ip.length)))
}

#[inline(always)]
fn ipv6(frame: impl Frame, at: u32) -> Option<(u8, u32, u32)> {
    let ip = Ipv6::read(frame, at)?;
    let (mut protocol, mut payload_at) = (ip.next_header, at + Ipv6::SIZE);
    let end = packet_end(frame, payload_at, ip.payload_length);
    for _ in 0..IPV6_EXTENSION_LIMIT {
        if matches!(
            protocol,
            ip_protocol::HOP_BY_HOP | ip_protocol::ROUTING | ip_protocol::DESTINATION_OPTIONS
        ) {
            let extension = Ipv6Extension::read(frame, payload_at)?;
            (protocol, payload_at) =
                (extension.next_header, payload_at + 8 + 8 * u32::from(extension.length));
        }
    }
    (ip.version == 6).then_some((protocol, payload_at, end))
}

/// Segmentation offload leaves the length 0 in packets above 64 KiB.
#[inline(always)]
fn packet_end(frame: impl Frame, from: u32, length: u16) -> u32 {
    if length == 0 { frame.captured() } else { from + u32::from(length) }
}

//! The fast path for the commonest frames: Ethernet with at most one tag, IP without options, and UDP or TCP; bare,
//! or in a switch's mirror over IPv4. Their headers lie at fixed offsets, and a frame that is not RDMA leaves no
//! trace here.
//!
//! It decides only what [`locate`](super::locate) would, and leaves all else to that.

use super::{
    context::{Arrival, Parser},
    env::{Env, Flows},
    identify::Origin,
    locate::Found,
    run::Headers,
};
use crate::{
    layout::Protocol,
    wire::{
        Frame, Header, Link,
        network::{Ethernet, Ipv4, Ipv6, ROCE_V2_PORT, Tcp, Udp, Vlan, ether_type, ip_protocol},
        transport::Bth,
        tunnel::{EVERFLOW_HEADER_SIZE, Erspan2, Erspan3, GENEVE_PORT, Gre, VXLAN_PORTS, gre_type},
    },
};

/// A TCP header; or a UDP header and a BTH, which are as long; or GRE with a sequence number, and ERSPAN III.
const BEYOND_IP: u32 = Tcp::SIZE;
const IPV4_WINDOW: usize = (Ipv4::SIZE + BEYOND_IP) as usize;

/// An IP packet, and a window on its first `size + BEYOND_IP` bytes.
struct Plain<W> {
    window: W,
    /// Of its Ethernet header, which is 0 unless it is mirrored, and of its own.
    link_at: u32,
    at: u32,
    size: u32,
    protocol: u8,
    payload: u32,
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// None if the frame has to take the long way.
    #[inline(always)]
    pub(super) fn shortcut(
        &mut self,
        mut arrival: Arrival,
        flows: &mut impl Flows<E::Counters>,
    ) -> Option<Found> {
        let (mut network, mut at) = self.ethernet(0).filter(|_| arrival.link == Link::ETHERNET)?;
        let mut link_at = 0;
        if network == ether_type::IPV4
            && let window = self.frame.window::<IPV4_WINDOW>(at)?
            && Ipv4::read(window, 0)?.protocol == ip_protocol::GRE
        {
            link_at = at + self.mirror(window, &mut arrival)?;
            (network, at) = self.ethernet(link_at)?;
        }
        match network {
            ether_type::IPV4 => {
                let (window, size) = (self.frame.window::<IPV4_WINDOW>(at)?, Ipv4::SIZE);
                let ip = plain_ipv4(window)?;
                let (protocol, payload) = (ip.protocol, u32::from(ip.length).checked_sub(size)?);
                let origin = || Ipv4::read(window, 0).map(Origin::from);
                self.plain(arrival, &Plain { window, link_at, at, size, protocol, payload }, origin, flows)
            }
            ether_type::IPV6 => {
                let (window, size) =
                    (self.frame.window::<{ (Ipv6::SIZE + BEYOND_IP) as usize }>(at)?, Ipv6::SIZE);
                let ip = Ipv6::read(window, 0).filter(|ip| ip.version == 6)?;
                let (protocol, payload) = (ip.next_header, ip.payload_length.into());
                let origin = || Ipv6::read(window, 0).map(Origin::from);
                self.plain(arrival, &Plain { window, link_at, at, size, protocol, payload }, origin, flows)
            }
            _ => None,
        }
    }

    /// The EtherType, and where its header starts.
    #[inline(always)]
    fn ethernet(&self, at: u32) -> Option<(u16, u32)> {
        let link = self.frame.window::<{ (Ethernet::SIZE + Vlan::SIZE) as usize }>(at)?;
        Some(match Ethernet::read(link, 0)?.ether_type {
            ether_type::VLAN => {
                (Vlan::read(link, Ethernet::SIZE)?.ether_type, at + Ethernet::SIZE + Vlan::SIZE)
            }
            other => (other, at + Ethernet::SIZE),
        })
    }

    /// How far into an IPv4 packet with GRE its mirrored frame starts.
    #[inline(always)]
    fn mirror(&mut self, packet: impl Frame, arrival: &mut Arrival) -> Option<u32> {
        plain_ipv4(packet)?;
        let gre = Gre::read(packet, Ipv4::SIZE).filter(|gre| !gre.has_checksum && !gre.has_key)?;
        let (bare, offsets) = (Ipv4::SIZE + Gre::SIZE, &mut self.scratch.offsets);
        offsets.switch_clock = 0;
        match (gre.protocol, gre.has_sequence) {
            (gre_type::ERSPAN_1_OR_2, false) => Some(bare),
            (gre_type::ERSPAN_1_OR_2, true) => Some(bare + 4 + Erspan2::SIZE),
            (gre_type::EVERFLOW, false) => Some(bare + EVERFLOW_HEADER_SIZE),
            (gre_type::ERSPAN_3, true) => {
                let erspan = Erspan3::read(packet, bare + 4)?;
                (offsets.switch_time, offsets.switch_clock) = (erspan.timestamp, erspan.granularity);
                arrival.place ^= u32::from(erspan.egress) << 31;
                (!erspan.has_subheader && erspan.frame_type != Erspan3::IP_FRAME)
                    .then_some(bare + 4 + Erspan3::SIZE)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn plain(
        &mut self,
        arrival: Arrival,
        ip: &Plain<impl Frame>,
        origin: impl Fn() -> Option<Origin>,
        flows: &mut impl Flows<E::Counters>,
    ) -> Option<Found> {
        if ip.protocol == ip_protocol::TCP {
            let tcp = Tcp::read(ip.window, ip.size)?;
            let header = 4 * u32::from(tcp.header_words);
            let is_ordinary = ip.payload >= header
                && !self.may_be_iwarp(&tcp, ip.at + ip.size + header, ip.payload - header);
            return is_ordinary.then_some(Found::Nothing);
        }
        let udp = Udp::read(ip.window, ip.size).filter(|_| ip.protocol == ip_protocol::UDP)?;
        if udp.destination_port != ROCE_V2_PORT {
            let [port, other_port] = VXLAN_PORTS;
            return (udp.destination_port != port
                && udp.destination_port != other_port
                && udp.destination_port != GENEVE_PORT)
                .then_some(Found::Nothing);
        }
        let length = u32::from(udp.length);
        if length < Udp::SIZE || length > ip.payload {
            return None;
        }
        let (bth_at, is_mirrored) = (ip.size + Udp::SIZE, ip.link_at != 0);
        self.found(Protocol::RoceV2, ip.at + bth_at, length - Udp::SIZE);
        let offsets = &mut self.scratch.offsets;
        (offsets.link, offsets.link_at, offsets.place) = (Link::ETHERNET, ip.link_at, arrival.place);
        // Switches truncate what they mirror.
        (offsets.cut, offsets.mirrored) = ((arrival.cut || is_mirrored).into(), is_mirrored.into());
        offsets.source_port = udp.source_port;
        offsets.switch_clock *= u8::from(is_mirrored);

        let wire_length = ip.at - ip.link_at + ip.size + length;
        if self
            .continue_run(
                &Headers { origin: &origin()?, udp: &udp, bth: &Bth::read(ip.window, bth_at)?, wire_length },
                flows,
            )
            .is_some()
        {
            return Some(Found::Counted);
        }
        // Read again, since holding them would take more stack than the probe has.
        let qp = Bth::read(ip.window, bth_at)?.destination_qp;
        Some(if self.name(origin()?, qp) { Found::Bth } else { Found::Excluded })
    }
}

#[inline(always)]
fn plain_ipv4(packet: impl Frame) -> Option<Ipv4> {
    Ipv4::read(packet, 0).filter(|ip| {
        ip.version == 4 && u32::from(ip.header_words) == Ipv4::SIZE / 4 && ip.fragment_offset == 0
    })
}

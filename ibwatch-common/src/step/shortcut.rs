//! The fast path for the commonest frames: Ethernet with at most one tag, IP without
//! options, and UDP or TCP. Their headers lie at fixed offsets, and a frame that is not RDMA leaves
//! no trace here.
//!
//! It decides only what [`locate`](super::locate) would, and leaves all else to that.

use super::{
    context::{Arrival, Step},
    env::Env,
    identify::Origin,
    locate::Found,
};
use crate::{
    layout::Protocol,
    wire::{
        Frame, Header, Link,
        network::{Ethernet, Ipv4, Ipv6, ROCE_V2_PORT, Tcp, Udp, Vlan, ether_type, ip_protocol},
        transport::Bth,
        tunnel::{GENEVE_PORT, VXLAN_PORTS},
    },
};

/// A TCP header; or a UDP header and a BTH, which are as long.
const BEYOND_IP: u32 = Tcp::SIZE;

/// An IP packet, and a window on its first `size + BEYOND_IP` bytes.
struct Plain<W> {
    window: W,
    at: u32,
    size: u32,
    protocol: u8,
    payload: u32,
}

impl<F: Frame, E: Env> Step<'_, F, E> {
    /// None if the frame has to take the long way.
    #[inline(always)]
    pub(super) fn shortcut(&mut self, arrival: Arrival) -> Option<Found> {
        let link = self.frame.window::<{ (Ethernet::SIZE + Vlan::SIZE) as usize }>(0)?;
        let (mut network, mut at) = (Ethernet::read(link, 0)?.ether_type, Ethernet::SIZE);
        if network == ether_type::VLAN {
            (network, at) = (Vlan::read(link, at)?.ether_type, at + Vlan::SIZE);
        }
        match (arrival.link, network) {
            (Link::ETHERNET, ether_type::IPV4) => {
                let (window, size) =
                    (self.frame.window::<{ (Ipv4::SIZE + BEYOND_IP) as usize }>(at)?, Ipv4::SIZE);
                let ip = Ipv4::read(window, 0)?;
                if ip.version != 4 || u32::from(ip.header_words) != size / 4 || ip.fragment_offset != 0 {
                    return None;
                }
                let payload = u32::from(ip.length).checked_sub(size)?;
                let origin = || Ipv4::read(window, 0).map(Origin::from);
                self.plain(arrival, &Plain { window, at, size, protocol: ip.protocol, payload }, origin)
            }
            (Link::ETHERNET, ether_type::IPV6) => {
                let (window, size) =
                    (self.frame.window::<{ (Ipv6::SIZE + BEYOND_IP) as usize }>(at)?, Ipv6::SIZE);
                let ip = Ipv6::read(window, 0).filter(|ip| ip.version == 6)?;
                let (protocol, payload) = (ip.next_header, ip.payload_length.into());
                let origin = || Ipv6::read(window, 0).map(Origin::from);
                self.plain(arrival, &Plain { window, at, size, protocol, payload }, origin)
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
        let qp = Bth::read(ip.window, ip.size + Udp::SIZE)?.destination_qp;
        let origin = origin()?;
        self.arrive(arrival);
        self.found(Protocol::RoceV2, ip.at + ip.size + Udp::SIZE, length - Udp::SIZE);
        self.scratch.offsets.source_port = udp.source_port;
        Some(if self.name(origin, qp) { Found::Bth } else { Found::Excluded })
    }
}

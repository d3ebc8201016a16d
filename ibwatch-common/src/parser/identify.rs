//! Names the flow that a frame belongs to.

use super::{context::Parser, env::Env};
use crate::{
    layout::{FlowKey, Transport},
    wire::{
        Address, Frame, Header, Link,
        network::{Ethernet, Ipv4, Ipv6, Lrh, ether_type},
        transport::Bth,
    },
};

/// What a network header says of its packet.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub source: Address,
    pub destination: Address,
    pub traffic_class: u8,
    hop_limit: u8,
    pub ip_id: u16,
}

impl From<Ipv4> for Origin {
    #[inline(always)]
    fn from(Ipv4 { source, destination, traffic_class, hop_limit, id, .. }: Ipv4) -> Self {
        let (source, destination) = (Address::from_ipv4(source), Address::from_ipv4(destination));
        Self { source, destination, traffic_class, hop_limit, ip_id: id }
    }
}

impl From<Ipv6> for Origin {
    #[inline(always)]
    fn from(Ipv6 { source, destination, traffic_class, hop_limit, .. }: Ipv6) -> Self {
        Self { source, destination, traffic_class, hop_limit, ip_id: 0 }
    }
}

impl From<Lrh> for Origin {
    #[inline(always)]
    fn from(lrh: Lrh) -> Self {
        let (source, destination) =
            (Address::from_lid(lrh.source_lid), Address::from_lid(lrh.destination_lid));
        Self { source, destination, ..Self::default() }
    }
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Names the flow of the frame that was located. Returns false if the peer filter excludes it.
    ///
    /// This reads the headers a second time, so that frames which are not RDMA never pay for it.
    #[inline(always)]
    pub(super) fn identify(&mut self) -> bool {
        let (frame, offsets) = (self.frame, &self.scratch.offsets);
        let id = match offsets.transport() {
            Some(Transport::Tcp) => frame.bytes(offsets.transport_at).map_or(0, u32::from_be_bytes),
            Some(Transport::Bth) => {
                frame.bytes(offsets.transport_at).map_or(0, |bth| Bth::unpack(&bth).destination_qp)
            }
            None => return false,
        };
        let origin = match offsets.network {
            Link(ether_type::IPV4) => frame.bytes(offsets.network_at).map(|ip| Ipv4::unpack(&ip).into()),
            Link::INFINIBAND => frame.bytes(offsets.network_at).map(|lrh| Lrh::unpack(&lrh).into()),
            _ => frame.bytes(offsets.network_at).map(|ip| Ipv6::unpack(&ip).into()),
        };
        origin.is_some_and(|origin| self.name(origin, id))
    }

    /// Fills in the record's head for flow `id`. Returns false if the peer filter excludes the frame.
    #[inline(always)]
    pub(super) fn name(&mut self, origin: Origin, id: u32) -> bool {
        let (offsets, head) = (&mut self.scratch.offsets, &mut self.scratch.record.head);
        let Origin { source, destination, .. } = origin;
        head.key = FlowKey { source, destination, id, protocol: offsets.protocol.into() };
        (head.traffic_class, head.hop_limit, offsets.ip_id) =
            (origin.traffic_class, origin.hop_limit, origin.ip_id);
        (head.time, head.switch_time, head.switch_clock) = (0, offsets.switch_time, offsets.switch_clock);
        // A capture that dropped the Ethernet header does not make the frame any smaller.
        let uncaptured = match offsets.link {
            Link::ETHERNET => 0,
            Link::INFINIBAND => Lrh::TRAILER,
            _ => Ethernet::SIZE,
        };
        offsets.wire_length = offsets.transport_at - offsets.link_at + offsets.transport_length + uncaptured;

        let settings = self.env.settings();
        self.scratch.fingerprint = head.key.fingerprint(settings.seed);
        settings.admits(head.key.source, head.key.destination)
    }
}

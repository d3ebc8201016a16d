//! What a capture holds, for as long as none of it is RDMA.

use ibwatch_common::{
    step::Arrival,
    wire::{
        Header,
        network::{Ipv4, Ipv6, Udp, ether_type, ip_protocol},
    },
};

use crate::{
    model::{
        Limit, Table,
        other_traffic::{Commonest, OtherTraffic},
    },
    source::replay::Replay,
};

/// So many frames are looked at, and so many kinds counted.
const FRAME_LIMIT: u64 = 100_000;
const KIND_LIMIT: usize = 4096;

pub struct Census {
    kinds: Table<OtherTraffic, u64>,
    frames: u64,
    has_found_rdma: bool,
}

impl Census {
    pub fn new() -> Self {
        Self { kinds: Table::new(Limit::Flows, KIND_LIMIT), frames: 0, has_found_rdma: false }
    }

    /// Takes a frame that `replay` has been given.
    #[inline]
    pub fn add(&mut self, bytes: &[u8], arrival: Arrival, is_rdma: bool, replay: &mut Replay) {
        self.has_found_rdma |= is_rdma;
        if !self.has_found_rdma && self.frames < FRAME_LIMIT {
            self.frames += 1;
            if let Some(count) =
                kind(bytes, arrival, replay).and_then(|kind| self.kinds.entry(&kind, 0, || 0))
            {
                *count += 1;
            }
        }
    }

    pub fn commonest(&self) -> Option<Commonest> {
        let kinds = self.kinds.newest_first().take_while(|_| !self.has_found_rdma);
        let (frames, kind) = kinds.map(|index| (self.kinds[index], *self.kinds.key(index))).max()?;
        Some(Commonest { kind, frames, among: self.frames })
    }
}

/// Of the innermost frame that the step has reached.
fn kind(bytes: &[u8], arrival: Arrival, replay: &mut Replay) -> Option<OtherTraffic> {
    replay.find(bytes, arrival);
    let (network, at) = replay.latest().network()?;
    let (protocol, size) = match network.0 {
        ether_type::IPV4 => Ipv4::read(bytes, at).map(|ip| (ip.protocol, 4 * u32::from(ip.header_words)))?,
        ether_type::IPV6 => (Ipv6::read(bytes, at)?.next_header, Ipv6::SIZE),
        other => return Some(OtherTraffic::EtherType(other)),
    };
    Some(match Udp::read(bytes, at + size).filter(|_| protocol == ip_protocol::UDP) {
        Some(udp) => OtherTraffic::UdpPort(udp.destination_port),
        None => OtherTraffic::IpProtocol(protocol),
    })
}

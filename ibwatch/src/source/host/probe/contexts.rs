//! mlx5's QP contexts, joined to the listing whose queries brought them.
//!
//! A context names no device. It belongs to the listed QP that has its number, its peer's number and
//! both its PSNs, since the listing has those from the same answer. A wrong layout thus yields nothing.

use ibwatch_common::{
    host::ContextRecord,
    wire::{Psn, cm},
};

use super::queue_pairs::ack_timeout;
use crate::{
    model::{
        Table, TurnedAway,
        host::{QpReading, QpState, QpType},
    },
    source::{
        host::sockaddr::{gid, lid},
        sysfs::Device,
    },
};

/// The oldest gives way: others query QPs too, and their answers are never asked for.
const CONTEXT_LIMIT: usize = 65_536;

/// `mlx5_ifc_qpc_bits`, which is big-endian, by the byte.
mod at {
    pub const MTU: usize = 8;
    pub const REMOTE_QP: usize = 21;
    pub const HAS_GRH: usize = 29;
    pub const REMOTE_LID: usize = 30;
    pub const ACK_TIMEOUT: usize = 32;
    pub const GID_INDEX: usize = 33;
    pub const TRAFFIC_CLASS: usize = 36;
    pub const REMOTE_GID: usize = 40;
    pub const UDP_SOURCE_PORT: usize = 58;
    pub const RETRY_COUNT: usize = 113;
    pub const NEXT_SEND_PSN: usize = 121;
    pub const LAST_ACKED_PSN: usize = 137;
    pub const NEXT_RECEIVE_PSN: usize = 149;
}

struct Context([u8; 152]);

impl Context {
    fn u16(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.0[at], self.0[at + 1]])
    }

    fn u24(&self, at: usize) -> u32 {
        u32::from(self.u16(at)) << 8 | u32::from(self.0[at + 2])
    }
}

pub struct Contexts {
    /// By those four numbers.
    waiting: Table<[u32; 4], Context>,
}

impl Contexts {
    pub fn new() -> Self {
        Self { waiting: Table::new(TurnedAway::default(), CONTEXT_LIMIT) }
    }

    pub fn add(&mut self, record: &ContextRecord) {
        let context = Context(record.context);
        let [remote, send, receive] =
            [at::REMOTE_QP, at::NEXT_SEND_PSN, at::NEXT_RECEIVE_PSN].map(|at| context.u24(at));
        self.waiting.insert([record.qp, remote, send, receive], context, 0);
    }

    /// Adds what its context says to a listed QP of `device`.
    pub fn complete(&mut self, listed: &mut QpReading, device: &Device) {
        let (qp, [Some(send), Some(receive)]) = (&mut listed.facts, listed.psns) else { return };
        let key = [qp.qp, qp.peer.qp.unwrap_or(0), send.get(), receive.get()];
        let is_connected = !matches!(qp.state, None | Some(QpState::Reset | QpState::Init));
        let Some(context) = self.waiting.remove(&key).filter(|_| is_connected) else { return };

        let is_ethernet = device.port(qp.port).is_some_and(|port| port.is_ethernet);
        if is_ethernet || context.0[at::HAS_GRH] & 0x80 != 0 {
            qp.peer.address = context.0[at::REMOTE_GID..].first_chunk().copied().and_then(gid);
            qp.gid_index = Some(context.0[at::GID_INDEX]);
            qp.gid = device.gid(qp.port, context.0[at::GID_INDEX]);
            qp.traffic_class = Some((context.u16(at::TRAFFIC_CLASS) >> 4) as u8);
        } else {
            qp.peer.address = lid(context.u16(at::REMOTE_LID));
        }
        qp.path_mtu = cm::path_mtu(context.0[at::MTU] >> 5);
        qp.udp_source_port = Some(context.u16(at::UDP_SOURCE_PORT)).filter(|&port| is_ethernet && port != 0);
        if qp.kind == QpType::Rc && qp.state != Some(QpState::Rtr) {
            qp.ack_timeout_ns = ack_timeout(context.0[at::ACK_TIMEOUT] >> 3);
            qp.retry_count = Some(context.0[at::RETRY_COUNT] & 7);
            listed.acknowledged = Some(Psn::new(context.u24(at::LAST_ACKED_PSN)));
        }
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::wire::Address;

    use super::*;
    use crate::model::host::{Peer, QueuePair};

    /// Fields by the bit at which `mlx5_ifc.h` starts them and by their width. The path starts at 0xc0.
    fn record(fields: &[(usize, usize, u128)]) -> ContextRecord {
        let mut context = [0; 152];
        for &(start, width, value) in fields {
            for bit in 0..width {
                context[(start + bit) / 8] |=
                    ((value >> (width - 1 - bit) & 1) as u8) << (7 - (start + bit) % 8);
            }
        }
        ContextRecord { qp: 300, context }
    }

    #[test]
    fn a_context_completes_only_the_qp_whose_numbers_it_has() {
        let (peer, path) = (0xffff_c000_0202, 0xc0);
        let numbers = [(0xa8, 24, 411), (0x3c8, 24, 9000), (0x4a8, 24, 77), (0x448, 24, 8900)];
        let terms =
            [(0x40, 3, 5), (0x38d, 3, 7), (path + 0x28, 1, 1), (path + 0x40, 5, 20), (path + 0x48, 8, 3)];
        let route = [(path + 0x64, 8, 106), (path + 0x80, 128, peer)];
        let mut contexts = Contexts::new();
        contexts.add(&record(&[&numbers[..], &terms, &route].concat()));
        let device = Device {
            name: "mlx5_0".into(),
            driver: None,
            is_iwarp: false,
            is_virtual: false,
            ports: Vec::new(),
        };
        let mut complete = |send| {
            let (state, peer) = (Some(QpState::Rts), Peer { address: None, qp: Some(411) });
            let facts = QueuePair { qp: 300, kind: QpType::Rc, state, peer, ..QueuePair::default() };
            let mut listed =
                QpReading { facts, psns: [send, 77].map(Psn::new).map(Some), acknowledged: None };
            contexts.complete(&mut listed, &device);
            listed
        };

        assert_eq!(complete(9001).facts.peer.address, None);
        let QpReading { facts: qp, acknowledged, .. } = complete(9000);
        assert_eq!((qp.peer.address, acknowledged), (Some(Address::from_bits(peer)), Some(Psn::new(8900))));
        assert_eq!((qp.path_mtu, qp.gid_index, qp.traffic_class), (Some(4096), Some(3), Some(106)));
        assert_eq!((qp.ack_timeout_ns, qp.retry_count), (Some(4096 << 20), Some(7)));
    }
}

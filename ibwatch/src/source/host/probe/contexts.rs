//! mlx5's QP contexts, joined to the listing whose queries brought them.
//!
//! A context names no device. It belongs to the listed QP that has its number, its peer's number and
//! both its PSNs, since the listing has those from the same answer. A wrong layout thus yields nothing.

use ibwatch_common::{
    host::ContextRecord,
    layout::Purpose,
    wire::{Psn, cm},
};

use super::queue_pairs::ack_timeout;
use crate::{
    model::{
        Table, TurnedAway,
        host::{Indices, PostedRequest, Progress, QpReading, QpState, QpType},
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
    pub const SENT: usize = 142;
    pub const NEXT_RECEIVE_PSN: usize = 149;
    pub const RECEIVE_QUEUE: usize = 172;
    /// Of these counts, and of `SENT`, the low 16 bits.
    pub const EXECUTED: usize = 178;
    pub const SENDS_POSTED: usize = 182;
    pub const RECEIVES_TAKEN: usize = 186;
    pub const RECEIVES_POSTED: usize = 190;
}

struct Context([u8; 192]);

impl Context {
    fn u16(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.0[at], self.0[at + 1]])
    }

    fn u24(&self, at: usize) -> u32 {
        u32::from(self.u16(at)) << 8 | u32::from(self.0[at + 2])
    }

    /// The context does not say what a QP posts. One that has no receive queue is taken for NCCL's sender. One that sends a
    /// request for each message that it receives, and has no receives beyond those, is taken for its receiver.
    fn indices(&self) -> Indices {
        const OWN: u8 = 0;
        const NONE: u8 = 3;
        let (posted, mask) = (self.u16(at::SENDS_POSTED), u16::MAX.into());
        let progress =
            |completed: u16| Progress { posted: posted.into(), completed: Some(completed.into()), mask };
        let is_near = |count: &u16| u32::from(posted.wrapping_sub(*count)) <= Indices::OPEN_LIMIT;
        let unacknowledged =
            Psn::new(self.u24(at::NEXT_SEND_PSN)).since(Psn::new(self.u24(at::LAST_ACKED_PSN))) > 1;
        let send = progress(posted.wrapping_sub(unacknowledged.into()));
        // With adaptive routing a message is two requests, so there the receives have to tell.
        let received = [at::EXECUTED, at::RECEIVES_TAKEN].map(|at| self.u16(at)).into_iter().find(is_near);
        let has_spare_receives = self.u16(at::RECEIVES_POSTED).wrapping_sub(posted).cast_signed() > 1;
        let is_receiver =
            is_near(&self.u16(at::SENT)) && self.u24(at::EXECUTED - 1) != 0 && !has_spare_receives;
        let (receive, purpose) = match (self.0[at::RECEIVE_QUEUE] & 7, received) {
            (NONE, _) => (Progress::default(), Purpose::Delivery),
            (OWN, Some(received)) if is_receiver => (progress(received), Purpose::ClearToSend),
            _ => return Indices::default(),
        };
        Indices { send, receive, request: Some(PostedRequest { purpose, bytes: 0 }) }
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
            listed.indices = Some(context.indices());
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
        let mut context = [0; 192];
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
                QpReading { facts, psns: [send, 77].map(Psn::new).map(Some), ..QpReading::default() };
            contexts.complete(&mut listed, &device);
            listed
        };

        assert_eq!(complete(9001).facts.peer.address, None);
        let QpReading { facts: qp, acknowledged, .. } = complete(9000);
        assert_eq!((qp.peer.address, acknowledged), (Some(Address::from_bits(peer)), Some(Psn::new(8900))));
        assert_eq!((qp.path_mtu, qp.gid_index, qp.traffic_class), (Some(4096), Some(3), Some(106)));
        assert_eq!((qp.ack_timeout_ns, qp.retry_count), (Some(4096 << 20), Some(7)));
    }

    #[test]
    fn only_a_qp_that_clears_each_of_its_receives_waits() {
        // By the bit: `ssn`, `rq_type`, `rmsn`, `sw_sq_wqebb_counter`, `hw_rq_counter` and `sw_rq_counter`.
        let places = [(0x468, 24), (0x565, 3), (0x588, 24), (0x5b0, 16), (0x5c0, 32), (0x5e0, 32)];
        for (case, values, open) in [
            ("three open, across the wrap", [0x2_0001, 0, 0x1_fffe, 1, 0x1_fffe, 0x2_0001], Some(3)),
            ("between steps", [900, 0, 900, 900, 900, 900], Some(0)),
            ("a stale count of receives", [903, 0, 900, 903, 900, 880], Some(3)),
            ("adaptive routing", [903, 0, 1800, 903, 900, 903], Some(3)),
            ("a client with receives posted in advance", [903, 0, 900, 903, 900, 1156], None),
            ("a shared receive queue", [903, 1, 900, 903, 0, 0], None),
            ("a writer that never receives", [5, 0, 0, 5, 0, 0], None),
            ("a sender", [900, 3, 903, 900, 0, 0], None),
        ] {
            let fields: Vec<_> =
                places.into_iter().zip(values).map(|((start, width), value)| (start, width, value)).collect();
            assert_eq!(Context(record(&fields).context).indices().open(), open, "{case}");
        }
    }
}

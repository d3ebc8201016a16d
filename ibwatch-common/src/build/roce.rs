//! The two ends of a reliable connection, and the frames that they exchange.

use alloc::{vec, vec::Vec};

use super::{Append, Packet, Path};
use crate::wire::{
    Opcode, Psn,
    transport::{Aeth, AtomicAckEth, AtomicEth, Reth},
};

/// An ACK that gives no credit information.
const ACK: u8 = 0x1f;

/// The frames of one operation.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub request: Vec<Vec<u8>>,
    pub response: Vec<Vec<u8>>,
}

/// An RC connection on which one end makes all requests. To resend, set `psn` back.
#[derive(Clone, Debug)]
pub struct Connection {
    pub forward: Path,
    pub backward: Path,
    pub requester_qp: u32,
    pub responder_qp: u32,
    /// Of the next request.
    pub psn: Psn,
    pub mtu: u32,
    pub rkey: u32,
    msn: u32,
}

impl Connection {
    /// Its source port differs from that of other pairs of QPs, and is the same both ways.
    pub fn new(mut forward: Path, requester_qp: u32, responder_qp: u32) -> Self {
        forward.source_port = 0xc000 | (requester_qp.wrapping_mul(251) ^ responder_qp) as u16;
        let backward = forward.reversed();
        Self {
            forward,
            backward,
            requester_qp,
            responder_qp,
            psn: Psn::new(0),
            mtu: 1024,
            rkey: 0x1234,
            msn: 0,
        }
    }

    pub fn send(&mut self, length: u32) -> Exchange {
        self.message(
            [Opcode::SEND_FIRST, Opcode::SEND_MIDDLE, Opcode::SEND_LAST, Opcode::SEND_ONLY],
            0,
            length,
        )
    }

    /// A send of these bytes, in one frame.
    pub fn send_bytes(&mut self, payload: &[u8]) -> Exchange {
        let psn = self.psn;
        let packet = Packet::new(Opcode::SEND_ONLY, self.responder_qp, psn).asking_for_ack(true);
        self.psn = psn.plus(1);
        self.next_ack();
        let request = vec![self.forward.roce(&packet.and_bytes(payload))];
        Exchange { request, response: vec![self.acknowledge(psn, ACK)] }
    }

    /// The same connection, for the requests of its other end.
    pub fn reversed(&self) -> Self {
        let (forward, backward) = (self.backward.clone(), self.forward.clone());
        let (requester_qp, responder_qp) = (self.responder_qp, self.requester_qp);
        Self { forward, backward, requester_qp, responder_qp, msn: 0, ..*self }
    }

    pub fn write(&mut self, remote_address: u64, length: u32) -> Exchange {
        let opcodes = [Opcode::WRITE_FIRST, Opcode::WRITE_MIDDLE, Opcode::WRITE_LAST, Opcode::WRITE_ONLY];
        self.message(opcodes, remote_address, length)
    }

    pub fn read(&mut self, remote_address: u64, length: u32) -> Exchange {
        let reth = Reth { remote_address, rkey: self.rkey, length };
        let request =
            Packet::new(Opcode::READ_REQUEST, self.responder_qp, self.psn).asking_for_ack(true).and(&reth);
        let aeth = self.next_ack();
        let opcodes = [Opcode::READ_FIRST, Opcode::READ_MIDDLE, Opcode::READ_LAST, Opcode::READ_ONLY];
        let response = self.segments(opcodes, length).into_iter().map(|(opcode, psn, payload)| {
            let packet = Packet::new(opcode, self.requester_qp, psn);
            let packet = if opcode == Opcode::READ_MIDDLE { packet } else { packet.and(&aeth) };
            self.backward.roce(&packet.and_zeros(payload))
        });
        Exchange { response: response.collect(), request: vec![self.forward.roce(&request)] }
    }

    pub fn fetch_add(&mut self, remote_address: u64, operand: u64, original: u64) -> Exchange {
        self.atomic(
            Opcode::FETCH_ADD,
            &AtomicEth { remote_address, rkey: self.rkey, operand, compare: 0 },
            original,
        )
    }

    pub fn cmp_swap(&mut self, remote_address: u64, compare: u64, operand: u64, original: u64) -> Exchange {
        self.atomic(
            Opcode::CMP_SWAP,
            &AtomicEth { remote_address, rkey: self.rkey, operand, compare },
            original,
        )
    }

    /// An ACK or NAK, by its syndrome.
    pub fn acknowledge(&mut self, psn: Psn, syndrome: u8) -> Vec<u8> {
        let packet = Packet::new(Opcode::ACKNOWLEDGE, self.requester_qp, psn);
        self.backward.roce(&packet.and(&Aeth { syndrome, msn: self.msn }))
    }

    /// A congestion notification to the requester.
    pub fn cnp(&mut self) -> Vec<u8> {
        let mut packet = Packet::new(Opcode::CNP, self.requester_qp, Psn::new(0)).and_zeros(16);
        packet.bth.becn = true;
        self.backward.roce(&packet)
    }

    fn message(&mut self, opcodes: [u8; 4], remote_address: u64, length: u32) -> Exchange {
        let reth = Reth { remote_address, rkey: self.rkey, length };
        let request = self.segments(opcodes, length).into_iter().map(|(opcode, psn, payload)| {
            let shape = Opcode(opcode).shape();
            let packet = Packet::new(opcode, self.responder_qp, psn).asking_for_ack(shape.last);
            let packet = if shape.reth == 0 { packet } else { packet.and(&reth) };
            self.forward.roce(&packet.and_zeros(payload))
        });
        let request = request.collect();
        self.next_ack();
        Exchange { request, response: vec![self.acknowledge(self.psn.plus(-1), ACK)] }
    }

    fn atomic(&mut self, opcode: u8, atomic: &AtomicEth, original: u64) -> Exchange {
        let (psn, aeth) = (self.psn, self.next_ack());
        self.psn = psn.plus(1);
        let request = Packet::new(opcode, self.responder_qp, psn).asking_for_ack(true).and(atomic);
        let response = Packet::new(Opcode::ATOMIC_ACKNOWLEDGE, self.requester_qp, psn);
        let response = response.and(&aeth).and(&AtomicAckEth { original });
        Exchange { request: vec![self.forward.roce(&request)], response: vec![self.backward.roce(&response)] }
    }

    fn next_ack(&mut self) -> Aeth {
        self.msn += 1;
        Aeth { syndrome: ACK, msn: self.msn }
    }

    /// Consumes the PSNs of a message, and gives the opcode, PSN and payload size of each frame.
    fn segments(&mut self, [first, middle, last, only]: [u8; 4], length: u32) -> Vec<(u8, Psn, u32)> {
        let (start, count) = (self.psn, length.div_ceil(self.mtu).max(1));
        self.psn = start.plus(count as i32);
        let segment = |index: u32| {
            let opcode = match (index == 0, index == count - 1) {
                (true, true) => only,
                (true, false) => first,
                (false, false) => middle,
                (false, true) => last,
            };
            (opcode, start.plus(index as i32), (length - index * self.mtu).min(self.mtu))
        };
        (0..count).map(segment).collect()
    }
}

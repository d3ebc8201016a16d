//! Transport packets.

use alloc::vec::Vec;

use super::Append;
use crate::wire::{Header, Psn, transport::Bth};

/// A packet from its BTH through its payload.
#[derive(Clone, Debug)]
pub struct Packet {
    pub bth: Bth,
    rest: Vec<u8>,
    /// Payload after `rest`. It is only counted, since a snap length may cut it off.
    zeros: usize,
}

impl Packet {
    pub fn new(opcode: u8, destination_qp: u32, psn: Psn) -> Self {
        let bth = Bth { opcode, partition_key: 0xffff, destination_qp, psn: psn.get(), ..Bth::default() };
        Self { bth, rest: Vec::new(), zeros: 0 }
    }

    pub fn asking_for_ack(mut self, ack_request: bool) -> Self {
        self.bth.ack_request = ack_request;
        self
    }

    /// Appends `length` bytes of payload.
    pub fn and_zeros(mut self, length: u32) -> Self {
        self.zeros += length as usize;
        self
    }

    /// With its pad, without its ICRC.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.append_to(Vec::new());
        bytes.resize(self.length(), 0);
        bytes
    }

    /// Of [`Self::bytes`].
    pub(super) fn length(&self) -> usize {
        Bth::SIZE as usize + (self.rest.len() + self.zeros).next_multiple_of(4)
    }

    /// Leaves off the zeros at the end, and the pad.
    pub(super) fn append_to(&self, frame: Vec<u8>) -> Vec<u8> {
        let pad = (self.rest.len() + self.zeros).wrapping_neg() % 4;
        frame.and(&Bth { pad: pad as u8, ..self.bth }).and_bytes(&self.rest)
    }
}

impl Append for Packet {
    fn and(self, header: &impl Header) -> Self {
        self.and_bytes(header.pack().as_ref())
    }

    fn and_bytes(mut self, bytes: &[u8]) -> Self {
        self.rest.resize(self.rest.len() + self.zeros, 0);
        Self { rest: self.rest.and_bytes(bytes), zeros: 0, ..self }
    }
}

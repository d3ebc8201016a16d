//! Transport packets.

use alloc::vec::Vec;

use super::Append;
use crate::wire::{Header, Psn, transport::Bth};

/// A packet from its BTH through its payload.
#[derive(Clone, Debug)]
pub struct Packet {
    pub bth: Bth,
    rest: Vec<u8>,
}

impl Packet {
    pub fn new(opcode: u8, destination_qp: u32, psn: Psn) -> Self {
        let bth = Bth { opcode, partition_key: 0xffff, destination_qp, psn: psn.get(), ..Bth::default() };
        Self { bth, rest: Vec::new() }
    }

    pub fn asking_for_ack(mut self, ack_request: bool) -> Self {
        self.bth.ack_request = ack_request;
        self
    }

    /// Appends `length` bytes of payload.
    pub fn and_zeros(mut self, length: u32) -> Self {
        self.rest.resize(self.rest.len() + length as usize, 0);
        self
    }

    /// With its pad, without its ICRC.
    pub fn bytes(&self) -> Vec<u8> {
        let pad = self.rest.len().wrapping_neg() % 4;
        Vec::new().and(&Bth { pad: pad as u8, ..self.bth }).and_bytes(&self.rest).and_bytes(&[0; 3][..pad])
    }
}

impl Append for Packet {
    fn and(self, header: &impl Header) -> Self {
        Self { rest: self.rest.and(header), ..self }
    }

    fn and_bytes(self, bytes: &[u8]) -> Self {
        Self { rest: self.rest.and_bytes(bytes), ..self }
    }
}

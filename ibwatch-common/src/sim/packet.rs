//! Packets as the simulated NICs exchange them. Only those that are captured become bytes.

use crate::wire::{Opcode, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub opcode: u8,
    pub psn: u64,
    /// How many PSNs it takes: more than one only for a read.
    pub psns: u32,
    pub asks_for_ack: bool,
    pub resent: bool,
    /// How far behind `psn` the oldest unacknowledged PSN was. Nothing before that is sent again.
    pub outstanding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub opcode: u8,
    pub psn: u64,
    /// Whether it is a sequence NAK.
    pub nak: bool,
    pub msn: u32,
}

impl Response {
    /// Whether it carries the result of a read or an atomic.
    pub fn has_data(&self) -> bool {
        self.opcode != Opcode::ACKNOWLEDGE
    }

    /// The responder has executed every request before this PSN.
    pub fn executed(&self) -> u64 {
        self.psn + u64::from(!self.nak)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cm {
    Req,
    Rep,
    Rtu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Request(Request),
    Response(Response),
    Cm { message: Cm, psn: u32 },
}

impl Body {
    pub fn is_from_requester(&self) -> bool {
        !matches!(self, Self::Response(_) | Self::Cm { message: Cm::Rep, .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub connection: usize,
    pub body: Body,
    pub source_port: u16,
    pub ip_id: u16,
    /// Of the frame.
    pub length: u16,
}

/// The opcode of a packet that carries part of a send, a write or a read response.
pub fn data_opcode(operation: Operation, first: bool, last: bool) -> u8 {
    let opcodes = match operation {
        Operation::Send => [Opcode::SEND_MIDDLE, Opcode::SEND_FIRST, Opcode::SEND_LAST, Opcode::SEND_ONLY],
        Operation::Write => {
            [Opcode::WRITE_MIDDLE, Opcode::WRITE_FIRST, Opcode::WRITE_LAST, Opcode::WRITE_ONLY]
        }
        _ => [Opcode::READ_MIDDLE, Opcode::READ_FIRST, Opcode::READ_LAST, Opcode::READ_ONLY],
    };
    opcodes[usize::from(first) + 2 * usize::from(last)]
}

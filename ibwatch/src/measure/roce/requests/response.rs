//! A response: an ACK, a NAK, an end of a read's data, or an atomic's result.

use ibwatch_common::{
    layout::TransportRecord,
    wire::{Opcode, Psn, transport::Nak},
};

use crate::model::Moment;

/// What a request and the first response that names it have in common: a PSN, and that response's opcode.
pub type ResponseKey = (u32, u8);

#[derive(Clone, Copy, Debug)]
pub struct Response {
    pub at: Moment,
    pub psn: Psn,
    /// How far the flow's previous response reached.
    pub previous: Option<Psn>,
    pub code: u8,
    pub nak: Option<Nak>,
    pub syndrome: u8,
    pub payload: u16,
    pub original: u64,
    pub is_cut: bool,
    pub is_sampled: bool,
}

impl Response {
    #[inline]
    pub fn new(record: &TransportRecord, at: Moment) -> Self {
        Self {
            at,
            psn: record.psn,
            previous: (!record.has(TransportRecord::FIRST_RESPONSE)).then_some(record.previous),
            code: Opcode(record.opcode).code(),
            nak: Nak::from_syndrome(record.syndrome),
            syndrome: record.syndrome,
            payload: record.payload,
            original: record.atomic_data,
            is_cut: record.has(TransportRecord::CUT),
            is_sampled: record.has(TransportRecord::SAMPLED),
        }
    }

    /// The highest PSN that it shows to have been executed.
    pub fn reach(&self) -> Psn {
        self.psn.plus(if self.nak.is_some() || self.code == Opcode::READ_FIRST { -1 } else { 0 })
    }

    pub fn key(&self) -> Option<ResponseKey> {
        match self.code {
            Opcode::READ_LAST => None,
            Opcode::READ_FIRST => Some((self.psn.get(), Opcode::READ_ONLY)),
            code => self.nak.is_none().then_some((self.psn.get(), code)),
        }
    }

    /// False if an earlier response covered `psn`, even one that was sampled out or lost in a full
    /// ring: timing against this one would make the operation seem slower than it was.
    pub fn is_first_to_cover(&self, psn: Psn) -> bool {
        self.previous.is_none_or(|previous| psn.since(previous) > 0 || self.reach().since(previous) < 0)
    }
}

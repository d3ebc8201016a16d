//! A request, as its first and last frames show it.

use ibwatch_common::{
    layout::TransportRecord,
    wire::{
        Opcode, Operation, Psn,
        transport::{LARGEST_MTU, SMALLEST_MTU},
    },
};

use super::response::{Response, ResponseKey};
use crate::model::{Hex, Moment, RefusedRequest};

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one request")]
pub struct Request {
    pub operation: Operation,
    pub first_psn: Psn,
    /// Of its last request frame; a read consumes further ones.
    pub last_psn: Psn,
    /// When its last frame was first seen; until then, its first.
    pub sent: Moment,
    /// When that frame was last seen, on the steady clock.
    pub last_try: u64,
    pub has_first: bool,
    pub has_last: bool,
    pub is_timed: bool,
    pub has_immediate: bool,
    pub is_sampled: bool,
    pub resent: bool,
    /// The capture lacks the fields below.
    pub is_cut: bool,
    /// The largest of its frames.
    pub payload: u16,
    pub length: u32,
    pub rkey: u32,
    pub remote_address: u64,
    pub operand: u64,
    pub compare: u64,
}

impl Request {
    #[inline]
    pub fn new(record: &TransportRecord, sent: Moment) -> Self {
        let shape = Opcode(record.opcode).shape();
        Self {
            operation: shape.operation,
            first_psn: record.psn,
            last_psn: record.psn,
            sent,
            last_try: sent.steady,
            has_first: shape.first,
            has_last: shape.last,
            is_timed: shape.last
                && (record.has(TransportRecord::ACK_REQUESTED) || !shape.operation.is_acknowledged()),
            has_immediate: shape.immediate != 0,
            is_sampled: record.has(TransportRecord::SAMPLED),
            resent: false,
            is_cut: record.has(TransportRecord::CUT),
            payload: record.payload,
            length: record.dma_length,
            rkey: record.rkey,
            remote_address: record.remote_address,
            operand: record.atomic_data,
            compare: record.compare,
        }
    }

    pub fn is_one_frame(&self) -> bool {
        self.has_first && self.has_last && self.first_psn == self.last_psn
    }

    /// Only a send, or a write with immediate data, takes a receive buffer.
    pub fn needs_no_buffer(&self) -> bool {
        self.operation != Operation::Send && !self.has_immediate
    }

    pub fn response_key(&self) -> Option<ResponseKey> {
        let code = match self.operation {
            Operation::Send | Operation::Write => Opcode::ACKNOWLEDGE,
            Operation::FetchAdd | Operation::CmpSwap => Opcode::ATOMIC_ACKNOWLEDGE,
            Operation::Read | Operation::Flush | Operation::AtomicWrite => Opcode::READ_ONLY,
        };
        self.has_last.then_some((self.last_psn.get(), code))
    }

    pub fn refused(&self) -> RefusedRequest {
        let has_target = self.operation != Operation::Send && self.has_first && !self.is_cut;
        RefusedRequest {
            op: self.operation,
            rkey: has_target.then_some(self.rkey),
            remote_address: has_target.then_some(Hex(self.remote_address)),
            length: match self.operation {
                Operation::Send => self.is_one_frame().then_some(self.payload.into()),
                operation => (has_target && !operation.is_atomic()).then_some(self.length),
            },
        }
    }

    /// The highest PSN that it may consume; none while that is open.
    pub fn extent(&self) -> Option<Psn> {
        match self.operation {
            Operation::Read if self.is_cut => None,
            Operation::Read => {
                Some(self.first_psn.plus((self.length.saturating_sub(1) / SMALLEST_MTU).min(1 << 22) as i32))
            }
            _ => self.has_last.then_some(self.last_psn),
        }
    }

    pub fn contains(&self, psn: Psn) -> bool {
        psn.since(self.first_psn) >= 0 && self.extent().is_none_or(|extent| psn.since(extent) <= 0)
    }

    /// Whether `response` is the one that ends this read, atomic or flush.
    pub fn is_ended_by(&self, response: &Response) -> bool {
        let before = response.psn.since(self.first_psn);
        match (self.operation, response.code) {
            (Operation::FetchAdd | Operation::CmpSwap, Opcode::ATOMIC_ACKNOWLEDGE)
            | (Operation::Flush | Operation::AtomicWrite, Opcode::READ_ONLY) => before == 0,
            (Operation::Read, Opcode::READ_LAST | Opcode::READ_ONLY) if before >= 0 => {
                // Its frames must add up to the length that was asked for, at some MTU.
                let adds_up = |mtu: u32| {
                    u64::from(mtu) * before as u64 + u64::from(response.payload) == u64::from(self.length)
                };
                self.is_cut || (SMALLEST_MTU.ilog2()..=LARGEST_MTU.ilog2()).any(|power| adds_up(1 << power))
            }
            _ => false,
        }
    }

    /// Joins the last frame of this message to its first.
    pub fn join(first: &Self, last: &Self) -> Option<Self> {
        // A write's length tells whether the capture has missed its end and the start of the next.
        let frames = first.length.div_ceil(first.payload.max(1).into()) as i32;
        let is_as_long = first.length == 0 || last.last_psn.since(first.first_psn) < frames;
        (!first.has_last && !last.has_first && first.operation == last.operation && is_as_long).then_some(
            Self {
                last_psn: last.last_psn,
                sent: last.sent,
                last_try: last.last_try,
                has_immediate: last.has_immediate,
                has_last: true,
                is_timed: last.is_timed,
                resent: first.resent || last.resent,
                ..*first
            },
        )
    }
}

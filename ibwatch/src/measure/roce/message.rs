//! What the last frame of a request tells of its message.

use std::num::NonZeroU64;

use ibwatch_common::{
    layout::TransportRecord,
    wire::{Opcode, Operation},
};

use super::state::FlowState;
use crate::{
    measure::flows::{Message, Purpose},
    model::{Moment, time::SECOND},
};

/// NCCL clears up to eight receives with one write, which has this many bytes for each.
const CLEARING_BYTES: u16 = 64;
const CLEARED_TOGETHER: u16 = 8;

/// `state` does not have this frame yet.
#[inline]
pub fn ended_by(record: &TransportRecord, at: Moment, state: &FlowState) -> Message {
    let shape = Opcode(record.opcode).shape();
    let is_write = shape.operation == Operation::Write;
    let has_clearing_size = record.payload.is_multiple_of(CLEARING_BYTES)
        && (1..=CLEARED_TOGETHER).contains(&(record.payload / CLEARING_BYTES));
    let purpose = match (is_write, shape.immediate) {
        (true, 1..) => Purpose::Delivery,
        (true, 0) if shape.first && has_clearing_size => Purpose::ClearToSend,
        _ => Purpose::Other,
    };
    Message {
        at,
        psn: record.psn.get(),
        dscp: record.head.traffic_class >> 2,
        is_sampled: record.has(TransportRecord::SAMPLED),
        is_first: state.requests.latest_psn().is_none(),
        purpose,
        bytes_per_second: if is_write && !shape.first { rate(record, at, state) } else { None },
    }
}

/// None unless the first frame is the latest that was seen, and its length leads to this one.
fn rate(last: &TransportRecord, at: Moment, state: &FlowState) -> Option<NonZeroU64> {
    let first =
        state.requests.newest().filter(|first| first.has_first && !first.has_last && !first.resent)?;
    let frames = first.length.div_ceil(first.payload.max(1).into());
    let bytes = Some(u64::from(first.length.saturating_sub(first.payload.into())))
        .filter(|_| i64::from(last.psn.since(first.first_psn)) + 1 == i64::from(frames))?;
    NonZeroU64::new((bytes * SECOND).checked_div(at.since(first.sent)?)?)
}

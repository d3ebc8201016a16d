//! Turns a flow's requests into whole messages, which is what waits are counted in.

use std::num::NonZeroU64;

use ibwatch_common::{
    layout::{Purpose, TransportRecord, Unrecorded},
    wire::{Opcode, Operation, Psn},
};

use crate::{
    measure::flows::{Emission, Emissions, FlowId, Message},
    model::{Moment, time::SECOND},
};

#[derive(Default)]
pub struct Messages {
    /// The latest first or last frame.
    latest: Option<Edge>,
    sampled: Option<Box<Sampled>>,
}

#[derive(Clone, Copy)]
struct Edge {
    psn: Psn,
    is_last: bool,
    /// Of a write that has begun: the frames and bytes that are to follow, and when it began.
    frames: u32,
    bytes: u32,
    at: u64,
}

/// The latest message that made a record under sampling.
#[derive(Clone, Copy)]
struct Sampled {
    message: Message,
    quantum: Unrecorded,
    /// The messages since then that have been emitted, by [`Purpose`].
    emitted: [u32; Purpose::ALL.len()],
}

impl Messages {
    /// Takes a new request.
    #[inline(always)]
    pub fn add(&mut self, flow: FlowId, record: &TransportRecord, at: Moment, out: &mut Emissions) {
        let (shape, is_sampled) = (Opcode(record.opcode).shape(), record.has(TransportRecord::SAMPLED));
        let bytes = record.dma_length.saturating_sub(record.payload.into());
        let bytes = if shape.operation == Operation::Write { bytes } else { 0 };
        let frames = if bytes == 0 { 0 } else { bytes.div_ceil(record.payload.max(1).into()) };
        let edge = Edge { psn: record.psn, is_last: shape.last, frames, bytes, at: at.steady };
        let before = self.latest.replace(edge);
        let distance = before.map_or(1, |before| record.psn.since(before.psn).max(1) as u32);
        let opening = before.filter(|before| !before.is_last && !shape.first && before.frames == distance);
        // Frames that are missing between the two ends of one write have ended no message.
        if is_sampled || distance > 1 && opening.is_none() {
            let rest = before.map_or(0, |before| before.frames.saturating_sub(1));
            let unseen = if is_sampled { u32::MAX } else { (distance - 1).saturating_sub(rest).max(1) };
            out.push(Emission::MayHaveMissed(flow, unseen));
        }
        let Some(purpose) = Purpose::of(shape, record.payload).filter(|_| shape.last) else { return };
        let rate =
            |first: Edge| (u64::from(first.bytes) * SECOND).checked_div(at.steady.checked_sub(first.at)?);
        let message = Message {
            at,
            psn: record.psn.get(),
            dscp: record.head.traffic_class >> 2,
            count: 1,
            resolution_ns: if is_sampled { record.quantum_ns } else { 0 },
            is_first: before.is_none(),
            purpose,
            bytes_per_second: opening.and_then(rate).and_then(NonZeroU64::new),
        };
        if is_sampled {
            self.note_sampled(flow, message, record.unrecorded, out);
        }
        out.messages.push((flow, message));
    }

    #[inline(never)]
    fn note_sampled(&mut self, flow: FlowId, message: Message, quantum: Unrecorded, out: &mut Emissions) {
        let emitted = self.sampled.as_mut().map_or_else(Default::default, |sampled| {
            sampled.emit(flow, quantum, out);
            // A collection may have been ahead of this record.
            Purpose::ALL.map(|purpose| sampled.emitted[purpose as usize] - quantum.count(purpose))
        });
        let sampled = Sampled { message, quantum, emitted };
        **self.sampled.get_or_insert_with(|| Box::new(sampled)) = sampled;
    }

    /// Takes what a collection has found in the flow's slot.
    pub fn count_unrecorded(&mut self, flow: FlowId, found: Unrecorded, out: &mut Emissions) {
        match &mut self.sampled {
            Some(sampled) if sampled.quantum.has_quantum_of(found) => sampled.emit(flow, found, out),
            _ => out.push(Emission::CountsPending(flow)),
        }
    }
}

impl Sampled {
    /// The unrecorded messages followed the recorded one within its quantum, and take its time.
    fn emit(&mut self, flow: FlowId, unrecorded: Unrecorded, out: &mut Emissions) {
        for (purpose, emitted) in Purpose::ALL.into_iter().zip(&mut self.emitted) {
            if let count @ 1.. = unrecorded.count(purpose).saturating_sub(*emitted) {
                *emitted += count;
                let message =
                    Message { count, purpose, is_first: false, bytes_per_second: None, ..self.message };
                out.messages.push((flow, message));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Clock;

    const WRITE_FIRST: u8 = 6;
    const WRITE_LAST_WITH_IMMEDIATE: u8 = 9;
    const WRITE_ONLY_WITH_IMMEDIATE: u8 = 11;

    fn record(opcode: u8, psn: u32, dma_length: u32) -> TransportRecord {
        let mut record = TransportRecord::default();
        (record.opcode, record.psn, record.dma_length, record.payload) =
            (opcode, Psn::new(psn), dma_length, 1000);
        record
    }

    /// In a quantum, with so many deliveries.
    fn word(quantum: u32, deliveries: u32) -> Unrecorded {
        Unrecorded(quantum << 18 | deliveries << 12)
    }

    #[test]
    fn only_a_gap_outside_a_write_can_hide_a_message() {
        let (mut messages, mut out) = (Messages::default(), Emissions::default());
        let frames = [(WRITE_FIRST, 0), (WRITE_LAST_WITH_IMMEDIATE, 9), (WRITE_FIRST, 10), (WRITE_FIRST, 20)];
        for (time, (opcode, psn)) in (0..).zip(frames) {
            messages.add(0, &record(opcode, psn, 10_000), Clock::default().at(time * SECOND), &mut out);
        }
        let ([(_, whole)], [Emission::MayHaveMissed(_, 1)]) = (&out.messages[..], &out.rare[..]) else {
            panic!("{out:?}")
        };
        assert_eq!(whole.bytes_per_second, NonZeroU64::new(9000));
    }

    #[test]
    fn each_unrecorded_message_counts_once_however_collections_and_records_cross() {
        let (mut messages, mut out) = (Messages::default(), Emissions::default());
        let recorded = |messages: &mut Messages, out: &mut _, time, unrecorded| {
            let mut record = record(WRITE_ONLY_WITH_IMMEDIATE, 0, 1000);
            (record.flags, record.unrecorded) = (TransportRecord::SAMPLED, unrecorded);
            messages.add(0, &record, Clock::default().at(time), out);
        };
        recorded(&mut messages, &mut out, 10, word(1, 0));
        for found in [word(1, 3), word(1, 3), word(2, 2)] {
            messages.count_unrecorded(0, found, &mut out);
        }
        recorded(&mut messages, &mut out, 20, word(2, 5));
        messages.count_unrecorded(0, word(2, 2), &mut out);
        assert_eq!(
            out.messages.iter().map(|(_, message)| (message.at.steady, message.count)).collect::<Vec<_>>(),
            [(10, 1), (10, 3), (10, 2), (20, 1), (20, 2)]
        );
    }
}

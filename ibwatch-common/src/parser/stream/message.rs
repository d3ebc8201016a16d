//! Counts the RDMAP message that an FPDU belongs to, and sends the records that time it.

use super::state::Stream;
use crate::{
    layout::{Counter, FpduRecord, Ring},
    parser::{context::Parser, env::Env, sampling::Sampler, scratch::Located, span::beyond},
    wire::{
        Frame, Header, Operation,
        iwarp::{AtomicRequest, AtomicResponse, Fpdu, ReadRequest, Untagged, opcode},
    },
};

/// Reads are sampled by their ordinals. The two directions disagree on those by as many reads as
/// were outstanding when the watch began, so a block must be longer than a pipeline is deep.
const READS_PER_BLOCK: u32 = 256;

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// A message counts at its last FPDU, since a tagged one does not show which is its first.
    #[inline(always)]
    pub(in crate::parser) fn message(&mut self, counters: &E::Counters, stream: &mut Stream) {
        let walk = &self.scratch.walk;
        self.env.note_fpdu(bytemuck::must_cast_ref(walk.headers()));
        let Some(fpdu) = walk.header::<Fpdu>(0) else { return };
        if fpdu.tagged || matches!(fpdu.opcode, opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE) {
            self.locate_payload(stream);
        }
        let (walk, body) = (&self.scratch.walk, Fpdu::UNTAGGED_DATA);
        let (operation, length) = match fpdu.opcode {
            opcode::WRITE => (Operation::Write, fpdu.data_length()),
            opcode::READ_REQUEST => {
                let length = walk.header::<ReadRequest>(body).map_or(0, |request| request.length);
                let ordinal = next(&mut stream.read_requests);
                self.send_fpdu(stream, ordinal, ordinal / READS_PER_BLOCK);
                (Operation::Read, length)
            }
            opcode::READ_RESPONSE => return self.read_response(stream, fpdu),
            opcode::ATOMIC_REQUEST => {
                let Some(request) = walk.header::<AtomicRequest>(body) else { return };
                let Some(operation) = request.kind() else { return };
                self.send_fpdu(stream, 0, request.request_id);
                (operation, 0)
            }
            opcode::ATOMIC_RESPONSE => {
                let id = walk.header::<AtomicResponse>(body).map_or(0, |response| response.request_id);
                return self.send_fpdu(stream, 0, id);
            }
            opcode::TERMINATE => return self.terminate(),
            _ => (Operation::Send, fpdu.data_length()),
        };
        if fpdu.last {
            E::count_chosen(counters, Counter::operations(operation), 1);
        }
        if let Some(bytes) = Counter::operation_bytes(operation) {
            E::count_chosen(counters, bytes, length.into());
        }
    }

    /// Notes where a storage command may start. Only what lies in this segment, before any marker, can be read.
    #[inline(never)]
    fn locate_payload(&mut self, stream: &Stream) {
        let walk = &self.scratch.walk;
        let (Some(fpdu), Some(ddp)) = (walk.header::<Fpdu>(0), walk.header::<Untagged>(Fpdu::SIZE)) else {
            return;
        };
        let (is_send, length) = (!fpdu.tagged, fpdu.data_length());
        let headers = if is_send { Fpdu::UNTAGGED_DATA } else { Fpdu::TAGGED_DATA };
        let offset = walk.fpdu.start.wrapping_add(headers).wrapping_sub(walk.segment.sequence);
        let at = walk.segment.at.wrapping_add(offset);
        if (is_send && ddp.message_offset != 0)
            || !self.may_be_storage(self.scratch.storage.memory, is_send, at, length)
        {
            return;
        }
        let in_segment = if walk.slot == 0 { walk.segment.length.saturating_sub(offset) } else { 0 };
        let unmarked = stream.before_marker(walk.fpdu.start).saturating_sub(headers);
        self.defer_payload(Located {
            at,
            position: walk.fpdu.end,
            available: length.min(in_segment).min(unmarked) as u16,
            length: length as u16,
            is_send: is_send.into(),
            is_whole: fpdu.last.into(),
            is_first_send: (is_send && offset == headers).into(),
            awaits_ack: 0,
        });
    }

    /// A read is complete only with the last byte of its last FPDU, which may be segments away.
    #[inline(always)]
    fn read_response(&mut self, stream: &mut Stream, fpdu: Fpdu) {
        if !fpdu.last {
            return;
        }
        // An FPDU starts here, so an earlier response that was waiting for its last byte is complete.
        self.finish_read_response(stream, self.scratch.walk.fpdu.start);
        let walk = &self.scratch.walk;
        stream.awaited = walk.headers().first_chunk().copied().unwrap_or_default();
        (stream.awaiting, stream.awaited_end) = (1, walk.fpdu.end);
        let reached = stream.bytes.highest();
        self.finish_read_response(stream, reached);
    }

    /// Sends the record of the awaited read response, if that ends at or before `position`.
    #[inline(never)]
    pub(super) fn finish_read_response(&mut self, stream: &mut Stream, position: u32) {
        if stream.awaiting == 0 || beyond(position, stream.awaited_end) < 0 {
            return;
        }
        stream.awaiting = 0;
        let ordinal = next(&mut stream.read_responses);
        let sampler = Sampler::new(&self.env, &self.scratch.record.head.key);
        if sampler.keeps(ordinal / READS_PER_BLOCK) {
            self.send(Ring::Timing, |record: &mut FpduRecord, _| {
                (record.ordinal, record.breaks) = (ordinal, stream.breaks);
                record.sampled = sampler.is_active().into();
                record.words[..4].copy_from_slice(&stream.awaited);
            });
        }
    }

    #[inline(never)]
    fn send_fpdu(&mut self, stream: &Stream, ordinal: u32, block: u32) {
        let sampler = Sampler::new(&self.env, &self.scratch.record.head.key);
        if sampler.keeps(block) {
            self.keep_headers(true);
            self.send(Ring::Timing, |record: &mut FpduRecord, scratch| {
                (record.ordinal, record.breaks) = (ordinal, stream.breaks);
                (record.sampled, record.words) = (sampler.is_active().into(), *scratch.walk.headers());
            });
        }
    }

    #[inline(always)]
    fn terminate(&mut self) {
        self.keep_headers(true);
        self.send(Ring::Rare, |record: &mut FpduRecord, scratch| {
            (record.ordinal, record.breaks, record.sampled, record.words) =
                (0, 0, 0, *scratch.walk.headers());
        });
    }
}

#[inline(always)]
fn next(ordinal: &mut u32) -> u32 {
    core::mem::replace(ordinal, ordinal.wrapping_add(1))
}

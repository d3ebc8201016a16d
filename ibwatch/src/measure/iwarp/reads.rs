//! Pending reads. They have no identifier, but are answered in order, and the parser numbers requests
//! and responses as they pass. The two counts differ by a constant for as long as none is missed.

use std::collections::VecDeque;

use ibwatch_common::{layout::FpduRecord, wire::iwarp::ReadRequest};

use super::PENDING_LIMIT;
use crate::{measure::flows::Buffer, model::Moment};

/// The STag that a response writes to, and the offset at which it ends.
type Sink = (u32, u64);

struct Read {
    ordinal: u32,
    sink: Sink,
    source: Buffer,
    sent: Moment,
}

#[derive(Default)]
pub struct Reads {
    pending: VecDeque<Read>,
    /// A request's ordinal less that of its response.
    skew: u32,
    /// Of the two directions, when they were last seen.
    breaks: [u16; 2],
    /// A direction has lost its place since the skew was learnt.
    is_unsure: bool,
}

impl Reads {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Returns whether an older read had to give way.
    pub fn add(&mut self, record: &FpduRecord, request: &ReadRequest, sent: Moment) -> bool {
        self.note_breaks(0, record);
        let sink = (request.sink_stag, request.sink_offset.wrapping_add(request.length.into()));
        let source = (request.source_stag, request.source_offset);
        self.pending.push_back(Read { ordinal: record.ordinal, sink, source, sent });
        self.pending.len() > PENDING_LIMIT && self.pending.pop_front().is_some()
    }

    /// When the read was asked for that ends with this response, and what it reads.
    pub fn answer(&mut self, record: &FpduRecord, sink: Sink) -> Option<(Moment, Buffer)> {
        if self.note_breaks(1, record)
            && record.ordinal != 0
            && self.pending.iter().filter(|read| read.sink == sink).count() > 1
        {
            // Responses may have been missed, and nothing tells these reads apart.
            self.pending.clear();
        }
        // On a stream seen whole from its start, order alone decides.
        let is_whole = self.breaks == [0; 2];
        let expected = record.ordinal.wrapping_add(self.skew);
        let by_ordinal =
            self.pending.iter().position(|read| read.ordinal == expected && (is_whole || read.sink == sink));
        // With sampling, a response whose request is absent says nothing about the skew.
        let may_relearn = record.sampled == 0 || self.is_unsure;
        let index =
            by_ordinal.or_else(|| self.pending.iter().position(|read| may_relearn && read.sink == sink))?;
        let read = self.pending.drain(..=index).next_back()?;
        (self.skew, self.is_unsure) = (read.ordinal.wrapping_sub(record.ordinal), false);
        Some((read.sent, read.source))
    }

    fn note_breaks(&mut self, direction: usize, record: &FpduRecord) -> bool {
        let has_broken = std::mem::replace(&mut self.breaks[direction], record.breaks) != record.breaks;
        self.is_unsure |= has_broken;
        has_broken
    }
}

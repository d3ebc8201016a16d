//! Follows the parser through a frame, so that what is printed is what the parser has read.

use std::cell::RefCell;

use ibwatch_common::{
    layout::{Record, Settings},
    parser::{Arrival, Verdict},
    wire::{
        Frame,
        sflow::{Datagram, Sample},
        table::Table,
    },
};

use crate::{
    model::{Clock, Input, Sink},
    source::{replay::Replay, sflow},
    view::{
        Naming,
        decode::{Decoded, Parsed},
    },
};

/// A frame that notes which headers the parser reads. It offers no window, and so takes no shortcut.
#[derive(Clone, Copy)]
struct Traced<'a> {
    bytes: &'a [u8],
    headers: &'a RefCell<Vec<(&'static Table, u32)>>,
}

impl Frame for Traced<'_> {
    fn captured(self) -> u32 {
        self.bytes.captured()
    }

    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        Frame::bytes(self.bytes, at)
    }

    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        self.bytes.copy(at, wanted, into)
    }

    fn note(self, table: &'static Table, at: u32) {
        self.headers.borrow_mut().push((table, at));
    }
}

pub struct Tracer {
    pub replay: Replay,
    settings: Settings,
    pub with_fields: bool,
    /// Of the capture.
    frames: u64,
}

impl Tracer {
    pub fn new(settings: Settings, with_fields: bool) -> Self {
        Self { replay: Replay::new(settings), settings, with_fields, frames: 0 }
    }

    /// As [`Replay::frame`]. None unless the frame claims to be RDMA, and passes the peer filter.
    pub fn frame(
        &mut self,
        bytes: &[u8],
        arrival: Arrival,
        time: u64,
        clock: Clock,
        sink: Sink<'_>,
    ) -> Option<Decoded> {
        self.frames += 1;
        self.trace(bytes, arrival, time, clock, sink)
    }

    /// The RDMA frames among the samples and drops of the latest frame.
    pub fn samples(
        &mut self,
        datagram: &Datagram<'_>,
        time: u64,
        clock: Clock,
        naming: Naming<'_>,
    ) -> Vec<Decoded> {
        let decode = |sample| {
            let (Sample::Flow(_, frame) | Sample::Discard(_, frame)) = sample else { return None };
            let decoded = self.trace(frame?.bytes, sflow::arrival(&frame?), time, clock, &mut |_| {})?;
            Some(decoded.sampled(datagram, &sample, naming))
        };
        datagram.samples().flatten().filter_map(decode).collect()
    }

    fn trace(
        &mut self,
        bytes: &[u8],
        arrival: Arrival,
        time: u64,
        clock: Clock,
        sink: Sink<'_>,
    ) -> Option<Decoded> {
        let (headers, mut fpdus, mut commands, mut nqn) =
            (RefCell::new(Vec::new()), Vec::new(), Vec::new(), None);
        let mut keep_headers = |input: Input<'_>| match input {
            Input::Fpdu(headers) => fpdus.push(headers.to_vec()),
            other => {
                match other {
                    Input::Record(Record::Command(record), ..) => commands.push(*record),
                    Input::Record(Record::Name(record), ..) => nqn = record.name().map(<[u8]>::to_vec),
                    _ => {}
                }
                sink(other);
            }
        };
        let malformed = self.replay.totals().malformed;
        let verdict =
            self.replay.frame(Traced { bytes, headers: &headers }, arrival, time, clock, &mut keep_headers);
        let (latest, totals) = (self.replay.latest(), self.replay.totals());
        let (key, is_malformed) = (latest.key(), totals.malformed != malformed);
        let parsed = Parsed {
            bytes,
            key,
            headers: &headers.borrow(),
            transport: latest.transport(),
            fpdus: &fpdus,
            commands: &commands,
            nqn: nqn.as_deref(),
            is_malformed,
        };
        ((verdict != Verdict::Other || is_malformed) && self.settings.admits(key.source, key.destination))
            .then(|| Decoded::new(self.frames, clock.at(time), &parsed, self.with_fields))
    }
}

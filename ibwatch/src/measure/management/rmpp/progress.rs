//! The state of one transfer: its window, what has been acknowledged, and how it ends.

use ibwatch_common::wire::{
    Header,
    mad::{Mad, class},
    rmpp::{Layout, PAYLOAD_AT, Rmpp, SaHeader, kind, status},
};

use super::reassembly::Reassembly;
use crate::{
    measure::management::datagram::Datagram,
    model::{
        Data, End, Hex, Moment, Name,
        management::{Party, Transfer, TransferOutcome, names},
        time::SECOND,
    },
};

/// A Linux receiver gives a transfer this long in all, and remembers a finished one for [`LINGER`].
const TIME_LIMIT: u64 = 40 * SECOND;
const LINGER: u64 = 10 * SECOND;
/// How long after the final ACK a segment may still turn up before the capture is taken to have missed it.
const STRAGGLER: u64 = SECOND;

pub struct Progress {
    ends: [End; 2],
    mad: Mad,
    record_size: Option<u32>,
    reassembly: Reassembly,
    /// The highest segment that the sender may send.
    window: u32,
    acknowledged: u32,
    /// Its receiver opened the window unasked, having just sent the request that this answers.
    two_sided: bool,
    breach: Option<u8>,
    refusal: Option<Refusal>,
    started: Moment,
    latest: Moment,
    reported: bool,
}

#[derive(Clone, Copy)]
struct Refusal {
    outcome: TransferOutcome,
    status: u8,
    by: Party,
}

impl Progress {
    pub fn new(datagram: &Datagram<'_>, layout: Layout, from_sender: bool) -> Self {
        let [from, to] = datagram.ends;
        Self {
            ends: if from_sender { [from, to] } else { [to, from] },
            mad: datagram.header,
            record_size: None,
            reassembly: Reassembly::new(layout),
            window: 1,
            acknowledged: 0,
            two_sided: false,
            breach: None,
            refusal: None,
            started: datagram.at,
            latest: datagram.at,
            reported: false,
        }
    }

    /// The first breach is the one that a receiver would act on.
    pub fn breach(&mut self, status: u8) {
        self.breach.get_or_insert(status);
    }

    /// `room` is how many bytes of data it may hold.
    pub fn segment(&mut self, datagram: &Datagram<'_>, rmpp: Rmpp, room: usize) {
        if self.reassembly.distinct == 0 {
            (self.started, self.mad) = (datagram.at, datagram.header);
        }
        if self.mad.class == class::SUBNET_ADMINISTRATION && (rmpp.first || self.record_size.is_none()) {
            self.record_size = SaHeader::read(datagram.bytes, PAYLOAD_AT as u32).map(|sa| sa.record_size());
        }
        self.latest = datagram.at;
        if let Some(status) = self.reassembly.add(rmpp, datagram.bytes, room) {
            self.breach(status);
        }
    }

    pub fn ack(&mut self, rmpp: Rmpp, at: Moment) {
        let (segment, window) = (rmpp.segment, rmpp.length_or_window);
        if self.reassembly.distinct == 0 {
            self.two_sided |= segment == 0;
        } else if self.reassembly.expected_segments().is_some_and(|total| segment > total) {
            return self.breach(status::SEGMENT_TOO_BIG);
        } else if segment > self.window.max(self.reassembly.highest) {
            // It still counts: the capture may have missed both a wider window and the segments in it.
            self.breach(status::SEGMENT_TOO_BIG);
        }
        (self.acknowledged, self.window) = (self.acknowledged.max(segment), self.window.max(window));
        self.latest = at;
    }

    pub fn refuse(&mut self, rmpp: Rmpp, from_sender: bool, at: Moment) {
        let outcome =
            if rmpp.kind == kind::STOP { TransferOutcome::Stopped } else { TransferOutcome::Aborted };
        let by = if from_sender { Party::Sender } else { Party::Receiver };
        (self.refusal, self.latest) = (Some(Refusal { outcome, status: rmpp.status, by }), at);
    }

    pub fn held(&self) -> usize {
        self.reassembly.held
    }

    /// Acknowledgements alone do not make a transfer.
    pub fn has_begun(&self) -> bool {
        self.reassembly.distinct != 0 || self.refusal.is_some() || self.breach.is_some()
    }

    /// Whether there is nothing left to wait for.
    pub fn has_ended(&self) -> bool {
        self.refusal.is_some()
            || (self.is_acknowledged() && (self.reassembly.is_whole() || self.reassembly.cut))
    }

    pub fn is_over(&self) -> bool {
        self.reported
    }

    /// Whether it is time to report it or, once that is done, to forget it.
    pub fn is_due(&self, now: Moment, idle: u64) -> bool {
        if self.reported {
            idle > LINGER
        } else {
            now.age_of(self.started) > TIME_LIMIT || (self.is_acknowledged() && idle > STRAGGLER)
        }
    }

    /// The report, the first time that it is asked for. Data beyond `data_limit` is left out.
    pub fn conclude(&mut self, data_limit: usize) -> Option<Transfer> {
        if self.reported || !self.has_begun() {
            return None;
        }
        self.reported = true;
        let data = self.reassembly.take_data(data_limit).map(Data);
        let parts = &self.reassembly;
        let (outcome, status) = match self.refusal {
            Some(refusal) => (refusal.outcome, Some(refusal.status)),
            None if self.is_acknowledged() || parts.is_whole() => (TransferOutcome::Complete, None),
            None => (TransferOutcome::Stalled, self.breach),
        };
        // The receiver has all of a complete transfer, whatever the capture has.
        let whole = parts.expected_segments().zip(parts.expected_bytes());
        let whole = whole.filter(|_| outcome == TransferOutcome::Complete);
        let (segments, bytes) = whole.unwrap_or((parts.distinct, parts.bytes_seen()));
        let records = |size: u32| if bytes == 0 { Some(0) } else { bytes.checked_div(size.into()) };
        Some(Transfer {
            from: self.ends[0],
            to: self.ends[1],
            class: self.mad.class,
            method: self.mad.method,
            attribute: self.mad.attribute,
            attribute_name: names::attribute(&self.mad).map(Name::from),
            transaction_id: Hex(self.mad.transaction_id),
            outcome,
            status,
            status_name: status.map(names::rmpp_status).map(Name::from),
            ended_by: self.refusal.map(|refusal| refusal.by),
            breach: self.breach.map(names::rmpp_status).map(Name::from),
            segments: segments.into(),
            bytes,
            records: whole.and(self.record_size).and_then(records),
            expected_bytes: parts.expected_bytes(),
            expected_segment: whole
                .is_none()
                .then(|| u64::from(parts.in_sequence.max(self.acknowledged)) + 1),
            window: self.window,
            repeated_segments: parts.repeats,
            unseen_segments: segments.saturating_sub(parts.distinct),
            two_sided: self.two_sided,
            duration_ns: self.latest.since(self.started),
            cut: parts.cut,
            data,
        })
    }

    fn is_acknowledged(&self) -> bool {
        self.reassembly.expected_segments().is_some_and(|total| self.acknowledged >= total)
    }
}

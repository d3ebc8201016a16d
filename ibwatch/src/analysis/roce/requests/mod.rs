//! The requests of one flow that wait for a response, and which of them a response completes.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use ibwatch_common::{
    layout::TransportRecord,
    wire::{
        Opcode, Operation, Psn,
        transport::{LARGEST_MTU, Nak, SMALLEST_MTU},
    },
};

use crate::model::{Hex, Moment, RefusedRequest};

/// How many requests one flow may have pending; the oldest gives way.
const QUEUE_LIMIT: usize = 8192;
/// A responder serves at most 255 reads and atomics at once, so no more can still get their response.
const SKIPPED_LIMIT: usize = 256;
/// No requester gets this far ahead of a request that it still waits for.
const HORIZON: i32 = 1 << 22;
/// How far into a message of unknown length a response is still evidence of answering it.
const OPEN_REACH: i32 = 1 << 12;

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one request")]
pub struct Request {
    pub operation: Operation,
    pub first_psn: Psn,
    /// Of its last request frame; a read consumes further ones.
    last_psn: Psn,
    /// When its latest frame was first seen.
    pub sent: Moment,
    has_first: bool,
    has_last: bool,
    pub is_timed: bool,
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
    pub fn new(record: &TransportRecord, sent: Moment) -> Self {
        let shape = Opcode(record.opcode).shape();
        Self {
            operation: shape.operation,
            first_psn: record.psn,
            last_psn: record.psn,
            sent,
            has_first: shape.first,
            has_last: shape.last,
            is_timed: shape.last
                && (record.has(TransportRecord::ACK_REQUESTED) || !shape.operation.is_acknowledged()),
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
    fn extent(&self) -> Option<Psn> {
        match self.operation {
            Operation::Read if self.is_cut => None,
            Operation::Read => {
                Some(self.first_psn.plus((self.length.saturating_sub(1) / SMALLEST_MTU).min(1 << 22) as i32))
            }
            _ => self.has_last.then_some(self.last_psn),
        }
    }

    fn contains(&self, psn: Psn) -> bool {
        psn.since(self.first_psn) >= 0 && self.extent().is_none_or(|extent| psn.since(extent) <= 0)
    }

    /// Whether `response` is the one that ends this read, atomic or flush.
    fn is_ended_by(&self, response: &Response) -> bool {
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
    fn join(first: &Self, last: &Self) -> Option<Self> {
        (!first.has_last && !last.has_first && first.operation == last.operation).then_some(Self {
            last_psn: last.last_psn,
            sent: if last.sent.steady >= first.sent.steady { last.sent } else { first.sent },
            has_last: true,
            is_timed: last.is_timed,
            resent: first.resent || last.resent,
            ..*first
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Response {
    pub at: Moment,
    pub psn: Psn,
    /// How far the flow's previous response reached.
    previous: Option<Psn>,
    code: u8,
    pub nak: Option<Nak>,
    pub syndrome: u8,
    pub payload: u16,
    pub original: u64,
    pub is_cut: bool,
    pub is_sampled: bool,
}

impl Response {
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

    /// False if an earlier response covered `psn`, even one that was sampled out or lost in a full
    /// ring: timing against this one would make the operation seem slower than it was.
    fn is_first_to_cover(&self, psn: Psn) -> bool {
        self.previous.is_none_or(|previous| psn.since(previous) > 0 || self.reach().since(previous) < 0)
    }
}

#[derive(Default)]
pub struct Requests {
    /// By PSN.
    queue: VecDeque<Request>,
    /// Reads and atomics that later responses have passed by. Theirs was lost, and they will be resent.
    skipped: VecDeque<Request>,
    /// How many in `queue` wait for a response of their own.
    depth: usize,
    /// The highest PSN that may have been consumed; none while that is open.
    extent: Option<Psn>,
}

impl Requests {
    pub fn len(&self) -> usize {
        self.queue.len() + self.skipped.len()
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn latest_psn(&self) -> Option<Psn> {
        self.queue.back().map(|request| request.last_psn)
    }

    /// Takes the first or last frame of a request. Returns how many older requests had to give way.
    pub fn add(&mut self, record: &TransportRecord, at: Moment, crowded: bool) -> u64 {
        let request = Request::new(record, at);
        while self
            .queue
            .front()
            .is_some_and(|oldest| request.first_psn.since(oldest.first_psn).abs() > HORIZON)
        {
            self.pop();
        }
        let gives_way =
            (crowded || self.queue.len() >= QUEUE_LIMIT) && request.has_first && self.pop().is_some();

        let index = self.after(request.first_psn);
        if index == self.queue.len() {
            self.extent = request.extent();
        }
        let before = index
            .checked_sub(1)
            .and_then(|index| Some((index, Request::join(&self.queue[index], &request)?)));
        let joined = before.or_else(|| Some((index, Request::join(&request, self.queue.get(index)?)?)));
        if let Some((index, joined)) = joined {
            self.queue[index] = joined;
        } else {
            self.depth += usize::from(!request.operation.is_acknowledged());
            if self.queue.capacity() == 0 {
                // Most flows never have more than one pending.
                self.queue.reserve_exact(1);
            }
            self.queue.insert(index, request);
        }
        gives_way.into()
    }

    pub fn containing(&self, psn: Psn) -> Option<&Request> {
        let queued = self.after(psn).checked_sub(1).map(|index| &self.queue[index]);
        queued.into_iter().chain(self.skipped.iter().rev()).find(|request| request.contains(psn))
    }

    pub fn mark_resent(&mut self, psn: Psn) -> Option<&Request> {
        let queued = self.after(psn).checked_sub(1).map(|index| &mut self.queue[index]);
        let request =
            queued.into_iter().chain(self.skipped.iter_mut().rev()).find(|request| request.contains(psn))?;
        request.resent = true;
        Some(request)
    }

    /// When the request was sent that `response` would answer, if there is one.
    pub fn answerable(&self, response: &Response) -> Option<u64> {
        let Some(request) = self.containing(response.psn) else {
            // A sequence NAK asks for a PSN that may have been lost before it got to us.
            let next = self
                .queue
                .get(self.after(response.psn))
                .filter(|next| next.first_psn.since(response.psn) < 256);
            return next.filter(|_| response.nak == Some(Nak::Sequence)).map(|next| next.sent.steady);
        };
        let fits = match response.code {
            _ if request.extent().is_none() && response.psn.since(request.first_psn) > OPEN_REACH => false,
            _ if response.nak.is_some() => true,
            Opcode::ACKNOWLEDGE => request.operation.is_acknowledged(),
            Opcode::READ_FIRST => request.operation == Operation::Read,
            _ => request.is_ended_by(response),
        };
        // The first frame of a longer message went out before the time that it has now.
        let was_sent = request.sent.steady <= response.at.steady || response.psn != request.last_psn;
        (fits
            && (was_sent
                || response.at.since(request.sent).is_none() && request.sent.since(response.at).is_none()))
        .then_some(request.sent.steady)
    }

    /// Whether the flow has gone past `psn` with no request that we know of.
    pub fn has_skipped(&self, psn: Psn) -> bool {
        let is_unknown = self.containing(psn).is_none();
        is_unknown && self.extent.or(self.latest_psn()).is_some_and(|extent| extent.since(psn) > 0)
    }

    /// Whether `response` answers something that this flow has not asked for yet.
    pub fn is_contradicted_by(&self, response: &Response) -> bool {
        !response.is_sampled
            && response.nak.is_none()
            && self.extent.is_none_or(|extent| response.psn.since(extent) > 0)
            && self.queue.back().is_none_or(|latest| latest.extent().is_some())
    }

    /// Hands `complete` each request that `response` completes, and whether it is the first response
    /// to do so. Returns how many reads and atomics had been outstanding.
    pub fn answer(&mut self, response: &Response, mut complete: impl FnMut(&Request, bool)) -> usize {
        let reach = response.reach();
        let sent_before = |request: &&Request| request.sent.steady <= response.at.steady;
        let depth = match self.queue.back().filter(sent_before) {
            _ if response.is_sampled => 0,
            Some(_) => self.depth,
            // A response that was held for pairing finds later requests in the queue.
            None => self
                .queue
                .iter()
                .take_while(sent_before)
                .filter(|request| !request.operation.is_acknowledged())
                .count(),
        };

        let mut is_used =
            response.nak.is_some() || matches!(response.code, Opcode::ACKNOWLEDGE | Opcode::READ_FIRST);
        while let Some(oldest) = self.queue.front()
            && reach.since(oldest.last_psn) >= 0
            && (oldest.has_last
                || self.queue.get(1).is_some_and(|next| reach.plus(1).since(next.first_psn) >= 0))
            && let Some(request) = self.pop()
        {
            let is_overtaken = self.queue.front().is_some_and(|next| reach.since(next.first_psn) >= 0);
            if request.operation.is_acknowledged() {
                complete(&request, response.is_first_to_cover(request.last_psn));
            } else if !is_used && !is_overtaken && request.is_ended_by(response) {
                is_used = true;
                complete(&request, true);
            } else {
                if self.skipped.len() == SKIPPED_LIMIT {
                    self.skipped.pop_front();
                }
                self.skipped.push_back(request);
            }
        }
        if !is_used
            && let Some(index) = self.skipped.iter().rposition(|request| request.is_ended_by(response))
            && let Some(request) = self.skipped.remove(index)
        {
            complete(&request, true);
        }
        while self.skipped.front().is_some_and(|oldest| reach.since(oldest.first_psn).abs() > HORIZON) {
            self.skipped.pop_front();
        }
        depth
    }

    fn pop(&mut self) -> Option<Request> {
        let request = self.queue.pop_front()?;
        self.depth -= usize::from(!request.operation.is_acknowledged());
        Some(request)
    }

    /// The index after the last request that starts at or before `psn`.
    fn after(&self, psn: Psn) -> usize {
        let starts_by = |request: &Request| psn.since(request.first_psn) >= 0;
        if self.queue.back().is_none_or(starts_by) {
            self.queue.len()
        } else {
            self.queue.partition_point(starts_by)
        }
    }
}

//! The requests of one flow that wait for a response, and which of them a response completes.

mod queue;
mod request;
mod response;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use ibwatch_common::{
    layout::TransportRecord,
    wire::{Opcode, Operation, Psn, transport::Nak},
};
use queue::Queue;
pub use queue::Spares;
pub use request::Request;
pub use response::{Response, ResponseKey};

use crate::model::Moment;

/// How many requests one flow may have pending; the oldest gives way.
const QUEUE_LIMIT: usize = 8192;
/// A responder serves at most 255 reads and atomics at once, so no more can still get their response.
const SKIPPED_LIMIT: usize = 256;
/// No requester gets this far ahead of a request that it still waits for.
const HORIZON: i32 = 1 << 22;
/// How far into a message of unknown length a response is still evidence of answering it.
const OPEN_REACH: i32 = 1 << 12;

#[derive(Default)]
pub struct Requests {
    /// By PSN.
    queue: Queue,
    /// Reads and atomics that later responses have passed by. Theirs was lost, and they will be resent.
    #[expect(clippy::box_collection, reason = "few flows ever have any, and all pay for its size")]
    skipped: Option<Box<VecDeque<Request>>>,
    /// How many in `queue` wait for a response of their own.
    depth: usize,
    /// The highest PSN that may have been consumed; none while that is open.
    extent: Option<Psn>,
    latest_psn: Option<Psn>,
    is_irregular: bool,
}

impl Requests {
    pub fn len(&self) -> usize {
        self.queue.len() + self.skipped.as_ref().map_or(0, |skipped| skipped.len())
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.queue.iter()
    }

    /// The highest that has been seen, whether or not it is pending.
    pub fn latest_psn(&self) -> Option<Psn> {
        self.latest_psn
    }

    /// The lowest and the highest PSN that a response may name.
    pub fn pending_psns(&self) -> Option<[Psn; 2]> {
        let latest = self.latest_psn?;
        Some([self.queue.first().map_or(latest, |oldest| oldest.first_psn), self.extent.unwrap_or(latest)])
    }

    /// Whether any request is known to have passed unseen, or to have been resent.
    pub fn is_irregular(&self) -> bool {
        self.is_irregular
    }

    /// Whether the requester runs a timer for any of them.
    pub fn awaits_response(&self) -> bool {
        self.queue.iter().any(|request| request.is_timed)
    }

    /// Whether a later response has passed by the read or atomic at `psn`.
    pub fn was_passed_by(&self, psn: Psn) -> bool {
        self.skipped().any(|request| request.contains(psn))
    }

    /// The pending message of which an acknowledgement up to `reach` covers the first frames.
    pub fn begun_by(&self, reach: Psn) -> Option<&Request> {
        self.queue.first().filter(|oldest| oldest.has_first && reach.since(oldest.first_psn) >= 0)
    }

    /// How many reads and atomics are outstanding up to and with the one at `psn`.
    pub fn depth_at(&self, psn: Psn) -> usize {
        self.queue[..self.after(psn)].iter().filter(|request| !request.operation.is_acknowledged()).count()
    }

    /// Takes the first or last frame of a request. Returns how many older requests had to give way.
    #[inline]
    pub fn add(&mut self, record: &TransportRecord, at: Moment, crowded: bool, spares: &mut Spares) -> u64 {
        if !self.queue.is_empty() {
            return self.add_among_others(record, at, crowded);
        }
        let request = Request::new(record, at);
        self.extend(&request, record.has(TransportRecord::AFTER_GAP));
        self.depth += usize::from(!request.operation.is_acknowledged());
        self.queue.push(request, spares);
        0
    }

    /// With a request that is beyond all that are pending.
    #[inline]
    fn extend(&mut self, request: &Request, is_after_gap: bool) {
        let follows = |extent| request.has_first && request.first_psn.since(extent) <= 1;
        self.is_irregular |= self.extent.is_some_and(|extent| !follows(extent))
            || (request.has_first && self.extent.is_none() && self.latest_psn.is_some())
            || is_after_gap;
        (self.extent, self.latest_psn) = (request.extent(), Some(request.last_psn));
    }

    #[inline(never)]
    fn add_among_others(&mut self, record: &TransportRecord, at: Moment, crowded: bool) -> u64 {
        let request = Request::new(record, at);
        while self
            .queue
            .first()
            .is_some_and(|oldest| request.first_psn.since(oldest.first_psn).abs() > HORIZON)
        {
            self.drop_oldest();
        }
        let gives_way =
            (crowded || self.queue.len() >= QUEUE_LIMIT) && request.has_first && self.drop_oldest();

        let index = self.after(request.first_psn);
        // Where requests overtake each other, the ends of two messages may have been joined.
        if let Some(around) = index.checked_sub(1).map(|index| &mut self.queue[index])
            && around.last_psn.since(request.first_psn) > 0
        {
            let last = Request { first_psn: around.last_psn, has_first: false, ..*around };
            (around.last_psn, around.has_last, around.is_timed) = (around.first_psn, false, false);
            self.queue.insert(index, last);
        }
        if index == self.queue.len() {
            self.extend(&request, record.has(TransportRecord::AFTER_GAP));
        }
        let before = index
            .checked_sub(1)
            .and_then(|index| Some((index, Request::join(&self.queue[index], &request)?)));
        let joined = before.or_else(|| Some((index, Request::join(&request, self.queue.get(index)?)?)));
        if let Some((index, joined)) = joined {
            self.queue[index] = joined;
        } else {
            self.depth += usize::from(!request.operation.is_acknowledged());
            self.queue.insert(index, request);
        }
        gives_way.into()
    }

    pub fn containing(&self, psn: Psn) -> Option<&Request> {
        let queued = self.after(psn).checked_sub(1).map(|index| &self.queue[index]);
        queued.into_iter().chain(self.skipped().rev()).find(|request| request.contains(psn))
    }

    pub fn mark_resent(&mut self, psn: Psn, at: Moment) -> Option<&Request> {
        self.is_irregular = true;
        let queued = self.after(psn).checked_sub(1).map(|index| &mut self.queue[index]);
        let request = queued
            .into_iter()
            .chain(self.skipped.iter_mut().flat_map(|all| all.iter_mut().rev()))
            .find(|request| request.contains(psn))?;
        request.resent = true;
        if psn == request.last_psn {
            request.last_try = at.steady;
        }
        Some(request)
    }

    #[inline]
    pub fn spare_if_empty(&mut self, spares: &mut Spares) {
        self.queue.spare_if_empty(spares);
    }

    /// Frees the room that was needed only while the responses were held for pairing.
    pub fn shrink(&mut self) {
        self.queue.shrink();
    }

    /// The message that a NAK asks for will be resent, though perhaps only a frame of it that makes no record.
    pub fn expect_resend(&mut self, psn: Psn) {
        let after = self.after(psn);
        let is_concerned = |request: &&mut Request| request.contains(psn) || !request.has_first;
        let around = self.queue.iter_mut().take(after + 1).skip(after.saturating_sub(1));
        around.filter(is_concerned).for_each(|request| request.resent = true);
    }

    /// When the request was sent that `response` would answer, if there is one.
    pub fn answerable(&self, response: &Response) -> Option<u64> {
        let Some(request) = self.containing(response.psn) else {
            // A sequence NAK asks for a PSN that may have been lost before it got to us.
            let next = self
                .queue
                .get(self.after(response.psn))
                .filter(|next| next.first_psn.since(response.psn) < OPEN_REACH);
            return next.filter(|_| response.nak == Some(Nak::Sequence)).map(|next| next.sent.steady);
        };
        let fits = match response.code {
            _ if request.extent().is_none() && response.psn.since(request.first_psn) > OPEN_REACH => false,
            _ if response.nak.is_some() => true,
            Opcode::ACKNOWLEDGE => request.operation.is_acknowledged(),
            Opcode::READ_FIRST => {
                request.operation == Operation::Read && (request.resent || request.first_psn == response.psn)
            }
            _ => request.is_ended_by(response),
        };
        // The first frame of a longer message went out before the time that it has now.
        let was_sent = request.sent.steady <= response.at.steady || response.psn != request.last_psn;
        (fits
            && (was_sent
                || response.at.since(request.sent).is_none() && request.sent.since(response.at).is_none()))
        .then_some(request.sent.steady)
    }

    /// Whether the flow has gone past the PSN of `response` with no request that we know of.
    pub fn has_skipped(&self, response: &Response) -> bool {
        // How many PSNs a read takes is not known, so it may seem to contain those of the next.
        let is_known = self.containing(response.psn).is_some_and(|request| {
            request.operation != Operation::Read
                || request.first_psn == response.psn
                || request.is_ended_by(response)
        });
        !is_known && self.latest_psn.is_some_and(|latest| latest.since(response.psn) > 0)
    }

    /// Whether `response` answers something that this flow has not asked for yet.
    pub fn is_contradicted_by(&self, response: &Response) -> bool {
        !response.is_sampled
            && response.nak.is_none()
            && self.extent.is_none_or(|extent| response.psn.since(extent) > 0)
            && self.queue.last().is_none_or(|latest| latest.extent().is_some())
    }

    /// Hands `complete` each request that `response` completes, and whether it is the first response
    /// to do so. Returns how many reads and atomics had been outstanding.
    #[inline]
    pub fn answer(&mut self, response: &Response, mut complete: impl FnMut(&Request, bool)) -> usize {
        let depth = if self.depth == 0 || response.is_sampled { 0 } else { self.depth_before(response.at) };
        let mut is_used =
            response.nak.is_some() || matches!(response.code, Opcode::ACKNOWLEDGE | Opcode::READ_FIRST);
        let (reach, mut rest, mut covered) = (response.reach(), &*self.queue, 0);
        while let [request, later @ ..] = rest
            && reach.since(request.last_psn) >= 0
            && (request.has_last
                || later.first().is_some_and(|next| reach.plus(1).since(next.first_psn) >= 0))
        {
            (rest, covered) = (later, covered + 1);
            let is_acknowledged = request.operation.is_acknowledged();
            if !is_acknowledged {
                self.depth -= 1;
                let is_overtaken = later.first().is_some_and(|next| reach.since(next.first_psn) >= 0);
                if is_used || is_overtaken || !request.is_ended_by(response) {
                    let skipped = self.skipped.get_or_insert_default();
                    skipped.drain(..usize::from(skipped.len() == SKIPPED_LIMIT));
                    skipped.push_back(*request);
                    continue;
                }
                is_used = true;
            }
            complete(request, !is_acknowledged || response.is_first_to_cover(request.last_psn));
        }
        self.queue.discard(covered);
        if self.skipped.is_some() {
            self.answer_skipped(response, is_used).iter().for_each(|request| complete(request, true));
        }
        depth
    }

    /// A response that was held for pairing finds later requests in the queue.
    fn depth_before(&self, at: Moment) -> usize {
        let sent_before = |request: &&Request| request.sent.steady <= at.steady;
        if self.queue.last().as_ref().is_some_and(sent_before) {
            return self.depth;
        }
        self.queue
            .iter()
            .take_while(sent_before)
            .filter(|request| !request.operation.is_acknowledged())
            .count()
    }

    /// Returns the one that `response` ends, unless that `is_used` for another.
    #[cold]
    fn answer_skipped(&mut self, response: &Response, is_used: bool) -> Option<Request> {
        let skipped = self.skipped.as_mut()?;
        let index = skipped.iter().rposition(|request| !is_used && request.is_ended_by(response));
        let ended = index.and_then(|index| skipped.remove(index));
        while skipped
            .pop_front_if(|oldest| response.reach().since(oldest.first_psn).abs() > HORIZON)
            .is_some()
        {}
        self.skipped.take_if(|skipped| skipped.is_empty());
        ended
    }

    fn skipped(&self) -> impl DoubleEndedIterator<Item = &Request> {
        self.skipped.iter().flat_map(|skipped| skipped.iter())
    }

    /// Returns whether there was one.
    fn drop_oldest(&mut self) -> bool {
        let Some(oldest) = self.queue.first() else { return false };
        self.depth -= usize::from(!oldest.operation.is_acknowledged());
        self.queue.discard(1);
        true
    }

    /// The index after the last request that starts at or before `psn`.
    fn after(&self, psn: Psn) -> usize {
        let starts_by = |request: &Request| psn.since(request.first_psn) >= 0;
        if self.queue.last().is_none_or(starts_by) {
            self.queue.len()
        } else {
            self.queue.partition_point(starts_by)
        }
    }
}

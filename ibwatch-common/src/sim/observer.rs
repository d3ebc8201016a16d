//! Keeps the truth about one connection: its operations in flight, and what the point of capture
//! saw of them.

use alloc::collections::{BTreeSet, VecDeque};

use super::{
    message::{Message, Messages},
    packet::{Request, Response},
    truth::Truth,
};

#[derive(Default)]
pub struct Observer {
    in_flight: VecDeque<Flight>,
    /// PSNs before this have been seen, or will never be sent again.
    seen_until: u64,
    seen_beyond: BTreeSet<u64>,
}

struct Flight {
    message: Message,
    resent: bool,
    requested_at: Option<u64>,
    answered_at: Option<u64>,
}

impl Observer {
    pub fn sent(&mut self, request: &Request, messages: &Messages, truth: &mut Truth) {
        let message = messages.at(request.psn);
        if request.resent {
            truth.retransmitted += 1;
            if let Some(flight) = self.flight(request.psn) {
                flight.resent = true;
            }
        } else if request.psn == message.start {
            self.in_flight.push_back(Flight {
                message,
                resent: false,
                requested_at: None,
                answered_at: None,
            });
        }
    }

    pub fn saw_request(&mut self, request: &Request, now: u64, truth: &mut Truth) {
        let end = request.psn + u64::from(request.psns);
        if request.resent {
            let seen = request.psn < self.seen_until || self.seen_beyond.contains(&request.psn);
            truth.retransmitted_seen += 1;
            truth.retransmitted_seen_twice += u64::from(seen);
        }
        // Gaps that the capture left would otherwise be kept for ever.
        self.seen_until = self.seen_until.max(request.psn - u64::from(request.outstanding));
        if request.psn <= self.seen_until {
            self.seen_until = self.seen_until.max(end);
        } else {
            self.seen_beyond.extend(request.psn..end);
        }
        while let Some(&psn) = self.seen_beyond.first().filter(|&&psn| psn <= self.seen_until) {
            self.seen_until = self.seen_until.max(psn + 1);
            self.seen_beyond.pop_first();
        }
        if let Some(flight) = self.flight(request.psn).filter(|flight| flight.message.end == end) {
            flight.requested_at = Some(now);
        }
    }

    pub fn saw_response(&mut self, response: &Response, now: u64, truth: &mut Truth) {
        truth.sequence_naks += u64::from(response.nak);
        for flight in self.in_flight.iter_mut().take_while(|flight| flight.message.end <= response.executed())
        {
            let its_data = response.has_data() && response.executed() == flight.message.end;
            if flight.message.operation.is_acknowledged() || its_data {
                flight.answered_at.get_or_insert(now);
            }
        }
    }

    /// The requester has completed every message that ends before `psn`.
    pub fn completed(&mut self, psn: u64, truth: &mut Truth) {
        while let Some(flight) = self.in_flight.pop_front_if(|flight| flight.message.end <= psn) {
            let operations = truth.of_mut(flight.message.operation);
            operations.completed += 1;
            operations.bytes += u64::from(flight.message.size);
            if let Flight { resent: false, requested_at: Some(from), answered_at: Some(to), .. } = flight {
                operations.latencies.record(to - from);
            }
        }
    }

    fn flight(&mut self, psn: u64) -> Option<&mut Flight> {
        let index = self.in_flight.partition_point(|flight| flight.message.end <= psn);
        self.in_flight.get_mut(index).filter(|flight| flight.message.start <= psn)
    }
}

//! The send queue of a QP: what to send next, what has completed, and when to retry.

use alloc::collections::{BTreeSet, VecDeque};

use super::{
    message::Messages,
    packet::{Request, Response, data_opcode},
    scenario::{Recovery, Scenario},
};
use crate::wire::{Opcode, Operation};

#[derive(Default)]
pub struct Requester {
    /// Messages.
    pub posted: u64,
    /// Whether it gave up, or its job was killed.
    pub stopped: bool,
    /// Of the retry timer.
    pub deadline: Option<u64>,
    /// The oldest PSN that is not acknowledged.
    pub oldest: u64,
    next: u64,
    /// The first PSN that was never sent.
    unsent: u64,
    retries: u32,
    /// PSNs before this have been sent again, so further signs of their loss are stale.
    repairing: u64,
    selective: Selective,
}

/// What only selective repeat needs.
#[derive(Default)]
struct Selective {
    resend: VecDeque<u64>,
    /// Responses with data that came after a gap.
    held: BTreeSet<u64>,
    /// The most that any response has shown to be executed.
    executed: u64,
    /// What had been sent at the last timeout. Lost packets at the end draw no NAK, so whatever is
    /// still unacknowledged before this counts as lost.
    timed_out: u64,
}

impl Requester {
    /// The next packet, if there is one to send.
    pub fn send(&mut self, now: u64, scenario: &Scenario, messages: &Messages) -> Option<Request> {
        if self.stopped {
            return None;
        }
        self.selective.resend.retain(|&psn| psn >= self.oldest);
        let repair = self.selective.resend.pop_front();
        let psn = repair.unwrap_or(self.next);
        let (message, completed) = (messages.at(psn), messages.at(self.oldest).index);
        if message.index >= self.posted.min(completed.saturating_add(scenario.workload.in_flight)) {
            return None;
        }
        let (end, last) = (self.request_end(psn, messages), psn + 1 == message.end);
        let request = Request {
            opcode: match message.operation {
                Operation::Read => Opcode::READ_REQUEST,
                Operation::FetchAdd => Opcode::FETCH_ADD,
                operation => data_opcode(operation, psn == message.start, last),
            },
            psn,
            psns: (end - psn) as u32,
            asks_for_ack: end == message.end || repair.is_some(),
            resent: psn < self.unsent,
            outstanding: (psn - self.oldest) as u32,
        };
        if repair.is_none() {
            (self.next, self.unsent) = (end, self.unsent.max(end));
        }
        // A message is acknowledged only at its end, so the timer must not run out while it is sent.
        if message.index == completed {
            self.start_timer(now, scenario);
        }
        Some(request)
    }

    pub fn receive(&mut self, response: &Response, now: u64, scenario: &Scenario, messages: &Messages) {
        if self.stopped {
            return;
        }
        let selective = scenario.recovery == Recovery::SelectiveRepeat;
        let (before, mut executed) = (self.oldest, response.executed());
        if selective {
            executed = executed.max(self.selective.executed);
            self.selective.executed = executed;
        }
        // An ACK completes sends and writes, but reads and atomics need their data.
        while self.oldest < executed {
            let message = messages.at(self.oldest);
            if message.operation.is_acknowledged() {
                self.oldest = message.end.min(executed);
            } else if response.has_data() && response.psn == self.oldest
                || self.selective.held.remove(&self.oldest)
            {
                self.oldest += 1;
            } else {
                break;
            }
        }
        if selective && response.has_data() && response.psn > self.oldest {
            self.selective.held.insert(response.psn);
        }
        if self.oldest > before {
            (self.next, self.retries, self.deadline) = (self.next.max(self.oldest), 0, None);
            if self.oldest < self.unsent {
                self.start_timer(now, scenario);
            }
        }
        // A response from beyond one that is missing stands for a NAK.
        if self.oldest < executed.max(self.selective.timed_out) && self.oldest >= self.repairing {
            self.repair(self.oldest, scenario, messages);
        }
        if response.nak && response.psn >= self.oldest {
            self.repair(response.psn, scenario, messages);
        }
    }

    /// Retries, or stops for good.
    pub fn time_out(&mut self, scenario: &Scenario, messages: &Messages) {
        self.deadline = None;
        if self.retries == scenario.retry.count {
            self.stopped = true;
            return;
        }
        self.retries += 1;
        if scenario.recovery == Recovery::SelectiveRepeat {
            self.selective.timed_out = self.unsent;
        }
        self.repair(self.oldest, scenario, messages);
    }

    fn repair(&mut self, missing: u64, scenario: &Scenario, messages: &Messages) {
        if scenario.recovery != Recovery::SelectiveRepeat {
            (self.next, self.repairing) = (self.oldest, self.oldest + 1);
            return;
        }
        if !self.selective.resend.contains(&missing) {
            self.selective.resend.push_back(missing);
        }
        if missing == self.oldest {
            self.repairing = self.request_end(missing, messages);
        }
    }

    /// One past the PSNs of the request at `psn`. A read asks only for responses that are not held.
    fn request_end(&self, psn: u64, messages: &Messages) -> u64 {
        let message = messages.at(psn);
        if message.operation != Operation::Read {
            return psn + 1;
        }
        self.selective.held.range(psn + 1..message.end).next().copied().unwrap_or(message.end)
    }

    fn start_timer(&mut self, now: u64, scenario: &Scenario) {
        // Capped, so that a large retry count cannot overflow the clock.
        let doublings = if scenario.retry.doubling { self.retries.min(20) } else { 0 };
        self.deadline = Some(now + (scenario.retry.timeout << doublings));
    }
}

//! The receiving end of a QP: executes requests in PSN order, and answers them.

use alloc::{collections::BTreeSet, vec::Vec};
use core::{cmp::Ordering, mem};

use super::{
    message::Messages,
    packet::{Request, Response, data_opcode},
    scenario::{Acks, Recovery, Scenario},
};
use crate::wire::{Opcode, Operation};

#[derive(Default)]
pub struct Responder {
    /// Messages.
    pub executed: u64,
    /// When a coalesced ACK is due.
    pub deadline: Option<u64>,
    expected: u64,
    /// Whether the gap at `expected` has had its NAK.
    nak_sent: bool,
    /// Requests that came after a gap.
    held: BTreeSet<u64>,
    acks_owed: u32,
}

impl Responder {
    pub fn receive(
        &mut self,
        request: &Request,
        now: u64,
        scenario: &Scenario,
        messages: &Messages,
        out: &mut Vec<Response>,
    ) {
        match request.psn.cmp(&self.expected) {
            Ordering::Less => self.repeat(request, messages, out),
            Ordering::Greater => {
                if scenario.recovery != Recovery::GoBackN {
                    self.held.insert(request.psn);
                }
                self.nak(scenario, out);
            }
            Ordering::Equal => {
                self.execute(request.asks_for_ack, messages, out);
                while self.held.remove(&self.expected) {
                    self.execute(false, messages, out);
                }
                self.nak_sent = false;
                if !self.held.is_empty() {
                    self.nak(scenario, out);
                }
                match scenario.acks {
                    _ if self.acks_owed == 0 => {}
                    Acks::Coalesced { messages, delay } if self.acks_owed < messages => {
                        self.deadline.get_or_insert(now + delay);
                    }
                    _ => out.push(self.ack()),
                }
            }
        }
    }

    /// Of all that has been executed.
    pub fn ack(&mut self) -> Response {
        self.settle_acks();
        self.response(Opcode::ACKNOWLEDGE, self.expected - 1)
    }

    fn nak(&mut self, scenario: &Scenario, out: &mut Vec<Response>) {
        if !matches!(scenario.recovery, Recovery::Spraying { .. }) && !mem::replace(&mut self.nak_sent, true)
        {
            self.settle_acks();
            out.push(Response { nak: true, ..self.response(Opcode::ACKNOWLEDGE, self.expected) });
        }
    }

    fn execute(&mut self, asks_for_ack: bool, messages: &Messages, out: &mut Vec<Response>) {
        let message = messages.at(self.expected);
        if message.operation.is_acknowledged() {
            self.expected += 1;
            let last = self.expected == message.end;
            self.executed += u64::from(last);
            self.acks_owed += u32::from(last || asks_for_ack);
        } else {
            (self.expected, self.executed) = (message.end, self.executed + 1);
            self.settle_acks();
            self.return_data(message.operation, message.start, message.end, out);
        }
    }

    /// Answers a duplicate.
    fn repeat(&mut self, request: &Request, messages: &Messages, out: &mut Vec<Response>) {
        let operation = messages.at(request.psn).operation;
        if !operation.is_acknowledged() {
            self.return_data(operation, request.psn, request.psn + u64::from(request.psns), out);
        } else if request.asks_for_ack {
            out.push(self.ack());
        }
    }

    fn return_data(&self, operation: Operation, start: u64, end: u64, out: &mut Vec<Response>) {
        out.extend((start..end).map(|psn| match operation {
            Operation::Read => self.response(data_opcode(operation, psn == start, psn + 1 == end), psn),
            _ => self.response(Opcode::ATOMIC_ACKNOWLEDGE, psn),
        }));
    }

    /// Any response acknowledges all that came before it.
    fn settle_acks(&mut self) {
        (self.acks_owed, self.deadline) = (0, None);
    }

    fn response(&self, opcode: u8, psn: u64) -> Response {
        Response { opcode, psn, nak: false, msn: self.executed as u32 }
    }
}

//! The largest frames that a connection has carried, which tell a link's small MTU from a dead peer.

use ibwatch_common::wire::{
    Opcode, Operation, Psn,
    transport::{LARGEST_MTU, SMALLEST_MTU},
};

use crate::measure::roce::requests::{Request, Response};

/// Stands for a frame that fills the path MTU, whatever that is.
const FULL: u16 = LARGEST_MTU as u16;

#[derive(Default)]
pub struct Sizes {
    /// Of the requests that were answered.
    request: u16,
    /// A message of several frames has got through, at least in part. Its size may not have been seen.
    has_carried_full_frames: bool,
    /// Of the responses, with the PSN of the first that was so large, and the largest before that.
    /// A response has arrived only if the requester does not ask for it again.
    response: Option<(u16, Psn)>,
    earlier_response: u16,
}

impl Sizes {
    /// The responder has accepted this request, or its first frames.
    pub fn accepted(&mut self, request: &Request) {
        self.request = self.request.max(request.payload);
        self.has_carried_full_frames |= !request.is_one_frame();
    }

    pub fn responded(&mut self, response: &Response) {
        let largest = self.response.map_or(0, |(payload, _)| payload);
        let payload = if response.code == Opcode::READ_FIRST { FULL } else { response.payload };
        if payload > largest {
            // The response to a read that is asked for again does not show that this one has arrived.
            let is_repeat = self.response.is_some_and(|(_, psn)| response.psn.since(psn) <= 0);
            self.earlier_response = if is_repeat { self.earlier_response } else { largest };
            self.response = Some((payload, response.psn));
        }
    }

    /// As far as the point of capture can tell.
    pub fn largest(&self) -> u32 {
        let largest = self.request.max(self.response.map_or(0, |(payload, _)| payload));
        if self.has_carried_full_frames { LARGEST_MTU } else { largest.into() }
    }

    /// The largest payload that has got through before `psn`. None if frames of every size have.
    pub fn largest_before(&self, psn: Psn) -> Option<u32> {
        let response = self.response.filter(|&(_, first)| first.since(psn) < 0);
        let response = response.map_or(self.earlier_response, |(payload, _)| payload);
        (!self.has_carried_full_frames && response != FULL).then_some(self.request.max(response).into())
    }

    /// The payload of a refused request's frames, if the responder's MTU may be too small for it.
    pub fn unproven_mtu(&self, request: &Request, responder_mtu: Option<u16>) -> Option<u16> {
        let payload = request.payload;
        let is_full_size = !request.is_one_frame() || payload.is_power_of_two();
        let is_suspect = match responder_mtu {
            Some(mtu) => payload > mtu || (!request.is_one_frame() && payload != mtu),
            // One frame can be too large as well. A send, though, may only be too long for its buffer.
            None if !is_full_size => request.operation == Operation::Write && payload > 1024,
            None => true,
        };
        let is_unproven = u32::from(payload) > self.largest() || responder_mtu.is_some();
        (is_suspect && u32::from(payload) >= SMALLEST_MTU && is_unproven).then_some(payload)
    }
}

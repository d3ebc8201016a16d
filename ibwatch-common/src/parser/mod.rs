//! The parser that every frame takes: find the RDMA headers, count the frame on its flow, and send a
//! record if user space needs to know more.
//!
//! The same source runs in the kernel and over files. It is written for the BPF verifier: every
//! loop has a constant bound, every computed index is masked, calls nest at most eight deep, and
//! results pass through [`Scratch`], whose contents the verifier does not track. See also [`Stage`].

mod admission;
mod ahead;
mod alone;
mod context;
mod copies;
mod env;
mod identify;
mod locate;
mod lock;
mod openings;
mod recent;
mod reliable;
mod repeats;
mod run;
pub mod sampling;
mod scratch;
mod shortcut;
mod span;
mod storage;
mod stream;
mod tables;
#[cfg(test)]
mod tests;
mod transport;

pub use ahead::{Upcoming, glance};
pub use alone::LoneFrame;
pub use context::{Arrival, LockedStage, Parser, Stage, Verdict};
pub use env::{Env, Flows};
use env::{NoFlows, is_tracked};
use locate::Found;
pub use lock::Lock;
pub use openings::{OPENING_BUCKETS, Openings};
pub use reliable::{BITMAPS, Bitmap};
pub use scratch::Scratch;
pub use tables::{PARKING_SLOTS, Parked, Tables};

pub use crate::wire::Link;
use crate::{
    layout::{Counter, Flow, FlowState, HeadersRecord, Ring, Sent, Transport},
    wire::Frame,
};

impl<F: Frame, E: Env> Parser<'_, F, E> {
    #[inline(always)]
    pub fn run(&mut self, arrival: Arrival, flows: &mut impl Flows<E::Counters>) -> Verdict {
        self.scratch.totals.frames += 1;
        let found = match self.shortcut(arrival, flows) {
            Some(found) => found,
            None => self.locate(arrival, flows),
        };
        let is_rdma = match found {
            Found::Bth => self.transport(flows),
            Found::Excluded | Found::Counted => true,
            Found::Tcp => E::enter(self, Stage::Segment, flows),
            Found::Tunnel | Found::Nothing => return Verdict::Other,
        };
        match (is_rdma, self.scratch.offsets.mirrored != 0) {
            (false, _) => Verdict::Other,
            (true, false) => Verdict::Rdma,
            (true, true) => Verdict::Mirrored,
        }
    }

    /// Only locates and names the frame. Returns whether it has a BTH or a TCP header.
    pub fn find(&mut self, arrival: Arrival, flows: &mut impl Flows<E::Counters>) -> bool {
        if self.shortcut(arrival, &mut NoFlows) == Some(Found::Bth) {
            return true;
        }
        let totals = self.scratch.totals;
        self.scratch.offsets.network = Link(0);
        let found = self.locate(arrival, flows);
        self.scratch.totals = totals;
        found == Found::Bth || found == Found::Tcp && self.identify()
    }

    #[inline(always)]
    pub fn run_stage(&mut self, stage: Stage, flows: &mut impl Flows<E::Counters>) -> bool {
        match stage {
            Stage::Layer => self.next_layer(),
            Stage::Identify => self.identify(),
            Stage::Headers => self.send_headers(),
            Stage::Record => self.send_transport(),
            Stage::Management => self.management(flows).is_some(),
            Stage::FindDisplaced => self.find_displaced(),
            Stage::Displace => {
                self.displace();
                true
            }
            Stage::SecondSighting => self.judge_second_sighting(),
            Stage::Cause => {
                self.note_cause();
                true
            }
            Stage::SecondAnswer => {
                self.second_answer();
                true
            }
            Stage::Segment => self.segment(flows),
            Stage::Walk => self.walk(flows),
            Stage::Storage => self.storage(flows).is_some(),
            Stage::Parse => self.parse_payload(),
            Stage::Command => self.send_command(),
        }
    }

    #[inline(always)]
    pub fn run_locked_stage(
        &mut self,
        which: LockedStage,
        counters: &E::Counters,
        state: &mut FlowState,
    ) -> bool {
        match which {
            LockedStage::OutOfOrder => self.admit_out_of_order(counters, state),
            LockedStage::FirstRequest => return self.admit_as_first(bytemuck::must_cast_mut(state)),
            LockedStage::MissingBlock => return self.mark_missing_block(bytemuck::must_cast_mut(state)),
            LockedStage::SecondMessage => self.second_message(bytemuck::must_cast_mut(state)),
            LockedStage::NextFpdu => return self.next_fpdu(counters, bytemuck::must_cast_mut(state)),
            LockedStage::Message => self.message(counters, bytemuck::must_cast_mut(state)),
        }
        true
    }

    /// Counts the frame on its flow, unless it is a copy. `identity` tells it from the flow's other
    /// frames; `serial` should differ between neighbours.
    #[inline(always)]
    fn count_frame<L>(&mut self, flow: &Flow<'_, L, E::Counters>, serial: u32, identity: u64) -> bool {
        self.keep_headers(false);
        if self.is_copy(&flow.head.hints, serial, identity) {
            E::count(&flow.body.counters, Counter::COPIES, 1);
            return false;
        }
        E::count(&flow.body.counters, Counter::PACKETS, 1);
        E::count(&flow.body.counters, Counter::BYTES, u64::from(self.scratch.offsets.wire_length));
        if !is_tracked::<E>(flow) {
            self.scratch.totals.untracked += 1;
        }
        true
    }

    /// Sends a record of this frame, or counts that its ring was full.
    #[inline(always)]
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R, &Scratch)) -> bool {
        self.stamp();
        let scratch = &mut *self.scratch;
        let sent = self.env.send(ring, |record: &mut R| {
            fill(record, scratch);
            *record.head_mut() = scratch.record.head;
            record.set_kind();
        });
        scratch.totals.lost[ring as usize] += u64::from(!sent);
        sent
    }

    /// The clock is read only for a frame that makes a record, and only once.
    #[inline(always)]
    fn stamp(&mut self) {
        if self.scratch.record.head.time == 0 {
            self.scratch.record.head.time = self.env.now();
        }
    }

    /// Passes the frame's headers, without its tunnel, to the fault recorder, if that wants them at
    /// this point: when the frame makes a record, or else before it is even counted.
    #[inline(always)]
    fn keep_headers(&mut self, makes_record: bool) {
        let settings = self.env.settings();
        if settings.keep_headers != 0 && makes_record == (settings.keep_every_frame == 0) {
            E::enter(self, Stage::Headers, &mut NoFlows);
        }
    }

    #[inline(always)]
    fn send_headers(&mut self) -> bool {
        let frame = self.frame;
        let end = match (self.command_headers_end(), self.scratch.offsets.transport()) {
            (Some(end), _) => end,
            (None, Some(Transport::Bth)) => self.transport_headers_end(),
            (None, Some(Transport::Tcp)) => self.stream_headers_end(),
            (None, None) => return false,
        };
        self.send(Ring::Timing, |record: &mut HeadersRecord, scratch| {
            let offsets = &scratch.offsets;
            record.length = offsets.wire_length;
            record.link = offsets.link;
            record.captured =
                frame.copy(offsets.link_at, end.wrapping_sub(offsets.link_at), &mut record.bytes) as u16;
        })
    }
}

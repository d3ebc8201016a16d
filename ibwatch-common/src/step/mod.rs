//! The step that every frame takes: find the RDMA headers, count the frame on its flow, and send a
//! record if user space needs to know more.
//!
//! The same source runs in the kernel and over files. It is written for the BPF verifier: every
//! loop has a constant bound, every computed index is masked, calls nest at most eight deep, and
//! results pass through [`Scratch`], whose contents the verifier does not track. See also [`Stage`].

mod copies;
mod env;
mod identify;
mod locate;
mod reliable;
pub mod sampling;
mod shortcut;
mod stream;
mod transport;

use bytemuck::{Pod, Zeroable};
pub(crate) use copies::Copies;
use env::NoFlows;
pub use env::{Env, Flows, Tables};
pub use locate::Link;
use locate::{Found, Offsets};
pub(crate) use reliable::PsnTracker;
pub(crate) use stream::Stream;

use crate::{
    layout::{Counter, Flow, FlowKey, HeadersRecord, Ring, Sent, Totals, Transport, TransportRecord},
    wire::Frame,
};

/// How a frame came to be seen.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub link: Link,
    /// Stands for the interface and direction. The same frame at another place is a copy.
    pub place: u8,
    /// The capture kept only the start of the frame.
    pub cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Other,
    Rdma,
    /// RDMA inside ERSPAN: a copy that nobody is waiting for.
    Mirrored,
}

/// The step's working memory; one for each CPU. A BPF stack has only 512 bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scratch {
    pub totals: Totals,
    offsets: Offsets,
    fingerprint: u64,
    /// A word of the extension headers that helps to tell the frame from others with its PSN.
    distinguisher: u64,
    /// Its head serves every kind of record.
    record: TransportRecord,
    walk: stream::Walk,
}

impl Scratch {
    /// The flow of the latest RDMA frame.
    pub fn key(&self) -> FlowKey {
        self.record.head.key
    }

    /// Where its BTH or TCP header starts, and how much follows by the length fields.
    pub fn transport(&self) -> (u32, u32) {
        (self.offsets.transport_at, self.offsets.transport_length)
    }
}

/// A part of the step that takes all it needs from [`Scratch`]. The probe makes each a function that
/// the verifier checks once, on its own, and not again for every path that leads to it.
#[derive(Clone, Copy)]
pub enum Stage {
    Layer,
    Identify,
    OutOfOrder,
    Record,
    Headers,
    Management,
    Segment,
    Walk,
    NextFpdu,
    Message,
}

pub struct Step<'a, F, E> {
    pub frame: F,
    pub env: E,
    pub scratch: &'a mut Scratch,
    pub tables: &'a mut Tables,
}

impl<F: Frame, E: Env> Step<'_, F, E> {
    #[inline(always)]
    pub fn run(&mut self, arrival: Arrival, flows: &mut impl Flows) -> Verdict {
        self.scratch.totals.frames += 1;
        let found = match self.shortcut(arrival) {
            Some(found) => found,
            None => self.locate(arrival, flows),
        };
        let is_rdma = match found {
            Found::Bth => self.transport(flows),
            Found::Excluded => true,
            Found::Tcp => E::enter(self, Stage::Segment, flows),
            Found::Tunnel | Found::Nothing => return Verdict::Other,
        };
        match (is_rdma, self.scratch.offsets.mirrored != 0) {
            (false, _) => Verdict::Other,
            (true, false) => Verdict::Rdma,
            (true, true) => Verdict::Mirrored,
        }
    }

    #[inline(always)]
    pub fn run_stage(&mut self, stage: Stage, flows: &mut impl Flows) -> bool {
        match stage {
            Stage::Layer => self.next_layer(),
            Stage::Identify => self.identify(),
            Stage::Headers => self.send_headers(),
            Stage::Record => self.send_transport(),
            Stage::Management => self.management(flows).is_some(),
            Stage::OutOfOrder => {
                flows.find(self.scratch.fingerprint).map(|flow| self.admit_out_of_order(flow)).is_some()
            }
            Stage::Segment => self.segment(flows),
            Stage::Walk => self.walk(flows),
            Stage::NextFpdu => self.next_fpdu(flows),
            Stage::Message => flows.find(self.scratch.fingerprint).map(|flow| self.message(flow)).is_some(),
        }
    }

    /// Counts the frame on its flow, unless it is a copy. `identity` tells it from the flow's other
    /// frames; `serial` should differ between neighbours.
    #[inline(always)]
    fn count_frame(&mut self, flow: &mut Flow, serial: u32, identity: u64) -> bool {
        self.keep_headers(false);
        if self.is_copy(flow, serial, identity) {
            E::add(&mut flow.counters[Counter::COPIES], 1);
            return false;
        }
        E::add(&mut flow.counters[Counter::PACKETS], 1);
        E::add(&mut flow.counters[Counter::BYTES], u64::from(self.scratch.offsets.wire_length));
        if !flow.is_tracked() {
            self.scratch.totals.untracked += 1;
        }
        true
    }

    /// Sends a record of this frame, or counts that its ring was full.
    #[inline(always)]
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R, &Scratch)) -> bool {
        let scratch = &mut *self.scratch;
        if scratch.record.head.time == 0 {
            scratch.record.head.time = self.env.now();
        }
        let sent = self.env.send(ring, |record: &mut R| {
            fill(record, scratch);
            record.set_head(&scratch.record.head);
        });
        scratch.totals.lost[ring as usize] += u64::from(!sent);
        sent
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
        let end = match self.scratch.offsets.transport() {
            Some(Transport::Bth) => self.transport_headers_end(),
            Some(Transport::Tcp) => self.stream_headers_end(),
            None => return false,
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

/// Adds to a counter that is chosen at run time.
#[inline(always)]
fn add_to<E: Env>(flow: &mut Flow, counter: Counter, amount: u64) {
    if let Some(count) = flow.counters.0.get_mut(E::opaque(counter.0)) {
        E::add(count, amount);
    }
}

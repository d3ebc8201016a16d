//! Begins, continues and ends a [`Run`]. A frame that continues one has the same effects as if it had taken the
//! long way, but takes no lock.

use super::{
    context::Parser,
    copies::{identity, note_ip_id},
    env::{Env, Flows},
    identify::Origin,
    reliable::PsnTracker,
};
use crate::{
    layout::{Counter, Flow, FlowHead, FlowKey, Protocol, Run, TransportRecord},
    wire::{
        Frame, Header, Psn, Shape,
        network::{CONGESTION_EXPERIENCED, Udp},
        transport::{Bth, ICRC_SIZE},
    },
};

/// The headers of a RoCEv2 frame whose length fields agree.
pub(super) struct Headers<'a> {
    pub origin: &'a Origin,
    pub udp: &'a Udp,
    pub bth: &'a Bth,
    pub wire_length: u32,
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// None, with nothing counted, unless the frame is the next of its flow's run.
    #[inline(always)]
    pub(super) fn continue_run(
        &mut self,
        Headers { origin, udp, bth, wire_length }: &Headers<'_>,
        flows: &mut impl Flows<E::Counters>,
    ) -> Option<()> {
        let settings = self.env.settings();
        if !Run::takes(bth.opcode)
            || bth.version | bth.pad != 0
            || bth.fecn
            || settings.keep_headers & settings.keep_every_frame != 0
        {
            return None;
        }
        let payload = u32::from(udp.length).wrapping_sub(Udp::SIZE + Bth::SIZE + ICRC_SIZE);
        let expected = Run::before(bth.opcode, Psn::new(bth.psn), payload, *wire_length)?;
        // The scratch holds this across the calls below, since the probe has no stack to spare.
        self.scratch.offsets.ip_id = origin.ip_id;
        let (source, destination) = (origin.source, origin.destination);
        let key = FlowKey { source, destination, id: bth.destination_qp, protocol: Protocol::RoceV2 as u32 };
        self.scratch.fingerprint = key.fingerprint(settings.seed);
        let head = flows.find_head(self.scratch.fingerprint)?;
        let run = Run(E::load(&head.run));
        if run.emptied() != expected {
            return None;
        }

        let identity = identity(0, self.scratch.offsets.source_port, payload as u16, 0, bth.opcode);
        if self.locate_recent(self.scratch.fingerprint, 2 * bth.psn, identity)
            || E::exchange(&head.run, Some(run.0), run.extended().0) != run.0
        {
            return None;
        }
        note_ip_id::<E>(&head.hints, self.scratch.offsets.ip_id);
        E::store(&head.hints.run_time, self.scratch.sighting.now);
        E::store(&head.hints.run_port, self.scratch.offsets.source_port);
        if origin.traffic_class & 3 == CONGESTION_EXPERIENCED
            && let Some(flow) = flows.find(self.scratch.fingerprint)
        {
            E::count(&flow.body.counters, Counter::MARKED_REQUESTS, 1);
        }
        self.remember();
        Some(())
    }

    /// Under the lock, after a frame has been admitted that is not its message's last. A middle frame is as long as
    /// the first, less that one's extension headers.
    #[inline(always)]
    pub(super) fn begin_run(&self, shape: &Shape, head: &FlowHead, psns: &PsnTracker) {
        let record = &self.scratch.record;
        let (next, payload) = (record.psn.plus(1), u32::from(record.payload));
        let middle = record.opcode.wrapping_add(shape.first.into());
        let wire_length = (self.scratch.offsets.wire_length + Bth::SIZE).wrapping_sub(shape.payload.into());
        if !record.has(TransportRecord::REPEAT)
            && (shape.reth == 0 || record.dma_length > 2 * payload)
            && psns.expects(next)
            && let Some(run) = Run::before(middle, next, payload, wire_length)
        {
            E::store(&head.run, run.0);
        }
    }
}

/// Under the lock, before the PSNs are looked at: brings them, and the counters, up to date.
#[inline(always)]
pub(super) fn end_run<E: Env, L>(flow: &Flow<'_, L, E::Counters>, psns: &mut PsnTracker) {
    if E::load(&flow.head.run) == 0 {
        return;
    }
    let run = Run(E::exchange(&flow.head.run, None, 0));
    psns.advance_to(run.next(), E::load(&flow.head.hints.run_port), E::load(&flow.head.hints.run_time));
    run.counts(
        #[inline(always)]
        |counter, amount| E::count_chosen(&flow.body.counters, counter, amount),
    );
}

//! Begins, continues and ends a [`Run`]. A frame that continues one has the same effects as if it had taken the
//! long way, but takes no lock.

use super::{
    context::Parser,
    copies::{identity, note_ip_id},
    env::{Env, Flows, add, add_to},
    identify::Origin,
    reliable::PsnTracker,
};
use crate::{
    layout::{Counter, Flow, FlowKey, Protocol, Run, TransportRecord},
    wire::{
        Frame, Header, Psn,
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
        flows: &mut impl Flows,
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
        let fingerprint = key.fingerprint(settings.seed);
        let flow = flows.find_to_count(fingerprint)?;
        let run = Run(E::load(&flow.run));
        if run.emptied() != expected {
            return None;
        }

        let identity = identity(0, self.scratch.offsets.source_port, payload as u16, 0, bth.opcode);
        if self.locate_recent(fingerprint, 2 * bth.psn, identity)
            || E::exchange(&flow.run, Some(run.0), run.extended().0) != run.0
        {
            return None;
        }
        note_ip_id::<E>(&flow.hints, self.scratch.offsets.ip_id);
        E::store(&flow.hints.run_time, self.scratch.sighting.now);
        E::store(&flow.hints.run_port, self.scratch.offsets.source_port);
        if origin.traffic_class & 3 == CONGESTION_EXPERIENCED {
            add::<E>(&flow.counters, Counter::MARKED_REQUESTS, 1);
        }
        self.remember();
        Some(())
    }

    /// Under the lock, after the frame in hand has been admitted.
    #[inline(always)]
    pub(super) fn begin_run<L>(&self, flow: &Flow<L>, psns: &PsnTracker) {
        let record = &self.scratch.record;
        let next = record.psn.plus(1);
        if !record.has(TransportRecord::REPEAT)
            && psns.expects(next)
            && let Some(run) =
                Run::before(record.opcode, next, record.payload.into(), self.scratch.offsets.wire_length)
        {
            E::store(&flow.run, run.0);
        }
    }
}

/// Under the lock, before the PSNs are looked at: brings them, and the counters, up to date.
#[inline(always)]
pub(super) fn end_run<E: Env, L>(flow: &Flow<L>, psns: &mut PsnTracker) {
    if E::load(&flow.run) == 0 {
        return;
    }
    let run = Run(E::exchange(&flow.run, None, 0));
    psns.advance_to(run.next(), E::load(&flow.hints.run_port), E::load(&flow.hints.run_time));
    let (frames, bytes, (operation, payload)) = run.counts();
    if let Some(counter) = Counter::operation_bytes(operation).filter(|_| frames != 0) {
        add::<E>(&flow.counters, Counter::PACKETS, frames);
        add::<E>(&flow.counters, Counter::BYTES, bytes);
        add_to::<E>(&flow.counters, counter, payload);
    }
}

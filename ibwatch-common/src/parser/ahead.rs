//! Takes a plain RoCEv2 frame in two steps. A replay names it early, fetches the flow's state meanwhile, and counts it when
//! its turn comes, without reading its network headers again.

use super::{
    context::{Arrival, Parser},
    env::{Env, Flows, NoFlows},
    identify::Origin,
    locate::Found,
    recent::entry_of,
    run::Headers,
    scratch::Offsets,
    tables::Tables,
    transport::serial,
};
use crate::{
    layout::{Head, Run},
    wire::{Frame, Header, Opcode, Psn, Shape, network::Udp, transport::Bth},
};

/// What the first step has left in the scratch.
#[derive(Clone, Copy)]
pub struct Named {
    pub fingerprint: u64,
    offsets: Offsets,
    head: Head,
    opcode: Opcode,
    psn: Psn,
}

impl Named {
    #[inline(always)]
    pub fn shape(&self) -> &'static Shape {
        self.opcode.shape()
    }

    /// What it will touch of the memory of recent frames.
    #[inline(always)]
    pub fn recent_entry<'a>(&self, tables: &'a Tables) -> &'a impl Sized {
        tables.recent_frame(self.entry())
    }

    /// What it will touch if it displaces the frame that is in that entry now. None if that one is too old for a copy.
    #[inline(always)]
    pub fn displacement<'a>(&self, tables: &'a Tables, now: u64) -> Option<[&'a impl Sized; 2]> {
        tables.displacement(self.entry(), (now >> 10) as u32)
    }

    #[inline(always)]
    fn entry(&self) -> usize {
        entry_of(self.fingerprint, serial(self.psn, self.shape())) as usize
    }
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// The first step, which counts nothing. None for all other frames, and those that the peer filter excludes.
    #[inline(always)]
    pub fn name_ahead(&mut self, arrival: Arrival) -> Option<Named> {
        self.shortcut(arrival, &mut NoFlows).filter(|&found| found == Found::Bth)?;
        let (offsets, head) = (self.scratch.offsets, self.scratch.record.head);
        let Bth { opcode, psn, .. } = Bth::read(self.frame, offsets.transport_at)?;
        Some(Named {
            fingerprint: self.scratch.fingerprint,
            offsets,
            head,
            opcode: Opcode(opcode),
            psn: Psn::new(psn),
        })
    }

    /// Ends as the shortcut would have.
    #[inline(always)]
    pub(super) fn resume(&mut self, named: &Named, flows: &mut impl Flows<E::Counters>) -> Found {
        let Named { fingerprint, offsets, head, opcode, .. } = named;
        (self.scratch.fingerprint, self.scratch.offsets, self.scratch.record.head) =
            (*fingerprint, *offsets, *head);
        if Run::takes(opcode.0)
            && let Some(udp) = &Udp::read(self.frame, offsets.transport_at - Udp::SIZE)
            && let Some(bth) = &Bth::read(self.frame, offsets.transport_at)
            && let headers = (Headers {
                origin: &Origin::of(head, offsets.ip_id),
                udp,
                bth,
                wire_length: offsets.wire_length,
            })
            && self.continue_run(&headers, flows).is_some()
        {
            return Found::Counted;
        }
        Found::Bth
    }
}

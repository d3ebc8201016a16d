//! A glance at a frame before its turn, so that a replay can fetch the state that it will need. It changes no result.

use bytemuck::Zeroable;

use super::{
    context::{Arrival, Parser},
    env::{Env, NoFlows},
    locate::Found,
    recent::entry_of,
    scratch::Scratch,
    tables::Tables,
    transport::serial,
};
use crate::wire::{Frame, Header, Opcode, Psn, Shape, transport::Bth};

/// Has `read` look at what the shortcut finds of a plain RoCEv2 frame. None for all others, and for those that the
/// peer filter excludes.
///
/// The scratch is its own, so the compiler leaves out all that `read` does not ask for.
#[inline(always)]
pub fn glance<T>(
    frame: impl Frame,
    arrival: Arrival,
    env: impl Env,
    read: impl FnOnce(&Scratch) -> T,
) -> Option<T> {
    let scratch = &mut Scratch::zeroed();
    (Parser { frame, env, scratch }.shortcut(arrival, &mut NoFlows) == Some(Found::Bth))
        .then(|| read(scratch))
}

/// Where a frame's state lies.
#[derive(Clone, Copy, Default)]
pub struct Upcoming {
    pub fingerprint: u64,
    opcode: u8,
    /// In the memory of recent frames.
    entry: u32,
}

impl Upcoming {
    #[inline(always)]
    pub fn of(frame: impl Frame, found: &Scratch) -> Option<Self> {
        let Bth { opcode, psn, .. } = Bth::read(frame, found.offsets.transport_at)?;
        let entry = entry_of(found.fingerprint, serial(Psn::new(psn), Opcode(opcode).shape()));
        Some(Self { fingerprint: found.fingerprint, opcode, entry })
    }

    #[inline(always)]
    pub fn shape(&self) -> &'static Shape {
        Opcode(self.opcode).shape()
    }

    /// What it will touch of the memory of recent frames.
    #[inline(always)]
    pub fn recent_entry<'a>(&self, tables: &'a Tables) -> &'a (impl Sized + use<>) {
        tables.recent_frame(self.entry as usize)
    }

    /// What it will touch if it displaces the frame that is in that entry now. None if that one is too old for a copy.
    #[inline(always)]
    pub fn displacement<'a>(&self, tables: &'a Tables, now: u64) -> Option<[&'a (impl Sized + use<>); 2]> {
        tables.displacement(self.entry as usize, (now >> 10) as u32)
    }
}

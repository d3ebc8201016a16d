//! What the step needs from its surroundings: BPF maps and helpers, or ordinary collections.

use bytemuck::{Pod, Zeroable};

use super::{Stage, Step, copies, stream};
use crate::{
    layout::{Flow, FlowKey, Ring, Sent, Settings},
    wire::{Frame, iwarp::HEADERS_LIMIT},
};

pub trait Env: Sized {
    fn settings(&self) -> &Settings;

    /// The frame's time in nanoseconds.
    fn now(&self) -> u64;

    /// Cheap enough for every frame, but from another origin and in steps of up to 10 ms.
    fn rough_now(&self) -> u64;

    /// Of that class of host pairs, one record in 2^level is kept.
    #[inline(always)]
    fn sampling_level(&self, _class: u8) -> u8 {
        0
    }

    /// Hides what the compiler knows of an index, so that it keeps the mask or check that the verifier needs.
    #[inline(always)]
    fn opaque(index: usize) -> usize {
        index
    }

    /// Adds to a counter that other CPUs share.
    fn add(counter: &mut u64, amount: u64);

    /// Takes a flow's lock. Returns false if it has waited as long as traffic may be held up.
    fn lock(word: &mut u32) -> bool;

    fn unlock(word: &mut u32);

    #[inline(always)]
    fn enter(step: &mut Step<'_, impl Frame, Self>, stage: Stage, flows: &mut impl Flows) -> bool {
        step.run_stage(stage, flows)
    }

    /// Calls `body` until it returns false, at most `limit` times. Returns whether it did.
    fn repeat(limit: u32, body: impl FnMut() -> bool) -> bool;

    /// Has `fill` write every field of a record in `ring`. Returns false if the ring is full.
    fn send<R: Sent>(&mut self, ring: Ring, fill: impl FnOnce(&mut R)) -> bool;

    /// Told of the headers of every FPDU, so that a dissector can follow the stream.
    #[inline(always)]
    fn note_fpdu(&mut self, _headers: &[u8; HEADERS_LIMIT]) {}
}

pub trait Flows {
    fn find(&mut self, fingerprint: u64) -> Option<&mut Flow>;

    /// Where there is no room for a new flow, this is the one slot whose key is zero.
    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<&mut Flow>;
}

/// A table of one flow, with which to enter a stage while holding that flow.
pub(super) struct Held<'a>(pub &'a mut Flow);

impl Flows for Held<'_> {
    #[inline(always)]
    fn find(&mut self, _: u64) -> Option<&mut Flow> {
        Some(self.0)
    }

    #[inline(always)]
    fn find_or_add(&mut self, _: u64, _: &FlowKey) -> Option<&mut Flow> {
        Some(self.0)
    }
}

/// For a stage that needs no flow.
pub(super) struct NoFlows;

impl Flows for NoFlows {
    #[inline(always)]
    fn find(&mut self, _: u64) -> Option<&mut Flow> {
        None
    }

    #[inline(always)]
    fn find_or_add(&mut self, _: u64, _: &FlowKey) -> Option<&mut Flow> {
        None
    }
}

/// The fixed-size tables that all CPUs share. Zeros are a valid start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tables {
    pub(super) iwarp_ports: [u8; stream::PORT_CLASSES],
    pub(super) recent_frames: [copies::RecentFrame; copies::RECENT_FRAMES],
    pub(super) parked: [stream::Parked; stream::PARKING_SLOTS],
}

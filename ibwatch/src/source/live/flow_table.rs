//! User space's side of the probe's flow table: collects the counters and frees idle slots.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::Result;
use ibwatch_common::layout::{Counters, FlowBody, FlowHead, FlowKey, Run, SlotCounters, Unrecorded, tag};

use super::{probe::Probe, shared::SharedArray};
use crate::model::{
    Expiry, Input, Moment, Sink, Span,
    time::{MILLISECOND, SECOND},
};

const WORD: usize = size_of::<u64>();
const HEAD_WORDS: usize = size_of::<FlowHead>() / WORD;
const BODY_WORDS: usize = size_of::<FlowBody>() / WORD;
const TAG: usize = offset_of!(FlowHead, tag) / WORD;
/// Far longer than a program that has found a slot goes on using it.
const GRACE: u64 = 100 * MILLISECOND;

/// The record that a flow's latest counts follow may still be in the ring, so they are told again for this long.
const RETOLD: u64 = 3 * SECOND;

pub struct FlowTable {
    heads: SharedArray,
    bodies: SharedArray,
    /// For each slot, when it last had counts, or was retired; 0 while it is free.
    last_change: Vec<u64>,
    /// The slots that held a flow at the latest collection.
    occupied: Vec<usize>,
}

impl FlowTable {
    pub fn new(probe: &mut Probe, slots: usize) -> Result<Self> {
        Ok(Self {
            heads: SharedArray::map(probe, "HEADS", (slots + 1) * size_of::<FlowHead>())?,
            bodies: SharedArray::map(probe, "BODIES", (slots + 1) * size_of::<FlowBody>())?,
            last_change: vec![0; slots],
            occupied: Vec::new(),
        })
    }

    pub fn collect(&mut self, now: Moment, sink: Sink<'_>) {
        let slot_at = |index| Slot::at(&self.heads, &self.bodies, index);
        self.occupied.clear();
        for (index, last_change) in self.last_change.iter_mut().enumerate() {
            let slot = slot_at(index);
            let state = slot.head[TAG].load(Ordering::Acquire);
            if state == tag::FREE || state == tag::VACATED {
                continue;
            }
            // The probe may have only just claimed it.
            let Some(key) = slot.key() else { continue };
            let was_active = slot.collect(&key, now, sink);
            if state != tag::RETIRED {
                self.occupied.push(index);
                if was_active || *last_change == 0 {
                    *last_change = now.steady;
                }
                let unrecorded = slot.unrecorded();
                if unrecorded != Unrecorded::default() && now.steady.saturating_sub(*last_change) < RETOLD {
                    sink(Input::Unrecorded(&key, unrecorded));
                }
            } else if now.steady.saturating_sub(*last_change) >= GRACE {
                slot.vacate();
                *last_change = 0;
            }
        }
        slot_at(self.last_change.len()).collect(&FlowKey::default(), now, sink);
    }

    /// A slot is freed in two steps, so that no count is lost: here it is hidden from the probe, and
    /// later it is collected once more and cleared.
    pub fn expire(&mut self, now: u64, expiry: Expiry<'_>) {
        for index in self.occupied.drain(..) {
            let slot = Slot::at(&self.heads, &self.bodies, index);
            if now.saturating_sub(self.last_change[index]) > expiry.idle
                && slot.key().is_some_and(|key| !(expiry.is_followed)(&key))
            {
                slot.head[TAG].store(tag::RETIRED, Ordering::Release);
                self.last_change[index] = now;
            }
        }
    }
}

struct Slot<'a> {
    head: &'a [AtomicU64; HEAD_WORDS],
    body: &'a [AtomicU64; BODY_WORDS],
}

impl<'a> Slot<'a> {
    fn at(heads: &'a SharedArray, bodies: &'a SharedArray, index: usize) -> Self {
        Self { head: &heads.words().as_chunks().0[index], body: &bodies.words().as_chunks().0[index] }
    }

    /// None until the probe has written all of it.
    fn key(&self) -> Option<FlowKey> {
        const WORDS: usize = size_of::<FlowKey>() / WORD;
        let word = |index: usize| self.body[offset_of!(FlowBody, key) / WORD + index].load(Ordering::Acquire);
        (word(WORDS - 1) != 0).then(|| bytemuck::must_cast::<[u64; WORDS], _>(std::array::from_fn(word)))
    }

    fn unrecorded(&self) -> Unrecorded {
        const AT: usize = offset_of!(FlowBody, unrecorded);
        let halves: [Unrecorded; 2] = bytemuck::must_cast(self.body[AT / WORD].load(Ordering::Relaxed));
        halves[AT % WORD / size_of::<Unrecorded>()]
    }

    /// Hands on its counts, and returns whether there were any.
    fn collect(&self, key: &FlowKey, now: Moment, sink: Sink<'_>) -> bool {
        let take = |word: &AtomicU64, mask: u64| match word.load(Ordering::Relaxed) & mask {
            0 => 0,
            _ => word.fetch_and(!mask, Ordering::Relaxed),
        };
        let words: [u64; size_of::<SlotCounters>() / WORD] = std::array::from_fn(|index| {
            take(&self.body[offset_of!(FlowBody, counters) / WORD + index], u64::MAX)
        });
        let mut counters = Counters::from(bytemuck::must_cast::<_, SlotCounters>(words));
        Run(take(&self.head[offset_of!(FlowHead, run) / WORD], Run::FRAMES))
            .counts(|counter, amount| counters[counter] += amount);
        let is_active = !counters.is_zero();
        if is_active {
            sink(Input::Counts(key, &counters.into(), Span::at(now), None));
        }
        is_active
    }

    fn vacate(&self) {
        self.body.iter().chain(&self.head[TAG + 1..]).for_each(|word| word.store(0, Ordering::Relaxed));
        self.head[TAG].store(tag::VACATED, Ordering::Release);
    }
}

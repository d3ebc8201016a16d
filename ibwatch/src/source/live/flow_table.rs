//! User space's side of the probe's flow table: collects the counters and frees idle slots.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::Result;
use ibwatch_common::layout::{Counters, Flow, FlowKey, Run, SlotCounters, Unrecorded, tag};

use super::{probe::Probe, shared::SharedArray};
use crate::model::{
    Expiry, Input, Moment, Sink, Span,
    time::{MILLISECOND, SECOND},
};

const WORD: usize = size_of::<u64>();
const FLOW_WORDS: usize = size_of::<Flow>() / WORD;
const FINGERPRINT: usize = offset_of!(Flow, fingerprint) / WORD;
/// Far longer than a program that has found a slot goes on using it.
const GRACE: u64 = 100 * MILLISECOND;

/// The record that a flow's latest counts follow may still be in the ring, so they are told again for this long.
const RETOLD: u64 = 3 * SECOND;

pub struct FlowTable {
    tags: SharedArray,
    flows: SharedArray,
    /// For each slot, when it last had counts, or was retired; 0 while it is free.
    last_change: Vec<u64>,
    /// The slots that held a flow at the latest collection.
    occupied: Vec<usize>,
}

impl FlowTable {
    pub fn new(probe: &mut Probe, slots: usize) -> Result<Self> {
        Ok(Self {
            tags: SharedArray::map(probe, "TAGS", slots * WORD)?,
            flows: SharedArray::map(probe, "FLOWS", (slots + 1) * size_of::<Flow>())?,
            last_change: vec![0; slots],
            occupied: Vec::new(),
        })
    }

    pub fn collect(&mut self, now: Moment, sink: Sink<'_>) {
        let (slots, _) = self.flows.words().as_chunks::<FLOW_WORDS>();
        self.occupied.clear();
        for (index, (tag, slot)) in self.tags.words().iter().zip(slots).enumerate() {
            let state = tag.load(Ordering::Acquire);
            if state == tag::FREE || state == tag::VACATED {
                continue;
            }
            if state != tag::RETIRED && slot[FINGERPRINT].load(Ordering::Acquire) == 0 {
                // The probe has only just claimed it.
                continue;
            }
            let (was_active, last_change) =
                (collect(slot, &key(slot), now, sink), &mut self.last_change[index]);
            if state != tag::RETIRED {
                self.occupied.push(index);
                if was_active || *last_change == 0 {
                    *last_change = now.steady;
                }
                let unrecorded = unrecorded(slot);
                if unrecorded != Unrecorded::default() && now.steady.saturating_sub(*last_change) < RETOLD {
                    sink(Input::Unrecorded(&key(slot), unrecorded));
                }
            } else if now.steady.saturating_sub(*last_change) >= GRACE {
                for word in slot {
                    word.store(0, Ordering::Relaxed);
                }
                tag.store(tag::VACATED, Ordering::Release);
                *last_change = 0;
            }
        }
        collect(&slots[slots.len() - 1], &FlowKey::default(), now, sink);
    }

    /// A slot is freed in two steps, so that no count is lost: here it is hidden from the probe, and
    /// later it is collected once more and cleared.
    pub fn expire(&mut self, now: u64, expiry: Expiry<'_>) {
        let (slots, _) = self.flows.words().as_chunks::<FLOW_WORDS>();
        for index in self.occupied.drain(..) {
            if now.saturating_sub(self.last_change[index]) > expiry.idle
                && !(expiry.is_followed)(&key(&slots[index]))
            {
                self.tags.words()[index].store(tag::RETIRED, Ordering::Release);
                slots[index][FINGERPRINT].store(0, Ordering::Release);
                self.last_change[index] = now;
            }
        }
    }
}

fn key(slot: &[AtomicU64; FLOW_WORDS]) -> FlowKey {
    let words: [u64; size_of::<FlowKey>() / WORD] =
        std::array::from_fn(|index| slot[offset_of!(Flow, key) / WORD + index].load(Ordering::Relaxed));
    bytemuck::must_cast(words)
}

fn unrecorded(slot: &[AtomicU64; FLOW_WORDS]) -> Unrecorded {
    const AT: usize = offset_of!(Flow, unrecorded);
    let halves: [Unrecorded; 2] = bytemuck::must_cast(slot[AT / WORD].load(Ordering::Relaxed));
    halves[AT % WORD / size_of::<Unrecorded>()]
}

/// Hands on a slot's counts, and returns whether there were any.
fn collect(slot: &[AtomicU64; FLOW_WORDS], key: &FlowKey, now: Moment, sink: Sink<'_>) -> bool {
    let take = |index: usize, mask: u64| match slot[index].load(Ordering::Relaxed) & mask {
        0 => 0,
        _ => slot[index].fetch_and(!mask, Ordering::Relaxed),
    };
    let words: [u64; size_of::<SlotCounters>() / WORD] =
        std::array::from_fn(|index| take(offset_of!(Flow, counters) / WORD + index, u64::MAX));
    let mut counters = Counters::from(bytemuck::must_cast::<_, SlotCounters>(words));
    Run(take(offset_of!(Flow, run) / WORD, Run::FRAMES)).add_to(&mut counters);
    let is_active = !counters.is_zero();
    if is_active {
        sink(Input::Counts(key, &counters, Span::at(now)));
    }
    is_active
}

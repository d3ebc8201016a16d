//! User space's side of the probe's flow table: collects the counters and frees idle slots.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::Result;
use ibwatch_common::layout::{Counters, FLOW_SLOTS, Flow, FlowKey, tag};

use super::{probe::Probe, shared::SharedArray};
use crate::analysis::{
    Analysis, Moment,
    time::{MILLISECOND, idle_limit},
};

const WORD: usize = size_of::<u64>();
const FLOW_WORDS: usize = size_of::<Flow>() / WORD;
const FINGERPRINT: usize = offset_of!(Flow, fingerprint) / WORD;
/// Far longer than a program that has found a slot goes on using it.
const GRACE: u64 = 100 * MILLISECOND;

pub struct FlowTable {
    tags: SharedArray,
    flows: SharedArray,
    /// For each slot, when it last had counts, or was retired; 0 while it is free.
    last_change: Vec<u64>,
    occupied: usize,
}

impl FlowTable {
    pub fn new(probe: &mut Probe) -> Result<Self> {
        Ok(Self {
            tags: SharedArray::map(probe, "TAGS", FLOW_SLOTS * WORD)?,
            flows: SharedArray::map(probe, "FLOWS", (FLOW_SLOTS + 1) * size_of::<Flow>())?,
            last_change: vec![0; FLOW_SLOTS],
            occupied: 0,
        })
    }

    /// A slot is freed in two steps, so that no count is lost: first it is hidden from the probe,
    /// and on a later call it is collected once more and cleared.
    pub fn collect(&mut self, analysis: &mut Analysis, now: Moment) {
        let (slots, _) = self.flows.words().as_chunks::<FLOW_WORDS>();
        let limit = idle_limit(std::mem::take(&mut self.occupied));
        for ((tag, slot), last_change) in self.tags.words().iter().zip(slots).zip(&mut self.last_change) {
            let state = tag.load(Ordering::Acquire);
            if state == tag::FREE || state == tag::VACATED {
                continue;
            }
            if state != tag::RETIRED && slot[FINGERPRINT].load(Ordering::Acquire) == 0 {
                // The probe has only just claimed it.
                continue;
            }
            let key = key(slot);
            let was_active = collect(slot, &key, analysis, now);
            let idle = now.steady.saturating_sub(*last_change);
            if state == tag::RETIRED {
                if idle >= GRACE {
                    for word in slot {
                        word.store(0, Ordering::Relaxed);
                    }
                    tag.store(tag::VACATED, Ordering::Release);
                    *last_change = 0;
                }
            } else if was_active || *last_change == 0 {
                (*last_change, self.occupied) = (now.steady, self.occupied + 1);
            } else if idle > limit {
                tag.store(tag::RETIRED, Ordering::Release);
                slot[FINGERPRINT].store(0, Ordering::Release);
                *last_change = now.steady;
            } else {
                self.occupied += 1;
            }
        }
        collect(&slots[FLOW_SLOTS], &FlowKey::default(), analysis, now);
    }
}

fn key(slot: &[AtomicU64; FLOW_WORDS]) -> FlowKey {
    let words: [u64; size_of::<FlowKey>() / WORD] =
        std::array::from_fn(|index| slot[offset_of!(Flow, key) / WORD + index].load(Ordering::Relaxed));
    bytemuck::must_cast(words)
}

/// Moves a slot's counts to the analysis, and returns whether there were any.
fn collect(slot: &[AtomicU64; FLOW_WORDS], key: &FlowKey, analysis: &mut Analysis, now: Moment) -> bool {
    let mut counters = Counters::default();
    for (count, word) in counters.0.iter_mut().zip(&slot[offset_of!(Flow, counters) / WORD..]) {
        if word.load(Ordering::Relaxed) != 0 {
            *count = word.swap(0, Ordering::Relaxed);
        }
    }
    let is_active = !counters.is_zero();
    if is_active {
        analysis.count(key, &counters, now);
    }
    is_active
}

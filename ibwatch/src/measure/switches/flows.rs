//! The flows that have been sampled, and by which switches.

use ibwatch_common::{layout::FlowKey, parser::LoneFrame};

use super::estimate::{Estimate, Estimates};
use crate::model::{ChangeSet, Limit, Limits, Table, sflow::Passage, time::IDLE_LIMIT};

const FLOW_LIMIT: usize = 32_768;
const HOPS_PER_FLOW: usize = 32;
const HOP_LIMIT: usize = 4 * FLOW_LIMIT;

#[derive(Default)]
pub struct Flow {
    pub estimates: Estimates,
    /// In the order in which they were first heard of.
    pub hops: Vec<Hop>,
    /// Fresh samples that count, from hops that have found no room. A sprayed flow has many hops.
    pub without_hop: Option<Box<Estimate>>,
}

pub struct Hop {
    pub passage: Passage,
    /// The hop limit of the frames there.
    pub ttl: u8,
    pub destination_mac: [u8; 6],
    pub samples: u64,
    pub heard: u64,
    /// Since the last tick, which decides whether they count.
    pub fresh: Option<Box<Estimate>>,
    pub window: Load,
}

/// What has passed a hop in the current window.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub bytes: u64,
    pub samples: u64,
    /// A bit for each tick that had some.
    pub ticks: u16,
}

pub struct SampledFlows {
    pub table: Table<FlowKey, Flow>,
    /// Those with fresh samples, and those with estimates in this interval.
    pub fresh: ChangeSet,
    pub changed: ChangeSet,
    hops: usize,
}

impl SampledFlows {
    pub fn new(limits: &Limits) -> Self {
        let (fresh, changed) = Default::default();
        Self { table: Table::new(limits.of(Limit::SampledFlows), FLOW_LIMIT), fresh, changed, hops: 0 }
    }

    /// Returns false if there is no room.
    pub fn add(&mut self, frame: &LoneFrame, passage: Passage, estimate: &Estimate, now: u64) -> bool {
        let LoneFrame { ref key, hop_limit, destination_mac, .. } = *frame;
        let Some(index) = self.table.touch_or_add(key, now, Flow::default) else { return false };
        let hops = &mut self.table[index].hops;
        let place = hops.iter().position(|hop| (hop.passage, hop.ttl) == (passage, hop_limit));
        if place.is_none() {
            let before = hops.len();
            hops.retain(|hop| now.saturating_sub(hop.heard) < IDLE_LIMIT || hop.fresh.is_some());
            self.hops -= before - hops.len();
            if hops.len() == HOPS_PER_FLOW || self.hops == HOP_LIMIT {
                self.table.refuse();
                return false;
            }
            hops.reserve_exact(1);
            hops.push(Hop {
                passage,
                ttl: hop_limit,
                destination_mac,
                samples: 0,
                heard: now,
                fresh: None,
                window: Load::default(),
            });
            self.hops += 1;
        }
        let place = place.unwrap_or(hops.len() - 1);
        let hop = &mut hops[place];
        (hop.samples, hop.heard) = (hop.samples + 1, now);
        **hop.fresh.get_or_insert_default() += estimate;
        self.fresh.mark(index);
        true
    }

    /// Returns false if the flow itself has found no room.
    pub fn add_without_hop(&mut self, key: &FlowKey, estimate: &Estimate) -> bool {
        let Some(index) = self.table.find(key) else { return false };
        **self.table[index].without_hop.get_or_insert_default() += estimate;
        self.fresh.mark(index);
        true
    }

    /// An idle flow stays for the summary until room is short.
    pub fn make_room(&mut self, now: u64) {
        while self.table.len() > FLOW_LIMIT / 8 * 7 || self.hops > HOP_LIMIT / 8 * 7 {
            let oldest = self.table.oldest_first().next();
            let Some(index) = oldest.filter(|&index| self.table.idle(index, now) > IDLE_LIMIT) else { break };
            self.hops -= self.table.evict(index).hops.len();
        }
    }

    pub fn close_interval(&mut self) {
        for index in self.changed.take() {
            if self.table.contains(index) {
                self.table[index].estimates.close_interval();
            }
        }
    }
}

//! The rules across hosts. Each looks at what a tick has changed, and reports.

mod flapping;
mod loss;
mod pauses;
mod refusal;
mod silence;
mod slow_path;
mod stall;
mod straggler;
mod switch_drops;
mod switch_ports;

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{
    graph::Graph,
    symptoms::Symptoms,
    verdicts::{Report, Verdicts},
};
use crate::model::{Limit, Timestamp, fabric::Digest};

pub struct Context<'a> {
    pub now: Timestamp,
    /// No more will be seen.
    pub is_last: bool,
    pub digest: &'a Digest,
    /// The hosts whose paths are in the digest.
    pub changed: &'a BTreeSet<Address>,
    pub graph: &'a Graph,
    pub symptoms: &'a Symptoms,
    /// As they stood after the tick before.
    pub verdicts: &'a Verdicts,
}

pub struct Rules {
    silences: silence::Silences,
    refusals: refusal::Refusals,
    flapping: flapping::Flapping,
    pauses: pauses::Storms,
    stalls: stall::Stalls,
    stragglers: straggler::Stragglers,
    drops: switch_drops::Drops,
    switch_ports: switch_ports::SwitchPorts,
}

impl Rules {
    pub fn new() -> Self {
        Self {
            silences: silence::Silences::default(),
            refusals: refusal::Refusals::default(),
            flapping: flapping::Flapping::new(),
            pauses: pauses::Storms::new(),
            stalls: stall::Stalls::new(),
            stragglers: straggler::Stragglers::new(),
            drops: switch_drops::Drops::new(),
            switch_ports: switch_ports::SwitchPorts::new(),
        }
    }

    pub fn tick(&mut self, context: &Context<'_>) -> Vec<Report> {
        let mut reports = self.silences.tick(context);
        reports.extend(self.refusals.tick(context));
        reports.extend(self.flapping.tick(context));
        reports.extend(self.pauses.tick(context));
        reports.extend(loss::tick(context, &self.flapping));
        reports.extend(slow_path::tick(context));
        reports.extend(self.stalls.tick(context));
        reports.extend(self.stragglers.tick(context));
        reports.extend(self.drops.tick(context));
        reports.extend(self.switch_ports.tick(context));
        reports
    }

    pub fn turned_away(&self) -> impl Iterator<Item = (Limit, u64)> {
        self.switch_ports.turned_away().into_iter().chain([self.drops.turned_away()])
    }
}

//! The rules across hosts. Each looks at what a tick has changed, and reports.

mod flapping;
mod loss;
mod pauses;
mod refusal;
mod silence;
mod slow_path;
mod stall;
mod straggler;

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{
    graph::Graph,
    symptoms::Symptoms,
    verdicts::{Report, Verdicts},
};
use crate::model::{Timestamp, fabric::Digest};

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
        reports
    }
}

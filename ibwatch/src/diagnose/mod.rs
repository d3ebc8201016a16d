//! The rules across hosts: one verdict for one cause. They read only `model`, so they serve one instance
//! and many logs alike.
//!
//! An instance hands [`Fabric`] each change of its other findings, and a digest at each tick. The [`graph`]
//! remembers the digests, the [`rules`] read it, and [`verdicts`] keeps what they report.
//!
//! `explain` calls [`replay`] with one `History` for each instance:
//!
//! - `digests` are the `digests` of its `interval` lines and of its `summary`, in order. For a log without
//!   them, make a digest of each interval, whose paths have only addresses, `packets` and `last_packet`.
//! - `findings` are its `finding` lines, and then the summary's. The instance's own verdicts across hosts,
//!   its IDs and its `explained_by` are replaced.
//! - What is known of a host's process, or that its instance does not answer, is a `HostFact` in a digest.
//!   A history may consist of just that.
//!
//! The replay aligns the clocks, takes each direction from the one instance that saw it best, and merges
//! the findings that several have raised.

mod clocks;
mod graph;
mod merged;
mod replay;
mod rules;
mod storage;
mod symptoms;
mod thresholds;
mod verdicts;
mod witnesses;

use std::collections::BTreeMap;

use graph::Graph;
use ibwatch_common::wire::Address;
pub use replay::replay;
use rules::{Context, Rules};
use symptoms::Symptoms;
use verdicts::Verdicts;

use crate::model::{
    Limit, Timestamp,
    fabric::{Digest, HostFigures},
    finding::Finding,
};

pub struct Fabric {
    graph: Graph,
    symptoms: Symptoms,
    rules: Rules,
    verdicts: Verdicts,
}

/// What a tick has changed.
pub struct Judgement {
    /// Those that were raised, explained or resolved.
    pub verdicts: Vec<Finding>,
    /// The new `explained_by` of other findings, by their IDs.
    pub explained: BTreeMap<u64, Option<u64>>,
}

impl Fabric {
    pub fn new() -> Self {
        Self {
            graph: Graph::new(),
            symptoms: Symptoms::new(),
            rules: Rules::new(),
            verdicts: Verdicts::new(),
        }
    }

    /// Takes a finding of another rule, each time that it is raised, becomes graver or resolves. `witness` has
    /// the addresses of the host whose own port has raised it.
    pub fn observe(&mut self, finding: &Finding, at: Timestamp, witness: &[Address]) {
        self.symptoms.observe(finding, at, witness);
    }

    pub fn tick(&mut self, digest: &Digest, is_last: bool, new_id: &mut dyn FnMut() -> u64) -> Judgement {
        let now = digest.time;
        let changed = self.graph.add(digest);
        let (graph, symptoms, verdicts) = (&self.graph, &self.symptoms, &self.verdicts);
        let reports =
            self.rules.tick(&Context { now, is_last, digest, changed: &changed, graph, symptoms, verdicts });
        self.verdicts.update(now, reports, new_id);
        let explained = self.symptoms.explain(now, &self.verdicts);
        Judgement { verdicts: self.verdicts.take_changes(), explained }
    }

    /// The resolved ones too.
    pub fn verdicts(&self) -> impl Iterator<Item = &Finding> {
        self.verdicts.all().map(|verdict| &verdict.finding)
    }

    /// The culprits first, then those with losses, then the busiest.
    pub fn hosts(&self) -> Vec<HostFigures> {
        let mut hosts = self.graph.figures();
        let culprits: Vec<_> = self.verdicts().flat_map(|verdict| &verdict.culprits).collect();
        hosts.sort_by_cached_key(|HostFigures { address, sent, received, .. }| {
            let [losses, bytes] = [[sent.losses, received.losses], [sent.bytes, received.bytes]]
                .map(|[one, other]| one.saturating_add(other));
            (std::cmp::Reverse((culprits.contains(&address), losses, bytes)), *address)
        });
        hosts
    }

    pub fn turned_away(&self) -> impl Iterator<Item = (Limit, u64)> {
        self.graph
            .turned_away()
            .into_iter()
            .chain([self.symptoms.turned_away()])
            .chain(self.rules.turned_away())
            .chain(self.verdicts.turned_away())
    }
}

//! What the detectors may read at a tick.

use crate::{
    measure::{
        flows::{FlowId, Flows},
        host::Host,
        roce::Roce,
        storage::Storage,
        switches::Switches,
        totals::Totals,
    },
    model::{ChangeSet, Moment, QpFilter, SourceStats},
};

pub struct Measurements<'a> {
    pub now: Moment,
    /// No more will be seen.
    pub is_last: bool,
    /// A source looks at frames, and not only at the host.
    pub sees_frames: bool,
    /// How long a stream has been quiet, which its time does not show.
    pub quiet: u64,
    /// The flows that had traffic since the last tick.
    pub active: &'a [FlowId],
    pub flows: &'a Flows,
    pub roce: &'a Roce,
    pub totals: &'a Totals,
    pub host: &'a Host,
    pub storage: &'a Storage,
    pub switches: &'a Switches,
    pub source: &'a SourceStats,
    pub qps: &'a [QpFilter],
}

impl Measurements<'_> {
    /// Those that found the parser's flow table full, or the analysis's.
    pub fn untracked_frames(&self) -> u64 {
        self.source.totals.untracked + self.flows.refused()
    }

    /// The two flows of each connection that had traffic since the last tick.
    pub fn active_connections(&self) -> impl Iterator<Item = [FlowId; 2]> {
        let mut met = ChangeSet::default();
        let pairs = self.active.iter().filter_map(|&id| Some([id, self.flows.partner(id)?]));
        pairs.filter(move |&[id, partner]| {
            met.mark_anew(id.min(partner)) && self.flows.is_selected(id, self.qps)
        })
    }

    /// Puts the flow of a connection first that makes more requests.
    pub fn requester_first(&self, [one, other]: [FlowId; 2]) -> [FlowId; 2] {
        let order = |id: FlowId| {
            (self.totals.connections.get(id).operations(), std::cmp::Reverse(self.flows.key(id)))
        };
        if order(one) > order(other) { [one, other] } else { [other, one] }
    }
}

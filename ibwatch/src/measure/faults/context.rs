//! What the detectors may read at a tick.

use crate::{
    measure::{
        flows::{Connection, FlowId, Flows},
        host::Host,
        roce::Roce,
        storage::Storage,
        switches::Switches,
        totals::Totals,
    },
    model::{Moment, PeerTotals, QpFilter, SourceStats},
};

pub struct Measurements<'a> {
    pub now: Moment,
    /// No more will be seen.
    pub is_last: bool,
    /// A source looks at frames, and not only at the host.
    pub sees_frames: bool,
    /// How long a stream has been quiet, which its time does not show.
    pub quiet: u64,
    /// What was booked since the last tick.
    pub booked: &'a PeerTotals,
    /// The flows that had traffic since then.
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

    /// Each connection that had traffic since the last tick, from its requester.
    pub fn active_connections(&self) -> impl Iterator<Item = Connection> {
        let order = |id: FlowId| {
            (self.totals.connections.get(id).operations(), std::cmp::Reverse(self.flows.key(id)))
        };
        let requester = |&id: &FlowId| {
            self.flows.partner(id).map(|partner| std::cmp::max_by_key(id, partner, |&id| order(id)))
        };
        let mut requesters: Vec<_> = self.active.iter().filter_map(requester).collect();
        requesters.sort_unstable();
        requesters.dedup();
        let selected = requesters.into_iter().filter(|&id| self.flows.is_selected(id, self.qps));
        selected.filter_map(|id| self.flows.connection(id))
    }
}

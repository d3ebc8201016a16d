//! What sFlow adds to a snapshot.

use ibwatch_common::{
    layout::{Counter, FlowKey},
    wire::mad::GENERAL_SERVICES_QP,
};

use super::{
    Switches,
    estimate::{self, Estimates},
};
use crate::model::{
    End, Number, Row, Scope, Snapshot,
    switches::{Hop, SwitchSnapshot},
};

impl Switches {
    /// The rows that it adds are not in order yet.
    pub fn add_to(&self, snapshot: &mut Snapshot, scope: Scope) {
        if self.ticks.is_none() {
            return;
        }
        let overall = self.overall.over(scope).cloned().unwrap_or_default();
        let is_estimated = overall.samples != 0 || snapshot.rdma_frames == 0;
        snapshot.switches = SwitchSnapshot {
            ports: self.ports.rows(scope),
            uncertainty: is_estimated.then(|| overall.uncertainty()),
            estimated_frames: self.overall.total.counters[Counter::PACKETS],
        };
        snapshot.overall.counters += &overall.counters;
        snapshot.rdma_frames += snapshot.switches.estimated_frames;
        snapshot.peers.extend(self.peers.rows(scope));
        snapshot.unpaired.extend(self.flow_rows(scope));
        for row in snapshot.connections.iter_mut().chain(&mut snapshot.unpaired) {
            if let Some(path) = self.path(row) {
                row.sampled.get_or_insert_default().path = path;
            }
        }
    }

    /// A sample names no source QP, and too few PSNs to pair flows by.
    fn flow_rows(&self, scope: Scope) -> impl Iterator<Item = Row> {
        let table = &self.flows.table;
        let is_listed = |&index: &usize| {
            table.contains(index)
                && table[index].estimates.total.samples != 0
                && table.key(index).id > GENERAL_SERVICES_QP
        };
        let changed: Vec<_> = self.flows.changed.marked().filter(is_listed).collect();
        let listed = estimate::listed(scope, &changed, table.newest_first().filter(is_listed), |index| {
            table[index].estimates.bytes(scope)
        });
        listed.into_iter().map(move |index| {
            let key = table.key(index);
            let directions = [&table[index].estimates, &Estimates::default()];
            estimate::row([End::source_of(key), End::destination_of(key)], key.protocol(), directions, scope)
        })
    }

    /// By falling hop limit. Among switches that bridge, the one that counts for the sender comes first, and that of
    /// the receiver last.
    fn path(&self, row: &Row) -> Option<Vec<Hop>> {
        let [End { address: source, .. }, End { address: destination, number: Number::Qp(id) }] = row.ends
        else {
            return None;
        };
        let flow =
            self.flows.table.get(&FlowKey { source, destination, id, protocol: row.protocol? as u32 })?;
        let (mut hops, last): (Vec<_>, _) = (flow.hops.iter().collect(), self.senders.leaf(destination));
        hops.sort_by_key(|hop| {
            let switch = hop.passage.switch;
            (std::cmp::Reverse(hop.ttl), !self.senders.counts(source, hop.ttl, switch), last == Some(switch))
        });
        let hop = |hop: &super::flows::Hop| {
            let switch = hop.passage.switch;
            let [input, output] =
                [hop.passage.input, hop.passage.output].map(|port| Some(self.ports.interface(switch, port?)));
            Hop { switch, input, output, samples: hop.samples }
        };
        Some(hops.into_iter().map(hop).collect())
    }
}

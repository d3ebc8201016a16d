//! `switch_drops`: a switch says that it drops RDMA frames.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::{
    Address,
    sflow::{DropCause, DropReason},
};

use super::{Context, Rule};
use crate::{
    diagnose::thresholds::{DROP_REPORTS, LAPSE, TICK},
    model::{
        End, Instant, Limit, Limits, Table,
        finding::{
            Detection, Evidence, Severity,
            switches::{FlowDrops, SwitchDrops},
        },
        switches::{DropRow, Interface},
    },
};

const EPISODE_LIMIT: usize = 256;
/// Of each episode: how many ports and flows are told apart, and how many the evidence lists.
const ENTRY_LIMIT: usize = 1024;
const LISTED: usize = 8;

/// The drops of one switch for one reason, until a quiet minute.
#[derive(Default)]
struct Episode {
    since: Instant,
    reports: u64,
    frames: u64,
    largest_bytes: u64,
    ports: BTreeMap<u32, (Option<String>, u64)>,
    /// Whether `ports` are output ports. Until a report names one, they are input ports.
    has_outputs: bool,
    flows: BTreeMap<(Address, End), u64>,
}

pub struct Drops(Table<(Address, u32), Episode>);

impl Rule for Drops {
    fn judge(&mut self, context @ &Context { now, traffic, .. }: &Context<'_>) -> Vec<Detection> {
        self.0.expire(now.nanos(), LAPSE.nanos());
        let mut changed = BTreeSet::new();
        for row in &traffic.drops {
            let new = || Episode { since: (now - TICK), ..Episode::default() };
            if let Some(episode) = self.0.entry(&(row.switch, row.reason), now.nanos(), new) {
                if !episode.add(row) {
                    self.0.refuse();
                }
                changed.insert((row.switch, row.reason));
            }
        }
        let report = |key @ (switch, reason)| {
            let episode = self.0.get(&key).filter(|episode| episode.reports >= DROP_REPORTS)?;
            Some(episode.report(switch, DropReason(reason), context))
        };
        changed.into_iter().filter_map(report).collect()
    }
}

impl Drops {
    pub fn new(limits: &Limits) -> Self {
        Self(Table::new(limits.of(Limit::SwitchDrops), EPISODE_LIMIT))
    }
}

impl Episode {
    /// Returns false if there is no room for its port or its flow.
    fn add(&mut self, row: &DropRow) -> bool {
        let add = |sum: &mut u64| *sum = sum.saturating_add(row.frames);
        add(&mut self.frames);
        self.reports = self.reports.saturating_add(row.reports);
        self.largest_bytes = self.largest_bytes.max(row.largest_bytes);
        if row.port.is_some() && !row.is_input && !std::mem::replace(&mut self.has_outputs, true) {
            self.ports.clear();
        }
        let port = row.port.as_ref().filter(|_| row.is_input != self.has_outputs);
        let fits = |port: &Interface| self.ports.len() < ENTRY_LIMIT || self.ports.contains_key(&port.index);
        let port_fits = port.is_none_or(fits);
        if let Some(port) = port.filter(|_| port_fits) {
            let (name, frames) = self.ports.entry(port.index).or_default();
            name.clone_from(&port.name);
            add(frames);
        }
        let flow = (row.source, row.destination);
        let flow_fits = self.flows.len() < ENTRY_LIMIT || self.flows.contains_key(&flow);
        if flow_fits {
            add(self.flows.entry(flow).or_default());
        }
        port_fits && flow_fits
    }

    fn report(&self, switch: Address, reason: DropReason, context: &Context<'_>) -> Detection {
        let (mut ports, mut flows): (Vec<_>, Vec<_>) =
            (self.ports.iter().collect(), self.flows.iter().collect());
        ports.sort_by_key(|&(_, &(_, frames))| std::cmp::Reverse(frames));
        flows.sort_by_key(|&(_, &frames)| std::cmp::Reverse(frames));
        let evidence = SwitchDrops {
            switch,
            reason: reason.name().unwrap_or("other").into(),
            reason_code: reason.0,
            frames: self.frames,
            largest_bytes: self.largest_bytes,
            ports: ports
                .iter()
                .take(LISTED)
                .map(|&(&index, (name, _))| Interface { index, name: name.clone() })
                .collect(),
            port_count: ports.len(),
            are_inputs: !self.has_outputs && !ports.is_empty(),
            flows: flows
                .iter()
                .take(LISTED)
                .map(|&(&(source, destination), &frames)| FlowDrops { source, destination, frames })
                .collect(),
            flow_count: flows.len(),
        };
        let receivers: BTreeSet<_> = self.flows.keys().map(|(_, destination)| destination.address).collect();
        let senders = self.flows.keys().map(|&(source, _)| source);
        // A switch that gets no answer from a host, or a frame that it may not forward, is not at fault.
        let (culprit, scope): (_, BTreeSet<_>) = match reason.cause() {
            DropCause::Neighbour => (receivers.first().copied().filter(|_| receivers.len() == 1), receivers),
            DropCause::Address => (None, senders.chain(receivers).collect()),
            _ => (Some(switch), senders.chain(receivers).collect()),
        };
        // A switch that drops by a rule drops the resends too, and connections end by that.
        let is_fatal = !matches!(reason.cause(), DropCause::Congestion | DropCause::Other);
        let severity = if is_fatal { Severity::Error } else { Severity::Warning };
        let drops = context.detection(
            Evidence::SwitchDrops(Box::new(evidence)),
            severity,
            [self.since, context.now],
            self.frames as usize,
        );
        drops.at([End::host(switch)]).blaming(culprit).covering(scope)
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::testing::{Bench, host, port},
        model::{End, switches::DropRow},
    };

    #[test]
    fn the_third_report_blames_the_switch_and_its_reason_gives_the_severity() {
        // In sFlow's list, these are `acl` and `no_buffer_space`.
        for (reason, expected) in
            [(258, "error switch_drops 10.9.0.1"), (259, "warning switch_drops 10.9.0.1")]
        {
            let (mut bench, source, destination) = (Bench::new(), host(0), End::qp(host(1), 17));
            for _ in 0..3 {
                assert!(!bench.has_raised_a_verdict());
                let (switch, reports, frames) = (port(0, 9), 1, 1);
                bench.mirror().drops.push(DropRow {
                    switch,
                    port: None,
                    is_input: false,
                    reason,
                    source,
                    destination,
                    reports,
                    frames,
                    largest_bytes: 1000,
                });
                bench.pass(1);
            }
            assert_eq!(bench.verdicts(), [expected]);
        }
    }
}

//! What the tables are made from.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::table::{Cell, Tone};
use crate::{
    model::{
        Snapshot,
        fabric::{Explanation, HostFigures},
        finding::Finding,
        inventory::{Job, Machine},
    },
    units::{self, per_second},
    view::wording::Naming,
};

#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub snapshot: &'a Snapshot,
    pub naming: Naming<'a>,
    /// Otherwise amounts are rates.
    pub are_totals: bool,
    pub order: Order,
}

/// How ports, peers and connections are sorted.
#[derive(Clone, Copy, Default, PartialEq, Eq, strum::VariantArray, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    #[default]
    Trouble,
    Traffic,
    Operations,
    Latency,
    Address,
}

/// What a snapshot and an explanation both have, since the start.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub naming: Naming<'a>,
    pub ports: &'a [HostFigures],
    pub machines: &'a [Machine],
    pub jobs: &'a [Job],
    pub findings: &'a [Finding],
    /// If so, resolved findings count too.
    has_ended: bool,
}

impl<'a> Figures<'a> {
    pub fn totals(snapshot: &'a Snapshot, naming: Naming<'a>) -> Self {
        Self { snapshot, naming, are_totals: true, order: Order::Trouble }
    }

    pub fn rates(snapshot: &'a Snapshot, naming: Naming<'a>) -> Self {
        Self { are_totals: false, ..Self::totals(snapshot, naming) }
    }

    pub fn cluster(self) -> Cluster<'a> {
        let Snapshot { hosts, machines, jobs, findings, .. } = self.snapshot;
        Cluster { naming: self.naming, ports: hosts, machines, jobs, findings, has_ended: self.are_totals }
    }

    /// Whether the ports' counters are all there is to show, as where the NIC offloads RDMA.
    pub fn is_from_ports(self) -> bool {
        self.snapshot.rdma_frames == 0 && !self.snapshot.host.ports.is_empty()
    }

    pub fn host(self, address: Address) -> String {
        self.naming.of(address).to_string()
    }

    pub fn bytes(self, bytes: u64) -> String {
        if self.are_totals { units::bytes(bytes) } else { units::bit_rate(self.rate(bytes)) }
    }

    pub fn count(self, count: u64) -> String {
        if self.are_totals { count.to_string() } else { count_rate(self.rate(count)) }
    }

    fn rate(self, count: u64) -> f64 {
        per_second(count, self.snapshot.elapsed)
    }
}

pub fn count_rate(rate: f64) -> String {
    units::number(if rate < 1.0 { rate } else { rate.round() }) + "/s"
}

impl<'a> Cluster<'a> {
    pub fn of_explanation(explanation: &'a Explanation, naming: Naming<'a>) -> Self {
        let Explanation { hosts, machines, jobs, findings, .. } = explanation;
        Self { naming, ports: hosts, machines, jobs, findings, has_ended: true }
    }

    /// Findings that have resolved blame nobody.
    pub fn at_present(explanation: &'a Explanation, naming: Naming<'a>) -> Self {
        Self { has_ended: false, ..Self::of_explanation(explanation, naming) }
    }

    pub fn current_findings(self) -> impl Iterator<Item = &'a Finding> {
        self.findings.iter().filter(move |finding| finding.active || self.has_ended)
    }

    /// For each key, the first verdict that has it.
    pub fn blame<K: std::hash::Hash + Eq, I: IntoIterator<Item = K>>(
        self,
        keys: impl Fn(&'a Finding) -> I,
    ) -> HashMap<K, &'a Finding> {
        let mut blame = HashMap::default();
        for finding in self.current_findings().filter(|finding| finding.is_verdict()) {
            for key in keys(finding) {
                blame.entry(key).or_insert(finding);
            }
        }
        blame
    }

    /// Counts the machines of `further` ports too.
    pub fn machine_count(self, further: impl Iterator<Item = Address>) -> u64 {
        let ports: BTreeSet<_> = self.ports.iter().map(|port| port.address).chain(further).collect();
        let listed = self.machines.iter().map(|machine| machine.name.clone());
        ports.into_iter().map(|port| self.naming.machine(port)).chain(listed).collect::<BTreeSet<_>>().len()
            as u64
    }
}

pub fn verdict(finding: Option<&Finding>) -> Cell {
    finding.map(|finding| Tone::of(finding).on(finding.kind().to_string())).unwrap_or_default()
}

//! What the rules and the views get to read of the host.

use std::cmp::Reverse;

use ibwatch_common::wire::Address;

use super::{Cover, FailedSetup, FailedVerb, Host, Port, open_counts::OpenCounts, queue_pairs::Entry};
use crate::model::{
    Moment, QpFilter, Scope, Span,
    host::{HostSnapshot, OwnerChange, OwnerChangeKind, PortInfo, QpName, QpState, QueuePair, main_address},
};

impl Host {
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter()
    }

    pub fn port_of(&self, qp: &QueuePair) -> Option<&Port> {
        self.ports.of(qp)
    }

    fn open_queue_pairs(&self, port: &PortInfo) -> u64 {
        self.open_counts().by_port.get(&(port.device.clone(), port.port)).copied().unwrap_or(0)
    }

    pub fn queue_pairs_needing(&self, port: &PortInfo) -> u64 {
        self.open_counts().by_link.get(&(port.device.clone(), port.port)).copied().unwrap_or(0)
    }

    /// Those that this tick has decided.
    pub fn failed_setups(&self) -> &[FailedSetup] {
        &self.setups.failed
    }

    /// Likewise.
    pub fn failed_verbs(&self) -> &[FailedVerb] {
        &self.verbs.failed
    }

    /// One for each active port.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.ports()
            .filter(|port| port.info.is_active())
            .filter_map(|port| main_address(&port.info.addresses))
    }

    pub(super) fn open_counts(&self) -> &OpenCounts {
        self.open_counts.get_or_init(|| OpenCounts::of(&self.queue_pairs, &self.ports))
    }

    /// The reliable QPs of a port that have failed or closed since steady time `since`, the likeliest
    /// culprit first. Each comes with the status of its failed completion, if that is known.
    pub fn failed_or_closed(&self, port: &PortInfo, since: u64) -> Vec<(QueuePair, Option<u32>)> {
        let entries = self.queue_pairs.failed_or_closed(port, since).into_iter();
        entries.map(|entry| (self.placed(&entry.facts), entry.failure.map(|(status, _)| status))).collect()
    }

    /// While it is open, and shortly after.
    pub fn queue_pair(&self, name: &QpName) -> Option<QueuePair> {
        Some(self.placed(&self.queue_pairs.find(&name.device, name.qp)?.facts))
    }

    pub fn has_failed_completion(&self, name: &QpName) -> bool {
        self.queue_pairs.find(&name.device, name.qp).is_some_and(|entry| entry.failure.is_some())
    }

    /// The QPs with packets that wait, and the listings between which their peers acknowledged none.
    pub fn unacknowledged(&self) -> impl Iterator<Item = (&QueuePair, Span)> {
        let has_any = self.open_counts().has_unacknowledged;
        let open = self.queue_pairs.open().take_while(move |_| has_any);
        open.filter_map(|entry| Some((&entry.facts, entry.unacknowledged?.1)))
    }

    /// The stopped processes that have QPs open, and since when.
    pub fn stopped_owners(&self) -> impl Iterator<Item = (OwnerChange, Moment)> {
        self.processes
            .stopped()
            .filter_map(|(pid, since)| Some((self.owner_change(pid, OwnerChangeKind::Stopped)?, since)))
    }

    /// The steady time at which this host last had a packet from the other of the two.
    pub fn last_received(&self, hosts: [Address; 2]) -> Option<u64> {
        self.ports().filter_map(|port| self.peers.last_received(&port.info.device, hosts)).max()
    }

    pub fn name(&self, qp: &QueuePair) -> QpName {
        QpName {
            device: qp.device.clone(),
            port: qp.port,
            qp: qp.qp,
            address: self.ports.address_of(qp),
            gid_index: qp.gid_index,
            owner: qp.owner.as_ref().map(|owner| self.processes.placed(owner)),
            peer: qp.peer,
        }
    }

    pub fn snapshot(&self, cover: Cover, filters: &[QpFilter]) -> HostSnapshot {
        let open = self.open_counts();
        HostSnapshot {
            ports: self
                .ports()
                .map(|port| port.figures(cover.scope, self.open_queue_pairs(&port.info)))
                .collect(),
            queue_pairs: self.queue_pair_rows(cover, filters),
            peers: self.peers.rows(&open.by_peer, &self.paces, cover),
            processes: self.processes.rows(&open.by_process, &self.paces, cover),
            connections: self.totals.clone(),
        }
    }

    /// None if the process has no QP open.
    pub(super) fn owner_change(&self, pid: u32, change: OwnerChangeKind) -> Option<OwnerChange> {
        let is_its = |qp: &&QueuePair| qp.owner.as_ref().is_some_and(|owner| owner.pid == Some(pid));
        let own: Vec<_> = self.queue_pairs.open().map(|entry| &entry.facts).filter(is_its).collect();
        let first = own.iter().min_by_key(|qp| (&qp.device, qp.qp))?;
        let mut addresses: Vec<_> = own.iter().filter_map(|qp| self.ports.address_of(qp)).collect();
        addresses.sort_unstable();
        addresses.dedup();
        Some(OwnerChange {
            change,
            owner: self.processes.placed(first.owner.as_ref()?),
            exit_code: None,
            signal: None,
            signal_name: None,
            open_queue_pairs: own.len() as u64,
            device: first.device.clone(),
            port: first.port,
            addresses,
        })
    }

    fn queue_pair_rows(&self, cover: Cover, filters: &[QpFilter]) -> Vec<QueuePair> {
        let entries = match cover.scope {
            Scope::Status => Vec::new(),
            Scope::Changes => {
                let may_be_busy = |entry: &&Entry| entry.meter.has_moved() || entry.unacknowledged.is_some();
                self.queue_pairs.open().filter(may_be_busy).collect()
            }
            Scope::Present | Scope::Run => self.queue_pairs.all(),
        };
        let with_activity =
            |entry: &'_ Entry| entry.meter.activity(self.paces.of(&entry.facts.device), cover);
        let selected = entries.into_iter().filter(|entry| QpFilter::selects(filters, &entry.facts.ends()));
        let mut rows: Vec<_> = selected.map(|entry| (&entry.facts, with_activity(entry))).collect();
        if cover.scope == Scope::Changes {
            rows.retain(|(qp, activity)| activity.rate() > 0.0 || qp.unacknowledged_packets > Some(0));
        }
        if cover.scope.is_interval() {
            rows.sort_by_key(|(qp, activity)| {
                (qp.closed, qp.state != Some(QpState::Error), Reverse(activity.rate() as u64))
            });
            rows.truncate(Scope::INTERVAL_ROWS);
        }
        rows.into_iter().map(|(qp, activity)| QueuePair { activity, ..self.placed(qp) }).collect()
    }

    fn placed(&self, qp: &QueuePair) -> QueuePair {
        QueuePair { owner: qp.owner.as_ref().map(|owner| self.processes.placed(owner)), ..qp.clone() }
    }
}

//! Gathers a snapshot from the parts. Its findings, hosts, machines and jobs are for `diagnose` to add.

use super::{Measure, host, totals};
use crate::model::{
    Limit, Moment, Overflow, Scope, Snapshot, storage::StorageSnapshot, switches::SwitchSnapshot,
};

impl Measure {
    /// The figures since the last call. `elapsed` is how long ago that was.
    pub fn close_interval(&mut self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let snapshot = self.snapshot(scope, now, elapsed);
        self.totals.close_interval();
        self.host.close_interval();
        self.switches.close_interval();
        snapshot
    }

    pub fn status(&self, now: Moment) -> Snapshot {
        self.snapshot(Scope::Status, now, self.source.duration)
    }

    /// The figures of the whole run.
    pub fn summary(&mut self, now: Moment) -> Snapshot {
        self.totals.close_interval();
        self.snapshot(Scope::Run, now, self.source.duration)
    }

    fn snapshot(&self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let (totals, qps) = (&self.totals, &self.options.qps);
        let [connections, unpaired] = totals.connections.rows(&self.flows, qps, scope);
        let mut snapshot = Snapshot {
            at: now.timestamp(),
            elapsed,
            overall: totals.overall.over(scope).cloned().unwrap_or_default(),
            latencies: totals.latencies(scope),
            peers: totals.peers.rows(scope, &self.flows, &totals.connections),
            connections,
            unpaired,
            hot_addresses: totals.hot_addresses.rows(scope),
            findings: Vec::new(),
            host: self.host.snapshot(host::Cover { scope, now, elapsed }, qps),
            storage: StorageSnapshot {
                commands: totals.commands.rows(scope),
                controllers: self.storage.controllers(scope),
            },
            switches: SwitchSnapshot::default(),
            hosts: Vec::new(),
            machines: Vec::new(),
            jobs: Vec::new(),
            waiting: Vec::new(),
            source: self.source,
            rdma_frames: totals.overall.packets(),
            rejects: self.rejects + self.source.totals.lost_rejects,
            management: self.management.summary(),
            overflow: self.overflow(),
        };
        self.switches.add_to(&mut snapshot, scope);
        if snapshot.switches.estimated_frames != 0 {
            for rows in [&mut snapshot.peers, &mut snapshot.unpaired] {
                *rows = totals::sorted(std::mem::take(rows));
            }
        }
        snapshot
    }

    fn overflow(&self) -> Overflow {
        let totals = &self.source.totals;
        self.limits.overflow(&[
            (Limit::Flows, totals.untracked),
            (Limit::Reordering, totals.uncertain),
            (Limit::AcknowledgedPeers, totals.forgotten_openings),
            (Limit::SflowSources, self.source.sflow.map_or(0, |sflow| sflow.turned_away)),
            (Limit::PendingOperations, self.roce.pending_dropped + self.iwarp.pending_dropped),
            (Limit::PendingCommands, self.storage.untimed()),
        ])
    }
}

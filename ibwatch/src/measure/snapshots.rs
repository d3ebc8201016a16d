//! Gathers a snapshot from the parts.

use super::{Analysis, host, totals};
use crate::model::{
    Limit, Moment, Overflow, Scope, Snapshot, storage::StorageSnapshot, switches::SwitchSnapshot,
};

impl Analysis {
    /// The figures since the last call. `elapsed` is how long ago that was.
    pub fn close_interval(&mut self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let snapshot =
            Snapshot { digests: self.totals.digests.take_waiting(), ..self.snapshot(scope, now, elapsed) };
        self.totals.close_interval();
        self.host.close_interval();
        self.switches.close_interval();
        snapshot
    }

    pub fn status(&self, now: Moment) -> Snapshot {
        let digests =
            Vec::from_iter(Some(&self.totals.digests.latest).filter(|digest| digest.rows() != 0).cloned());
        Snapshot { digests, ..self.snapshot(Scope::Status, now, self.source.duration) }
    }

    /// The figures of the whole run.
    pub fn summary(&mut self, now: Moment) -> Snapshot {
        self.totals.close_interval();
        let digests = self.totals.digests.take_waiting();
        Snapshot { digests, ..self.snapshot(Scope::Run, now, self.source.duration) }
    }

    fn snapshot(&self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let (totals, qps) = (&self.totals, &self.options.qps);
        let [connections, unpaired] = totals.connections.rows(&self.flows, qps, scope);
        let mut snapshot = Snapshot {
            at: now.timestamp(),
            elapsed,
            overall: totals.overall.over(scope).cloned().unwrap_or_default(),
            latencies: totals.latencies(scope),
            peers: totals.peers.rows(scope),
            connections,
            unpaired,
            hot_addresses: totals.hot_addresses.rows(scope),
            findings: self.findings.list(scope, self.fabric.verdicts()),
            host: self.host.snapshot(host::Cover { scope, now, elapsed }, qps),
            storage: StorageSnapshot {
                commands: totals.commands.rows(scope),
                controllers: self.storage.controllers(scope),
            },
            switches: SwitchSnapshot::default(),
            digests: Vec::new(),
            hosts: if matches!(scope, Scope::Present | Scope::Run) {
                self.fabric.hosts()
            } else {
                Vec::new()
            },
            machines: Vec::new(),
            jobs: Vec::new(),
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
        let in_the_step = (Limit::Flows, self.source.totals.untracked);
        [in_the_step, self.roce.turned_away(), self.iwarp.turned_away()]
            .into_iter()
            .chain(self.flows.turned_away())
            .chain([(Limit::Reordering, self.source.totals.uncertain)])
            .chain([(Limit::AcknowledgedPeers, self.source.totals.forgotten_openings)])
            .chain(self.management.turned_away())
            .chain(self.host.turned_away())
            .chain(self.storage.turned_away())
            .chain(self.source.sflow.map(|sflow| (Limit::SflowSources, sflow.turned_away)))
            .chain(self.switches.turned_away())
            .chain(self.totals.turned_away())
            .chain(self.findings.turned_away())
            .chain(self.fabric.turned_away())
            .collect()
    }
}

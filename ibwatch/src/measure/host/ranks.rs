//! What a tick tells of this host: its ranks, what becomes of them, and the packets that their QPs have moved.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{Host, ports::Ports, queue_pairs::Update};
use crate::model::{
    End, Fingerprint, Instant, Moment,
    host::{Instance, Owner, OwnerChange, OwnerChangeKind, QueuePair},
    tick::{OwnerRow, PathRow, RankRow, Tick},
    time::{Duration, LAPSE},
};

/// The tables of QPs bound all of these.
#[derive(Default)]
pub struct Ranks {
    /// A QP or a process has come, gone or become better known.
    pub is_stale: bool,
    by_pid: BTreeMap<u32, Rank>,
    /// Since the last tick: the packets of each path and of each PID, and what became of the owners.
    paths: BTreeMap<[Address; 2], (u64, Instant)>,
    active: BTreeMap<u32, (u64, Instant)>,
    changes: Vec<(Instant, OwnerChange)>,
}

struct Rank {
    /// Without its times.
    row: RankRow,
    /// The device and port of one of its QPs.
    port: (String, Option<u32>),
    first_seen: Instant,
    last_active: Option<Instant>,
    closed: Option<Instant>,
}

impl Rank {
    fn row(&self, now: Moment) -> RankRow {
        let wall = |at| now.timestamp_of(at);
        let (last_active, closed) = (self.last_active.map(wall), self.closed.map(wall));
        RankRow { first_seen: wall(self.first_seen), last_active, closed, ..self.row.clone() }
    }
}

impl Ranks {
    pub fn add(&mut self, &Update { qp, advance, has_changed, .. }: &Update<'_>, ports: &Ports, at: Moment) {
        self.is_stale |= has_changed;
        let [sent, received] = advance.packets;
        if let Some(pid) = qp.owner.as_ref().and_then(|owner| owner.pid).filter(|_| advance.packets != [0; 2])
        {
            let (sum, last) = self.active.entry(pid).or_default();
            (*sum, *last) = (sum.saturating_add(sent).saturating_add(received), at.instant());
        }
        let Some((own, peer)) = ports.address_of(qp).zip(qp.peer.address) else { return };
        // Between two ports of this host, the sender's count stands for both.
        let is_local = peer.lid().is_none() && ports.iter().any(|port| port.info.addresses.contains(&peer));
        for (path, packets) in [([own, peer], sent), ([peer, own], if is_local { 0 } else { received })] {
            if packets != 0 {
                let (sum, last) = self.paths.entry(path).or_default();
                (*sum, *last) = (sum.saturating_add(packets), at.instant());
            }
        }
    }

    pub fn note_change(&mut self, change: &OwnerChange, at: Moment) {
        self.changes.push((at.instant(), change.clone()));
    }

    /// For a rank that has lately closed its last QP.
    pub fn without_qps(&self, pid: u32, change: OwnerChangeKind) -> Option<OwnerChange> {
        let has_ended = matches!(change, OwnerChangeKind::Exited | OwnerChangeKind::Killed);
        let Rank { row, port: (device, port), .. } = self.by_pid.get(&pid).filter(|_| has_ended)?;
        let (owner, addresses, device) = (row.owner.clone(), row.addresses.clone(), device.clone());
        let (exit_code, signal, signal_name) = Default::default();
        Some(OwnerChange {
            change,
            owner,
            exit_code,
            signal,
            signal_name,
            open_queue_pairs: 0,
            device,
            port: *port,
            addresses,
        })
    }
}

impl Host {
    /// Adds what has changed. `has_frames` says which paths the frames have told of, which is better.
    pub fn fill(&mut self, tick: &mut Tick, now: Moment, has_frames: impl Fn(Address, Address) -> bool) {
        self.book_queues(now);
        tick.settings = self.changed_settings();
        let mut changed = Vec::new();
        if std::mem::take(&mut self.ranks.is_stale) {
            changed = self.update_ranks(now.instant());
            let is_open = |device: &str, pid, qp| {
                let qp = self.queue_pairs.find(device, qp).map(|entry| &entry.facts).filter(|qp| !qp.closed);
                qp.and_then(|qp| qp.owner.as_ref()?.pid) == Some(pid) && !self.processes.has_ended(pid)
            };
            self.queues.close(is_open, now);
        }
        let mut rows = BTreeMap::<[Address; 2], PathRow>::new();
        for (path, trip) in self.queues.fill(&changed, now, &mut tick.queues) {
            rows.entry(path).or_default().round_trip = Some(trip);
        }
        let Ranks { by_pid, paths, active, changes, .. } = &mut self.ranks;
        for (pid, (packets, at)) in std::mem::take(active) {
            by_pid.entry(pid).and_modify(|rank| rank.last_active = Some(at));
            tick.active_ranks.push(pid);
            tick.rank_packets.push(packets);
        }
        tick.ranks = changed.iter().map(|pid| by_pid[pid].row(now)).collect();
        tick.owners =
            changes.drain(..).map(|(at, change)| OwnerRow { time: now.timestamp_of(at), change }).collect();
        by_pid.retain(|_, rank| {
            rank.closed.is_none_or(|closed| now.instant() - closed < Duration::from_nanos(LAPSE))
        });
        for (path, (packets, last)) in std::mem::take(paths) {
            let row = rows.entry(path).or_default();
            (row.packets, row.last_packet) = (packets, Some(now.timestamp_of(last)));
        }
        let unseen = rows.into_iter().filter(|&([source, destination], _)| !has_frames(source, destination));
        tick.paths.extend(unseen.map(|([source, destination], row)| PathRow {
            source,
            destination,
            from_queues: true,
            ..row
        }));
    }

    /// Adds the settings and all ranks that have QPs, and says again which are stopped.
    pub fn fill_standing(&self, tick: &mut Tick, now: Moment) {
        let open = self.ranks.by_pid.values().filter(|rank| rank.closed.is_none());
        tick.ranks = open.map(|rank| rank.row(now)).collect();
        (tick.queues, tick.settings) = (self.queues.standing(), self.settings.standing());
        let stopped =
            |(change, since): (_, Moment)| OwnerRow { time: now.timestamp_of(since.instant()), change };
        tick.owners = self.stopped_owners().map(stopped).collect();
    }

    /// With the addresses of its ports. A LID counts only within its subnet, so one that is not in use is left out.
    pub fn instance(&self, instance: &Instance) -> Instance {
        let in_use: BTreeSet<_> = self.open_counts().by_peer.keys().filter_map(|&(_, own, _)| own).collect();
        let addresses = self.ports().flat_map(|port| port.info.addresses.iter().copied());
        instance.clone().with(addresses.filter(|address| address.lid().is_none() || in_use.contains(address)))
    }

    /// Returns the PIDs of those that have changed.
    fn update_ranks(&mut self, now: Instant) -> Vec<u32> {
        let mut owned: BTreeMap<u32, (&Owner, Vec<&QueuePair>)> = BTreeMap::new();
        for qp in self.queue_pairs.open().map(|entry| &entry.facts) {
            if let Some(owner) = &qp.owner
                && let Some(pid) = owner.pid
                && !self.processes.has_ended(pid)
            {
                owned.entry(pid).or_insert((owner, Vec::new())).1.push(qp);
            }
        }
        let mut changed = Vec::new();
        for (pid, rank) in &mut self.ranks.by_pid {
            if !owned.contains_key(pid) && rank.closed.is_none() {
                rank.closed = Some(now);
                changed.push(*pid);
            }
        }
        for (pid, (owner, qps)) in owned {
            let row = RankRow {
                stall: self.processes.stall(pid),
                ..describe(self.processes.placed(owner), &qps, &self.ports)
            };
            let known = self.ranks.by_pid.remove(&pid).filter(|known| known.closed.is_none());
            changed.extend(known.as_ref().is_none_or(|known| known.row != row).then_some(pid));
            let (first_seen, last_active) =
                known.map_or((now, None), |known| (known.first_seen, known.last_active));
            let port = (qps[0].device.clone(), qps[0].port);
            self.ranks.by_pid.insert(pid, Rank { row, port, first_seen, last_active, closed: None });
        }
        changed
    }
}

fn describe(owner: Owner, qps: &[&QueuePair], ports: &Ports) -> RankRow {
    // The lowest, so that both ends of a connection tend to keep the same ones.
    fn lowest<T: Ord>(all: impl Iterator<Item = T>) -> Vec<T> {
        all.collect::<BTreeSet<_>>().into_iter().take(RankRow::LIST_LIMIT).collect()
    }
    let connection = |qp: &&QueuePair| {
        let ends = [End::qp(ports.address_of(qp)?, qp.qp), End::qp(qp.peer.address?, qp.peer.qp?)];
        Some(Fingerprint::of([ends[0].min(ends[1]), ends[0].max(ends[1])]))
    };
    RankRow {
        parent: owner.placement.parent,
        owner,
        addresses: lowest(qps.iter().filter_map(|qp| ports.address_of(qp))),
        peers: lowest(qps.iter().filter_map(|qp| qp.peer.address)),
        connections: lowest(qps.iter().filter_map(connection)),
        ..RankRow::default()
    }
}

//! Makes ticks of the entries of one released run, in the order of their times.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use ibwatch_common::wire::Address;

use super::Entry;
use crate::model::{
    Fingerprint, Timestamp,
    finding::{Finding, Kind, Report, State},
    host::{Activity, PeerActivity, ProcessActivity},
    inventory::Attribution,
    tick::{LatestStep, PathRow, RankRow, Tick},
    time::{LAPSE, SECOND},
};

/// Of each of its tables.
const LIMIT: usize = 65_536;

#[derive(Default)]
pub struct Playback {
    /// By device, own address and peer, as the last line gave them.
    peers: HashMap<(Fingerprint, Address, Address), Activity>,
    /// The directions of which the same log has frames, as on Soft-RoCE. Those tell more.
    on_the_wire: HashSet<(Address, Address)>,
    /// The latest step of each direction that has had requests.
    steps: HashMap<(Address, Address), Option<LatestStep>>,
    /// Those that have QPs, by PID.
    ranks: HashMap<Option<u32>, RankRow>,
    /// The IDs of the latest findings that have had a line of their own.
    told: BTreeSet<u64>,
}

impl Playback {
    /// `own` are the instance's addresses.
    pub fn tick(&mut self, text: &[u8], time: Timestamp, own: &[Address]) -> serde_json::Result<Tick> {
        let mut tick = Tick { time, ..Tick::default() };
        match serde_json::from_slice(text)? {
            Entry::Traffic(mut traffic) => {
                traffic.paths.iter_mut().for_each(|path| self.complete_waits(path));
                let directions = traffic.paths.iter().map(|path| (path.source, path.destination));
                self.on_the_wire.extend(directions.take(LIMIT.saturating_sub(self.on_the_wire.len())));
                return Ok(traffic);
            }
            Entry::Peers(peers) => tick.paths = self.paths(peers),
            Entry::Process(process) => self.list(process, &mut tick),
            Entry::Owner(row) => tick.owners.push(row),
            Entry::Listed(finding) if !finding.active && self.told.contains(&finding.id) => {}
            Entry::Listed(finding) => tick.reports.push(self.report(finding, State::Ended, own)),
            Entry::Raised(finding) | Entry::Resolved(finding) => {
                // A finding lapses only after a minute. One that ends sooner has been taken back.
                let is_early = finding.last_seen.is_some_and(|last| time.age_of(last) < LAPSE - SECOND);
                let is_withdrawn =
                    !self.told.insert(finding.id) && is_early && finding.kind() != Kind::CommandsStuck;
                if self.told.len() > LIMIT {
                    self.told.pop_first();
                }
                tick.reports.push(self.report(
                    finding,
                    if is_withdrawn { State::Withdrawn } else { State::Ended },
                    own,
                ));
            }
        }
        Ok(tick)
    }

    /// Leaves waits only to the paths whose two ends both make requests in steps.
    fn complete_waits(&mut self, path: &mut PathRow) {
        let key = (path.source, path.destination);
        let Some(mut waits) =
            path.waits.take().filter(|_| self.steps.len() < LIMIT || self.steps.contains_key(&key))
        else {
            return;
        };
        let step = self.steps.entry(key).or_default();
        *step = waits.step.or(*step);
        waits.step = *step;
        let has_reverse = self.steps.get(&(key.1, key.0)).is_some_and(Option::is_some);
        path.waits = Some(waits).filter(|waits| waits.step.is_some() && has_reverse);
    }

    /// What has moved since the last line.
    fn paths(&mut self, peers: Vec<PeerActivity>) -> Vec<PathRow> {
        let mut paths = BTreeMap::new();
        for PeerActivity { device, address, peer, activity: now, .. } in peers {
            let Some(key @ (_, own, _)) = address.map(|own| (Fingerprint::of(device), own, peer)) else {
                continue;
            };
            if self.peers.len() >= LIMIT && !self.peers.contains_key(&key) {
                continue;
            }
            let before = self.peers.insert(key, now).unwrap_or_default();
            for (source, destination, last_packet, counts) in [
                (own, peer, now.last_sent, [before.sent_packets, now.sent_packets]),
                (peer, own, now.last_received, [before.received_packets, now.received_packets]),
            ] {
                // A count that has gone down has begun again.
                let [before, now] = counts.map(Option::unwrap_or_default);
                let packets = now.checked_sub(before).unwrap_or(now);
                // Between two addresses of this host, the sender's count stands for both.
                if packets != 0 && (source == own || !paths.contains_key(&(source, destination))) {
                    let row = PathRow {
                        source,
                        destination,
                        packets,
                        last_packet,
                        from_queues: true,
                        ..PathRow::default()
                    };
                    paths.insert((source, destination), row);
                }
            }
        }
        paths.retain(|direction, _| !self.on_the_wire.contains(direction));
        paths.into_values().collect()
    }

    /// A process has no addresses in these logs, but its last packet is also the last of one of the host's paths.
    fn list(
        &mut self,
        ProcessActivity { owner, open_queue_pairs, activity, .. }: ProcessActivity,
        tick: &mut Tick,
    ) {
        let (pid, last_active) = (owner.pid, activity.last_moved());
        let known = self.ranks.remove(&pid);
        if pid.is_none() || known.is_none() && (open_queue_pairs == 0 || self.ranks.len() >= LIMIT) {
            return;
        }
        let known =
            known.unwrap_or(RankRow { first_seen: last_active.unwrap_or(tick.time), ..RankRow::default() });
        let is_own = |path: &Activity| {
            [(path.last_sent, activity.last_sent), (path.last_received, activity.last_received)]
                .iter()
                .any(|(one, other)| one.is_some() && one == other)
        };
        let (mut addresses, mut peers): (BTreeSet<_>, BTreeSet<_>) = self
            .peers
            .iter()
            .filter(|(_, path)| is_own(path))
            .map(|(&(_, own, peer), _)| (own, peer))
            .unzip();
        addresses.extend(&known.addresses);
        peers.extend(&known.peers);
        let closed = (open_queue_pairs == 0).then_some(tick.time);
        let row = RankRow {
            owner,
            last_active,
            closed,
            peers: peers.into_iter().take(RankRow::LIST_LIMIT).collect(),
            addresses: addresses.into_iter().take(RankRow::LIST_LIMIT).collect(),
            ..known
        };
        self.ranks.extend(closed.is_none().then(|| (pid, row.clone())));
        tick.ranks.push(row);
    }

    /// `ending` is its state unless it is active.
    fn report(&self, finding: Finding, ending: State, own: &[Address]) -> Report {
        let Finding { active, evidence, severity, ends, count, first_seen, last_seen, culprits, .. } =
            finding;
        let mut scope = Vec::new();
        if let Some((device, _)) = evidence.port().filter(|_| ends.is_empty() && culprits.is_empty()) {
            scope.extend(
                self.peers
                    .keys()
                    .filter(|(other, ..)| *other == Fingerprint::of(device))
                    .map(|&(_, own, _)| own),
            );
            scope.extend(own.iter().filter(|_| self.peers.is_empty()));
        }
        let (state, attribution) = (if active { State::Open } else { ending }, Attribution::default());
        Report {
            state,
            evidence,
            severity,
            ends,
            count,
            first_seen,
            last_seen,
            culprits,
            scope,
            attribution,
            is_repeat: false,
        }
    }
}

//! What the ticks have told of each port, and of each path between two.

mod host;
mod observers;
mod path;
mod recent;

use std::collections::{BTreeMap, BTreeSet};

use host::Count;
pub use host::{Fact, Host};
use ibwatch_common::wire::Address;
pub use path::{Path, Tally};
use recent::Recent;

use super::{
    inventory::Machines,
    thresholds::{GOES_ON, IDLE_LIMIT, LAPSE, QUIET_AT_THE_END, QUIET_STEPS, reaches},
};
use crate::model::{
    ChangeSet, Hint, Instant, Limit, Limits, Moment, Table,
    fabric::{HOST_LIMIT, HostFigures, HostState, PAIR_LIMIT},
    host::{Manner, OwnerChangeKind},
    tick::{OwnerRow, PathRow, PauseRow, RunId, Tick},
};

/// A port's timings are taken only from a run that sees this percentage of its packets.
const WHOLE_PERCENT: u64 = 90;

pub struct History {
    hosts: Table<Address, Host>,
    /// By source and destination. Both ports of a path are in `hosts`.
    paths: Table<[Address; 2], Path>,
    /// A switch may export to several instances. This is the one that is believed.
    switches: Table<Address, RunId>,
    /// Of all paths.
    pub recent: Recent<Tally>,
    pub last_pause: Option<Instant>,
    /// The first run that told of a path, and whether all paths are known from its frames alone.
    first_run: Option<(RunId, bool)>,
}

/// The indices of a path, and of its source and destination.
type Located = (usize, [usize; 2]);

impl History {
    pub fn new(limits: &Limits) -> Self {
        Self {
            hosts: Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT),
            paths: Table::new(limits.of(Limit::FabricPaths), 2 * PAIR_LIMIT),
            switches: Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT),
            recent: Recent::default(),
            last_pause: None,
            first_run: None,
        }
    }

    pub fn host(&self, address: Address) -> Option<&Host> {
        self.hosts.get(&address)
    }

    pub fn path(&self, source: Address, destination: Address) -> Option<&Path> {
        self.paths.get(&[source, destination])
    }

    /// The same for paths that mostly come in the order of a tick's rows. `hint` is that of the path before.
    pub fn path_after(&self, hint: &mut Hint, path: [Address; 2]) -> Option<&Path> {
        self.paths.find_after(hint, &path).map(|index| &self.paths[index])
    }

    /// In order.
    pub fn peers(&self, address: Address) -> impl Iterator<Item = Address> {
        self.host(address).into_iter().flat_map(|host| host.peers.iter().copied())
    }

    /// The directions between two hosts that have had traffic.
    pub fn between(&self, one: Address, other: Address) -> impl Iterator<Item = &Path> {
        self.path(one, other).into_iter().chain(self.path(other, one))
    }

    /// The peers with which a host has had more than a few requests, the last of them after `since`.
    pub fn partners(&self, address: Address, since: Instant) -> impl Iterator<Item = Address> {
        let is_busy = move |path: &Path| path.is_regular() && path.last_active >= Some(since);
        self.peers(address).filter(move |&peer| self.between(address, peer).any(is_busy))
    }

    /// All ports that these have lately worked with, directly or through others.
    pub fn reach(&self, ports: &[Address], now: Instant) -> BTreeSet<Address> {
        let (mut found, mut open) = (ports.iter().copied().collect::<BTreeSet<_>>(), ports.to_vec());
        while let Some(port) = open.pop() {
            open.extend(self.partners(port, now - IDLE_LIMIT).filter(|&peer| found.insert(peer)));
        }
        found
    }

    pub fn hosts(&self) -> impl Iterator<Item = (Address, &Host)> {
        self.hosts.newest_first().map(|index| (*self.hosts.key(index), &self.hosts[index]))
    }

    /// Takes the traffic out of the ticks. Returns what of it is believed, and the ports that have changed.
    pub fn add(
        &mut self,
        ticks: &mut [Tick],
        machines: &Machines,
        clock: Moment,
    ) -> (Tick, BTreeSet<Address>) {
        let now = clock.instant();
        let mut believed = Tick { time: clock.timestamp(), ..Tick::default() };
        self.make_room(now);
        self.switches.expire(now.nanos(), LAPSE.nanos());
        // Whom to believe is settled once all have been heard.
        let rows = ticks.iter().flat_map(|tick| tick.paths.iter().map(|row| (tick.run, row)));
        let mut hints = Default::default();
        let located: Vec<_> =
            rows.map(|(run, row)| self.count(run, row, &mut hints, machines, now)).collect();
        let (mut located, mut ports) = (located.into_iter(), ChangeSet::default());
        let mut pauses = BTreeMap::<String, PauseRow>::new();
        for tick in &mut *ticks {
            tick.paths.retain(|row| match located.next().flatten() {
                Some(at @ (_, [source, destination])) if self.follow(at, tick.run, row, clock) => {
                    ports.mark(source);
                    ports.mark(destination);
                    true
                }
                _ => false,
            });
            // One instance's rows may take many megabytes, and are then not copied.
            if believed.paths.is_empty() {
                std::mem::swap(&mut believed.paths, &mut tick.paths);
            }
            believed.paths.extend(std::mem::take(&mut tick.paths));
            believed
                .drops
                .extend(tick.drops.drain(..).filter(|row| self.hears(row.switch, tick.run, machines, now)));
            let ports = tick.switch_ports.drain(..);
            believed
                .switch_ports
                .extend(ports.filter(|row| self.hears(row.identity.switch, tick.run, machines, now)));
            for row in tick.pauses.drain(..) {
                let best = pauses.entry(row.mac.clone()).or_insert_with(|| row.clone());
                *best = std::cmp::max_by_key(row, best.clone(), |row| (row.host.is_some(), row.paused_ns));
            }
        }
        self.recent.add(now, Tally::of(&believed.paths));
        let mut changed: BTreeSet<_> = ports.marked().map(|index| *self.hosts.key(index)).collect();
        for tick in &*ticks {
            believed.timings.extend(
                tick.timings.iter().filter(|row| self.is_timed_by(row.address, tick.run, machines, now)),
            );
            changed.extend(self.note_facts(tick, machines, clock));
        }
        for row in &believed.timings {
            self.hosts
                .get_mut(&row.address)
                .into_iter()
                .for_each(|host| host.received_together.add(now, Count(row.received_together)));
        }
        if ticks.iter().any(|tick| tick.is_last) {
            self.lose_sight(machines, now);
        }
        believed.pauses = pauses.into_values().collect();
        self.last_pause = if believed.pauses.is_empty() { self.last_pause } else { Some(now) };
        (believed, changed)
    }

    pub fn restart_figures(&mut self) {
        self.hosts.values_mut().for_each(Host::restart_figures);
    }

    /// None if there is no room for the path. `hints` are those of the row before: for its two ports, and its path.
    fn count(
        &mut self,
        run: RunId,
        row: &PathRow,
        hints: &mut [Hint; 3],
        machines: &Machines,
        now: Instant,
    ) -> Option<Located> {
        let key = Some([row.source, row.destination]).filter(|_| row.source != row.destination)?;
        let mut host = |side: usize| self.hosts.touch_or_add_after(&mut hints[side], &key[side], now.nanos());
        let ends @ [source, destination] = [host(0)?, host(1)?];
        let path = self.paths.touch_or_add_after(&mut hints[2], &key, now.nanos())?;
        let fresh = self.paths[path].observers.add(run, row, machines, now);
        self.hosts[source].count(true, fresh);
        self.hosts[destination].count(false, fresh);
        let (first, is_alone) = self.first_run.get_or_insert((run, true));
        *is_alone &= *first == run && !row.from_queues;
        Some((path, ends))
    }

    /// Returns whether the row is believed.
    fn follow(
        &mut self,
        (path, [source, destination]): Located,
        run: RunId,
        row: &PathRow,
        clock: Moment,
    ) -> bool {
        let path = &mut self.paths[path];
        if !path.observers.believes(run, row) {
            return false;
        }
        path.add(row, clock);
        self.hosts[source].add_path(true, row, path, clock);
        self.hosts[destination].add_path(false, row, path, clock);
        if !std::mem::replace(&mut path.is_listed, true) {
            self.hosts[source].peers.insert(row.destination);
            self.hosts[destination].peers.insert(row.source);
        }
        true
    }

    fn hears(&mut self, switch: Address, run: RunId, machines: &Machines, now: Instant) -> bool {
        let is_heard =
            self.switches.get(&switch).is_none_or(|&first| first == run || !machines.is_watching(first, now));
        if is_heard {
            self.switches.insert(switch, run, now.nanos());
        }
        is_heard
    }

    fn is_timed_by(&mut self, address: Address, run: RunId, machines: &Machines, now: Instant) -> bool {
        let is_taken = |other: RunId| other != run && machines.is_watching(other, now);
        if self.host(address).is_none_or(|host| host.timed_by.is_some_and(is_taken)) {
            return false;
        }
        let is_whole = self.first_run == Some((run, true)) || self.sees_whole(run, address, now);
        self.hosts.get_mut(&address).into_iter().for_each(|host| host.timed_by = is_whole.then_some(run));
        is_whole
    }

    /// Whether a run sees nearly all packets of a port.
    fn sees_whole(&self, run: RunId, address: Address, now: Instant) -> bool {
        let paths = self.peers(address).flat_map(|peer| self.between(address, peer));
        let shares = paths
            .filter(|path| path.last_active >= Some(now - LAPSE))
            .map(|path| path.observers.share_of(run));
        let [seen, all] =
            shares.fold([0_u64; 2], |sum, share| [0, 1].map(|kind| sum[kind].saturating_add(share[kind])));
        reaches(seen, WHOLE_PERCENT, all)
    }

    /// Returns the ports that have a new one.
    fn note_facts(&mut self, tick: &Tick, machines: &Machines, clock: Moment) -> Vec<Address> {
        let of_owner = |OwnerRow { time, change }: &OwnerRow| {
            let state = match change.change {
                OwnerChangeKind::Stopped => Some(HostState::Stopped),
                OwnerChangeKind::Continued => None,
                OwnerChangeKind::Killed if change.manner() != Manner::Cancelled => Some(HostState::Killed),
                OwnerChangeKind::Killed | OwnerChangeKind::Exited => Some(HostState::Exited),
            };
            let fact = state.map(|state| Fact { at: clock.instant_of(*time), state });
            change.addresses.iter().map(|&address| (address, fact)).collect::<Vec<_>>()
        };
        // A machine whose instance answers is up. One whose instance has outlived its traffic did not end that.
        let is_down = |&address: &Address| {
            let end = self.host(address).and_then(|host| {
                Some(host.last_active? + GOES_ON.max(host.period().unwrap_or_default() * QUIET_STEPS))
            });
            end.is_some_and(|end| !machines.is_heard(address, end))
        };
        let fact = Some(Fact { at: clock.instant(), state: HostState::Unreachable });
        let unreachable: Vec<_> =
            tick.unreachable.iter().copied().filter(is_down).map(|port| (port, fact)).collect();
        // Only the instance was away, or the machine has a new job.
        let is_back = |&&port: &&Address| {
            self.host(port)
                .and_then(|host| host.fact)
                .is_some_and(|fact| fact.state == HostState::Unreachable)
        };
        let back: Vec<_> = tick
            .ranks
            .iter()
            .flat_map(|rank| &rank.addresses)
            .filter(is_back)
            .map(|&port| (port, None))
            .collect();
        let noted =
            |(address, fact)| self.hosts.get_mut(&address).map(|host| host.fact = fact).map(|()| address);
        back.into_iter()
            .chain(tick.owners.iter().flat_map(of_owner))
            .chain(unreachable)
            .filter_map(noted)
            .collect()
    }

    /// Otherwise the end of a log would look like the end of the traffic.
    fn lose_sight(&mut self, machines: &Machines, now: Instant) {
        for path in self.paths.values_mut() {
            let runs = || path.observers.runs().filter_map(|run| machines.run(run));
            let until = runs().map(|run| if run.has_ended { run.latest } else { now + LAPSE }).max();
            if until
                .zip(path.last_active)
                .is_some_and(|(until, last)| until <= now && until - last < QUIET_AT_THE_END)
            {
                path.lose_sight();
            }
        }
    }

    /// What is idle stays for the summary until its room is needed.
    fn make_room(&mut self, now: Instant) {
        if !self.hosts.is_full() && !self.paths.is_full() {
            return;
        }
        for ([source, destination], _) in self.paths.expire(now.nanos(), IDLE_LIMIT.nanos()) {
            if self.path(destination, source).is_none() {
                for (address, peer) in [(source, destination), (destination, source)] {
                    self.hosts.get_mut(&address).map(|host| host.peers.remove(&peer));
                }
            }
        }
        self.hosts.expire_if(now.nanos(), |host, idle| idle >= IDLE_LIMIT.nanos() && host.peers.is_empty());
    }

    pub fn figures(&self) -> Vec<HostFigures> {
        self.hosts().map(|(address, host)| host.figures(address)).collect()
    }
}

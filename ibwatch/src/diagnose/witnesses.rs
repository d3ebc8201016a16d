//! Which of the instances that saw a direction, a host, a switch or a pausing port is believed, so that each counts once.

use std::{cmp::Reverse, collections::BTreeMap};

use ibwatch_common::wire::Address;

use super::thresholds::{QUIET_AT_THE_END, reaches};
use crate::model::{
    OrderedMap, Timestamp,
    fabric::{Digest, History, PathDigest, Requests},
    time::SECOND,
};

/// A host's steps are taken only from an instance that saw this percentage of its packets.
const WHOLE_PERCENT: u64 = 90;

/// What one history has of a direction.
#[derive(Default)]
struct Sight {
    history: usize,
    packets: u64,
    requests: Option<Requests>,
    quickest: Option<u64>,
}

pub struct Witnesses {
    /// When each history begins and ends.
    watched: Vec<[Timestamp; 2]>,
    /// The best first.
    paths: OrderedMap<[Address; 2], Vec<Sight>>,
    hosts: OrderedMap<Address, usize>,
    pausing_ports: BTreeMap<String, (bool, Reverse<usize>)>,
    /// A switch may export to several instances.
    switches: OrderedMap<Address, usize>,
}

impl Witnesses {
    pub fn new(histories: &[History]) -> Self {
        let (mut paths, mut pausing_ports) = (OrderedMap::<_, Vec<Sight>>::default(), BTreeMap::new());
        let mut switches = OrderedMap::default();
        for (index, history) in histories.iter().enumerate() {
            for digest in &history.digests {
                let ports = digest.switch_ports.iter().map(|port| port.identity.switch);
                for switch in digest.drops.iter().map(|drops| drops.switch).chain(ports) {
                    switches.entry(switch).or_insert(index);
                }
            }
            for path in history.digests.iter().flat_map(|digest| &digest.paths) {
                let sights = paths.entry([path.source, path.destination]).or_default();
                let mut sight = sights
                    .pop_if(|sight| sight.history == index)
                    .unwrap_or(Sight { history: index, ..Sight::default() });
                (sight.packets, sight.requests) =
                    (sight.packets.saturating_add(path.packets), path.requests.or(sight.requests));
                sight.quickest =
                    sight.quickest.into_iter().chain(path.round_trip.map(|trip| trip.min_ns)).min();
                sights.push(sight);
            }
            for port in history.digests.iter().flat_map(|digest| &digest.pauses) {
                let rank = (port.host.is_some(), Reverse(index));
                let best = pausing_ports.entry(port.mac.clone()).or_insert(rank);
                *best = rank.max(*best);
            }
        }
        // The instance nearest the requester sees the whole round trip, and every resend.
        for sights in paths.values_mut() {
            sights.sort_by_key(|sight| Reverse((sight.requests.is_some(), sight.quickest, sight.packets)));
        }
        let watched = |history: &History| {
            [history.digests.first().map_or(history.end, |first| first.time), history.end]
        };
        Self {
            watched: histories.iter().map(watched).collect(),
            hosts: whole_sights(&paths),
            paths,
            pausing_ports,
            switches,
        }
    }

    /// Adds to `tick` what this history is the one to tell.
    pub fn admit(&self, history: usize, digest: Digest, tick: &mut Digest) {
        let was_watching = |sight: &&Sight| {
            let [first, last] = self.watched[sight.history];
            sight.history == history || first < digest.time.after(SECOND) && digest.time < last.after(SECOND)
        };
        let is_best = |path: &PathDigest| {
            let best = self
                .paths
                .get(&[path.source, path.destination])
                .and_then(|sights| sights.iter().find(was_watching));
            best.is_some_and(|best| best.history == history)
        };
        let dated =
            |path: PathDigest| PathDigest { last_packet: path.last_packet.or(Some(digest.time)), ..path };
        tick.paths.extend(digest.paths.into_iter().filter(is_best).map(dated));
        tick.hosts
            .extend(digest.hosts.into_iter().filter(|host| self.hosts.get(&host.address) == Some(&history)));
        let tells = |mac: &String| self.pausing_ports.get(mac).is_some_and(|(_, best)| best.0 == history);
        tick.pauses.extend(digest.pauses.into_iter().filter(|port| tells(&port.mac)));
        tick.facts.extend(digest.facts);
        let hears = |switch| {
            self.switches.get(&switch).is_none_or(|&first| {
                let [from, until] = self.watched[first];
                first == history || digest.time.after(SECOND) < from || until.after(SECOND) < digest.time
            })
        };
        tick.drops.extend(digest.drops.into_iter().filter(|drops| hears(drops.switch)));
        tick.switch_ports.extend(digest.switch_ports.into_iter().filter(|port| hears(port.identity.switch)));
    }

    /// For each direction that was busy when its last witness stopped watching, a digest which says that the
    /// rest is unknown. Otherwise the end of a log would look like the end of the traffic.
    pub fn lost_sights(&self) -> Vec<Digest> {
        let lost = self.paths.iter().filter_map(|(&[source, destination], sights)| {
            let last = sights.iter().max_by_key(|sight| self.watched[sight.history][1])?;
            let (time, requests) = (self.watched[last.history][1], last.requests?);
            let requests = Some(Requests { count: 0, unacknowledged: true, balance: None, ..requests })
                .filter(|_| time.age_of(requests.last) < QUIET_AT_THE_END);
            let paths = vec![PathDigest { source, destination, requests, ..PathDigest::default() }];
            requests.map(|_| Digest { time, paths, ..Digest::default() })
        });
        lost.collect()
    }
}

/// For each host, the history that saw nearly all its packets, if one did.
fn whole_sights(paths: &OrderedMap<[Address; 2], Vec<Sight>>) -> OrderedMap<Address, usize> {
    let (mut all, mut seen) =
        (OrderedMap::<Address, u64>::default(), BTreeMap::<(Address, usize), u64>::new());
    let add = |sum: &mut u64, packets: u64| *sum = sum.saturating_add(packets);
    for (hosts, sights) in paths {
        for &host in hosts {
            add(all.entry(host).or_default(), sights.iter().map(|sight| sight.packets).max().unwrap_or(0));
            for sight in sights {
                add(seen.entry((host, sight.history)).or_default(), sight.packets);
            }
        }
    }
    let mut whole: Vec<_> = seen
        .into_iter()
        .filter(|&((host, _), packets)| reaches(packets, WHOLE_PERCENT, all[&host]))
        .collect();
    whole.sort_by_key(|&(_, packets)| packets);
    whole.into_iter().map(|(witness, _)| witness).collect()
}

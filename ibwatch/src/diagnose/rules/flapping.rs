//! `link_flapping`: again and again, a host answers nobody for a while.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::Context;
use crate::{
    diagnose::{
        history::History,
        thresholds::{
            CUT_OFF_PERCENT, FLAPPING_TIME, OUTAGE_RESENDS, SAME_INSTANT, SEVERAL_PEERS, SHORTEST_OUTAGE,
            reaches,
        },
    },
    model::{
        Duration, Instant, Limit, Limits, Table,
        fabric::{self, HOST_LIMIT},
        finding::{Detection, Evidence, Severity, evidence::SeenBy::Wire, verdicts::Outages},
    },
};

/// How many are kept for each host.
const OUTAGE_LIMIT: usize = 32;

#[derive(Clone, Copy)]
struct Silence {
    from: Instant,
    until: Instant,
    resends: u32,
}

/// The silences on a host's paths that overlap.
struct Outage {
    silence: Silence,
    /// The peers that got no answer from it, or it from them: the first, and whether there were others.
    peer: Address,
    peers: usize,
    losses: u64,
    /// It was the responder.
    is_inbound: bool,
    /// How many paths fell silent, and how many of them for more than one resend.
    paths: usize,
    repeated: usize,
    /// The first time that one of them got through again, and the last that one tried in vain.
    first_success: Instant,
    last_failure: Instant,
}

impl Outage {
    fn new(silence: Silence, peer: Address, is_inbound: bool) -> Self {
        let (first_success, last_failure) = (silence.until, silence.from);
        Self {
            silence,
            peer,
            peers: 1,
            losses: 0,
            is_inbound,
            paths: 0,
            repeated: 0,
            first_success,
            last_failure,
        }
    }

    fn add(&mut self, silence: Silence, losses: u64, peer: Address, is_inbound: bool) {
        self.silence = Silence {
            from: self.silence.from.min(silence.from),
            until: self.silence.until.max(silence.until),
            resends: self.silence.resends.max(silence.resends),
        };
        self.peers += usize::from(peer != self.peer && (is_inbound == self.is_inbound || self.peers == 1));
        self.losses = self.losses.saturating_add(losses);
        (self.paths, self.repeated) = (self.paths + 1, self.repeated + usize::from(silence.resends > 1));
        // At the earliest: a timer that backs off takes half of the time for its last wait.
        let (length, resends) = ((silence.until - silence.from), u64::from(silence.resends.max(1)));
        self.first_success = self.first_success.min(silence.until);
        self.last_failure = self.last_failure.max(silence.from + (length - length / resends).min(length / 2));
    }

    /// A lost frame costs one peer one resend, and a full queue lets some through while it drops others.
    fn is_certain(&self, regular_peers: usize) -> bool {
        let has_hit_most =
            self.peers >= SEVERAL_PEERS && reaches(self.peers as u64, CUT_OFF_PERCENT, regular_peers as u64);
        self.first_success > (self.last_failure + SAME_INSTANT) && (has_hit_most || 2 * self.repeated >= self.paths)
            // A point of capture sees nothing of a requester whose own link is down.
            && (self.is_inbound || self.peers >= SEVERAL_PEERS)
    }
}

#[derive(Default)]
struct Record {
    outages: Vec<Outage>,
    /// When losses were seen that are no part of an outage, and how many.
    other_losses: Vec<(Instant, u64)>,
}

pub struct Flapping {
    hosts: Table<Address, Record>,
}

impl Flapping {
    pub fn new(limits: &Limits) -> Self {
        Self { hosts: Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT) }
    }

    /// Whether a host's losses come from times in which nothing got through, and not from single frames.
    pub fn has_only_outages(&self, host: Address, history: &History) -> bool {
        let regular_peers = history.partners(host, Instant::default()).count();
        self.hosts.get(&host).is_some_and(|Record { outages, other_losses }| {
            let (certain, doubtful): (Vec<_>, Vec<_>) =
                outages.iter().partition(|outage| outage.is_certain(regular_peers));
            let others = other_losses.iter().fold(0, |sum, &(_, count)| count.saturating_add(sum));
            let in_outages = certain.iter().fold(0, |sum, outage| outage.losses.saturating_add(sum));
            certain.len() > doubtful.len() && others <= in_outages / 4
        })
    }

    pub fn tick(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let (now, mut changed) = (context.now, BTreeSet::new());
        self.hosts.expire(now.nanos(), FLAPPING_TIME.nanos());
        for path in &context.traffic.paths {
            let Some(loss) = path.loss.as_deref().filter(|loss| loss.count != 0) else { continue };
            let at = |time| context.clock.instant_of(time);
            let silence = loss.silence.map(|told| Silence {
                from: at(told.from),
                until: at(told.until),
                resends: told.resends,
            });
            let silence = silence.filter(|silence| (silence.until - silence.from) >= SHORTEST_OUTAGE);
            for (host, peer) in [(path.source, path.destination), (path.destination, path.source)] {
                if let Some(record) = self.hosts.entry(&host, now.nanos(), Record::default) {
                    record.add(silence, loss.count, peer, host == path.destination, now);
                    changed.extend(silence.map(|_| host));
                }
            }
        }
        changed.into_iter().filter_map(|host| self.judge(host, context)).collect()
    }

    fn judge(&self, host: Address, context: &Context<'_>) -> Option<Detection> {
        let outages = &self.hosts.get(&host)?.outages;
        let (since, latest) =
            (outages.iter().map(|outage| outage.silence.from).min()?, outages.last()?.silence);
        let peers = outages.iter().map(|outage| outage.peers).max()?;
        // With one peer in sight, the fault may as well be that peer's.
        let is_set_apart = context.history.peers(host).nth(1).is_some()
            && outages.iter().all(|outage| {
                let is_wider =
                    |other: &Outage| overlap(other.silence, outage.silence) && other.peers > outage.peers;
                self.hosts.get(&outage.peer).is_none_or(|peer| !peer.outages.iter().any(is_wider))
            });
        let regular_peers = context.history.partners(host, Instant::default()).count();
        let certain = outages.iter().filter(|outage| outage.is_certain(regular_peers));
        let resends: u64 =
            certain.map(|outage| u64::from(outage.silence.resends) * outage.peers as u64).sum();
        // One peer that gets nothing through, once, is a fault of that pair.
        let is_repeated = outages.len() > 1 || peers >= SEVERAL_PEERS;
        if resends < OUTAGE_RESENDS
            || !is_repeated
            || context.is_lossy(host)
            || !is_set_apart
            || !self.has_only_outages(host, context.history)
        {
            return None;
        }
        let lengths = outages.iter().map(|outage| outage.silence.until - outage.silence.from);
        let evidence = Outages {
            times: outages.len(),
            peers,
            unreachable_ns: lengths.fold(Duration::ZERO, |sum, length| sum + length).nanos(),
            latest: fabric::Silence {
                from: context.clock.timestamp_of(latest.from),
                until: context.clock.timestamp_of(latest.until),
                resends: latest.resends,
            },
        };
        Some(context.blaming(
            host,
            Evidence::LinkFlapping(Wire(evidence)),
            Severity::Warning,
            [since, latest.until],
            outages.len(),
        ))
    }
}

fn overlap(one: Silence, other: Silence) -> bool {
    one.from < other.until && other.from < one.until
}

impl Record {
    fn add(&mut self, silence: Option<Silence>, losses: u64, peer: Address, is_inbound: bool, now: Instant) {
        self.outages.retain(|outage| (now - outage.silence.until) < FLAPPING_TIME);
        self.other_losses.retain(|&(at, _)| (now - at) < FLAPPING_TIME);
        let Some(silence) = silence else { return push(&mut self.other_losses, (now, losses)) };
        if !self.outages.iter().any(|outage| overlap(outage.silence, silence)) {
            push(&mut self.outages, Outage::new(silence, peer, is_inbound));
        }
        if let Some(outage) = self.outages.iter_mut().find(|outage| overlap(outage.silence, silence)) {
            outage.add(silence, losses, peer, is_inbound);
        }
    }
}

fn push<T>(list: &mut Vec<T>, item: T) {
    if list.len() == OUTAGE_LIMIT {
        list.remove(0);
    }
    list.push(item);
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::testing::Bench,
        model::{fabric::Silence, tick::Loss, time::MILLISECOND},
    };

    #[test]
    fn an_outage_for_all_peers_at_once_is_a_link_that_drops_and_one_for_a_single_peer_is_not() {
        for (peers, expected) in [(0..1, &[][..]), (0..3, &["warning link_flapping 10.0.0.4"])] {
            let mut bench = Bench::new();
            bench.all_to_all(4, |_, _| {});
            let silence =
                Some(Silence { from: bench.now, until: bench.now.after(800 * MILLISECOND), resends: 6 });
            bench.all_to_all(4, |[from, to], path| {
                path.loss = (to == 3 && peers.contains(&from)).then_some(Box::new(Loss {
                    count: 1,
                    silence,
                    ..Loss::default()
                }));
            });
            assert_eq!(bench.verdicts(), expected);
        }
    }
}

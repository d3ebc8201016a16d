//! `link_flapping`: again and again, a host answers nobody for a while.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::Context;
use crate::{
    analysis::fabric::{
        thresholds::{FLAPPING_TIME, OUTAGES, SEVERAL_PEERS, SHORTEST_OUTAGE},
        verdicts::Report,
    },
    model::{
        Limit, Table, Timestamp,
        fabric::{HOST_LIMIT, Silence},
        finding::{Evidence, evidence::WireOrPort::Wire, verdicts::Outages},
    },
};

/// How many are kept for each host.
const OUTAGE_LIMIT: usize = 32;

/// The silences on a host's paths that overlap.
struct Outage {
    silence: Silence,
    /// The peers that got no answer from it, or it from them: the first, and whether there were others.
    peer: Address,
    peers: usize,
    losses: u64,
    /// It was the responder.
    is_inbound: bool,
}

impl Outage {
    /// A single lost frame costs one peer one resend.
    fn is_certain(&self) -> bool {
        self.peers >= SEVERAL_PEERS || self.silence.resends >= 2 && self.is_inbound
    }
}

#[derive(Default)]
struct Record {
    outages: Vec<Outage>,
    /// When losses were seen that are no part of an outage, and how many.
    other_losses: Vec<(Timestamp, u64)>,
}

pub struct Flapping {
    hosts: Table<Address, Record>,
}

impl Flapping {
    pub fn new() -> Self {
        Self { hosts: Table::new(Limit::FabricHosts, HOST_LIMIT) }
    }

    /// Whether a host's losses come from times in which nothing got through, and not from single frames.
    pub fn has_only_outages(&self, host: Address) -> bool {
        self.hosts.get(&host).is_some_and(|Record { outages, other_losses }| {
            let (certain, doubtful): (Vec<_>, Vec<_>) =
                outages.iter().partition(|outage| outage.is_certain());
            let others = other_losses.iter().fold(0, |sum, &(_, count)| count.saturating_add(sum));
            let in_outages = certain.iter().fold(0, |sum, outage| outage.losses.saturating_add(sum));
            certain.len() > doubtful.len() && others <= in_outages / 4
        })
    }

    pub fn tick(&mut self, context: &Context<'_>) -> Vec<Report> {
        let (now, mut changed) = (context.now, BTreeSet::new());
        self.hosts.expire(now.0, FLAPPING_TIME);
        for path in &context.digest.paths {
            let Some(loss) = path.loss.filter(|loss| loss.count != 0) else { continue };
            let silence =
                loss.silence.filter(|silence| silence.until.age_of(silence.from) >= SHORTEST_OUTAGE);
            for (host, peer) in [(path.source, path.destination), (path.destination, path.source)] {
                if let Some(record) = self.hosts.entry(&host, now.0, Record::default) {
                    record.add(silence, loss.count, peer, host == path.destination, now);
                    changed.extend(silence.map(|_| host));
                }
            }
        }
        changed.into_iter().filter_map(|host| self.judge(host, context)).collect()
    }

    fn judge(&self, host: Address, context: &Context<'_>) -> Option<Report> {
        let outages = &self.hosts.get(&host)?.outages;
        let (since, latest) =
            (outages.iter().map(|outage| outage.silence.from).min()?, outages.last()?.silence);
        let peers = outages.iter().map(|outage| outage.peers).max()?;
        // With one peer in sight, the fault may as well be that peer's.
        let is_set_apart = context.graph.peers(host).nth(1).is_some()
            && outages.iter().all(|outage| {
                let is_wider =
                    |other: &Outage| overlap(other.silence, outage.silence) && other.peers > outage.peers;
                self.hosts.get(&outage.peer).is_none_or(|peer| !peer.outages.iter().any(is_wider))
            });
        if outages.len() < OUTAGES || !is_set_apart || !self.has_only_outages(host) {
            return None;
        }
        let lengths = outages.iter().map(|outage| outage.silence.until.age_of(outage.silence.from));
        let evidence = Outages {
            outages: outages.len(),
            peers,
            unreachable_ns: lengths.fold(0, u64::saturating_add),
            latest,
        };
        Some(Report::blaming(
            host,
            Evidence::LinkFlapping(Wire(evidence)),
            [since, latest.until],
            outages.len(),
        ))
    }
}

fn overlap(one: Silence, other: Silence) -> bool {
    one.from < other.until && other.from < one.until
}

impl Record {
    fn add(
        &mut self,
        silence: Option<Silence>,
        losses: u64,
        peer: Address,
        is_inbound: bool,
        now: Timestamp,
    ) {
        self.outages.retain(|outage| now.age_of(outage.silence.until) < FLAPPING_TIME);
        self.other_losses.retain(|&(at, _)| now.age_of(at) < FLAPPING_TIME);
        let Some(silence) = silence else { return push(&mut self.other_losses, (now, losses)) };
        let Some(outage) = self.outages.iter_mut().find(|outage| overlap(outage.silence, silence)) else {
            return push(&mut self.outages, Outage { silence, peer, peers: 1, losses, is_inbound });
        };
        outage.silence = Silence {
            from: outage.silence.from.min(silence.from),
            until: outage.silence.until.max(silence.until),
            resends: outage.silence.resends.max(silence.resends),
        };
        outage.peers +=
            usize::from(peer != outage.peer && (is_inbound == outage.is_inbound || outage.peers == 1));
        outage.losses = outage.losses.saturating_add(losses);
    }
}

fn push<T>(list: &mut Vec<T>, item: T) {
    if list.len() == OUTAGE_LIMIT {
        list.remove(0);
    }
    list.push(item);
}

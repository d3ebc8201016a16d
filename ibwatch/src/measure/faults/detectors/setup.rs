//! Connections that were set up badly: their directions disagree, or they all take one path.

use ibwatch_common::layout::Protocol;

use super::{Detector, Round, refusals::different_mtus, warning_if};
use crate::{
    measure::{
        faults::{Measurements, thresholds::SHARED_PORT},
        flows::{FlowId, PerFlow},
    },
    model::{
        End, Hosts, OrderedMap, Span,
        finding::{Detection, Evidence, Kind, Severity, Subject},
    },
};

pub struct Mismatches;

/// Its two flows.
type Connection = [FlowId; 2];

/// The connections between two hosts whose directions differ in a setting.
struct Disagreement<T> {
    connections: u64,
    /// Of the first of them, from its requester.
    hosts: Hosts,
    ends: [End; 2],
    values: [T; 2],
}

impl Detector for Mismatches {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let connections: Vec<_> = round.context.active_connections().collect();
        [path_mtus, classes, source_ports].into_iter().flat_map(|check| check(&connections, round)).collect()
    }
}

fn path_mtus(connections: &[Connection], round: &Round<'_>) -> Vec<Detection> {
    let flows = round.context.flows;
    let mtu = |id| flows.profile(id).mtu.filter(|_| !flows.is_guessed(id));
    disagreements(connections, round.context, mtu)
        .filter(|found| !round.is_open(Kind::MtuMismatch, [found.hosts.source, found.hosts.destination]))
        .map(|found| different_mtus(found.ends, found.values, seen(found.hosts, round)))
        .collect()
}

fn classes(connections: &[Connection], round: &Round<'_>) -> Vec<Detection> {
    let report = |Disagreement { connections, hosts, ends, values: dscp }: Disagreement<u8>| {
        // Two classes that were both chosen are likely meant, as NCCL's for its clear-to-send messages is.
        let severity = if dscp.contains(&0) { severity(hosts, round) } else { Severity::Note };
        Detection::between(ends, Evidence::DscpMismatch { dscp }, severity, seen(hosts, round))
            .counting(connections)
    };
    let flows = round.context.flows;
    disagreements(connections, round.context, |id| flows.profile(id).dscp).map(report).collect()
}

fn source_ports(connections: &[Connection], round: &Round<'_>) -> Vec<Detection> {
    let (context, flows, peers) = (round.context, round.context.flows, &round.context.totals.peers);
    // Nearly all pairs of hosts have too few connections, which shows without sorting.
    let mut per_pair = PerFlow::<u64>::default();
    for [one, other] in connections.iter().map(|both| both.map(|id| peers.place_of(id))) {
        per_pair[one] += 1;
        per_pair[other] += u64::from(other != one);
    }
    let is_among_many =
        |both: &&Connection| both.iter().any(|&id| per_pair[peers.place_of(id)] >= SHARED_PORT.least);
    let port_of = |[id, _]: Connection| {
        let (hosts, profile) = (Hosts::of(flows.key(id)), flows.profile(id));
        (hosts.protocol == Some(Protocol::RoceV2) && profile.records != 0)
            .then_some((hosts, profile.source_port))
    };
    let among_many = connections.iter().filter(is_among_many);
    let mut ports: Vec<_> = among_many.filter_map(|&both| port_of(context.requester_first(both))).collect();
    ports.sort_unstable();
    // How many QP pairs are on one port, which that is, and how many its hosts have.
    let mut shared = Vec::new();
    for between in ports.chunk_by(|(one, _), (other, _)| one == other) {
        let counts =
            between.chunk_by(PartialEq::eq).map(|same| (same.len() as u64, same[0], between.len() as u64));
        shared.extend(counts.filter(|&(qp_pairs, _, all)| SHARED_PORT.is_reached(qp_pairs, all)));
    }
    shared.sort_unstable();
    let report = |(qp_pairs, (hosts, source_port), all): (u64, (Hosts, _), _)| {
        let evidence = Evidence::OneSourcePort { source_port, qp_pairs };
        // Pause frames name no host, so only many QPs that all take one path account for them.
        let pauses = round.open.get(&(Kind::Congestion, Subject::Source)).filter(|_| qp_pairs == all);
        let severity =
            pauses.map_or(Severity::Note, |pauses| pauses.report.severity).min(severity(hosts, round));
        Detection::between(hosts.ends(), evidence, severity, seen(hosts, round))
            .counting(qp_pairs)
            .blaming([hosts.source])
    };
    shared.into_iter().map(report).collect()
}

fn disagreements<T: Copy + PartialEq>(
    connections: &[Connection],
    context: &Measurements<'_>,
    setting: impl Fn(FlowId) -> Option<T>,
) -> impl Iterator<Item = Disagreement<T>> {
    let mut by_hosts: OrderedMap<Hosts, Disagreement<T>> = OrderedMap::default();
    let (flows, differ) = (context.flows, |&&[one, other]: &&Connection| setting(one) != setting(other));
    for [requester, responder] in connections.iter().filter(differ).map(|&both| context.requester_first(both))
    {
        if let Some((out, back)) = setting(requester).zip(setting(responder)) {
            let (hosts, ends, values) = (Hosts::of(flows.key(requester)), flows.ends(requester), [out, back]);
            let new = |connections| Disagreement { connections, hosts, ends, values };
            let first = by_hosts.entry(hosts.min(hosts.reversed())).or_insert(new(0));
            if ends < first.ends {
                *first = new(first.connections);
            }
            first.connections += 1;
        }
    }
    by_hosts.into_values()
}

/// These matter only once the path is in trouble.
fn severity(hosts: Hosts, round: &Round<'_>) -> Severity {
    let is_active = |kind| round.is_open(kind, [hosts.source, hosts.destination]);
    warning_if(is_active(Kind::PacketLoss) || is_active(Kind::Congestion))
}

fn seen(hosts: Hosts, round: &Round<'_>) -> Span {
    round.context.totals.peers.seen_in_tick(hosts).unwrap_or(Span::at(round.context.now))
}

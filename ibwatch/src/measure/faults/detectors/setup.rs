//! Connections that were set up badly: their directions disagree, or they all take one path.

use ibwatch_common::layout::Protocol;

use super::{Detector, Round, refusals::different_mtus, warning_if};
use crate::{
    measure::{faults::thresholds::SHARED_PORT, flows::Profile},
    model::{
        End, Hosts, OrderedMap, Span,
        finding::{Detection, Evidence, Kind, Severity, Subject},
    },
};

pub struct Mismatches;

/// A connection, from its requester.
struct Setup {
    hosts: Hosts,
    ends: [End; 2],
    profiles: [Profile; 2],
    is_guessed: bool,
}

impl Detector for Mismatches {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let context = round.context;
        let setups: Vec<_> = context
            .active_connections()
            .map(|connection| Setup {
                hosts: Hosts::of(&connection.key),
                ends: connection.ends,
                profiles: connection.profiles,
                is_guessed: context.flows.is_guessed(connection.id),
            })
            .collect();
        [path_mtus, classes, source_ports].into_iter().flat_map(|check| check(&setups, round)).collect()
    }
}

fn path_mtus(setups: &[Setup], round: &Round<'_>) -> Vec<Detection> {
    let mut reports = Vec::new();
    for (_, setup, path_mtu) in
        disagreements(setups.iter().filter(|setup| !setup.is_guessed), |profile| profile.mtu)
    {
        if !round.is_open(Kind::MtuMismatch, [setup.hosts.source, setup.hosts.destination]) {
            reports.push(different_mtus(setup.ends, path_mtu, seen(setup.hosts, round)));
        }
    }
    reports
}

fn classes(setups: &[Setup], round: &Round<'_>) -> Vec<Detection> {
    let report = |(connections, Setup { hosts, ends, .. }, dscp): (u64, &Setup, [u8; 2])| {
        // Two classes that were both chosen are likely meant, as NCCL's for its clear-to-send messages is.
        let severity = if dscp.contains(&0) { severity(*hosts, round) } else { Severity::Note };
        Detection::between(*ends, Evidence::DscpMismatch { dscp }, severity, seen(*hosts, round))
            .counting(connections)
    };
    disagreements(setups.iter(), |profile| profile.dscp).map(report).collect()
}

fn source_ports(setups: &[Setup], round: &Round<'_>) -> Vec<Detection> {
    let has_port =
        |setup: &&Setup| setup.hosts.protocol == Some(Protocol::RoceV2) && setup.profiles[0].records != 0;
    let mut ports: Vec<_> =
        setups.iter().filter(has_port).map(|setup| (setup.hosts, setup.profiles[0].source_port)).collect();
    ports.sort_unstable();
    // How many QP pairs are on one port, which that is, and how many its hosts have.
    let mut shared = Vec::new();
    for between in ports.chunk_by(|one, other| one.0 == other.0) {
        let on_ports =
            between.chunk_by(PartialEq::eq).map(|same| (same.len() as u64, same[0], between.len() as u64));
        shared.extend(on_ports.filter(|&(qp_pairs, _, all)| SHARED_PORT.is_reached(qp_pairs, all)));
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

/// For each pair of hosts with connections whose directions differ in a setting: how many those
/// are, the first of them, and its two values.
fn disagreements<'a, T: Copy + PartialEq>(
    setups: impl Iterator<Item = &'a Setup>,
    setting: impl Fn(Profile) -> Option<T>,
) -> impl Iterator<Item = (u64, &'a Setup, [T; 2])> {
    let mut by_hosts: OrderedMap<Hosts, (u64, &Setup, [T; 2])> = OrderedMap::default();
    for setup in setups {
        if let [Some(out), Some(back)] = setup.profiles.map(&setting)
            && out != back
        {
            let first =
                by_hosts.entry(setup.hosts.min(setup.hosts.reversed())).or_insert((0, setup, [out, back]));
            if setup.ends < first.1.ends {
                (first.1, first.2) = (setup, [out, back]);
            }
            first.0 += 1;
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
    round.context.booked.get(&hosts).and_then(|traffic| traffic.seen).unwrap_or(Span::at(round.context.now))
}

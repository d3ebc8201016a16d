//! The link of a port of this host: down, dropping again and again, paused, or slower than it could be.

use super::{
    Detector, Round,
    ports::{blaming_port, port_name},
    warning_if,
};
use crate::{
    measure::{
        faults::thresholds::{DOWN_TIME, FLAP_TIME, FLAPS, STORM_TIME},
        host::Port,
    },
    model::{
        Span,
        finding::{
            Detection, Evidence, Severity,
            evidence::{PortCounts, SeenBy},
            host::{CounterSaturated, LinkDown, SlowLink},
        },
        host::PortCounter as C,
    },
};

pub struct Links;

impl Detector for Links {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let of_port = |port| {
            let [paused, pausing] =
                [C::PausedMicroseconds, C::PausingMicroseconds].map(|way| storm(port, way, round));
            [
                down(port, round),
                flapping(port, round),
                paused,
                pausing,
                slow(port, round),
                saturated(port, round),
            ]
        };
        round.context.host.ports().flat_map(of_port).flatten().collect()
    }
}

fn report(evidence: Evidence, severity: Severity, round: &Round<'_>) -> Detection {
    Detection::new(evidence, severity, Span::at(round.context.now)).counting(1)
}

/// What a counter has counted lately.
fn lately(port: &Port, counter: C, window: u64, round: &Round<'_>) -> (u64, PortCounts) {
    let count = port.since(round.context.now.steady.saturating_sub(window), &[counter]);
    let (packets, counters) = (port.total.counts.packets(), [(counter, Some(count))].into());
    (count, PortCounts { port: port_name(&port.info), packets, window_ns: Some(window), counters })
}

fn down(port: &Port, round: &Round<'_>) -> Option<Detection> {
    let (since, now) = (port.down_since?, round.context.now);
    let open_queue_pairs = round.context.host.queue_pairs_needing(&port.info);
    if port.may_be_down() && (open_queue_pairs == 0 || !port.is_listed_while_down()) {
        return None;
    }
    // Many cards have a second port with no cable in it.
    let is_in_use = port.was_active || open_queue_pairs != 0;
    let (state, was_active) = (port.info.state.clone(), port.was_active);
    let evidence =
        Evidence::LinkDown(LinkDown { port: port_name(&port.info), state, was_active, open_queue_pairs });
    let report = report(evidence, if is_in_use { Severity::Error } else { Severity::Note }, round);
    (now.age_of(since) >= DOWN_TIME || !was_active)
        .then(|| blaming_port(Detection { seen: Span { first: since, last: now }, ..report }, port))
}

fn flapping(port: &Port, round: &Round<'_>) -> Option<Detection> {
    let (drops, counts) = lately(port, C::LinkFlaps, FLAP_TIME, round);
    let severity = match drops {
        _ if drops >= FLAPS[1] => Severity::Error,
        _ if drops >= FLAPS[0] => Severity::Warning,
        _ if port.fresh.counts.sum(&[C::LinkFlaps]) != 0 => Severity::Note,
        _ => return None,
    };
    Some(blaming_port(
        report(Evidence::LinkFlapping(SeenBy::Port(counts)), severity, round).counting(drops),
        port,
    ))
}

fn storm(port: &Port, way: C, round: &Round<'_>) -> Option<Detection> {
    let (microseconds, counts) = lately(port, way, STORM_TIME, round);
    let report = report(Evidence::PauseStorm(SeenBy::Port(counts)), Severity::Warning, round);
    // A port that is paused is a victim.
    (microseconds.saturating_mul(1000) >= STORM_TIME / 2)
        .then(|| if way == C::PausingMicroseconds { blaming_port(report, port) } else { report })
}

fn slow(port: &Port, round: &Round<'_>) -> Option<Detection> {
    let (info, capability) = (&port.info, &port.info.capability);
    let rate = info.link_bits_per_second.filter(|_| info.is_active())?;
    let is_alike = |other: &&Port| {
        let other = &other.info;
        other.is_active()
            && other.link_layer == info.link_layer
            && other.capability.model.is_some()
            && other.capability.model == capability.model
    };
    let alike =
        round.context.host.ports().filter(is_alike).filter_map(|other| other.info.link_bits_per_second);
    let possible = alike.chain(capability.bits_per_second).max().filter(|&possible| possible > rate);
    let pcie = capability.pcie.filter(|[now, best]| now.bits_per_second() < best.bits_per_second());
    // A slower slot or switch port may well be meant, unless the slot holds the port back.
    let severity = warning_if(pcie.is_some_and(|[now, _]| now.bits_per_second() < rate));
    let slow = SlowLink {
        port: port_name(info),
        link_bits_per_second: Some(rate),
        possible_bits_per_second: possible,
        pcie,
    };
    (possible.is_some() || pcie.is_some())
        .then(|| blaming_port(report(Evidence::SlowLink(slow), severity, round), port))
}

fn saturated(port: &Port, round: &Round<'_>) -> Option<Detection> {
    let evidence = || CounterSaturated { port: port_name(&port.info), counters: port.saturated.clone() };
    (!port.saturated.is_empty())
        .then(|| report(Evidence::CounterSaturated(evidence()), Severity::Note, round))
}

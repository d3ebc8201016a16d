//! The link of a port of this host: down, dropping again and again, paused, or slower than it could be.

use super::{
    Rule, Tick,
    ports::{blaming_port, port_name},
    warning_if,
};
use crate::{
    measure::{
        faults::{
            store::{Report, Subject},
            thresholds::{DOWN_TIME, FLAP_TIME, FLAPS, STORM_TIME},
        },
        host::Port,
    },
    model::{
        Span,
        finding::{
            Evidence, Severity,
            evidence::{PortCounts, SeenBy},
            host::{CounterSaturated, LinkDown, SlowLink},
        },
        host::PortCounter as C,
    },
};

pub struct Links;

impl Rule for Links {
    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        let of_port = |port| {
            let [paused, pausing] =
                [C::PausedMicroseconds, C::PausingMicroseconds].map(|way| storm(port, way, tick));
            [down(port, tick), flapping(port, tick), paused, pausing, slow(port, tick), saturated(port, tick)]
        };
        tick.context.host.ports().flat_map(of_port).flatten().collect()
    }
}

fn report(port: &Port, evidence: Evidence, severity: Severity, tick: &Tick<'_>) -> Report {
    Report::new(evidence, severity, Subject::Port(port.info.name(), None), Span::at(tick.context.now))
        .counting(1)
}

/// What a counter has counted lately.
fn lately(port: &Port, counter: C, window: u64, tick: &Tick<'_>) -> (u64, PortCounts) {
    let count = port.since(tick.context.now.steady.saturating_sub(window), &[counter]);
    let (packets, counters) = (port.total.counts.packets(), [(counter, Some(count))].into());
    (count, PortCounts { port: port_name(&port.info), packets, window_ns: Some(window), counters })
}

fn down(port: &Port, tick: &Tick<'_>) -> Option<Report> {
    let (since, now) = (port.down_since?, tick.context.now);
    let open_queue_pairs = tick.context.host.queue_pairs_needing(&port.info);
    if port.may_be_down() && (open_queue_pairs == 0 || !port.is_listed_while_down()) {
        return None;
    }
    // Many cards have a second port with no cable in it.
    let is_in_use = port.was_active || open_queue_pairs != 0;
    let (state, was_active) = (port.info.state.clone(), port.was_active);
    let evidence =
        Evidence::LinkDown(LinkDown { port: port_name(&port.info), state, was_active, open_queue_pairs });
    let report = report(port, evidence, if is_in_use { Severity::Error } else { Severity::Note }, tick);
    (now.age_of(since) >= DOWN_TIME || !was_active)
        .then(|| blaming_port(Report { seen: Span { first: since, last: now }, ..report }, port))
}

fn flapping(port: &Port, tick: &Tick<'_>) -> Option<Report> {
    let (drops, counts) = lately(port, C::LinkFlaps, FLAP_TIME, tick);
    let severity = match drops {
        _ if drops >= FLAPS[1] => Severity::Error,
        _ if drops >= FLAPS[0] => Severity::Warning,
        _ if port.fresh.counts.sum(&[C::LinkFlaps]) != 0 => Severity::Note,
        _ => return None,
    };
    Some(blaming_port(
        report(port, Evidence::LinkFlapping(SeenBy::Port(counts)), severity, tick).counting(drops),
        port,
    ))
}

fn storm(port: &Port, way: C, tick: &Tick<'_>) -> Option<Report> {
    let (microseconds, counts) = lately(port, way, STORM_TIME, tick);
    let report = report(port, Evidence::PauseStorm(SeenBy::Port(counts)), Severity::Warning, tick);
    let report = Report { subject: Subject::Port(port.info.name(), Some(way)), ..report };
    // A port that is paused is a victim.
    (microseconds.saturating_mul(1000) >= STORM_TIME / 2)
        .then(|| if way == C::PausingMicroseconds { blaming_port(report, port) } else { report })
}

fn slow(port: &Port, tick: &Tick<'_>) -> Option<Report> {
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
        tick.context.host.ports().filter(is_alike).filter_map(|other| other.info.link_bits_per_second);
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
        .then(|| blaming_port(report(port, Evidence::SlowLink(slow), severity, tick), port))
}

fn saturated(port: &Port, tick: &Tick<'_>) -> Option<Report> {
    let evidence = || CounterSaturated { port: port_name(&port.info), counters: port.saturated.clone() };
    (!port.saturated.is_empty())
        .then(|| report(port, Evidence::CounterSaturated(evidence()), Severity::Note, tick))
}

//! What a port's own counters say. They name no peer, so each finding is about the whole port.

use super::{Rule, Tick, warning_if};
use crate::{
    analysis::{
        findings::{
            store::{Report, Subject},
            thresholds::{LOSSES, MARKS, PAUSES, RNR_NAKS, Rate},
        },
        host::Port,
    },
    model::{
        Span,
        finding::{
            Evidence, Severity,
            evidence::{PortCounts, PortName, WireOrPort},
        },
        host::{PortCounter as C, PortInfo},
        management::Source,
    },
};

/// A rise of some counters, and how steep it has to be to be more than a note.
struct Symptom {
    counters: &'static [C],
    rate: Rate,
    evidence: fn(PortCounts) -> Evidence,
}

const SYMPTOMS: [Symptom; 5] = {
    let loss = |counts| Evidence::PacketLoss(WireOrPort::Port(counts));
    let rnr = |counts| Evidence::RnrStall(WireOrPort::Port(counts));
    let congestion = |counts| Evidence::Congestion(WireOrPort::Port(counts));
    [
        Symptom { counters: &[C::SequenceErrors], rate: LOSSES, evidence: loss },
        Symptom { counters: &[C::RnrNaksSent], rate: RNR_NAKS, evidence: rnr },
        Symptom { counters: &[C::RnrNaksReceived, C::RnrRetryExceeded], rate: RNR_NAKS, evidence: rnr },
        Symptom { counters: &[C::CnpsReceived, C::CnpsSent], rate: MARKS, evidence: congestion },
        Symptom {
            counters: &[C::PausesReceived, C::PausesSent, C::PfcReceived, C::PfcSent],
            rate: PAUSES,
            evidence: congestion,
        },
    ]
};

pub struct PortSymptoms;

impl Rule for PortSymptoms {
    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        // Where the wire shows the same trouble, its findings name the peers.
        let ports = tick.context.host.ports().filter(|port| port.info.offloads || tick.episodes.is_empty());
        ports.flat_map(|port| SYMPTOMS.iter().filter_map(|symptom| symptom.in_port(port, tick))).collect()
    }
}

impl Symptom {
    fn in_port(&self, port: &Port, tick: &Tick<'_>) -> Option<Report> {
        let (fresh, total) = (&port.fresh.counts, &port.total.counts);
        let severity = match fresh.sum(self.counters) {
            0 => return None,
            _ if self.counters.contains(&C::RnrRetryExceeded) && fresh.sum(&[C::RnrRetryExceeded]) != 0 => {
                Severity::Error
            }
            risen => {
                warning_if(self.rate.is_reached(tick.per_second(risen), tick.per_second(fresh.packets())))
            }
        };
        let counters = self.counters.iter().map(|&counter| (counter, total.get(counter))).collect();
        let evidence =
            (self.evidence)(PortCounts { port: port_name(&port.info), packets: total.packets(), counters });
        let subject = Subject::Port(port.info.name(), self.counters.first().copied());
        Some(
            Report::new(evidence, severity, subject, Span::at(tick.context.now))
                .counting(total.sum(self.counters)),
        )
    }
}

pub fn port_name(info: &PortInfo) -> PortName {
    PortName { source: Source::Host, device: info.device.clone(), port: info.port }
}

//! What a port's own counters say. They name no peer, so each finding is about the whole port.

use super::{Detector, Round, warning_if};
use crate::{
    measure::{
        faults::thresholds::{
            ACK_TIMEOUTS, LAPSE, LINK_ERRORS, LOSSES, MARKS, PAUSES, RNR_NAKS, Rate, WAITS, WAITS_PER_PACKET,
        },
        host::Port,
    },
    model::{
        Span,
        finding::{
            Detection, Evidence, Kind, Report, Severity,
            evidence::{PortCounts, PortName, SeenBy},
        },
        host::{PortCounter as C, PortInfo},
        management::Source,
    },
};

/// A rise of some counters, and how steep it has to be to be more than a note.
struct Symptom {
    counters: &'static [C],
    threshold: Threshold,
    evidence: fn(PortCounts) -> Evidence,
}

#[derive(Clone, Copy)]
enum Threshold {
    /// Among the packets of one tick.
    Share(Rate),
    /// In [`LAPSE`], however many packets there are.
    Count(u64),
}

const SYMPTOMS: [Symptom; 9] = {
    use Threshold::{Count, Share};
    let loss = |counts| Evidence::PacketLoss(SeenBy::Port(counts));
    let rnr = |counts| Evidence::RnrStall(SeenBy::Port(counts));
    let congestion = |counts| Evidence::Congestion(SeenBy::Port(counts));
    [
        Symptom { counters: &[C::SequenceErrors], threshold: Share(LOSSES), evidence: loss },
        Symptom { counters: &[C::RnrNaksSent], threshold: Share(RNR_NAKS), evidence: rnr },
        Symptom {
            counters: &[C::RnrNaksReceived, C::RnrRetryExceeded],
            threshold: Share(RNR_NAKS),
            evidence: rnr,
        },
        Symptom { counters: &[C::CnpsReceived, C::CnpsSent], threshold: Share(MARKS), evidence: congestion },
        Symptom {
            counters: &[C::PausesReceived, C::PausesSent, C::PfcReceived, C::PfcSent],
            threshold: Share(PAUSES),
            evidence: congestion,
        },
        Symptom {
            counters: &[C::CrcErrors, C::SymbolErrors],
            threshold: Count(LINK_ERRORS),
            evidence: |counts| Evidence::LinkErrors(SeenBy::Port(counts)),
        },
        Symptom { counters: &[C::Discards], threshold: Share(LOSSES), evidence: Evidence::PortDiscards },
        Symptom {
            counters: &[C::AckTimeouts, C::UnresponsivePeers],
            threshold: Count(ACK_TIMEOUTS),
            evidence: Evidence::AckTimeouts,
        },
        Symptom {
            counters: &[C::AdaptiveRetransmissions, C::Retransmissions],
            threshold: Share(LOSSES),
            evidence: Evidence::AckTimeouts,
        },
    ]
};

pub struct PortSymptoms;

impl Detector for PortSymptoms {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        // Where the wire shows the same trouble, its findings name the peers.
        let ports = round.context.host.ports().filter(|port| port.info.offloads || round.episodes.is_empty());
        let of_port = |port| {
            SYMPTOMS
                .iter()
                .filter_map(move |symptom| symptom.in_port(port, round))
                .chain(lack_of_credit(port, round))
        };
        ports.flat_map(of_port).collect()
    }
}

impl Symptom {
    fn in_port(&self, port: &Port, round: &Round<'_>) -> Option<Detection> {
        let fresh = &port.fresh.counts;
        let severity = match (fresh.sum(self.counters), self.threshold) {
            (0, _) => return None,
            _ if self.counters.contains(&C::RnrRetryExceeded) && fresh.sum(&[C::RnrRetryExceeded]) != 0 => {
                Severity::Error
            }
            _ if self.is_said_better(port, round) => Severity::Note,
            (risen, Threshold::Share(rate)) => {
                let packets = round.per_second(fresh.packets()).max(port.refreshed_packet_rate());
                warning_if(rate.is_reached(round.per_second(risen), packets))
            }
            (_, Threshold::Count(least)) => {
                warning_if(port.since(round.context.now.steady.saturating_sub(LAPSE), self.counters) >= least)
            }
        };
        let report = report(port, self.counters, self.evidence, severity, round);
        Some(if matches!(report.report.evidence, Evidence::LinkErrors(_)) {
            blaming_port(report, port)
        } else {
            report
        })
    }

    /// Whether another finding about the port has the cause of this rise.
    fn is_said_better(&self, port: &Port, round: &Round<'_>) -> bool {
        let causes: &[_] = match self.counters {
            [C::PausesReceived, ..] => &[Kind::PauseStorm],
            [C::AckTimeouts | C::AdaptiveRetransmissions, ..] => {
                &[Kind::QpStuck, Kind::RetryExceeded, Kind::LinkDown]
            }
            _ => return false,
        };
        let own = Some((port.info.device.as_str(), port.info.port));
        round
            .open
            .iter()
            .any(|Report { evidence, .. }| causes.contains(&evidence.kind()) && evidence.port() == own)
    }
}

/// A tick's length is the device's own, so this can be no more than a note.
fn lack_of_credit(port: &Port, round: &Round<'_>) -> Option<Detection> {
    let [waits, packets] = [C::TransmitWait, C::SentPackets].map(|counter| port.fresh.counts.sum(&[counter]));
    let evidence = |counts| Evidence::Congestion(SeenBy::Port(counts));
    (round.per_second(waits) >= WAITS && waits / WAITS_PER_PACKET >= packets)
        .then(|| report(port, &[C::TransmitWait], evidence, Severity::Note, round))
}

fn report(
    port: &Port,
    risen: &[C],
    evidence: fn(PortCounts) -> Evidence,
    severity: Severity,
    round: &Round<'_>,
) -> Detection {
    let total = &port.total.counts;
    let counters = risen.iter().map(|&counter| (counter, total.get(counter))).collect();
    let counts =
        PortCounts { port: port_name(&port.info), packets: total.packets(), window_ns: None, counters };
    Detection::new(evidence(counts), severity, Span::at(round.context.now)).counting(total.sum(risen))
}

/// By the address that its peers most likely know it by.
pub fn blaming_port(report: Detection, port: &Port) -> Detection {
    let routable = port.info.addresses.iter().copied().filter(|address| !address.is_link_local());
    report.blaming(routable.min())
}

pub fn port_name(info: &PortInfo) -> PortName {
    PortName {
        source: Source::Host,
        device: info.device.clone(),
        port: info.port,
        link_layer: info.link_layer,
    }
}

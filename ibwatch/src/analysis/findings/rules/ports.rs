//! What a port's own counters say. They name no peer, so each finding is about the whole port.

use crate::{
    analysis::{
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells},
        host::{Port, PortCounter as C},
    },
    units::count,
};

/// A rise of some counters, and how large it has to be in one review, about a second, to be more than a note.
struct Symptom {
    kind: Kind,
    counters: &'static [C],
    noun: &'static str,
    least: u64,
    /// And one in this many packets.
    rate: u64,
    hint: &'static str,
}

const SYMPTOMS: [Symptom; 5] = [
    Symptom {
        kind: Kind::PacketLoss,
        counters: &[C::SequenceErrors],
        noun: "sequence error",
        least: 3,
        rate: 1000,
        hint: "frames are dropped or reordered on the way; look for discards and CRC errors here and on the switch ports, and check that PFC or ECN covers this traffic class",
    },
    Symptom {
        kind: Kind::RnrStall,
        counters: &[C::RnrNaksSent],
        noun: "RNR NAK sent",
        least: 100,
        rate: 1000,
        hint: "an application on this host is behind: post receives sooner, or more of them",
    },
    Symptom {
        kind: Kind::RnrStall,
        counters: &[C::RnrNaksReceived, C::RnrRetryExceeded],
        noun: "RNR NAK received",
        least: 100,
        rate: 1000,
        hint: "an application on a peer is behind: post receives sooner there, or more of them",
    },
    Symptom {
        kind: Kind::Congestion,
        counters: &[C::CnpsReceived, C::CnpsSent],
        noun: "congestion notification",
        least: 100,
        rate: 20,
        hint: "congestion control is slowing this port's traffic, which is its job under incast; if the job suffers, look for a hot link or uneven ECMP",
    },
    Symptom {
        kind: Kind::Congestion,
        counters: &[C::PausesReceived, C::PausesSent, C::PfcReceived, C::PfcSent],
        noun: "pause frame",
        least: 1000,
        rate: u64::MAX,
        hint: "pauses received mean that the switch cannot keep up, and pauses sent that this host cannot; either holds back all traffic of that priority",
    },
];

pub struct PortSymptoms;

impl Rule for PortSymptoms {
    fn review(&mut self, review: &Review<'_>, spells: &Spells, board: &mut Board) {
        // Where the wire shows the same trouble, its findings name the peers.
        let is_on_the_wire = |port: &Port| !port.info.offloads && spells.iter().next().is_some();
        for port in review.host.ports().filter(|port| !is_on_the_wire(port)) {
            for report in SYMPTOMS.iter().filter_map(|symptom| symptom.in_port(port)) {
                board.report(review.now, report);
            }
        }
    }
}

impl Symptom {
    fn in_port(&self, port: &Port) -> Option<Report> {
        let (fresh, total) = (&port.fresh.counts, &port.total.counts);
        let (risen, seen) = (fresh.sum(self.counters), total.sum(self.counters));
        let severity = match risen {
            0 => return None,
            _ if self.counters.contains(&C::RnrRetryExceeded) && fresh.sum(&[C::RnrRetryExceeded]) != 0 => {
                Severity::Error
            }
            _ if risen >= self.least.max(fresh.packets() / self.rate) => Severity::Warning,
            _ => Severity::Note,
        };
        let counted = match self.noun.rsplit_once(' ') {
            Some((noun, way @ ("sent" | "received"))) => format!("{} {way}", count(seen, noun)),
            _ => count(seen, self.noun),
        };
        let report = about(port, self.kind, severity)
            .topic(format!("{} {}", port.info.name(), self.noun))
            .says(format!(
                "port {} has counted {counted}, in {}",
                port.info.name(),
                count(total.packets(), "packet")
            ))
            .hint(self.hint)
            .with("packets", total.packets());
        let with_counter = |report: Report, &counter: &C| report.with(counter.into(), total.get(counter));
        Some(self.counters.iter().fold(report, with_counter).count(seen))
    }
}

pub(super) fn about(port: &Port, kind: Kind, severity: Severity) -> Report {
    let report = Report::new(kind, severity, []).topic(port.info.name());
    report.with("source", "host").with("device", &port.info.device).with("port", port.info.port)
}

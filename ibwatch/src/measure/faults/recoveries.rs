//! The evidence that ends an error: its connection was closed, or a new one between its hosts works.

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::{context::Measurements, detectors::Silences, thresholds::PORT_RECOVERY};
use crate::model::{
    End, Moment,
    finding::{Entry, Evidence, Kind, Report, Subject, evidence::MtuMismatch},
    sorted_pair,
};

/// Since the last tick. The flow table bounds both.
#[derive(Default)]
pub struct Recoveries {
    /// For each pair of hosts and payload that was carried, when the newest such connection began.
    working: HashMap<[Address; 2], HashMap<u32, u64>>,
    closed: HashMap<[Address; 2], Vec<End>>,
}

impl Recoveries {
    pub fn note_working(&mut self, hosts: [Address; 2], opened: Moment, payload: u32) {
        let newest = self.working.entry(sorted_pair(hosts)).or_default().entry(payload).or_default();
        *newest = opened.steady.max(*newest);
    }

    pub fn note_closed(&mut self, ends: [End; 2]) {
        self.closed.entry(sorted_pair(ends.map(|end| end.address))).or_default().extend(ends);
    }

    pub fn is_over(
        &self,
        subject: &Subject,
        entry: &Entry,
        silences: &Silences,
        context: &Measurements<'_>,
    ) -> bool {
        let Entry { report, seen, .. } = entry;
        match subject {
            Subject::Hosts(hosts) => {
                let needed = payload_at_fault(&report.evidence);
                let mut working = self.working.get(&sorted_pair(*hosts)).into_iter().flatten();
                working.any(|(&payload, &opened)| payload >= needed && opened > seen.last.steady)
                    || (report.evidence.port().is_some()
                        && context.host.last_received(*hosts) > Some(seen.last.steady + PORT_RECOVERY))
                    || (self.is_closed(report) && !silences.has_flows(*hosts, report.evidence.kind()))
            }
            // These are reported for as long as they last.
            Subject::Port(..) if matches!(report.evidence.kind(), Kind::LinkDown | Kind::LinkFlapping) => {
                true
            }
            Subject::Port(name, _) => {
                let mut ports = context.host.ports();
                context.now.age_of(seen.last) >= PORT_RECOVERY
                    && ports.any(|port| port.fresh.counts.packets() != 0 && port.info.name() == *name)
            }
            _ => true,
        }
    }

    /// A report names one of its connections, which need not be the last to close.
    fn is_closed(&self, report: &Report) -> bool {
        let &[requester, responder] = &report.ends[..] else { return false };
        let closed = self.closed.get(&sorted_pair([requester.address, responder.address]));
        closed.is_some_and(|ends| report.count > 1 || ends.contains(&responder))
    }
}

/// Small frames that get through say nothing of a fault that only large ones meet.
fn payload_at_fault(evidence: &Evidence) -> u32 {
    match *evidence {
        Evidence::LargePacketsLost { payload_bytes, largest_answered_bytes, .. } => {
            payload_bytes.unwrap_or(largest_answered_bytes + 1)
        }
        Evidence::MtuMismatch(MtuMismatch::Refused { payload_bytes, .. }) => payload_bytes.into(),
        _ => 0,
    }
}

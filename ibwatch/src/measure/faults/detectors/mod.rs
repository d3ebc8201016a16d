//! The detectors: each knows a fault that one connection or port shows by itself.

mod blind_spot;
mod capture;
mod connect;
mod contention;
mod failed_qps;
mod links;
mod points;
mod ports;
mod read_depth;
mod refusals;
mod retry_exceeded;
mod setup;
mod silence;
mod slow_server;
mod slowdowns;
mod storage;
mod tcp_fallback;
mod uncertain;
mod uneven_paths;
mod verbs;

pub use connect::slow_disconnect;
pub use refusals::psn_reused;
pub use silence::Silences;

use ibwatch_common::wire::Address;

use super::{context::Measurements, episodes::Episodes};
use crate::model::{
    Event, Limits,
    finding::{Detection, Kind, OpenReports, Severity, Subject},
    time::SECOND,
};

/// A detector watches events, looks at what has changed in a tick, or both.
pub trait Detector {
    fn observe(&mut self, _event: &Event) -> Option<Detection> {
        None
    }

    fn tick(&mut self, _round: &Round<'_>) -> Vec<Detection> {
        Vec::new()
    }
}

/// One tick, as the detectors see it.
pub struct Round<'a> {
    pub context: &'a Measurements<'a>,
    /// The steady time of the tick before, if there was one.
    pub previous: Option<u64>,
    pub episodes: &'a Episodes,
    /// With those of the detectors that come earlier.
    pub open: &'a OpenReports,
}

impl Round<'_> {
    /// Whether a report of this kind is open between two hosts, either way.
    fn is_open(&self, kind: Kind, [one, other]: [Address; 2]) -> bool {
        [[one, other], [other, one]]
            .into_iter()
            .any(|hosts| self.open.get(&(kind, Subject::Hosts(hosts))).is_some())
    }

    /// What was counted in this tick, as a rate. A tick is late when a live reader has been held up,
    /// and the last one is short.
    fn per_second(&self, count: u64) -> u64 {
        let elapsed = self.previous.map_or(0, |previous| self.context.now.steady.saturating_sub(previous));
        count / (elapsed / SECOND).max(1)
    }
}

fn warning_if(is_significant: bool) -> Severity {
    if is_significant { Severity::Warning } else { Severity::Note }
}

/// A detector that looks at the reports of others comes after them.
pub fn all(limits: &Limits) -> Vec<Box<dyn Detector>> {
    vec![
        Box::new(refusals::Refusals::default()),
        Box::new(connect::FailedConnects),
        Box::new(connect::Flapping::new(limits)),
        Box::new(connect::StalledTransfers),
        Box::new(slowdowns::PacketLoss),
        Box::new(slowdowns::RnrStalls),
        Box::new(slowdowns::EcnMarks),
        Box::new(slowdowns::Pauses::default()),
        Box::new(storage::StuckCommands::default()),
        Box::new(storage::FailedCommands::new(limits)),
        Box::new(storage::ControllerResets::new(limits)),
        Box::new(storage::Credits),
        Box::new(slow_server::SlowServers::new(limits)),
        Box::new(contention::Contention),
        Box::new(read_depth::SerialReads),
        Box::new(setup::Mismatches),
        Box::new(retry_exceeded::RetriesRunOut::default()),
        Box::new(failed_qps::FailedQps::new(limits)),
        Box::new(verbs::FailedVerbs),
        Box::new(tcp_fallback::Fallbacks),
        Box::new(links::Links),
        Box::new(ports::PortSymptoms),
        Box::new(uneven_paths::Collisions),
        Box::new(blind_spot::BlindSpots::default()),
        Box::new(capture::CaptureLoss),
        Box::new(capture::Duplicates::default()),
        Box::new(points::Points::default()),
        Box::new(capture::FullTable::default()),
        Box::new(uncertain::UncertainCounts::default()),
        Box::new(capture::OneDirection),
        Box::new(capture::ClockJumps::default()),
    ]
}

//! The rules. `docs/architecture.md` says how to add one.

mod blind_spot;
mod capture;
mod connect;
mod contention;
mod failed_qps;
mod links;
mod owners;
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
mod uncertain;
mod uneven_paths;

pub use connect::slow_disconnect;
pub use refusals::psn_reused;
pub use silence::Silences;

use super::{
    context::RuleContext,
    episodes::Episodes,
    store::{FindingStore, Report},
};
use crate::model::{Event, Limit, finding::Severity, time::SECOND};

/// A rule watches events, looks at what has changed in a tick, or both.
pub trait Rule {
    fn observe(&mut self, _event: &Event) -> Option<Report> {
        None
    }

    fn tick(&mut self, _tick: &Tick<'_>) -> Vec<Report> {
        Vec::new()
    }

    /// For a rule that has a table of its own.
    fn turned_away(&self) -> Option<(Limit, u64)> {
        None
    }
}

pub struct Tick<'a> {
    pub context: &'a RuleContext<'a>,
    /// The steady time of the tick before, if there was one.
    pub previous: Option<u64>,
    pub episodes: &'a Episodes,
    /// With the reports of the rules that come earlier.
    pub store: &'a FindingStore,
}

impl Tick<'_> {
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

/// Those that look at other findings come after them.
pub fn all() -> Vec<Box<dyn Rule>> {
    vec![
        Box::new(refusals::Refusals),
        Box::new(connect::FailedConnects),
        Box::new(connect::Flapping::new()),
        Box::new(connect::StalledTransfers),
        Box::new(slowdowns::PacketLoss),
        Box::new(slowdowns::RnrStalls),
        Box::new(slowdowns::EcnMarks),
        Box::new(slowdowns::Pauses::default()),
        Box::new(storage::StuckCommands::default()),
        Box::new(storage::FailedCommands::new()),
        Box::new(storage::ControllerResets::new()),
        Box::new(slow_server::SlowServers::new()),
        Box::new(contention::Contention),
        Box::new(read_depth::SerialReads),
        Box::new(setup::Mismatches),
        Box::new(retry_exceeded::RetriesRunOut::default()),
        Box::new(failed_qps::FailedQps::new()),
        Box::new(owners::Owners),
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

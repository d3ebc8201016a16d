//! The rules across ports, machines and ranks. Each looks at what a tick has changed, and says what it detects.

mod flapping;
mod loss;
mod pauses;
mod quiet_job;
mod ranks;
mod refusal;
mod settings;
mod silence;
mod slow_job;
mod slow_path;
mod switch_drops;
mod switch_ports;
mod unreachable;
mod waits;

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{
    history::History, inventory::Inventory, store::Store, thresholds::HANG_IS_CERTAIN, waits::Waits,
};
use crate::model::{
    Duration, End, Instant, Limits, Moment,
    finding::{Detection, Evidence, Kind, Severity, State},
    tick::Tick,
};

pub trait Rule {
    /// A rule about a state detects it in every tick. One about events does so only when they happen.
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection>;
}

/// Of two that detect the same, the later knows better.
pub fn all(limits: &Limits) -> Vec<Box<dyn Rule>> {
    vec![
        Box::new(silence::Silences::default()),
        Box::new(refusal::Refusals::default()),
        Box::new(pauses::Storms::new(limits)),
        Box::new(loss::Losses(flapping::Flapping::new(limits))),
        Box::new(slow_path::SlowPaths::default()),
        Box::new(unreachable::Unreachable::default()),
        Box::new(waits::Hangs::default()),
        Box::new(waits::SlowNics),
        Box::new(slow_job::SlowJobs::default()),
        Box::new(waits::Slowdowns),
        Box::new(switch_drops::Drops::new(limits)),
        Box::new(switch_ports::SwitchPorts::new(limits)),
        Box::new(ranks::Endings::default()),
        Box::new(ranks::Stops::default()),
        Box::new(quiet_job::QuietJobs::default()),
        Box::new(settings::Settings::default()),
    ]
}

pub struct Context<'a> {
    pub now: Instant,
    /// The same, for the times of day in evidence.
    pub clock: Moment,
    /// No more will be seen.
    pub is_last: bool,
    /// Since the last judgement. All counts once.
    pub traffic: &'a Tick,
    /// The ports that have had some of it, or of whose processes there is news.
    pub changed: &'a BTreeSet<Address>,
    pub history: &'a History,
    pub waits: &'a Waits,
    pub inventory: &'a Inventory,
    /// With the reports of this tick, and the rules' findings as they stood after the one before.
    pub store: &'a Store,
}

impl Context<'_> {
    /// `count` is how many peers or events it stands for.
    fn detection(
        &self,
        evidence: Evidence,
        severity: Severity,
        seen: [Instant; 2],
        count: usize,
    ) -> Detection {
        Detection::new(evidence, severity, self.clock.span(seen)).counting(count as u64)
    }

    fn blaming(
        &self,
        port: Address,
        evidence: Evidence,
        severity: Severity,
        seen: [Instant; 2],
        count: usize,
    ) -> Detection {
        self.detection(evidence, severity, seen, count).at([End::host(port)]).blaming([port])
    }

    /// Whether a port's paths are known to lose single frames, which can also silence one for a while.
    fn is_lossy(&self, port: Address) -> bool {
        let mut lossy = self
            .store
            .judged()
            .filter(|entry| matches!(entry.finding.kind(), Kind::Incast | Kind::LinkErrors));
        lossy.any(|entry| entry.finding.culprits.contains(&port))
    }
}

/// Whether a finding accounts for lost frames.
fn explains_loss(evidence: &Evidence) -> bool {
    evidence.traits().explains.iter().any(|(_, kinds)| kinds.contains(&Kind::PacketLoss))
}

/// Nothing on the wire tells a hang from a checkpoint, until it has outlasted any.
fn severity_of_hang(quiet: Duration, longest_pause: Duration) -> Severity {
    if quiet >= HANG_IS_CERTAIN.0.max(longest_pause * HANG_IS_CERTAIN.1) {
        Severity::Error
    } else {
        Severity::Warning
    }
}

/// Ends a hang after which the job has gone on by itself.
fn as_a_pause(mut hang: Detection) -> Detection {
    (hang.report.state, hang.report.severity) = (State::Ended, Severity::Note);
    hang
}

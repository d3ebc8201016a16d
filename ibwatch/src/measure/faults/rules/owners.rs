//! Processes that are killed or stopped while they have QPs open. Their peers then wait for them.

use super::{Rule, Tick, warning_if};
use crate::{
    measure::faults::store::{Report, Subject},
    model::{
        Event, EventKind, Span,
        finding::{Evidence, Severity},
        host::{OwnerChange, OwnerChangeKind},
    },
};

pub struct Owners;

impl Rule for Owners {
    /// An exit is the application's own doing, whatever its status, and stays an event.
    fn observe(&mut self, event: &Event) -> Option<Report> {
        let EventKind::Owner(change) = &event.kind else { return None };
        (change.change == OwnerChangeKind::Killed).then(|| {
            report(change, Evidence::OwnerKilled, warning_if(!change.was_cancelled()), Span::at(event.at))
        })
    }

    fn tick(&mut self, &Tick { context, .. }: &Tick<'_>) -> Vec<Report> {
        let of_stopped = |(change, first)| {
            report(&change, Evidence::OwnerStopped, Severity::Warning, Span { first, last: context.now })
                .counting(1)
        };
        context.host.stopped_owners().map(of_stopped).collect()
    }
}

fn report(
    change: &OwnerChange,
    evidence: fn(OwnerChange) -> Evidence,
    severity: Severity,
    seen: Span,
) -> Report {
    let subject = Subject::Process(change.owner.pid.unwrap_or(0));
    Report {
        culprits: change.addresses.clone(),
        ..Report::new(evidence(change.clone()), severity, subject, seen)
    }
}

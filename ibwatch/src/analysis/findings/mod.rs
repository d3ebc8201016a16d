//! Findings: what is wrong, in one sentence, with the evidence and what to try.
//!
//! The [`rules`] say what they see, again and again. The [`Board`] merges the repeats, and resolves
//! a finding that has not been repeated for a while.

mod board;
mod kind;
mod rules;
mod spells;

pub use board::{Board, Finding, Report};
pub use kind::{Kind, Severity};
use spells::Spells;

use super::{
    Capture, Deltas, Event, Moment, QpFilter, flows::Flows, host::Host, hot::HotAddresses, ledger::Ledger,
};

/// The state of the analysis, which the rules look over about once a second.
pub struct Review<'a> {
    pub now: Moment,
    /// No more will be seen.
    pub at_end: bool,
    pub flows: &'a Flows,
    pub ledger: &'a Ledger,
    pub host: &'a Host,
    /// What was booked since the last review.
    pub deltas: &'a Deltas,
    pub hot: &'a HotAddresses,
    pub capture: &'a Capture,
    /// Operations that a jump of the clock left without a latency.
    pub untimed: u64,
    pub qps: &'a [QpFilter],
}

/// A rule watches events, reviews the state, or both.
trait Rule {
    fn observe(&mut self, _event: &Event, _board: &mut Board) {}
    fn review(&mut self, _review: &Review<'_>, _spells: &Spells, _board: &mut Board) {}
}

pub struct Findings {
    rules: Vec<Box<dyn Rule>>,
    spells: Spells,
    pub board: Board,
}

impl Findings {
    pub fn new(muted: Vec<Kind>) -> Self {
        Self { rules: rules::all(), spells: Spells::default(), board: Board::new(muted) }
    }

    pub fn observe(&mut self, event: &Event) {
        self.spells.observe(event);
        for rule in &mut self.rules {
            rule.observe(event, &mut self.board);
        }
    }

    pub fn review(&mut self, review: &Review<'_>) {
        self.spells.update(review.deltas, review.now);
        for rule in &mut self.rules {
            rule.review(review, &self.spells, &mut self.board);
        }
        self.board.resolve_lapsed(review.now);
    }

    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        self.board.all()
    }

    pub fn take_changes(&mut self) -> Vec<Event> {
        self.board.take_changes()
    }

    pub fn turned_away(&self) -> u64 {
        self.board.turned_away + self.spells.turned_away
    }
}

//! Findings: what is wrong, and the evidence for it.
//!
//! The [`rules`] report what they see, again and again, judged by the [`thresholds`]. The [`store`]
//! merges the repeats, and resolves a finding that has not been repeated for a while.

mod context;
mod episodes;
mod recoveries;
mod rules;
mod store;
mod thresholds;

use std::collections::BTreeMap;

pub use context::RuleContext;
use episodes::Episodes;
use ibwatch_common::layout::FlowKey;
use recoveries::Recoveries;
use rules::{Rule, Silences, Tick};
use store::FindingStore;

use super::flows::{Connection, FlowId, Flows, PsnReuse, Retries};
use crate::model::{End, Event, Limit, Moment, Scope, Span, finding::Finding};

/// How many resolved findings an interval lists. Each is copied every time.
const RESOLVED_ROWS: usize = 100;

pub struct Findings {
    silences: Silences,
    recoveries: Recoveries,
    rules: Vec<Box<dyn Rule>>,
    episodes: Episodes,
    store: FindingStore,
    previous_tick: Option<u64>,
}

impl Findings {
    pub fn new() -> Self {
        Self {
            silences: Silences::default(),
            recoveries: Recoveries::default(),
            rules: rules::all(),
            episodes: Episodes::new(),
            store: FindingStore::new(),
            previous_tick: None,
        }
    }

    pub fn observe(&mut self, event: &Event) {
        self.episodes.observe(event);
        for rule in &mut self.rules {
            if let Some(report) = rule.observe(event) {
                self.store.report(event.at, report);
            }
        }
    }

    pub fn note_retries(&mut self, flows: &Flows, flow: FlowId, retries: Option<Retries>) {
        self.silences.update(flows, flow, retries);
    }

    pub fn note_psn_reuse(&mut self, ends: [End; 2], reuse: &PsnReuse) {
        self.store.report(reuse.at, rules::psn_reused(ends, reuse));
    }

    pub fn note_working(&mut self, key: &FlowKey, opened: Moment, payload: u32) {
        if self.store.holds_any() {
            self.recoveries.note_working([key.source, key.destination], opened, payload);
        }
    }

    pub fn note_end(&mut self, connection: &Connection) {
        self.silences.end(connection);
        if connection.is_closed && self.store.holds_any() {
            self.recoveries.note_closed(connection.ends);
        }
    }

    pub fn note_drep(&mut self, ends: [End; 2], wait: Span) {
        if let Some(report) = rules::slow_disconnect(ends, wait) {
            self.store.report(wait.last, report);
        }
    }

    pub fn tick(&mut self, context: &RuleContext<'_>) {
        let now = context.now;
        let previous = self.previous_tick.replace(now.steady);
        self.episodes.update(context.booked, previous.unwrap_or(now.steady), now.steady);
        self.silences.tick(context, &mut self.store);
        for rule in &mut self.rules {
            let reports =
                rule.tick(&Tick { context, previous, episodes: &self.episodes, store: &self.store });
            self.store.report_all(now, reports);
        }
        let recoveries = std::mem::take(&mut self.recoveries);
        self.store.release(|subject, entry| recoveries.is_over(subject, entry, &self.silences, context));
        self.store.resolve_lapsed(now);
    }

    /// The gravest first. While the input runs, the latest of the resolved ones follow the active.
    pub fn list<'a>(&'a self, scope: Scope, verdicts: impl Iterator<Item = &'a Finding>) -> Vec<Finding> {
        let all = self.store.active().chain(self.store.resolved()).chain(verdicts);
        let (mut listed, resolved): (Vec<_>, Vec<_>) = match scope {
            Scope::Changes => return Vec::new(),
            Scope::Present | Scope::Status | Scope::Run => {
                all.partition(|finding| finding.active || scope == Scope::Run)
            }
        };
        listed.sort_by_key(|finding| (finding.severity, finding.id));
        if scope == Scope::Present {
            listed.extend(resolved.into_iter().rev().take(RESOLVED_ROWS));
        }
        listed.into_iter().cloned().collect()
    }

    /// For a finding that is kept elsewhere.
    pub fn take_id(&mut self) -> u64 {
        self.store.take_id()
    }

    /// Sets `explained_by` of the findings with these IDs.
    pub fn explain(&mut self, at: Moment, explained: &BTreeMap<u64, Option<u64>>) {
        if !explained.is_empty() {
            self.store.explain(at, explained);
        }
    }

    /// What [`Self::take_changes`] would give.
    pub fn changes(&self) -> impl Iterator<Item = &Finding> {
        self.store.changes()
    }

    /// Those that were raised, became graver or resolved since the last call.
    pub fn take_changes(&mut self) -> Vec<Event> {
        self.store.take_changes()
    }

    pub fn turned_away(&self) -> impl Iterator<Item = (Limit, u64)> {
        let of_rules = self.rules.iter().filter_map(|rule| rule.turned_away());
        self.store.turned_away().into_iter().chain([self.episodes.turned_away()]).chain(of_rules)
    }
}

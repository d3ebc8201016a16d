//! `misconfigured`: a setting fails one of the [`checks`], or [`differs`] from that of like ports. It is a note, until
//! it accounts for one of the [`faults`].

mod checks;
mod differs;
mod faults;
mod problem;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::HashMap;
use ibwatch_common::wire::Address;
use problem::Problem;

use super::{Context, Rule};
use crate::{
    diagnose::{inventory::Origin, store::Entry, thresholds::SETTINGS_PERIOD},
    model::{
        Instant, OrderedMap,
        finding::{Detection, Severity, State},
    },
};

#[derive(Default)]
pub struct Settings {
    /// One for each machine and setting.
    problems: OrderedMap<(Origin, (&'static str, String)), Problem>,
    /// Their places in `problems`.
    at_address: HashMap<Address, Vec<usize>>,
    /// The version of the settings that those are of, and when they were found.
    judged: (u64, Option<Instant>),
}

impl Rule for Settings {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let (version, at) = self.judged;
        let is_due = at.is_none_or(|at| context.now - at >= SETTINGS_PERIOD);
        if context.is_last || version != context.inventory.settings.version && is_due {
            self.find(context);
        }
        // A fault promotes one problem, so that it still makes one verdict.
        let mut promoted = BTreeMap::<usize, &Entry>::new();
        for fault in context.store.active().take_while(|_| !self.problems.is_empty()) {
            let near =
                fault.scope.iter().filter_map(|address| self.at_address.get(address)).flatten().copied();
            let near = near.take_while(|_| fault.finding.severity != Severity::Note);
            if let Some(index) =
                near.filter(|&index| faults::accounts_for(&self.problems[index], fault, context)).min()
            {
                let gravest = promoted.entry(index).or_insert(fault);
                *gravest = std::cmp::min_by_key(*gravest, fault, |fault| fault.finding.severity);
            }
        }
        let mut detections = Vec::new();
        for (index, problem) in self.problems.values().enumerate() {
            let mut note = problem.detection(None, context);
            if let Some(fault) = promoted.get(&index) {
                note.report.state = State::Withdrawn;
                detections.push(problem.detection(Some(fault), context));
            }
            detections.push(note);
        }
        detections
    }
}

impl Settings {
    fn find(&mut self, context: &Context<'_>) {
        (self.problems, self.at_address) = Default::default();
        self.judged = (context.inventory.settings.version, Some(context.now));
        // What sets one machine apart comes first, since what all have may fill a page.
        for problem in differs::all(context).into_iter().chain(checks::all(context)) {
            let key = (problem.origin.clone(), problem.setting.key());
            let addresses: Vec<_> = problem.ports.iter().flat_map(|port| port.addresses()).collect();
            let entry = self.problems.entry(key);
            for address in addresses {
                self.at_address.entry(address).or_default().push(entry.index());
            }
            entry.and_modify(|known| known.join(&problem)).or_insert(problem);
        }
    }
}

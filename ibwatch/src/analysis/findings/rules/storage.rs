//! Storage commands that never complete or that fail, and controllers that are reset.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::{
    Address,
    storage::{Class, StorageProtocol},
};

use super::{Rule, Tick};
use crate::{
    analysis::{
        findings::{
            store::{Report, Subject},
            thresholds::{LAPSE, RESET_TIME, RESETS, STUCK_COMMAND, STUCK_TRANSFER},
        },
        storage::Overdue,
    },
    model::{
        Event, EventKind, Limit, Span, Table,
        finding::{
            Evidence, Severity,
            storage::{CommandErrors, CommandsStuck, ControllerReset},
        },
        storage::Parties,
    },
};

const SERVER_LIMIT: usize = 4096;

/// All clients of one server make one finding.
pub fn about_server(parties: Parties, evidence: Evidence, severity: Severity, seen: Span) -> Report {
    Report {
        subject: Subject::Service(parties.server, None, Some(parties.protocol.name().into())),
        ..Report::between(parties.ends(), evidence, severity, seen)
    }
}

pub struct StuckCommands;

impl Rule for StuckCommands {
    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        let now = tick.context.now;
        let patience = |class| match class {
            Class::Transfer => Some(STUCK_TRANSFER),
            Class::Io | Class::Admin => Some(STUCK_COMMAND),
            Class::Lengthy | Class::Waits => None,
        };
        let mut by_server = BTreeMap::<_, Vec<Overdue>>::new();
        for overdue in tick.context.storage.overdue(now, patience) {
            by_server.entry((overdue.parties.server, overdue.parties.protocol)).or_default().push(overdue);
        }
        let report = |all: Vec<Overdue>| {
            let first = all.iter().min_by_key(|overdue| (overdue.issued.steady, overdue.parties))?;
            let clients: BTreeSet<_> = all.iter().map(|overdue| overdue.parties.client).collect();
            let sum = |is_abandoned| -> u64 {
                all.iter()
                    .filter(|overdue| overdue.is_abandoned == is_abandoned)
                    .map(|overdue| overdue.commands)
                    .sum()
            };
            let commands = sum(false).max(sum(true));
            let evidence = Evidence::CommandsStuck(CommandsStuck {
                protocol: first.parties.protocol,
                nqn: first.nqn.clone(),
                commands,
                clients: clients.len() as u64,
                oldest: first.oldest.clone(),
                waited_ns: now.age_of(first.issued),
                acknowledged: first.is_acknowledged,
                answers_others: first.answers_others,
            });
            let seen = Span { first: first.issued, last: now };
            let report = about_server(first.parties, evidence, Severity::Error, seen).counting(commands);
            // Otherwise the path may have failed after the command had crossed it.
            let is_set_apart = first.is_acknowledged || first.answers_others;
            Some(if is_set_apart { report.blaming(first.parties.server) } else { report })
        };
        by_server.into_values().filter_map(report).collect()
    }
}

pub struct FailedCommands {
    servers: Table<(Address, StorageProtocol), CommandErrors>,
}

impl FailedCommands {
    pub fn new() -> Self {
        Self { servers: Table::new(Limit::Findings, SERVER_LIMIT) }
    }
}

impl Rule for FailedCommands {
    fn observe(&mut self, event: &Event) -> Option<Report> {
        let EventKind::CommandError(error) = &event.kind else { return None };
        let new =
            || CommandErrors { first: (**error).clone(), by_op: BTreeMap::new(), by_status: BTreeMap::new() };
        let errors =
            self.servers.entry(&(error.parties.server, error.parties.protocol), event.at.steady, new)?;
        *errors.by_op.entry(error.command.op.clone()).or_default() += 1;
        *errors.by_status.entry(error.status_name.clone()).or_default() += 1;
        if error.server_at_fault && !errors.first.server_at_fault {
            errors.first = (**error).clone();
        }
        let (parties, evidence) = (errors.first.parties, Evidence::CommandErrors(Box::new(errors.clone())));
        let report = about_server(parties, evidence, Severity::Error, Span::at(event.at));
        Some(if errors.first.server_at_fault { report.blaming(parties.server) } else { report })
    }

    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        self.servers.expire(tick.context.now.steady, LAPSE);
        Vec::new()
    }

    fn turned_away(&self) -> Option<(Limit, u64)> {
        Some(self.servers.turned_away())
    }
}

/// A note for each reset, and a warning once they repeat.
pub struct ControllerResets {
    controllers: Table<(Parties, Option<String>), (ControllerReset, Span)>,
    flapping: Vec<Report>,
}

impl ControllerResets {
    pub fn new() -> Self {
        Self { controllers: Table::new(Limit::Findings, SERVER_LIMIT), flapping: Vec::new() }
    }
}

impl Rule for ControllerResets {
    fn observe(&mut self, event: &Event) -> Option<Report> {
        let EventKind::Reset(reset) = &event.kind else { return None };
        let span = Span { first: event.at.before(event.at.timestamp().age_of(reset.since)), last: event.at };
        let (protocol, nqn) = (reset.parties.protocol, reset.nqn.clone());
        let new = || {
            (
                ControllerReset {
                    protocol,
                    nqn,
                    resets: 0,
                    abandoned: 0,
                    stood_still_ns: 0,
                    reconnected: true,
                },
                span,
            )
        };
        let (resets, seen) =
            self.controllers.entry(&(reset.parties, reset.nqn.clone()), event.at.steady, new)?;
        resets.resets += 1;
        resets.abandoned += reset.abandoned;
        resets.stood_still_ns = resets.stood_still_ns.saturating_add(reset.stood_still_ns);
        (resets.reconnected, *seen) = (reset.reconnected, seen.join(span));
        let ends = reset.parties.ends();
        if resets.resets >= RESETS {
            let evidence = Evidence::ConnectionFlapping {
                service_port: reset.service_port,
                reconnects: resets.resets,
                stood_still_ns: Some(resets.stood_still_ns),
            };
            let subject = Subject::Service(reset.parties.server, reset.service_port, None);
            let report = Report::between(ends, evidence, Severity::Warning, *seen).counting(resets.resets);
            self.flapping.push(Report { subject, ..report });
        }
        let evidence = Evidence::ControllerReset(resets.clone());
        Some(Report::between(ends, evidence, Severity::Note, *seen).counting(resets.resets))
    }

    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        self.controllers.expire(tick.context.now.steady, RESET_TIME);
        std::mem::take(&mut self.flapping)
    }

    fn turned_away(&self) -> Option<(Limit, u64)> {
        Some(self.controllers.turned_away())
    }
}

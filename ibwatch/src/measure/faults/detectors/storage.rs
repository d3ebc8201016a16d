//! Storage commands that never complete or that fail, and controllers that are reset.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use ibwatch_common::wire::{
    Address,
    storage::{Class, StorageProtocol},
};

use super::{Detector, Round};
use crate::{
    measure::{
        faults::thresholds::{LAPSE, ONE_CREDIT_REPLIES, RESET_TIME, RESETS, STUCK_COMMAND, STUCK_TRANSFER},
        storage::Overdue,
    },
    model::{
        Event, EventKind, Limit, Limits, Span, Table,
        finding::{
            Detection, Evidence, Severity,
            storage::{CommandErrors, CommandsStuck, ControllerReset},
        },
        storage::{CommandError, Parties},
        time::TROUBLE_LIMIT,
    },
};

const SERVER_LIMIT: usize = 4096;

type Server = (Address, StorageProtocol);

#[derive(Default)]
pub struct StuckCommands {
    /// Those that the latest tick has reported.
    reported: BTreeMap<Server, Detection>,
    /// The servers that a client has given up on, with the commands that it has abandoned. They have not recovered.
    given_up: BTreeMap<Server, u64>,
    /// What has become overdue in a pause of the capture, until the frames after it show that none were missed.
    held: BTreeMap<Server, Detection>,
}

impl Detector for StuckCommands {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        if let EventKind::Reset(reset) = &event.kind
            && !reset.reconnected
        {
            self.given_up.insert((reset.parties.server, reset.parties.protocol), reset.abandoned);
        }
        None
    }

    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let now = round.context.now;
        let patience = |class| match class {
            Class::Transfer => Some(STUCK_TRANSFER),
            Class::Io | Class::Admin => Some(STUCK_COMMAND),
            Class::Lengthy | Class::Waits => None,
        };
        let mut by_server = BTreeMap::<_, Vec<Overdue>>::new();
        for overdue in round.context.storage.overdue(now, patience) {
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
                needs_no_disk: first.class == Class::Admin,
            });
            let seen = Span { first: first.issued, last: now };
            let report =
                Detection::between(first.parties.ends(), evidence, Severity::Error, seen).counting(commands);
            // Otherwise the path may have failed after the command had crossed it.
            let is_set_apart = first.is_acknowledged || first.answers_others;
            Some(if is_set_apart { report.blaming([first.parties.server]) } else { report })
        };
        let gaps = &round.context.storage.gaps;
        let mut reports = BTreeMap::new();
        match gaps.was_quiet {
            Some(true) => reports = std::mem::take(&mut self.held),
            Some(false) => self.held.clear(),
            None => {}
        }
        for (server, report) in by_server.into_iter().filter_map(|(server, all)| Some((server, report(all)?)))
        {
            let is_new = !self.reported.contains_key(&server) && !reports.contains_key(&server);
            if is_new && gaps.is_undecided() { &mut self.held } else { &mut reports }.insert(server, report);
        }
        self.given_up.retain(|server, &mut abandoned| {
            let is_its = |parties: &Parties| (parties.server, parties.protocol) == *server;
            let mut completed =
                round.context.totals.booked_commands.iter().filter(|(_, stats)| stats.latency.samples != 0);
            let stands = |last: &Detection| {
                // Where one client alone was stuck, the others may have been served all along.
                let was_alone =
                    matches!(&last.report.evidence, Evidence::CommandsStuck(stuck) if stuck.clients == 1);
                let client = last.report.ends.first().map(|end| end.address).filter(|_| was_alone);
                !completed.any(|((parties, _), _)| {
                    is_its(parties) && client.is_none_or(|client| client == parties.client)
                }) && now.age_of(last.seen.last) < TROUBLE_LIMIT
            };
            let Some(mut last) = self.reported.remove(server).filter(stands) else { return false };
            if let Evidence::CommandsStuck(stuck) = &mut last.report.evidence {
                (stuck.commands, last.report.count) =
                    (stuck.commands.max(abandoned), last.report.count.max(abandoned));
            }
            reports.entry(*server).or_insert(last);
            true
        });
        self.reported.clone_from(&reports);
        reports.into_values().collect()
    }
}

/// A server that holds its client to one call at a time. A client takes a grant of 0 for 1.
pub struct Credits;

impl Detector for Credits {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let report = |&flow| {
            let (parties, credits) =
                context.storage.credits(flow).filter(|(_, credits)| credits.replies >= ONE_CREDIT_REPLIES)?;
            let report = Detection::between(
                parties.ends(),
                Evidence::FewCredits(credits),
                Severity::Warning,
                context.totals.connections.get(flow).seen.span()?,
            );
            Some(report.counting(credits.replies).blaming([parties.server]))
        };
        context.active.iter().filter_map(report).collect()
    }
}

/// While a server has failures of one severity, milder ones neither join that finding nor keep it active.
pub struct FailedCommands {
    servers: Table<Server, CommandErrors>,
}

impl FailedCommands {
    pub fn new(limits: &Limits) -> Self {
        Self { servers: Table::new(limits.of(Limit::Findings), SERVER_LIMIT) }
    }
}

impl Detector for FailedCommands {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        let EventKind::CommandError(error) = &event.kind else { return None };
        let new =
            || CommandErrors { first: (**error).clone(), by_op: BTreeMap::new(), by_status: BTreeMap::new() };
        let (server, severity) = ((error.parties.server, error.parties.protocol), severity_of(error));
        match self.servers.get(&server).map(|errors| severity_of(&errors.first).cmp(&severity)) {
            Some(Ordering::Less) => return None,
            Some(Ordering::Greater) => _ = self.servers.remove(&server),
            _ => {}
        }
        let errors = self.servers.entry(&server, event.at.steady, new)?;
        *errors.by_op.entry(error.command.op.clone()).or_default() += 1;
        *errors.by_status.entry(error.status_name.clone()).or_default() += 1;
        let (parties, evidence) = (errors.first.parties, Evidence::CommandErrors(Box::new(errors.clone())));
        let report = Detection::between(parties.ends(), evidence, severity, Span::at(event.at));
        let report = report.counting(errors.by_op.values().sum());
        Some(if error.server_at_fault { report.blaming([parties.server]) } else { report })
    }

    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        self.servers.expire(round.context.now.steady, LAPSE);
        Vec::new()
    }
}

/// A refusal matters where it keeps a client out, or from its data. Others are mostly a user's mistake.
fn severity_of(error: &CommandError) -> Severity {
    match &*error.command.op {
        _ if error.server_at_fault => Severity::Error,
        "read" | "read_plus" | "write" | "zone_append" | "flush" | "commit" | "connect"
        | "authentication" | "login" => Severity::Warning,
        _ => Severity::Note,
    }
}

/// A note for each reset, and a warning once they repeat.
pub struct ControllerResets {
    controllers: Table<(Parties, Option<String>), (ControllerReset, Span)>,
    flapping: Vec<Detection>,
}

impl ControllerResets {
    pub fn new(limits: &Limits) -> Self {
        Self { controllers: Table::new(limits.of(Limit::Findings), SERVER_LIMIT), flapping: Vec::new() }
    }
}

impl Detector for ControllerResets {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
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
            let report = Detection::between(ends, evidence, Severity::Warning, *seen).counting(resets.resets);
            self.flapping.push(report);
        }
        let evidence = Evidence::ControllerReset(resets.clone());
        Some(Detection::between(ends, evidence, Severity::Note, *seen).counting(resets.resets))
    }

    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        self.controllers.expire(round.context.now.steady, RESET_TIME);
        std::mem::take(&mut self.flapping)
    }
}

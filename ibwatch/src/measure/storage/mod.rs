//! Storage commands: joins each to its completion on its [`queue`], splits its latency ([`timing`]), and
//! gathers the queues of a [`controller`]. It allows for the [`gaps`] of the capture.

mod controller;
mod figures;
mod gaps;
mod pending;
mod queue;
mod timing;

use std::ops::Range;

use controller::Controllers;
use figures::Figures;
use gaps::Gaps;
use ibwatch_common::{
    layout::{CommandRecord, Counter, Counters, FlowKey, NameRecord, Tallied, Tally, Totals},
    wire::{
        Address,
        storage::{Class, Command, Fault, Message, StorageProtocol, kind},
    },
};
use pending::Answer;
pub use pending::Overdue;
use queue::Queue;

use super::flows::{FlowId, Flows, PerFlow, Progress, Waiting};
use crate::model::{
    ChangeSet, Event, EventKind, Limit, Limits, Moment, Number, Scope, Span, Table,
    finding::storage::FewCredits,
    management::{ConnectionChange, State},
    names::printable,
    storage::{CommandError, CommandTotals, Controller, Parties, Unreadable, sense},
    time::TROUBLE_LIMIT,
};

/// How many pairs of client and server are followed.
const PARTIES_LIMIT: usize = 16_384;

pub struct Storage {
    /// By the flow that carries the commands.
    queues: PerFlow<Option<Box<Queue>>>,
    /// The queues that a tick has to look at.
    busy: ChangeSet,
    controllers: Table<Parties, Controllers>,
    /// Those that are being reset.
    resetting: ChangeSet,
    figures: Figures,
    pub gaps: Gaps,
    /// How many frames the parser had failed to follow, at the latest tick.
    unfollowed: u64,
    events: Vec<Event>,
    /// For a trace: each command's queue, protocol, name and time, until they are taken.
    pub timed: Option<Vec<(FlowId, &'static str, &'static str, Span)>>,
}

impl Storage {
    pub fn new(limits: &Limits, traces: bool) -> Self {
        Self {
            timed: traces.then(Vec::new),
            queues: PerFlow::default(),
            busy: ChangeSet::default(),
            controllers: Table::new(limits.of(Limit::Controllers), PARTIES_LIMIT),
            resetting: ChangeSet::default(),
            figures: Figures::default(),
            gaps: Gaps::default(),
            unfollowed: 0,
            events: Vec::new(),
        }
    }

    pub fn record(&mut self, flows: &mut Flows, flow: FlowId, record: &CommandRecord, at: Moment) {
        let (Some(protocol), message) = (record.protocol(), &record.message) else { return };
        let unreadable = if message.has(Message::ENCRYPTED) {
            Some(Unreadable::Encrypted)
        } else {
            (message.kind == kind::CUT || message.has(Message::INCOMPLETE)).then_some(Unreadable::Cut)
        };
        if matches!(message.kind, kind::COMPLETION | kind::CUT) {
            self.gaps.note_messages(flow, 1, at.steady);
        }
        match message.kind {
            kind::COMMAND => {
                flows.set_service(flow, protocol, unreadable);
                self.command(flows, flow, protocol, record, at);
            }
            kind::CUT => {
                flows.set_service(flow, protocol, unreadable);
                self.doubt(flows.partner(flow), at);
            }
            _ => {
                if let Some(id) = self.queue_answered_by(flows, flow, protocol, message.id, at) {
                    flows.set_service(flow, protocol, unreadable);
                    self.answer(id, Answer::new(record, at));
                }
            }
        }
    }

    pub fn name(&mut self, flows: &Flows, flow: FlowId, record: &NameRecord, at: Moment) {
        if let Some((protocol, name)) = record.protocol().zip(record.name())
            && let Some(queue) = self.open(flows, flow, protocol, at)
        {
            queue.nqn = Some(printable(&String::from_utf8_lossy(name)));
        }
    }

    /// Takes the counts of messages that made no record. `flow` carried them.
    pub fn tally(&mut self, flows: &mut Flows, flow: FlowId, tally: &Tally, counters: &Counters, seen: Span) {
        let (protocol, count, key) = (tally.protocol, counters[Counter::PACKETS], &tally.flow);
        let (of_server, of_client) = (parties(protocol, &key.opposite(0)), parties(protocol, key));
        let level = match tally.what {
            Tallied::Commands { code } => {
                flows.set_service(flow, protocol, None);
                self.open(flows, flow, protocol, seen.last);
                let stats = self.figures.of((of_client, protocol.command(code)), seen);
                stats.count += count;
                stats.bytes = stats.bytes.saturating_add(counters[Counter::BYTES]);
                return;
            }
            Tallied::Completions { level } => level,
            Tallied::RoutineFailures { level } => {
                self.figures.of((of_server, Command::UNKNOWN), seen).routine_errors += count;
                level
            }
            Tallied::Failures => {
                self.figures.of((of_server, Command::UNKNOWN), seen).errors += count;
                Tallied::RING_FULL
            }
            Tallied::Cut => {
                flows.set_service(flow, protocol, Some(Unreadable::Cut));
                Tallied::RING_FULL
            }
        };
        self.gaps.note_messages(flow, count, seen.last.steady);
        for id in flows.partner(flow).map_or_else(|| self.queues_of(of_server), |id| vec![id]) {
            if let Some(queue) = &mut self.queues[id] {
                queue.note_tally(level, seen.last, &mut self.figures);
            }
        }
    }

    /// `flow` is the requester's.
    pub fn progress(&mut self, flows: &Flows, flow: FlowId, progress: &Progress) {
        if let Some(queue) = &mut self.queues[flow] {
            queue.client_progress(progress);
        } else if let Some(queue) = flows.partner(flow).and_then(|id| self.queues[id].as_mut()) {
            queue.server_progress(progress, &mut self.figures);
        }
        match progress {
            Progress::Acknowledged { covers_unseen: true, at, .. } => self.gaps.note_missed(1, at.steady),
            Progress::Read(_, span) => self.gaps.note_read(span.first.steady..span.last.steady),
            _ => {}
        }
    }

    /// A connection between two hosts has been closed.
    pub fn disconnect(&mut self, flows: &Flows, hosts: [Address; 2], at: Moment) {
        for id in both_ways(hosts).flat_map(|parties| self.queues_of(parties)).collect::<Vec<_>>() {
            if self.queues[id].as_ref().is_some_and(|queue| !queue.is_closed)
                && flows.connection(id).is_some_and(|connection| connection.is_closed)
            {
                self.with_controller(id, at, |controller, queue, figures, events| {
                    let abandoned = queue.close(at, figures);
                    events.extend(controller.close(queue, abandoned, at));
                });
            }
        }
    }

    /// Whether a change is only that of one queue among a controller's, or part of its reset.
    pub fn covers(&mut self, flows: &Flows, change: &ConnectionChange) -> bool {
        let ends = [change.client, change.server];
        both_ways(ends.map(|end| end.address)).any(|parties| {
            let Some(controllers) = self.controllers.get_mut(&parties) else { return false };
            let is_nvme = parties.protocol == StorageProtocol::Nvme;
            let is_its_end = |end| ends.contains(&end) && end.number != Number::Unknown;
            let is_known = controllers.queues.iter().any(|&id| flows.ends(id).into_iter().any(is_its_end));
            let is_resetting = controllers.is_resetting();
            match change.state {
                _ if is_nvme && change.nvme_queue.is_some_and(|queue| queue != 0) => true,
                State::Established if is_resetting && is_nvme == change.nvme_queue.is_some() => {
                    for controller in
                        controllers.list.iter_mut().filter(|controller| controller.is_resetting())
                    {
                        controller.service_port = change.service_port;
                    }
                    true
                }
                State::Closed => is_known && is_resetting,
                State::Established | State::TimedOut => false,
            }
        })
    }

    /// The flow has expired, or its QP number has gone to another connection.
    pub fn end(&mut self, flow: FlowId) {
        self.gaps.forget(flow);
        if self.queues[flow].as_ref().is_some_and(|queue| queue.is_waiting()) {
            self.gaps.note_restart();
        }
        let Some(at) = self.queues[flow].as_ref().map(|queue| queue.opened) else { return };
        self.with_controller(flow, at, |controller, queue, figures, _| {
            if !queue.is_closed {
                queue.close(at, figures);
                controller.figures.queues -= 1;
            }
        });
        if let Some(queue) = self.queues[flow].take()
            && let Some(controllers) = self.controllers.get_mut(&queue.parties)
        {
            controllers.queues.retain(|&id| id != flow);
        }
    }

    /// `pause` is from a capture's last frame to its next, if `now` lies between two.
    pub fn tick(
        &mut self,
        flows: &Flows,
        now: Moment,
        pause: Option<Range<u64>>,
        is_last: bool,
        totals: &Totals,
    ) {
        self.gaps.tick(now.steady, pause, is_last);
        let unfollowed = totals.contended + totals.unframed + totals.untracked;
        let has_missed = std::mem::replace(&mut self.unfollowed, unfollowed) != unfollowed;
        for id in self.busy.take() {
            if has_missed {
                self.doubt(Some(id), now);
            }
            self.allow_for_gaps(flows, id);
            let is_busy = self.with_controller(id, now, |controller, queue, figures, _| {
                let is_busy = queue.tick(now, is_last, figures);
                if queue.has_io_pending() {
                    controller.note_pending(now);
                }
                is_busy
            });
            if is_busy == Some(true) {
                self.busy.mark(id);
            }
        }
        for index in self.resetting.take() {
            self.controllers[index].tick(now, is_last, &mut self.events);
            if self.controllers[index].is_resetting() {
                self.resetting.mark(index);
            }
        }
        let idle = self
            .controllers
            .oldest_first()
            .take_while(|&index| self.controllers.idle(index, now.steady) > TROUBLE_LIMIT);
        for index in idle.collect::<Vec<_>>() {
            if self.controllers[index].queues.is_empty() && !self.controllers[index].is_resetting() {
                self.controllers.remove_at(index);
            } else {
                self.controllers.touch(index, now.steady);
            }
        }
    }

    pub fn waiting(&self, flow: FlowId) -> Waiting {
        if self.queues[flow].as_ref().is_some_and(|queue| queue.is_waiting()) {
            Waiting::Yes
        } else {
            Waiting::No
        }
    }

    /// The commands that a server has had for longer than `patience` allows their class, a queue at a time.
    /// Those that a reset has abandoned stay until IO moves again.
    pub fn overdue(&self, now: Moment, patience: impl Fn(Class) -> Option<u64> + Copy) -> Vec<Overdue> {
        let queues = self.busy.marked().filter_map(|id| self.queues[id].as_ref());
        let pending = queues.filter_map(|queue| {
            let controller = &self.controllers.get(&queue.parties)?.list[queue.controller?];
            Some(controller.describe(queue.overdue(now, patience)?))
        });
        let resetting = self.resetting.marked().flat_map(|index| &self.controllers[index].list);
        let abandoned = resetting.filter_map(|controller| controller.overdue(patience));
        pending.chain(abandoned.filter(|overdue| overdue.issued.steady >= self.gaps.blind_until)).collect()
    }

    pub fn credits(&self, flow: FlowId) -> Option<(Parties, FewCredits)> {
        self.queues[flow].as_ref().map(|queue| (queue.parties, queue.credits))
    }

    /// How many commands found no room among the pending.
    pub fn untimed(&self) -> u64 {
        self.figures.turned_away
    }

    /// What has been counted since the last call.
    pub fn take_figures(&mut self) -> CommandTotals {
        self.figures.take()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Those that were reset first.
    pub fn controllers(&self, scope: Scope) -> Vec<Controller> {
        let limit = match scope {
            Scope::Changes | Scope::Status => 0,
            Scope::Present => Scope::INTERVAL_ROWS,
            Scope::Run => usize::MAX,
        };
        let all = self.controllers.newest_first().flat_map(|index| &self.controllers[index].list);
        let mut rows: Vec<_> = all.take(limit).map(|controller| controller.figures.clone()).collect();
        rows.sort_by_key(|row| (std::cmp::Reverse(row.resets), row.parties, row.first_seen));
        rows
    }

    /// The flow's queue, which is new if need be. None if there is no room for its hosts.
    fn open(
        &mut self,
        flows: &Flows,
        flow: FlowId,
        protocol: StorageProtocol,
        at: Moment,
    ) -> Option<&mut Queue> {
        if self.queues[flow].is_none() {
            let parties = parties(protocol, flows.key(flow));
            self.controllers.entry(&parties, at.steady, Controllers::default)?.queues.push(flow);
            self.queues[flow] = Some(Box::new(Queue::new(parties, flows.key(flow).transport()?, at)));
        }
        self.busy.mark(flow);
        self.queues[flow].as_deref_mut()
    }

    fn command(
        &mut self,
        flows: &Flows,
        flow: FlowId,
        protocol: StorageProtocol,
        record: &CommandRecord,
        at: Moment,
    ) {
        let (mut record, parties) = (*record, parties(protocol, flows.key(flow)));
        if let Some(queue) = self.open(flows, flow, protocol, at) {
            queue.complete_length(&mut record.message);
        }
        let message = &record.message;
        let stats = self.figures.of((parties, protocol.command(message.code)), Span::at(at));
        stats.count += 1;
        stats.bytes = stats.bytes.saturating_add(message.length.into());
        let Some(queue) = self.queues[flow].as_mut().filter(|queue| queue.parties == parties) else { return };
        let early = queue.issue(&record, at, &mut self.figures);
        if message.has(Message::CLOSES) {
            self.with_controller(flow, at, |controller, _, _, events| {
                events.extend(controller.shut_down(at));
            });
        }
        if let Some(answer) = early {
            self.answer(flow, answer);
        }
    }

    /// The queue of the flow's partner. Until that is certain, the queue between these hosts that waits for
    /// this identifier.
    fn queue_answered_by(
        &mut self,
        flows: &Flows,
        flow: FlowId,
        protocol: StorageProtocol,
        id: u32,
        at: Moment,
    ) -> Option<FlowId> {
        let parties = parties(protocol, &flows.key(flow).opposite(0));
        let queue = |id: FlowId| self.queues[id].as_ref().filter(|queue| queue.parties == parties);
        let partner = flows.partner(flow).filter(|&partner| queue(partner).is_some());
        let awaits = |&candidate: &FlowId| queue(candidate).is_some_and(|queue| queue.awaits(id));
        if flows.partner(flow).is_some() && (!flows.is_guessed(flow) || partner.as_ref().is_some_and(awaits))
        {
            return partner;
        }
        let is_free = |&candidate: &FlowId| flows.partner(candidate).is_none() || flows.is_guessed(candidate);
        let candidates: Vec<_> = self.queues_of(parties).into_iter().filter(is_free).filter(awaits).collect();
        if let [only] = candidates[..] {
            return Some(only);
        }
        for candidate in candidates {
            self.doubt(Some(candidate), at);
        }
        None
    }

    fn answer(&mut self, id: FlowId, answer: Answer) {
        let at = answer.at;
        self.busy.mark(id);
        let mut timed = None;
        self.with_controller(id, at, |controller, queue, figures, events| {
            let Some(outcome) = queue.answer(answer, figures) else { return };
            let (parties, command) = (queue.parties, outcome.command);
            let span = |latency| {
                (id, parties.protocol.name(), command.name, Span { first: at.before(latency), last: at })
            };
            timed = outcome.latency.filter(|_| command.class != Class::Waits).map(span);
            if outcome.status == 0 {
                return events.extend(controller.completed(queue, command.class, at));
            }
            let fault = parties.protocol.fault(outcome.code, outcome.status, outcome.detail);
            let stats = figures.of((parties, command), Span::at(at));
            *if fault == Fault::Routine { &mut stats.routine_errors } else { &mut stats.errors } += 1;
            if fault != Fault::Routine {
                let error = CommandError {
                    parties,
                    nqn: controller.figures.nqn.clone(),
                    command: outcome.details,
                    status: outcome.status,
                    status_name: parties.protocol.status_name(outcome.status, outcome.detail).into(),
                    sense: sense(outcome.detail),
                    server_at_fault: fault == Fault::Server,
                    latency_ns: outcome.latency,
                };
                events.push(Event { at, kind: EventKind::CommandError(Box::new(error)) });
            }
        });
        self.timed.iter_mut().for_each(|all| all.extend(timed));
    }

    /// Lends a queue with its controller. It joins one only now, when any Connect has named its subsystem.
    fn with_controller<T>(
        &mut self,
        id: FlowId,
        at: Moment,
        work: impl FnOnce(&mut controller::Controller, &mut Queue, &mut Figures, &mut Vec<Event>) -> T,
    ) -> Option<T> {
        let queue = self.queues[id].as_mut()?;
        let index = self.controllers.find(&queue.parties)?;
        let controller = self.controllers[index].of(queue, at);
        let result = work(controller, queue, &mut self.figures, &mut self.events);
        if controller.is_resetting() {
            self.resetting.mark(index);
        }
        Some(result)
    }

    /// Any command that a queue has had until then may have completed unseen.
    fn doubt(&mut self, id: Option<FlowId>, until: Moment) {
        if let Some(queue) = id.and_then(|id| self.queues[id].as_mut()) {
            queue.doubt(..=until.steady, &mut self.figures);
        }
    }

    fn allow_for_gaps(&mut self, flows: &Flows, id: FlowId) {
        let Some(queue) = &mut self.queues[id] else { return };
        let (gaps, server) = (&mut self.gaps, queue.parties.server);
        let gap = flows.with_partner(id).map(|flow| gaps.gap_until(flow)).max().unwrap_or(0);
        let unread = flows.partner(id).map_or(0, |flow| gaps.unread_until(flow));
        queue.doubt(..queue.hidden_by(gap).max(unread).max(gaps.blind_until), &mut self.figures);

        // Nothing on its own queue shows that the capture has missed a last completion with its ACK.
        gaps.note_server_gap(server, gap.min(queue.io_completed));
        let around = gaps.around(server);
        queue.doubt(around.start.max(queue.answered_at)..around.end, &mut self.figures);
    }

    fn queues_of(&self, parties: Parties) -> Vec<FlowId> {
        self.controllers.get(&parties).map(|controllers| controllers.queues.clone()).unwrap_or_default()
    }
}

/// `key` is the flow of the commands.
fn parties(protocol: StorageProtocol, key: &FlowKey) -> Parties {
    Parties { protocol, client: key.source, server: key.destination }
}

fn both_ways([one, other]: [Address; 2]) -> impl Iterator<Item = Parties> {
    let ways = move |protocol| {
        [(one, other), (other, one)].map(|(client, server)| Parties { protocol, client, server })
    };
    StorageProtocol::ALL.into_iter().flat_map(ways)
}

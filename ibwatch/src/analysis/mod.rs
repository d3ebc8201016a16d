//! The analysis: inputs in, events and snapshots out. It opens nothing and reads no clock, so a live
//! probe, a file and a test all take the same path.
//!
//! This file only wires the parts together. Each uses those before it: [`flows`]; the transports
//! [`roce`], [`iwarp`] and [`management`], and the [`host`]; [`storage`]; [`totals`];
//! [`findings`]; [`fabric`].

pub mod fabric;
mod findings;
mod flows;
mod host;
mod iwarp;
pub mod management;
mod outbox;
mod roce;
mod storage;
mod totals;

use fabric::Fabric;
use findings::{Findings, RuleContext};
use flows::{Emission, FlowId, Flows};
use host::Host;
use ibwatch_common::{
    layout::{CommandRecord, Counters, FlowKey, Record, Tally, Transport},
    wire::{Address, storage::kind},
};
use iwarp::Iwarp;
use management::{Management, Outcome};
use outbox::Outbox;
use roce::Roce;
use storage::Storage;
use totals::Totals;

use crate::model::{
    End, Event, EventKind, EventType, Input, Limit, Moment, Overflow, PeerTotals, QpFilter, Scope, Snapshot,
    SourceStats, Span, TimedOperation, fabric::Digest, storage::StorageSnapshot, time::SECOND,
};

/// Timers and rules run this often, whatever the views ask for.
pub const TICK: u64 = SECOND;
/// The host may list a QP this long after its flows were last active.
const LISTING_DELAY: u64 = 10 * SECOND;

/// What is known, at a tick, of the inputs to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Flowing,
    /// A stream has been quiet for so many nanoseconds. Its time stands still, so what waits for time
    /// would wait for ever.
    Quiet(u64),
    Ended,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub qps: Vec<QpFilter>,
    /// The types of event to give out.
    pub events: Vec<EventType>,
    /// The host's kernel may tell of the same events as the wire.
    pub watches_host: bool,
    /// Each operation that is timed is given out too.
    pub traces: bool,
}

pub struct Analysis {
    options: Options,
    flows: Flows,
    roce: Roce,
    iwarp: Iwarp,
    management: Management,
    host: Host,
    storage: Storage,
    totals: Totals,
    findings: Findings,
    fabric: Fabric,
    outbox: Outbox,
    source: SourceStats,
    rejects: u64,
    /// Since they were last taken, which is after each batch of inputs.
    operations: Vec<TimedOperation>,
    /// Both are empty between calls.
    emissions: Vec<Emission>,
    outcomes: Vec<Outcome>,
    /// What has been booked since the last tick.
    booked_in_tick: PeerTotals,
}

impl Analysis {
    pub fn new(options: Options) -> Self {
        Self {
            flows: Flows::new(),
            roce: Roce::default(),
            iwarp: Iwarp::default(),
            management: Management::new(),
            host: Host::new(options.watches_host),
            storage: Storage::new(options.traces),
            totals: Totals::new(),
            findings: Findings::new(),
            fabric: Fabric::new(),
            outbox: Outbox::default(),
            source: SourceStats::default(),
            rejects: 0,
            operations: Vec::new(),
            emissions: Vec::new(),
            outcomes: Vec::new(),
            booked_in_tick: PeerTotals::default(),
            options,
        }
    }

    /// Records must come in the order of their frames.
    pub fn take(&mut self, input: Input<'_>) {
        match input {
            Input::Record(record, at) => self.record(record, at),
            Input::Counts(key, counters, seen) => self.count(key, counters, seen),
            Input::Host(observation, at) => self.host.observe(*observation, at),
            Input::Points(news) => self.totals.points.add(*news),
            Input::Fpdu(_) => {}
        }
    }

    pub fn set_source_stats(&mut self, source: SourceStats) {
        self.source = source;
    }

    /// Brings the totals up to date, and returns what it has added to them. How often this is called
    /// between ticks changes no finding.
    pub fn book(&mut self, now: Moment) -> PeerTotals {
        self.roce.emit_profiles(&mut self.emissions);
        self.iwarp.emit_profiles(&mut self.emissions);
        self.route_emissions();
        let booked = self.totals.book(&self.flows, &self.options.qps, self.storage.take_figures(), now);
        self.booked_in_tick.merge(booked.clone());
        booked
    }

    /// Runs the timers, books, and applies the rules. Call it every [`TICK`], and once more when the
    /// inputs pause or end. Returns what was booked.
    pub fn tick(&mut self, now: Moment, outlook: Outlook) -> PeerTotals {
        let (is_paused, is_last) = (outlook != Outlook::Flowing, outlook == Outlook::Ended);
        let deadline = (!is_last).then_some(now);
        if is_last {
            self.management.finish(now, &mut self.outcomes);
        } else {
            self.management.advance(now, &mut self.outcomes);
        }
        self.route_outcomes(now);
        self.host.release(deadline).into_iter().for_each(|event| self.emit(event));
        self.roce.release_held(&mut self.flows, (!is_paused).then_some(now), &mut self.emissions);
        let active = self.flows.tick(now);
        self.pair_by_host(now);
        self.roce.tick(&self.flows, now, is_last, &mut self.emissions);
        self.iwarp.tick(&self.flows, &mut self.emissions);
        self.route_emissions();
        self.storage.tick(now, is_last, &self.source.totals);
        self.route_storage_events();
        let booked = self.book(now);

        let booked_in_tick = std::mem::take(&mut self.booked_in_tick);
        self.findings.tick(&RuleContext {
            now,
            is_last,
            quiet: if let Outlook::Quiet(time) = outlook { time } else { 0 },
            booked: &booked_in_tick,
            active: &active,
            flows: &self.flows,
            totals: &self.totals,
            host: &self.host,
            storage: &self.storage,
            source: &self.source,
            qps: &self.options.qps,
        });
        let digest = self.totals.digests.end_tick(&booked_in_tick, now);
        self.judge_across_hosts(&digest, now, is_last);
        self.totals.digests.keep(digest);
        self.host.end_tick(now);
        self.totals.hot_addresses.end_tick();
        self.expire_flows(now);
        booked
    }

    pub fn follows(&self, key: &FlowKey) -> bool {
        self.flows.find(key).is_some()
    }

    /// How long the flows had been idle, at the least, that the latest tick has let go.
    pub fn idle_limit(&self) -> u64 {
        self.flows.idle_limit()
    }

    /// The events that are ready, in order.
    pub fn events(&mut self) -> impl Iterator<Item = Event> {
        self.outbox.take(self.roce.holding_since())
    }

    pub fn operations(&mut self) -> impl Iterator<Item = TimedOperation> {
        self.operations.drain(..)
    }

    /// Of the latest tick.
    pub fn digest(&self) -> &Digest {
        &self.totals.digests.latest
    }

    /// Whether the QP filter lets a flow through, as far as it is paired by now.
    pub fn selects(&self, key: &FlowKey) -> bool {
        let known = self.flows.find(key).map(|id| self.flows.ends(id));
        QpFilter::selects(
            &self.options.qps,
            &known.unwrap_or([End::source_of(key), End::destination_of(key)]),
        )
    }

    /// The figures since the last call. `elapsed` is how long ago that was.
    pub fn close_interval(&mut self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let snapshot =
            Snapshot { digests: self.totals.digests.take_waiting(), ..self.snapshot(scope, now, elapsed) };
        self.totals.close_interval();
        self.host.close_interval();
        snapshot
    }

    pub fn status(&self, now: Moment) -> Snapshot {
        let digests =
            Vec::from_iter(Some(&self.totals.digests.latest).filter(|digest| digest.rows() != 0).cloned());
        Snapshot { digests, ..self.snapshot(Scope::Status, now, self.source.duration) }
    }

    /// The figures of the whole run.
    pub fn summary(&mut self, now: Moment) -> Snapshot {
        self.totals.close_interval();
        let digests = self.totals.digests.take_waiting();
        Snapshot { digests, ..self.snapshot(Scope::Run, now, self.source.duration) }
    }

    fn record(&mut self, record: Record<'_>, at: Moment) {
        match record {
            Record::Transport(record) => {
                self.totals.digests.pauses.note_frame(record, at);
                self.roce.record(&mut self.flows, record, at, &mut self.emissions);
            }
            Record::Pause(record) => self.totals.digests.pauses.add(record, at),
            Record::Fpdu(record) => self.iwarp.fpdu(&mut self.flows, record, at, &mut self.emissions),
            Record::Mad(record) => self.management.datagram(record, at, &mut self.outcomes),
            Record::Mpa(record) => {
                self.iwarp.mpa(&mut self.flows, record, at, &mut self.emissions);
                self.management.mpa(record, at, &mut self.outcomes);
                if record.frame().is_none() {
                    self.close_queues([record.head.key.source, record.head.key.destination], at);
                }
            }
            Record::TcpAck(record) => Iwarp::tcp_ack(&self.flows, record, at, &mut self.emissions),
            Record::Command(record) => self.command(record, at),
            Record::Name(record) => {
                if let Some(flow) = self.selected_flow(&record.head.key, at) {
                    self.storage.name(&self.flows, flow, record, at);
                }
            }
            Record::Headers(_) => {}
        }
        if !self.outcomes.is_empty() {
            self.route_outcomes(at);
        }
        if !self.emissions.is_empty() {
            self.route_emissions();
        }
    }

    fn command(&mut self, record: &CommandRecord, at: Moment) {
        let Some(flow) = self.flows.touch(&record.head.key, at) else { return };
        // A completion cannot wait to learn which queue it belongs to, nor when its command was acknowledged.
        if record.message.kind == kind::COMPLETION && record.head.key.transport() == Some(Transport::Bth) {
            self.roce.release_around(&mut self.flows, flow, &mut self.emissions);
            self.route_emissions();
        }
        if self.flows.is_selected(flow, &self.options.qps) {
            self.storage.record(&mut self.flows, flow, record, at);
            self.route_storage_events();
        }
    }

    fn selected_flow(&mut self, key: &FlowKey, at: Moment) -> Option<FlowId> {
        self.flows.touch(key, at).filter(|&flow| self.flows.is_selected(flow, &self.options.qps))
    }

    fn close_queues(&mut self, hosts: [Address; 2], at: Moment) {
        self.storage.disconnect(&self.flows, hosts, at);
        self.route_storage_events();
    }

    fn route_storage_events(&mut self) {
        for (flow, protocol, name, span) in
            self.storage.timed.as_mut().map(std::mem::take).unwrap_or_default()
        {
            self.trace(flow, protocol, name, span);
        }
        self.storage.take_events().into_iter().for_each(|event| self.emit(event));
    }

    fn count(&mut self, key: &FlowKey, counters: &Counters, seen: Span) {
        if let Some(tally) = Tally::from_key(key) {
            if let Some(flow) = self.selected_flow(&tally.flow, seen.last) {
                self.storage.tally(&mut self.flows, flow, &tally, counters, seen);
            }
            return;
        }
        let flow = key.protocol().and_then(|_| self.flows.touch(key, seen.last));
        if let Some(id) = flow {
            self.storage.count(&self.flows, id, counters);
        }
        match key.transport() {
            Some(Transport::Bth) => self.roce.count(counters),
            Some(Transport::Tcp) => {
                if counters.all_operations() != 0 {
                    self.management.iwarp_operations(key);
                }
                if let Some(id) = flow {
                    self.iwarp.count(id, counters, seen);
                }
            }
            None => {}
        }
        self.totals.add_counts(flow, counters, seen);
    }

    fn route_emissions(&mut self) {
        let mut emissions = std::mem::take(&mut self.emissions);
        for emission in emissions.drain(..) {
            match emission {
                Emission::Completed { flow, .. }
                | Emission::Requested { flow, .. }
                | Emission::Atomic { flow, .. }
                | Emission::Retrying(flow, Some(_))
                | Emission::PsnReused(flow, _)
                    if !self.flows.is_selected(flow, &self.options.qps) => {}
                Emission::Completed { flow, operation, span } => {
                    self.totals.add_completion(flow, operation, span);
                    self.trace(flow, "rdma", operation.name(), span);
                }
                Emission::Atomic { flow, atomic, at } => {
                    self.totals.add_atomic(flow, &atomic, at);
                    self.give_out(Event { at, kind: EventKind::Atomic(atomic) });
                }
                Emission::Stalled(flow, stall) => self.totals.add_stall(flow, &stall),
                Emission::Requested { flow, at, dscp, is_sampled } => {
                    self.totals.digests.add_request(self.flows.key(flow), at, dscp, is_sampled);
                }
                Emission::Recovered { flow, cause, span, unanswered_resends } => {
                    self.totals.add_loss(flow, cause, span);
                    if let Some(resends) =
                        unanswered_resends.filter(|_| self.flows.is_selected(flow, &self.options.qps))
                    {
                        self.totals.digests.add_silence(self.flows.key(flow), span, resends);
                    }
                }
                Emission::Retrying(flow, retries) => self.findings.note_retries(&self.flows, flow, retries),
                Emission::Working { flow, opened, payload } => {
                    self.totals.note_payload(flow, payload);
                    self.findings.note_working(self.flows.key(flow), opened, payload);
                }
                Emission::PsnReused(flow, reuse) => {
                    self.findings.note_psn_reuse(self.flows.ends(flow), &reuse);
                }
                Emission::Progress(flow, progress) => self.storage.progress(&self.flows, flow, &progress),
                Emission::Profile(flow, profile) => self.totals.connections.set_profile(flow, profile),
                Emission::Ended(connection) => {
                    [connection.id].into_iter().chain(connection.partner).for_each(|id| self.storage.end(id));
                    self.findings.note_end(&connection);
                    self.totals.connections.end(&connection, &self.options.qps);
                }
                Emission::Event(event) => self.emit(event),
            }
        }
        self.emissions = emissions;
    }

    #[inline]
    fn trace(&mut self, flow: FlowId, layer: &'static str, name: &'static str, span: Span) {
        if self.options.traces
            && let Some(duration_ns) = span.last.since(span.first)
        {
            let (start, ends) = (span.first.timestamp(), self.flows.ends(flow));
            self.operations.push(TimedOperation { duration_ns, start, ends, layer, name });
        }
    }

    fn route_outcomes(&mut self, now: Moment) {
        let mut outcomes = std::mem::take(&mut self.outcomes);
        // Storage has to know of a close before it can tell whether the event is part of a reset.
        outcomes.sort_by_key(|outcome| !matches!(outcome, Outcome::Disconnected { .. }));
        for mut outcome in outcomes {
            if let Outcome::Event(Event { kind: EventKind::Connection(change), .. }) = &mut outcome {
                change.is_covered = self.storage.covers(&self.flows, change);
            }
            match outcome {
                Outcome::Event(event) if !self.host.is_news(&event) => {}
                Outcome::Event(event) => self.emit(event),
                Outcome::Connected { protocol, client, server, path_mtu, read_depths } => {
                    if let Some(keys) = flows::keys_between(protocol, client, server) {
                        self.roce.connect(
                            &mut self.flows,
                            keys,
                            path_mtu,
                            read_depths,
                            now,
                            &mut self.emissions,
                        );
                    }
                }
                Outcome::Disconnected { protocol, client, server } => {
                    self.flows.disconnect(protocol, [client, server]);
                    self.close_queues([client.address, server.address], now);
                }
                Outcome::DreqSent { protocol, ends } => self.flows.await_drep(protocol, ends, true),
                Outcome::DreqAnswered { protocol, ends, wait } => {
                    self.flows.await_drep(protocol, ends, false);
                    if QpFilter::selects(&self.options.qps, &ends) {
                        self.findings.note_drep(ends, wait);
                        self.publish_findings();
                    }
                }
            }
        }
    }

    /// Passes an event to the rules, and on to the views.
    fn emit(&mut self, event: Event) {
        if event.kind.ends().is_none_or(|ends| QpFilter::selects(&self.options.qps, &ends)) {
            self.rejects += u64::from(event.kind.event_type() == EventType::Reject);
            self.findings.observe(&event);
            self.give_out(event);
            self.publish_findings();
        }
    }

    fn publish_findings(&mut self) {
        for event in self.findings.take_changes() {
            if let EventKind::Finding(finding) = &event.kind {
                self.fabric.observe(finding, event.at.timestamp());
            }
            self.give_out(event);
        }
    }

    /// A finding that this tick has raised goes out after its verdict, and already explained.
    fn judge_across_hosts(&mut self, digest: &Digest, now: Moment, is_last: bool) {
        self.findings.changes().for_each(|finding| self.fabric.observe(finding, digest.time));
        let judgement = self.fabric.tick(digest, is_last, &mut || self.findings.take_id());
        self.findings.explain(now, &judgement.explained);
        for verdict in judgement.verdicts {
            self.give_out(Event { at: now, kind: EventKind::Finding(Box::new(verdict)) });
        }
        self.findings.take_changes().into_iter().for_each(|event| self.give_out(event));
    }

    fn give_out(&mut self, event: Event) {
        if self.options.events.contains(&event.kind.event_type()) {
            self.outbox.push(event);
        }
    }

    /// Pairs the flows that end at a QP whose peer the host's kernel has named.
    fn pair_by_host(&mut self, now: Moment) {
        if self.options.watches_host {
            let named = |id| Some([id, self.flows.find(&self.host.opposite_of(self.flows.key(id))?)?]);
            for pair in self.flows.recent(now, LISTING_DELAY).filter_map(named).collect::<Vec<_>>() {
                self.roce.confirm(&mut self.flows, pair, &mut self.emissions);
            }
        }
    }

    fn expire_flows(&mut self, now: Moment) {
        let waiting = |flows: &Flows, id| {
            self.roce.waiting(flows, id).max(self.iwarp.waiting(id)).max(self.storage.waiting(id))
        };
        for id in self.flows.finished(now, self.source.totals.untracked, waiting) {
            self.expire(id);
        }
    }

    fn expire(&mut self, id: FlowId) {
        match self.flows.key(id).transport() {
            Some(Transport::Bth) => self.roce.end_connection(&mut self.flows, id, &mut self.emissions),
            Some(Transport::Tcp) => self.iwarp.end_connection(&mut self.flows, id, &mut self.emissions),
            None => {}
        }
        self.route_emissions();
        self.totals.connections.forget(id);
        self.flows.remove(id);
    }

    fn snapshot(&self, scope: Scope, now: Moment, elapsed: u64) -> Snapshot {
        let (totals, qps) = (&self.totals, &self.options.qps);
        let [connections, unpaired] = totals.connections.rows(&self.flows, qps, scope);
        Snapshot {
            at: now.timestamp(),
            elapsed,
            overall: totals.overall.over(scope).cloned().unwrap_or_default(),
            latencies: totals.latencies(scope),
            peers: totals.peers.rows(scope),
            connections,
            unpaired,
            hot_addresses: totals.hot_addresses.rows(scope),
            findings: self.findings.list(scope, self.fabric.verdicts()),
            host: self.host.snapshot(host::Cover { scope, now, elapsed }, qps),
            storage: StorageSnapshot {
                commands: totals.commands.rows(scope),
                controllers: self.storage.controllers(scope),
            },
            digests: Vec::new(),
            hosts: if matches!(scope, Scope::Present | Scope::Run) {
                self.fabric.hosts()
            } else {
                Vec::new()
            },
            source: self.source,
            rdma_frames: totals.overall.packets(),
            rejects: self.rejects + self.source.totals.lost_rejects,
            management: self.management.summary(),
            overflow: self.overflow(),
        }
    }

    fn overflow(&self) -> Overflow {
        let in_the_step = (Limit::Flows, self.source.totals.untracked);
        [in_the_step, self.roce.turned_away(), self.iwarp.turned_away()]
            .into_iter()
            .chain(self.flows.turned_away())
            .chain([(Limit::Reordering, self.source.totals.uncertain)])
            .chain([(Limit::AcknowledgedPeers, self.source.totals.forgotten_openings)])
            .chain(self.management.turned_away())
            .chain(self.host.turned_away())
            .chain(self.storage.turned_away())
            .chain(self.totals.turned_away())
            .chain(self.findings.turned_away())
            .chain(self.fabric.turned_away())
            .collect()
    }
}

//! Hands each input to the part that follows it, and what that emits to the parts after it.

use ibwatch_common::{
    layout::{CommandRecord, Counter, FlowKey, Record, Tally, Transport, TransportRecord},
    wire::{Address, storage::kind},
};

use super::{
    Measure,
    flows::{self, Completion, Emission, FlowId, Flows},
    iwarp::Iwarp,
    management::Outcome,
};
use crate::model::{Clock, Event, EventKind, Moment, PackedCounters, QpFilter, Slot, Span, TimedOperation};

impl Measure {
    /// Nearly all records are of this kind.
    #[inline(never)]
    pub(super) fn transport(&mut self, record: &TransportRecord, clock: &Clock, slot: Option<Slot>) {
        let at = clock.of(&record.head);
        self.totals.paths.pauses.note_frame(record, at);
        if let Some(id) = self.flows.touch_in(slot, &record.head.key, at) {
            self.roce.record(&mut self.flows, id, record, at, &mut self.emissions);
            self.route_emissions();
        }
    }

    pub(super) fn record(&mut self, record: Record<'_>, clock: &Clock, slot: Option<Slot>) {
        let at = clock.of(record.head());
        match record {
            Record::Transport(record) => self.transport(record, clock, slot),
            Record::Pause(record) => self.totals.paths.pauses.add(record, at),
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
        self.route_emissions();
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

    pub(super) fn route_storage_events(&mut self) {
        for (flow, protocol, name, span) in
            self.storage.timed.as_mut().map(std::mem::take).unwrap_or_default()
        {
            self.operations.extend(traced(&self.flows, flow, protocol, name, &span));
        }
        self.storage.take_events().into_iter().for_each(|event| self.emit(event));
    }

    pub(super) fn count(&mut self, key: &FlowKey, counters: &PackedCounters, seen: Span, slot: Option<Slot>) {
        if let Some(tally) = Tally::from_key(key) {
            if let Some(flow) = self.selected_flow(&tally.flow, seen.last) {
                self.storage.tally(&mut self.flows, flow, &tally, &counters.unpack(), seen);
            }
            return;
        }
        let flow = key.protocol().and_then(|_| self.flows.touch_in(slot, key, seen.last));
        if let Some(id) = flow {
            self.storage.gaps.count(id, counters, seen.last.steady);
        }
        match key.transport() {
            Some(Transport::Bth) => self.roce.count(counters),
            Some(Transport::Tcp) => {
                if counters.sum_of(Counter::ALL_OPERATIONS) != 0 {
                    self.management.iwarp_operations(key);
                }
                if let Some(id) = flow {
                    self.iwarp.count(id, &counters.unpack(), seen);
                }
            }
            None => {}
        }
        self.totals.add_counts(&self.flows, &self.options.qps, flow, counters, seen);
    }

    #[inline(always)]
    pub(super) fn route_emissions(&mut self) {
        if !self.emissions.rare.is_empty() {
            self.route_rare_emissions();
        }
        let Self { emissions, flows, totals, options, .. } = self;
        for &(flow, ref message) in &emissions.messages {
            if flows.is_selected(flow, &options.qps) {
                totals.paths.add_request(flow, flows.key(flow), message, flows.carries_commands(flow));
            }
        }
        for &Completion { flow, operation, ref span } in &emissions.completions {
            if flows.is_selected(flow, &options.qps) {
                totals.add_completion(flow, operation, span);
                if options.traces {
                    self.operations.extend(traced(flows, flow, "rdma", operation.name(), span));
                }
            }
        }
        emissions.messages.clear();
        emissions.completions.clear();
    }

    #[inline(never)]
    fn route_rare_emissions(&mut self) {
        let mut emissions = std::mem::take(&mut self.emissions.rare);
        emissions.drain(..).for_each(|emission| self.route_rare(emission));
        self.emissions.rare = emissions;
    }

    fn route_rare(&mut self, emission: Emission) {
        match emission {
            Emission::Atomic { flow, .. }
            | Emission::Retrying(flow, Some(_))
            | Emission::PsnReused(flow, _)
                if !self.flows.is_selected(flow, &self.options.qps) => {}
            Emission::Atomic { flow, atomic, at } => {
                self.totals.add_atomic(flow, &atomic, at);
                self.give_out(Event { at, kind: EventKind::Atomic(*atomic) });
            }
            Emission::Stalled(flow, stall) => self.totals.add_stall(flow, &stall),
            Emission::MayHaveMissed(flow, messages) => {
                self.totals.paths.note_doubt(self.flows.key(flow), messages);
            }
            Emission::CountsPending(flow) => self.totals.paths.note_pending_counts(self.flows.key(flow)),
            Emission::AcknowledgedUnseen(flow) => {
                self.totals.paths.note_unseen(flow, self.flows.key(flow));
            }
            Emission::Recovered { flow, cause, span, unanswered_resends } => {
                self.totals.add_loss(flow, cause, span);
                if let Some(resends) =
                    unanswered_resends.filter(|_| self.flows.is_selected(flow, &self.options.qps))
                {
                    self.totals.paths.add_silence(self.flows.key(flow), span, resends);
                }
            }
            Emission::Retrying(flow, retries) => {
                self.faults.note_retries(&self.flows, flow, retries.map(|retries| *retries));
            }
            Emission::Working { flow, opened, payload } => {
                self.totals.connections.note_payload(flow, payload);
                self.faults.note_working(self.flows.key(flow), opened, payload);
            }
            Emission::PsnReused(flow, reuse) => {
                self.faults.note_psn_reuse(self.flows.ends(flow), &reuse);
            }
            Emission::RetriedAfterRnr(flow) => self.faults.note_rnr_retry(self.flows.key(flow)),
            Emission::Progress(flow, progress) => self.storage.progress(&self.flows, flow, &progress),
            Emission::Ended(connection) => {
                [connection.id].into_iter().chain(connection.partner).for_each(|id| self.storage.end(id));
                self.faults.note_end(&connection);
                self.totals.end_connection(&self.flows, &self.options.qps, &connection);
            }
            Emission::Event(event) => self.emit(*event),
        }
    }

    pub(super) fn route_outcomes(&mut self, now: Moment) {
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
                Outcome::Connected { protocol, client, server, terms } => {
                    if let Some(keys) = flows::keys_between(protocol, client, server) {
                        self.roce.connect(&mut self.flows, keys, terms, now, &mut self.emissions);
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
                        self.faults.note_drep(ends, wait);
                    }
                }
            }
        }
    }
}

fn traced(
    flows: &Flows,
    flow: FlowId,
    layer: &'static str,
    name: &'static str,
    span: &Span,
) -> Option<TimedOperation> {
    let (duration_ns, start) = (span.last.since(span.first)?, span.first.timestamp());
    Some(TimedOperation { duration_ns, start, ends: flows.ends(flow), layer, name })
}

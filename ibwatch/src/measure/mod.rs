//! The half that measures: inputs in; events, snapshots and one tick a second out. It opens nothing and reads no
//! clock, so a live probe, a file and a test all take the same path.
//!
//! This file, [`routing`], [`ticks`] and [`snapshots`] wire the parts together. Each uses those before it: [`flows`]; the
//! transports [`roce`], [`iwarp`] and [`management`], the [`host`] and the [`switches`]; [`storage`]; [`waits`]; [`totals`]; [`faults`].

mod faults;
mod flows;
mod host;
mod iwarp;
mod look_ahead;
pub mod management;
mod outbox;
mod roce;
mod routing;
mod snapshots;
mod storage;
mod switches;
mod ticks;
mod totals;
mod waits;

use std::ops::Range;

use faults::{Faults, Measurements};
use flows::{Emissions, FlowId, Flows};
use host::Host;
use ibwatch_common::layout::{FLOW_SLOTS, FlowKey, Record, Transport};
use iwarp::Iwarp;
use management::{Management, Outcome};
use outbox::Outbox;
use roce::Roce;
use storage::Storage;
use switches::Switches;
use ticks::Run;
use totals::{Paths, Sent, Totals};

use crate::model::{
    End, Event, EventType, Hosts, Input, Limits, Moment, PeerTotals, QpFilter, SourceStats, TimedOperation,
    host::Instance,
    switches::SwitchTotals,
    tick::Tick,
    time::{LAPSE, SECOND},
};

/// Timers, detectors and rules run this often, whatever the views ask for.
pub const TICK: u64 = SECOND;
/// The host may list a QP this long after its flows were last active.
const LISTING_DELAY: u64 = 10 * SECOND;

/// What is known, at a tick, of the inputs to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputState {
    Flowing,
    /// A stream has been quiet for so many nanoseconds. Its time stands still, so what waits for time
    /// would wait for ever.
    Quiet(u64),
    Ended,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is set on its own")]
pub struct Options {
    pub qps: Vec<QpFilter>,
    /// The types of event to give out.
    pub events: Vec<EventType>,
    /// The host's kernel may tell of the same events as the wire.
    pub watches_host: bool,
    /// No source looks at frames.
    pub has_no_frames: bool,
    /// None where the traffic need not be this host's.
    pub instance: Option<Instance>,
    /// Each operation that is timed is given out too.
    pub traces: bool,
    /// By default, [`FLOW_SLOTS`].
    pub flow_limit: Option<usize>,
    /// No interval will be asked for, which saves a set of figures for each flow.
    pub has_no_intervals: bool,
    /// Each booking is given out by its hosts, for the metrics and the page.
    pub gives_bookings: bool,
}

pub struct Measure {
    options: Options,
    flows: Flows,
    roce: Roce,
    iwarp: Iwarp,
    management: Management,
    host: Host,
    storage: Storage,
    switches: Switches,
    totals: Totals,
    faults: Faults,
    limits: Limits,
    pub run: Run,
    outbox: Outbox,
    source: SourceStats,
    pause: Option<Range<u64>>,
    rejects: u64,
    /// Since they were last taken, which is after each batch of inputs.
    operations: Vec<TimedOperation>,
    /// Both are empty between calls.
    emissions: Emissions,
    outcomes: Vec<Outcome>,
}

impl Measure {
    pub fn new(limits: &Limits, options: Options) -> Self {
        Self {
            flows: Flows::new(limits, options.flow_limit.unwrap_or(FLOW_SLOTS)),
            roce: Roce::default(),
            iwarp: Iwarp::default(),
            management: Management::new(limits),
            host: Host::new(limits, options.watches_host),
            storage: Storage::new(limits, options.traces),
            switches: Switches::new(limits, &options.qps),
            totals: Totals::new(limits, !options.has_no_intervals, options.gives_bookings),
            faults: Faults::new(limits),
            limits: limits.clone(),
            run: Run::default(),
            outbox: Outbox::default(),
            source: SourceStats::default(),
            pause: None,
            rejects: 0,
            operations: Vec::new(),
            emissions: Emissions::default(),
            outcomes: Vec::new(),
            options,
        }
    }

    /// Records must come in the order of their frames.
    #[inline]
    pub fn take(&mut self, input: Input<'_>) {
        match input {
            Input::Record(Record::Transport(record), clock, slot) => self.transport(record, clock, slot),
            Input::Record(record, clock, slot) => self.record(record, clock, slot),
            Input::Upcoming(slots) => self.look_ahead(slots),
            Input::Counts(key, counters, seen, slot) => self.count(key, counters, seen, slot),
            Input::Unrecorded(key, unrecorded) => {
                self.roce.count_unrecorded(&self.flows, key, unrecorded, &mut self.emissions);
                self.route_emissions();
            }
            Input::Host(observation, at) => self.host.observe(*observation, at),
            Input::Points(update) => self.totals.points.add(*update),
            Input::Switch(report, at) => self.switches.take(report, at),
            Input::Fpdu(_) => {}
        }
    }

    pub fn set_source_stats(&mut self, source: SourceStats) {
        self.source = source;
    }

    /// The next tick lies between two frames of a capture, at these steady times.
    pub fn set_pause(&mut self, pause: Option<Range<u64>>) {
        self.pause = pause;
    }

    /// Brings the totals up to date, and returns what it has added to them. How often this is called
    /// between ticks changes no finding.
    pub fn book(&mut self, now: Moment) -> PeerTotals {
        // A tick may have had an emission for every flow.
        self.emissions = Emissions::default();
        self.totals.book(&self.flows, &self.options.qps, self.storage.take_figures(), now)
    }

    /// Runs the timers, books, and has the detectors look. Call it every [`TICK`], and once more when the
    /// inputs pause or end. Returns the tick, and what was booked.
    pub fn tick(&mut self, now: Moment, input_state: InputState) -> (Tick, PeerTotals) {
        let (is_paused, is_last) = (input_state != InputState::Flowing, input_state == InputState::Ended);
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
        self.storage.tick(&self.flows, now, self.pause.take(), is_last, &self.source.totals);
        self.route_storage_events();
        let booked = self.book(now);

        let is_counted = |hosts: Hosts| {
            self.totals
                .peers
                .get(hosts)
                .and_then(Sent::seen)
                .is_some_and(|seen| now.age_of(seen.last) < LAPSE)
        };
        let (drops, switch_ports) = self.switches.tick(now, is_last, is_counted);

        let reports = self.faults.tick(&Measurements {
            now,
            sees_frames: !self.options.has_no_frames,
            is_last,
            quiet: if let InputState::Quiet(time) = input_state { time } else { 0 },
            active: &active,
            flows: &self.flows,
            roce: &self.roce,
            totals: &self.totals,
            host: &self.host,
            storage: &self.storage,
            switches: &self.switches,
            source: &self.source,
            qps: &self.options.qps,
        });
        let mut tick = Tick { is_last, drops, switch_ports, ..self.next_tick(now, reports) };
        self.totals.paths.end_tick(&self.totals.peers, self.source.totals.lost.iter().sum(), now, &mut tick);
        self.host.fill(&mut tick, now, |one, other| self.totals.paths.has_frames(one, other));
        self.number(&mut tick);
        self.host.end_tick(now);
        self.totals.end_tick();
        self.expire_flows(now);
        if is_last {
            // The last judgement and the summary can use this memory.
            self.roce.forget_flows();
            self.totals.paths = Paths::new(&self.limits);
        }
        (tick, booked)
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
    pub fn switch_totals(&self) -> &SwitchTotals {
        &self.switches.totals
    }

    /// Whether the QP filter lets a flow through, as far as it is paired by now.
    pub fn selects(&self, key: &FlowKey) -> bool {
        let known = self.flows.find(key).map(|id| self.flows.ends(id));
        QpFilter::selects(
            &self.options.qps,
            &known.unwrap_or([End::source_of(key), End::destination_of(key)]),
        )
    }

    /// Passes an event to the detectors, and on to the views.
    fn emit(&mut self, event: Event) {
        if event.kind.ends().is_none_or(|ends| QpFilter::selects(&self.options.qps, &ends)) {
            self.rejects += u64::from(event.kind.event_type() == EventType::Reject);
            self.faults.observe(&event);
            self.give_out(event);
        }
    }

    /// Puts an event in its place among the others.
    pub fn give_out(&mut self, event: Event) {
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
}

//! The analysis: counters and records in, events and snapshots out. It opens nothing and reads no
//! clock, so a live probe, a file and a test all take the same path.

mod end;
mod event;
pub mod findings;
mod flows;
pub mod host;
mod hot;
mod iwarp;
mod latency;
mod ledger;
pub mod management;
mod outbox;
mod results;
mod roce;
mod snapshot;
mod tally;
pub mod time;

pub use end::{End, Number, QpFilter};
pub use event::{Atomic, Event, EventType, Hex, Refusal, Refused, Terminate, What};
use findings::Review;
use flows::Flows;
use host::{Host, Observation};
pub use hot::HotAddress;
use ibwatch_common::layout::{Counters, FlowKey, Record, Ring, Totals};
pub use iwarp::explain_terminate;
pub use latency::{Distribution, Percentiles};
use ledger::Ledger;
pub use ledger::{Deltas, Hosts};
use management::{Management, ManagementSummary, Outcome};
use results::Results;
use roce::Roce;
pub use snapshot::{Overflow, Row, Snapshot};
pub use tally::Tally;
pub use time::{Clock, Moment};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub qps: Vec<QpFilter>,
    /// The types of event to give out.
    pub events: Vec<EventType>,
    pub muted: Vec<findings::Kind>,
    /// The host's kernel may tell of the same events as the wire.
    pub watches_host: bool,
}

/// What a source knows of itself, since its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capture {
    pub totals: Totals,
    pub clock_jumps: u64,
    /// Nanoseconds of traffic.
    pub duration: u64,
    /// Records are being sampled just now.
    pub sampling: bool,
    /// They have been at some time.
    pub sampled: bool,
    /// Events that were dropped because nobody read the output.
    pub unprinted: u64,
    /// Records that found the host probe's ring full, if there is one.
    pub host_lost: Option<u64>,
}

impl Capture {
    /// By the ring or queue that had no room for them.
    pub fn lost(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let rings = Ring::ALL.map(|ring| (ring.name(), self.totals.lost[ring as usize]));
        rings.into_iter().chain([("output", self.unprinted)]).chain(self.host_lost.map(|lost| ("host", lost)))
    }

    pub fn lost_events(&self) -> u64 {
        self.lost().map(|(_, lost)| lost).sum()
    }
}

/// Where ibwatch stands, which decides what it can see.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[expect(clippy::struct_field_names, reason = "the names are JSON keys")]
pub struct Vantage {
    /// `interface`, `mirror`, `host`, `capture` or `simulated`.
    pub vantage: &'static str,
    /// The name of the interface or the file.
    pub interface: String,
    /// The RDMA device behind the interface.
    pub device: Option<String>,
    /// How incoming frames are seen.
    pub hook: Option<&'static str>,
}

pub struct Analysis {
    flows: Flows,
    roce: Roce,
    management: Management,
    host: Host,
    outcomes: Vec<Outcome>,
    ledger: Ledger,
    results: Results,
    capture: Capture,
}

impl Analysis {
    pub fn new(options: Options) -> Self {
        Self {
            flows: Flows::default(),
            roce: Roce::default(),
            management: Management::default(),
            host: Host::new(options.watches_host),
            outcomes: Vec::new(),
            ledger: Ledger::default(),
            results: Results::new(options),
            capture: Capture::default(),
        }
    }

    /// Takes a record from the step. Records must come in the order of their frames.
    pub fn record(&mut self, record: Record<'_>, clock: Clock) {
        let at = clock.of(record.head());
        match record {
            Record::Transport(record) => self.roce.record(&mut self.flows, &mut self.results, record, at),
            Record::Fpdu(record) => iwarp::fpdu(&mut self.flows, &mut self.results, record, at),
            Record::Mad(record) => self.management.datagram(record, at, &mut self.outcomes),
            Record::Mpa(record) => {
                iwarp::mpa(&mut self.flows, record, at);
                self.management.mpa(record, at, &mut self.outcomes);
            }
            Record::Headers(_) => {}
        }
        if !self.outcomes.is_empty() {
            self.apply_outcomes(at);
        }
    }

    /// Takes what the step has counted on a flow since the last call for that flow.
    pub fn count(&mut self, key: &FlowKey, counters: &Counters, now: Moment) {
        if key.is_iwarp() && counters.all_operations() != 0 {
            self.management.iwarp_operations(key);
        }
        let id = if key.protocol == 0 { None } else { self.flows.touch(key, now) };
        match id {
            Some(id) => self.flows[id].fresh.counters += counters,
            None => self.ledger.add_untracked(counters),
        }
    }

    pub fn observe_host(&mut self, observation: Observation, at: Moment) {
        self.host.observe(observation, at);
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn set_capture(&mut self, capture: Capture) {
        self.capture = capture;
    }

    /// Runs the timers, books what has been counted, and reviews the findings. Returns what was booked.
    /// Call it about once a second.
    pub fn advance(&mut self, now: Moment) -> Deltas {
        self.management.advance(now, &mut self.outcomes);
        self.settle(now, false)
    }

    /// The same at the end of the input, when nothing is left to wait for.
    pub fn finish(&mut self, now: Moment) -> Deltas {
        self.management.finish(now, &mut self.outcomes);
        self.settle(now, true)
    }

    /// The events that are ready, in order.
    pub fn events(&mut self) -> impl Iterator<Item = Event> {
        self.results.take_events(self.roce.holding_since())
    }

    /// Whether the QP filter lets a flow through, as far as it is paired by now.
    pub fn selects(&self, key: &FlowKey) -> bool {
        let known = self.flows.find(key).map(|id| self.flows.ends(&self.flows[id]));
        QpFilter::selects(
            &self.results.qps,
            &known.unwrap_or([End::source_of(key), End::destination_of(key)]),
        )
    }

    /// Pairs the flows whose responses still wait, on the best evidence there is.
    pub fn release_held(&mut self) {
        self.roce.release_held(&mut self.flows, &mut self.results, None);
    }

    pub fn active_findings(&self) -> impl Iterator<Item = &findings::Finding> {
        self.results.findings.all().filter(|finding| finding.active)
    }

    pub fn management(&self) -> ManagementSummary {
        self.management.summary()
    }

    fn settle(&mut self, now: Moment, at_end: bool) -> Deltas {
        self.apply_outcomes(now);
        for event in self.host.release((!at_end).then_some(now)) {
            self.results.emit(event.at, event.what);
        }
        self.roce.confirm(&mut self.flows, &mut self.results, |key| self.host.opposite_of(key));
        self.roce.release_held(&mut self.flows, &mut self.results, if at_end { None } else { Some(now) });
        let deltas = self.ledger.book(&mut self.flows, &self.results.qps, now);
        let review = Review {
            now,
            at_end,
            flows: &self.flows,
            ledger: &self.ledger,
            host: &self.host,
            deltas: &deltas,
            hot: &self.results.hot,
            capture: &self.capture,
            untimed: self.results.untimed,
            qps: &self.results.qps,
        };
        self.results.findings.review(&review);
        self.results.publish_findings();
        for id in self.flows.finished(now) {
            self.roce.forget(&mut self.flows, id);
            self.flows.retire(id);
        }
        self.ledger.expire(now);
        self.host.reviewed(now);
        self.results.hot.expire(now);
        deltas
    }

    fn apply_outcomes(&mut self, now: Moment) {
        for outcome in self.outcomes.drain(..) {
            match outcome {
                Outcome::Event(event) if !self.host.is_news(&event) => {}
                Outcome::Event(event) => self.results.emit(event.at, event.what),
                Outcome::Connected { protocol, client, server, path_mtu } => {
                    if let Some(keys) = flows::keys_between(protocol, client, server) {
                        self.roce.connect(&mut self.flows, keys, path_mtu, now);
                    }
                }
                Outcome::Disconnected { protocol, client, server } => {
                    self.flows.disconnect(protocol, [client, server], now);
                }
            }
        }
    }
}

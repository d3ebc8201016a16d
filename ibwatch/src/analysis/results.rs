//! Where joined operations and events go, whichever transport they came from.

use ibwatch_common::wire::Operation;

use super::{
    Atomic, Event, EventType, Moment, Options, QpFilter, Tally, What, findings::Findings, hot::HotAddresses,
    latency::Precise, outbox::Outbox,
};

#[derive(Default)]
pub struct Latencies {
    pub interval: Precise,
    /// Before the current interval.
    pub earlier: Precise,
}

pub struct Results {
    pub qps: Vec<QpFilter>,
    pub latencies: [Latencies; Operation::ALL.len()],
    pub hot: HotAddresses,
    pub findings: Findings,
    pub rejects: u64,
    /// Operations that have no latency because the clock jumped while they were under way.
    pub untimed: u64,
    /// Requests forgotten unanswered because too many were pending.
    pub pending_dropped: u64,
    wanted: Vec<EventType>,
    outbox: Outbox,
}

impl Results {
    pub fn new(options: Options) -> Self {
        Self {
            qps: options.qps,
            latencies: Default::default(),
            hot: HotAddresses::default(),
            findings: Findings::new(options.muted),
            rejects: 0,
            untimed: 0,
            pending_dropped: 0,
            wanted: options.events,
            outbox: Outbox::default(),
        }
    }

    /// Books the latency of an operation of a selected connection, and returns it.
    pub fn time(
        &mut self,
        tally: &mut Tally,
        operation: Operation,
        sent: Moment,
        done: Moment,
    ) -> Option<u64> {
        let latency = done.since(sent);
        match latency {
            Some(latency) => {
                tally.latency_mut(operation).record(latency);
                self.latencies[operation as usize].interval.record(latency);
            }
            // Within one epoch, an answer before its request is no fault of the clock's: the first try was missed.
            None => self.untimed += u64::from(done.epoch != sent.epoch),
        }
        latency
    }

    /// Books an atomic of a selected connection.
    pub fn atomic(&mut self, tally: &mut Tally, atomic: Atomic, at: Moment) {
        tally.cmp_swap_failed += u64::from(atomic.swapped == Some(false));
        self.hot.add(&atomic, at);
        if self.wanted.contains(&EventType::Atomic) {
            self.outbox.push(Event { at, what: What::Atomic(atomic) });
        }
    }

    pub fn emit(&mut self, at: Moment, what: What) {
        if what.ends().is_some_and(|ends| !QpFilter::selects(&self.qps, &ends)) {
            return;
        }
        self.rejects += u64::from(what.event_type() == EventType::Reject);
        let event = Event { at, what };
        self.findings.observe(&event);
        if self.wanted.contains(&event.what.event_type()) {
            self.outbox.push(event);
        }
        self.publish_findings();
    }

    /// Turns the findings that were raised or resolved into events.
    pub fn publish_findings(&mut self) {
        for event in self.findings.take_changes() {
            if self.wanted.contains(&EventType::Finding) {
                self.outbox.push(event);
            }
        }
    }

    pub fn take_events(&mut self, holding_since: Option<u64>) -> impl Iterator<Item = Event> {
        self.outbox.take(holding_since)
    }
}

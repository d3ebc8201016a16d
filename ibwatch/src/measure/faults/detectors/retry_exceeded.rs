//! A QP that gave up on its peer. The port counts that, but does not say which QP it was.
//! Where its failed completion was read, that makes the finding instead.

use foldhash::HashMap;

use super::{Detector, Round, ports::port_name};
use crate::{
    measure::{
        faults::thresholds::{CANDIDATE_WAIT, COUNTER_LAG, TIMEOUT_TO_FAILURE},
        host::Port,
    },
    model::{
        Moment, Span,
        finding::{Detection, Evidence, Severity, evidence::RetryExceeded},
        host::{FailedCompletion, PortCounter, QueuePair},
    },
};

/// How many candidates the evidence lists.
const CANDIDATE_LIMIT: usize = 32;

#[derive(Default)]
pub struct RetriesRunOut {
    ports: HashMap<String, History>,
}

/// Times are steady.
#[derive(Default)]
struct History {
    count: u64,
    last_timeout: Option<u64>,
    /// The most requests that have failed other than by a flush. The two counters are not read at one moment.
    failures: u64,
    /// The counter rose between these two times, which has yet to be reported.
    pending: Option<(u64, Moment)>,
}

impl Detector for RetriesRunOut {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let mut reports = Vec::new();
        for port in context.host.ports() {
            let history = self.ports.entry(port.info.name()).or_default();
            if let risen @ 1.. = history.rise(port, context.now.steady) {
                history.count += risen;
                history.pending.get_or_insert((port.fresh.start.saturating_sub(COUNTER_LAG), context.now));
            }
            let Some((since, noticed)) = history.pending else { continue };
            let (candidates, statuses): (Vec<_>, Vec<_>) =
                context.host.failed_or_closed(&port.info, since).into_iter().unzip();
            // The queues are read a moment after the listing that shows the failure.
            let is_known = !candidates.is_empty() && context.now.age_of(noticed) > 0;
            if statuses.contains(&Some(FailedCompletion::RETRY_EXCEEDED)) {
                history.pending = None;
            } else if is_known || context.is_last || context.now.age_of(noticed) >= CANDIDATE_WAIT {
                history.pending = None;
                reports.push(report(port, history.count, &candidates, noticed));
            }
        }
        reports
    }
}

impl History {
    /// Older mlx5 lacks the counter. There, requests that fail soon after timeouts stand in for it.
    /// Flushes do not: a healthy program has those when it closes its QPs.
    fn rise(&mut self, port: &Port, now: u64) -> u64 {
        let fresh = &port.fresh.counts;
        if fresh.sum(&[PortCounter::AckTimeouts]) != 0 {
            self.last_timeout = Some(now);
        }
        if is_counted(port) {
            return fresh.sum(&[PortCounter::RetryExceeded]);
        }
        let [failed, flushed] = [PortCounter::FailedRequests, PortCounter::FlushedRequests]
            .map(|counter| port.total.counts.sum(&[counter]));
        let failures = failed.saturating_sub(flushed).max(self.failures);
        let has_failures = std::mem::replace(&mut self.failures, failures) != failures;
        let timeout = self.last_timeout.take_if(|_| has_failures);
        timeout.is_some_and(|timeout| now - timeout < TIMEOUT_TO_FAILURE).into()
    }
}

fn is_counted(port: &Port) -> bool {
    port.total.counts.get(PortCounter::RetryExceeded).is_some()
}

fn report(port: &Port, times: u64, candidates: &[QueuePair], noticed: Moment) -> Detection {
    let evidence = Evidence::RetryExceeded(RetryExceeded {
        port: port_name(&port.info),
        counted: is_counted(port).then_some(times),
        candidates: candidates.iter().take(CANDIDATE_LIMIT).cloned().collect(),
        candidate_count: Some(candidates.len()),
        completion: None,
    });
    let first = candidates.first().filter(|first| first.gid.is_some() && first.peer.address.is_some());
    let ends = first.into_iter().flat_map(QueuePair::ends);
    Detection::new(evidence, Severity::Error, Span::at(noticed)).at(ends).counting(times)
}

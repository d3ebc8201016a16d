//! A QP that gave up on its peer. The port counts that, but does not say which QP it was.

use foldhash::HashMap;

use super::ports::about;
use crate::{
    analysis::{
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells},
        host::{Port, PortCounter, QueuePair},
        time::{IDLE_LIMIT, MILLISECOND, SECOND},
    },
    units::count,
};

/// The kernel answers from a cache, so a reading may be older than it seems.
const STALENESS: u64 = 100 * MILLISECOND;
/// How long to wait for a QP to fail or close, before reporting without one.
const PATIENCE: u64 = 2 * SECOND;
/// How many candidates the message names, and the evidence.
const NAMED: usize = 3;
const LISTED: usize = 32;

#[derive(Default)]
pub struct RetryExceeded {
    ports: HashMap<String, History>,
}

/// Times are steady.
#[derive(Default)]
struct History {
    count: u64,
    last_timeout: Option<u64>,
    /// The counter rose between these two times, which has yet to be reported.
    pending: Option<(u64, u64)>,
}

impl Rule for RetryExceeded {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let now = review.now.steady;
        for port in review.host.ports() {
            let history = self.ports.entry(port.info.name()).or_default();
            if let risen @ 1.. = history.rise(port, now) {
                history.count += risen;
                history.pending.get_or_insert((port.fresh.start.saturating_sub(STALENESS), now));
            }
            let Some((since, noticed)) = history.pending else { continue };
            let candidates = review.host.casualties(&port.info, since);
            if !candidates.is_empty() || review.at_end || now - noticed >= PATIENCE {
                history.pending = None;
                board.report(review.now, report(port, history.count, &candidates));
            }
        }
    }
}

impl History {
    /// Older mlx5 lacks the counter. There, requests that fail soon after timeouts stand in for it.
    fn rise(&mut self, port: &Port, now: u64) -> u64 {
        let fresh = &port.fresh.counts;
        if fresh.sum(&[PortCounter::AckTimeouts]) != 0 {
            self.last_timeout = Some(now);
        }
        if is_counted(port) {
            return fresh.sum(&[PortCounter::RetryExceeded]);
        }
        let has_failures = fresh.sum(&[PortCounter::FailedRequests]) != 0;
        let timeout = self.last_timeout.take_if(|_| has_failures);
        timeout.is_some_and(|timeout| now - timeout < IDLE_LIMIT / 4).into()
    }
}

fn is_counted(port: &Port) -> bool {
    port.total.counts.get(PortCounter::RetryExceeded).is_some()
}

fn report(port: &Port, times: u64, candidates: &[&QueuePair]) -> Report {
    let mut named: Vec<_> = candidates.iter().take(NAMED).map(ToString::to_string).collect();
    named.extend((candidates.len() > NAMED).then(|| format!("and {} more", candidates.len() - NAMED)));
    let suspects = if named.is_empty() {
        "no QP was seen to fail or close then".to_owned()
    } else {
        format!("failed or closed at that moment: {}", named.join("; "))
    };
    let ran = if is_counted(port) { "ran" } else { "seems to have run" };
    let first = candidates.first().filter(|first| first.gid.is_some() && first.peer.address.is_some());
    about(port, Kind::RetryExceeded, Severity::Error)
        .between(first.map_or(Vec::new(), |first| first.ends().into()))
        .says(format!("a QP on {} {ran} out of retries, {}; {suspects}", port.info.name(), count(times, "time")))
        .hint("the peer did not answer, which applications report as completion status 12 (NCCL's \"vendor err 129\"); see whether its process died first, then that both GIDs are RoCEv2 and routable (`ibwatch doctor`), that the MTUs agree, and that the traffic class is not dropped on the way")
        .with("retry_exceeded", is_counted(port).then_some(times))
        .with("candidates", &candidates[..candidates.len().min(LISTED)])
        .count(times)
}

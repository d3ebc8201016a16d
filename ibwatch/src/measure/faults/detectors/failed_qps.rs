//! QPs of this host that have failed, could not be set up, or are about to run out of retries.

use super::{Detector, Round, ports::port_name};
use crate::{
    measure::{
        faults::thresholds::{CANDIDATE_WAIT, COUNTER_LAG, STUCK_TIME},
        host::{FailedSetup, Host},
    },
    model::{
        Event, EventKind, Limit, Limits, Moment, QpFilter, Queue, Span,
        finding::{
            Detection, Evidence, Kind, Report, Severity,
            evidence::{Refusal, RetryExceeded},
            host::QpStuck,
        },
        host::{CompletionError, FailedCompletion as Status, PortCounter, QpError, QpErrorCause, QpName},
    },
};

const WAITING_LIMIT: usize = 4096;

pub struct FailedQps {
    /// These wait for the tick, by when the wire has had its say.
    completions: Queue<(Moment, CompletionError)>,
    /// And these for a while longer, for a finding that says more.
    errors: Queue<(Moment, QpError)>,
}

impl FailedQps {
    pub fn new(limits: &Limits) -> Self {
        Self {
            completions: Queue::new(limits.of(Limit::Findings), WAITING_LIMIT),
            errors: Queue::new(limits.of(Limit::Findings), WAITING_LIMIT),
        }
    }
}

impl Detector for FailedQps {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        match &event.kind {
            EventKind::CompletionError(error) => self.completions.push((event.at, (**error).clone())),
            // The host follows a failed call until the program succeeds or gives up.
            EventKind::QpError(error) if !matches!(error.cause, QpErrorCause::ModifyFailed { .. }) => {
                self.errors.push((event.at, (**error).clone()));
            }
            _ => {}
        }
        None
    }

    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let (context, mut reports) = (round.context, stuck(round));
        reports.extend(failed_setups(round));
        while let Some((at, error)) = self.completions.pop_if(|_| true) {
            let report = of_completion(context.host, error, at);
            let key = report.report.key();
            let is_on_the_wire =
                round.open.get(&key).is_some_and(|entry| entry.report.evidence.port().is_none());
            reports.extend((!is_on_the_wire).then_some(report));
        }
        let is_due = |(at, _): &(Moment, _)| context.is_last || context.now.age_of(*at) >= CANDIDATE_WAIT;
        while let Some((at, error)) = self.errors.pop_if(is_due) {
            let has_completion = context.host.has_failed_completion(&error.qp);
            if !has_completion && !round.open.iter().any(|report| accounts_for(report, &error.qp)) {
                reports.push(about(
                    &error.qp,
                    Evidence::QpError(error.clone()),
                    Severity::Warning,
                    Span::at(at),
                ));
            }
        }
        reports
    }
}

/// One finding for all QPs to a peer, or for all of a port whose peers are unknown.
fn about(qp: &QpName, evidence: Evidence, severity: Severity, seen: Span) -> Detection {
    let ends = qp.address.and(qp.peer.address).map(|_| qp.ends());
    Detection::new(evidence, severity, seen).at(ends.into_iter().flatten())
}

fn failed_setups(&Round { context, open, .. }: &Round<'_>) -> Vec<Detection> {
    let setups = context.host.failed_setups();
    // An undecided set-up must not make a warning of the error that it would be merged into.
    let has_error = !setups.is_empty()
        && (setups.iter().any(|setup| setup.is_final)
            || open.iter().any(|report| report.evidence.kind() == Kind::QpSetupFailed));
    let severity = if has_error { Severity::Error } else { Severity::Warning };
    let of_setup = |FailedSetup { error, seen, .. }: &FailedSetup| {
        QpFilter::selects(context.qps, &error.qp.ends())
            .then(|| about(&error.qp, Evidence::QpSetupFailed(error.clone()), severity, *seen))
    };
    setups.iter().filter_map(of_setup).collect()
}

fn of_completion(host: &Host, error: CompletionError, at: Moment) -> Detection {
    let (qp, status) = (error.qp.clone(), error.failure.status);
    let known = host.queue_pair(&qp);
    let port = known.as_ref().and_then(|known| host.port_of(known));
    let evidence = match (status, port) {
        (Status::RETRY_EXCEEDED | Status::RNR_RETRY_EXCEEDED, Some(port)) => {
            Evidence::RetryExceeded(RetryExceeded {
                port: port_name(&port.info),
                counted: port.total.counts.get(PortCounter::RetryExceeded),
                candidates: known.into_iter().collect(),
                candidate_count: Some(1),
                completion: Some(error.into()),
            })
        }
        _ if error.failure.receive => Evidence::LocalError(error),
        (Status::REMOTE_ACCESS, _) => Evidence::AccessError(Refusal::Completion(error.into())),
        (
            Status::BAD_RESPONSE
            | Status::REMOTE_INVALID_REQUEST
            | Status::REMOTE_OPERATION..=Status::RNR_RETRY_EXCEEDED
            | Status::REMOTE_ABORT,
            _,
        ) => Evidence::RemoteError(Refusal::Completion(error.into())),
        _ => Evidence::LocalError(error),
    };
    let culprit = qp.peer.address.filter(|_| matches!(evidence, Evidence::RetryExceeded(_)));
    about(&qp, evidence, Severity::Error, Span::at(at)).blaming(culprit)
}

fn accounts_for(report: &Report, qp: &QpName) -> bool {
    let names_its_peer = report.ends.iter().any(|end| Some(end.address) == qp.peer.address);
    let is_of_its_port = report.evidence.kind() == Kind::RetryExceeded
        && report.evidence.port().is_some_and(|(device, _)| device == qp.device);
    report.severity == Severity::Error && (names_its_peer || is_of_its_port)
}

/// The port's count of timeouts vouches for the QP context, and tells this from a wait for a receive buffer.
fn stuck(&Round { context, .. }: &Round<'_>) -> Vec<Detection> {
    const TIMEOUTS: [PortCounter; 2] = [PortCounter::AckTimeouts, PortCounter::AdaptiveRetransmissions];
    let of_qp = |(qp, seen): (_, Span)| {
        let stuck_ns = seen.last.age_of(seen.first);
        let timeouts =
            context.host.port_of(qp)?.since(seen.first.steady.saturating_sub(COUNTER_LAG), &TIMEOUTS);
        let evidence = QpStuck {
            qp: context.host.name(qp),
            unacknowledged_packets: qp
                .unacknowledged_packets
                .filter(|_| stuck_ns >= STUCK_TIME && timeouts != 0)?,
            stuck_ns,
            udp_source_port: qp.udp_source_port,
            ack_timeout_ns: qp.ack_timeout_ns,
            retry_count: qp.retry_count,
        };
        Some(about(&evidence.qp.clone(), Evidence::QpStuck(evidence), Severity::Warning, seen).counting(1))
    };
    context.host.unacknowledged().filter(|(_, seen)| seen.first != seen.last).filter_map(of_qp).collect()
}

//! Connections that cannot be made or do not last, and management transfers that do not finish.

use ibwatch_common::wire::Address;

use super::{Detector, Round};
use crate::{
    measure::faults::thresholds::{LAPSE, RECONNECTS, SHORT_LIFE, SLOW_DREP},
    model::{
        End, Event, EventKind, Limit, Limits, Number, Span, Table,
        finding::{Detection, Evidence, Severity, evidence::Rejected},
        management::{State, TransferOutcome},
    },
};

const CLIENT_LIMIT: usize = 4096;

pub struct FailedConnects;

impl Detector for FailedConnects {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        let seen = Span::at(event.at);
        match &event.kind {
            EventKind::Reject(reject) => {
                let evidence = Evidence::ConnectRejected(Rejected {
                    service_port: reject.service_port,
                    service: reject.service.clone(),
                    by: Some(reject.by),
                    reason: reject.reason.clone(),
                    reason_code: reject.reason_code,
                    detail: reject.detail.clone(),
                    nvme_status: reject.nvme_status,
                    requested: reject.requested.clone().filter(|_| reject.blames_client()),
                });
                let report =
                    Detection::between([reject.client(), reject.server()], evidence, Severity::Error, seen);
                Some(if reject.blames_client() { report.blaming([reject.client().address]) } else { report })
            }
            // A REQ that was never resent did get an answer, which the capture missed.
            EventKind::Connection(change)
                if change.state == State::TimedOut
                    && (change.attempts != 1 || matches!(change.client.number, Number::Port(_))) =>
            {
                let evidence =
                    Evidence::ConnectTimeout { service_port: change.service_port, attempts: change.attempts };
                Some(Detection::between([change.client, change.server], evidence, Severity::Error, seen))
            }
            _ => None,
        }
    }
}

/// `wait` is from a DREQ of the first end to its DREP.
pub fn slow_disconnect(ends: [End; 2], wait: Span) -> Option<Detection> {
    let waited_ns = wait.last.since(wait.first).filter(|&waited| waited >= SLOW_DREP)?;
    let report = Detection::between(ends, Evidence::SlowDisconnect { waited_ns }, Severity::Note, wait);
    Some(report.blaming([ends[1].address]))
}

pub struct Flapping {
    /// By client, server and port.
    clients: Table<(Address, Address, Option<u16>), Reconnects>,
}

struct Reconnects {
    /// Counts a connect that follows a close, so that closing many queues at once counts once.
    count: u64,
    has_closed: bool,
    seen: Span,
}

impl Flapping {
    pub fn new(limits: &Limits) -> Self {
        Self { clients: Table::new(limits.of(Limit::Findings), CLIENT_LIMIT) }
    }
}

impl Detector for Flapping {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        let EventKind::Connection(change) = &event.kind else { return None };
        // The resets of a storage controller are counted as such.
        if change.is_covered {
            return None;
        }
        let (key, seen) =
            ((change.client.address, change.server.address, change.service_port), Span::at(event.at));
        if change.state == State::Closed && change.lifetime_ns.is_some_and(|life| life < SHORT_LIFE) {
            self.clients
                .entry(&key, event.at.steady, || Reconnects { count: 0, has_closed: true, seen })?
                .has_closed = true;
            return None;
        }
        let client = self
            .clients
            .get_mut(&key)
            .filter(|client| change.state == State::Established && client.has_closed)?;
        *client = Reconnects { count: client.count + 1, has_closed: false, seen: client.seen.join(seen) };
        let evidence = Evidence::ConnectionFlapping {
            service_port: change.service_port,
            reconnects: client.count,
            stood_still_ns: None,
        };
        (client.count >= RECONNECTS).then(|| {
            Detection::between([change.client, change.server], evidence, Severity::Warning, client.seen)
                .counting(client.count)
        })
    }

    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        self.clients.expire(round.context.now.steady, LAPSE);
        Vec::new()
    }
}

pub struct StalledTransfers;

impl Detector for StalledTransfers {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        let EventKind::Rmpp(transfer) = &event.kind else { return None };
        let evidence = Evidence::RmppStalled {
            class: transfer.class,
            segments: transfer.segments,
            outcome: Some(transfer.outcome),
        };
        (transfer.outcome != TransferOutcome::Complete).then(|| {
            Detection::between([transfer.from, transfer.to], evidence, Severity::Warning, Span::at(event.at))
        })
    }
}

//! Connections that cannot be made or do not last, and management transfers that do not finish.

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use crate::{
    analysis::{
        End, Event, Number, What,
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells, board::LAPSE},
        management::{Reject, Side, State, TransferOutcome},
        time::SECOND,
    },
    units,
};

fn service(server: End, port: Option<u16>) -> String {
    port.map_or(server.address.to_string(), |port| format!("{} port {port}", server.address))
}

pub struct FailedConnects;

impl Rule for FailedConnects {
    fn observe(&mut self, event: &Event, board: &mut Board) {
        let report = match &event.what {
            What::Reject(reject) => rejected(reject),
            // A REQ that was never resent did get an answer, which the capture missed.
            What::Connection(change)
                if change.state == State::TimedOut
                    && (change.attempts != 1 || matches!(change.client.number, Number::Port(_))) =>
            {
                let service = service(change.server, change.service_port);
                Report::new(Kind::ConnectTimeout, Severity::Error, [change.client, change.server])
                    .says(format!("{} got no connection to {service}: the handshake was left unanswered", change.client.address))
                    .hint("a host with no listener would have sent a reject, so the request or its reply does not arrive, or the server hangs before it accepts; check the route both ways, the GIDs and firewalls")
                    .with("service_port", change.service_port)
                    .with("attempts", change.attempts)
                    .topic(service)
            }
            _ => return,
        };
        board.report(event.at, report);
    }
}

fn rejected(reject: &Reject) -> Report {
    let (client, server) = (reject.client(), reject.server());
    let service = service(server, reject.service_port);
    let named = reject.service().map_or(String::new(), |name| format!(" ({name})"));
    let reason = reject.reason.replace('_', " ");
    let detail = reject.detail.as_ref().map_or(String::new(), |detail| format!("; {detail}"));
    let by_client = reject.by == Side::Client;
    let message = if by_client {
        format!("{} broke off its connect to {service}{named}: {reason}{detail}", client.address)
    } else {
        format!("{service}{named} rejected a connect from {}: {reason}{detail}", client.address)
    };
    let hint = match reject.reason_code {
        Some(4) => "the client stopped waiting, so the server is slow to accept or its reply is lost",
        Some(8) => "nothing listens on that port: start the service, or check the port number",
        Some(10) => {
            "one end still holds a connection with that QP number, as after a restart; a retry usually succeeds"
        }
        Some(12 | 18) => {
            "the server cannot resolve the path back: check its GID table and its route to the client"
        }
        Some(26) => "the server does not accept the path MTU: make the MTUs of both interfaces agree",
        Some(28) | None if by_client => "the client's application gave up on the connection; look at its log",
        Some(28) | None => {
            "the server's application refused, or it listens on another address; look at its log"
        }
        Some(_) => "compare the connection parameters of the two ends",
    };
    Report::new(Kind::ConnectRejected, Severity::Error, [client, server])
        .topic(format!("{service} {reason}"))
        .says(message)
        .hint(hint)
        .with("service_port", reject.service_port)
        .with("reason", reject.reason)
        .with("reason_code", reject.reason_code)
}

/// Reconnecting this often within a minute, each time after a short life, is flapping.
const FLAPS: u64 = 5;
const SHORT_LIFE: u64 = 30 * SECOND;
const CLIENT_LIMIT: usize = 4096;

#[derive(Default)]
pub struct Flapping {
    /// By client, server and port.
    clients: HashMap<(Address, Address, Option<u16>), Flaps>,
}

#[derive(Default)]
struct Flaps {
    /// Counts a connect that follows a close, so that closing many queues at once is one flap.
    count: u64,
    has_closed: bool,
    last_close: u64,
}

impl Rule for Flapping {
    fn observe(&mut self, event: &Event, board: &mut Board) {
        let What::Connection(change) = &event.what else { return };
        let key = (change.client.address, change.server.address, change.service_port);
        if change.state == State::Closed && change.lifetime_ns.is_some_and(|life| life < SHORT_LIFE) {
            if self.clients.len() < CLIENT_LIMIT || self.clients.contains_key(&key) {
                let flaps = self.clients.entry(key).or_default();
                (flaps.has_closed, flaps.last_close) = (true, event.at.steady);
            }
        } else if change.state == State::Established
            && let Some(flaps) = self.clients.get_mut(&key)
            && std::mem::take(&mut flaps.has_closed)
        {
            flaps.count += 1;
            if flaps.count >= FLAPS {
                let service = service(change.server, change.service_port);
                let report = Report::new(Kind::ConnectionFlapping, Severity::Warning, [change.client, change.server])
                    .says(format!("{} has reconnected to {service} {} times, each soon after the last", change.client.address, flaps.count))
                    .hint("one end keeps dropping the connection, over a keep-alive timeout or an error; look at both logs. A client that connects for each request does this on purpose")
                    .with("service_port", change.service_port)
                    .with("reconnects", flaps.count);
                board.report(event.at, report.topic(service).count(flaps.count));
            }
        }
    }

    fn review(&mut self, review: &Review<'_>, _: &Spells, _: &mut Board) {
        self.clients.retain(|_, flaps| review.now.steady.saturating_sub(flaps.last_close) < LAPSE);
    }
}

pub struct StalledTransfers;

impl Rule for StalledTransfers {
    fn observe(&mut self, event: &Event, board: &mut Board) {
        let What::Rmpp(transfer) = &event.what else { return };
        let fate = match transfer.outcome {
            TransferOutcome::Complete => return,
            TransferOutcome::Stopped => "was stopped by its receiver",
            TransferOutcome::Aborted => "was aborted",
            TransferOutcome::Stalled => "made no progress",
        };
        let (from, to) = (transfer.from, transfer.to);
        let segments = units::count(transfer.segments, "segment");
        let report = Report::new(Kind::RmppStalled, Severity::Warning, [from, to])
            .says(format!("a management transfer of class {:#04x} from {} to {} {fate} after {segments}", transfer.class, from.address, to.address))
            .hint("its segments or their ACKs are lost, or one end's agent is overloaded or does not speak RMPP; `ibwatch decode` shows the exchange")
            .with("class", transfer.class)
            .with("segments", transfer.segments);
        board.report(event.at, report);
    }
}

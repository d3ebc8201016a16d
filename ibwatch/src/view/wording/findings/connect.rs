//! Connections that cannot be made or do not last, and management transfers that do not finish.

use super::{Ends, Host, Words, words};
use crate::{
    model::{
        finding::evidence::Rejected,
        management::{Side, TransferOutcome, names},
    },
    units::{count, duration},
};

fn service(server: Host<'_>, port: Option<u16>) -> String {
    port.map_or(server.to_string(), |port| format!("{server} port {port}"))
}

pub fn rejected([client, server]: [Host<'_>; 2], rejected: &Rejected) -> Words {
    let service = service(server, rejected.service_port);
    let named = rejected.service.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    let reason = names::words(&rejected.reason);
    let detail = rejected.detail.as_ref().map_or(String::new(), |detail| format!("; {detail}"));
    let by_client = rejected.by == Some(Side::Client);
    let message = if by_client {
        format!("{client} broke off its connect to {service}{named}: {reason}{detail}")
    } else {
        format!("{service}{named} rejected a connect from {client}: {reason}{detail}")
    };
    let hint = match rejected.reason_code {
        _ if matches!(rejected.nvme_status, Some(7 | 8)) => {
            "the target does not accept the host's read depths. Only a target issues RDMA reads, so the host should ask for an initiator depth of 0, and offer at least one responder resource"
        }
        Some(4) => "the client stopped waiting, so the server is slow to accept or its reply is lost",
        Some(8) => "nothing listens on that port: start the service, or check the port number",
        Some(10) => {
            "one end still holds a connection with that QP number, as after a restart; a retry usually succeeds"
        }
        Some(12 | 18) => {
            "the server cannot resolve the path back: check its GID table and its route to the client"
        }
        Some(26) => "the server does not accept the path MTU: make the MTUs of both interfaces agree",
        Some(27) if !by_client => {
            "lower the client's initiator depth to what the server's NIC can serve, which `ibv_devinfo -v` gives as max_qp_rd_atom"
        }
        Some(28) | None if by_client => "the client's application gave up on the connection; look at its log",
        Some(28) | None => {
            "the server's application refused, or it listens on another address; look at its log"
        }
        Some(_) => "compare the connection parameters of the two ends",
    };
    words(message, hint)
}

pub fn timeout([client, server]: [Host<'_>; 2], port: Option<u16>) -> Words {
    words(
        format!("{client} got no connection to {}: the handshake was left unanswered", service(server, port)),
        "a host with no listener would have sent a reject, so the request or its reply does not arrive, or the server hangs before it accepts; check the route both ways, the GIDs and firewalls",
    )
}

pub fn flapping(
    [client, server]: [Host<'_>; 2],
    port: Option<u16>,
    reconnects: u64,
    stood_still: Option<u64>,
) -> Words {
    let cost = stood_still.map_or(String::new(), |time| format!("; IO stood still for {}", duration(time)));
    words(
        format!(
            "{client} has reconnected to {} {reconnects} times, each soon after the last{cost}",
            service(server, port)
        ),
        "one end keeps dropping the connection, over a keep-alive timeout or an error; look at both logs. A client that connects for each request does this on purpose",
    )
}

pub fn slow_disconnect([closer, other]: Ends<'_>, waited: u64) -> Words {
    words(
        format!(
            "{closer} asked {other} to disconnect, and its DREQ waited {} for the DREP",
            duration(waited)
        ),
        "the application there does not act on the disconnect event until it closes the connection itself, or the first DREQ was lost; look at its log",
    )
}

pub fn rmpp_stalled(
    [from, to]: [Host<'_>; 2],
    class: u8,
    segments: u64,
    outcome: Option<TransferOutcome>,
) -> Words {
    let fate = match outcome {
        Some(TransferOutcome::Stopped) => "was stopped by its receiver",
        Some(TransferOutcome::Aborted) => "was aborted",
        _ => "made no progress",
    };
    let segments = count(segments, "segment");
    words(
        format!("a management transfer of class {class:#04x} from {from} to {to} {fate} after {segments}"),
        "its segments or their ACKs are lost, or one end's agent is overloaded or does not speak RMPP; `ibwatch decode` shows the exchange",
    )
}

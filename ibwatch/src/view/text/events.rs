//! Events in words.

use ibwatch_common::wire::transport::Nak;

use crate::{
    model::{Atomic, EventKind, NakEvent, Terminate},
    units,
    view::wording,
};

pub struct Description {
    /// At most ten characters.
    pub label: &'static str,
    /// One line.
    pub text: String,
    /// What to try, for a finding that has just been raised.
    pub hint: Option<String>,
}

pub fn describe(event: &EventKind) -> Description {
    let mut hint = None;
    let (label, text) = match event {
        EventKind::Atomic(atomic) => ("atomic", describe_atomic(atomic)),
        EventKind::Reject(reject) => ("reject", reject.to_string()),
        EventKind::Connection(change) => ("connection", change.to_string()),
        EventKind::Nak(nak) => ("nak", describe_nak(nak)),
        EventKind::Terminate(Terminate { from, to, request, reason, .. }) => {
            let request = request.map_or(String::new(), |request| format!(", over {request}"));
            ("terminate", format!("{from} ends its connection with {to}{request}: {reason}"))
        }
        EventKind::Rmpp(transfer) => ("rmpp", transfer.to_string()),
        EventKind::CompletionError(error) => ("completion", error.to_string()),
        EventKind::QpError(error) => ("qp", error.to_string()),
        EventKind::Owner(change) => ("owner", change.to_string()),
        EventKind::CommandError(error) => ("command", error.to_string()),
        EventKind::Reset(reset) => ("reset", reset.to_string()),
        EventKind::Finding(finding) => {
            let words = wording::finding(finding);
            hint = finding.active.then_some(words.hint);
            (wording::label(finding), format!("{}: {}", finding.kind(), words.message))
        }
    };
    let text = if matches!(event, EventKind::Finding(_)) { text } else { wording::named(text) };
    Description { label, text, hint }
}

fn describe_atomic(atomic: &Atomic) -> String {
    let Atomic { requester, responder, remote_address, operand, original, result, .. } = atomic;
    let action = match (atomic.compare, atomic.swapped) {
        (Some(compare), Some(true)) => format!("if {compare} then {operand}: swapped, was {original}"),
        (Some(compare), _) => format!("if {compare} then {operand}: failed, is {original}"),
        (None, _) => format!("add {operand}: was {original}, is {result}"),
    };
    let latency =
        atomic.latency_ns.map_or(String::new(), |latency| format!(", in {}", units::duration(latency)));
    format!("{requester} → {responder} {} at {remote_address}, {action}{latency}", atomic.op.name())
}

fn describe_nak(nak: &NakEvent) -> String {
    let complaint = match nak.kind {
        Nak::Sequence => "is missing",
        Nak::Rnr => "has no receive buffer for",
        Nak::InvalidRequest => "finds invalid",
        Nak::Access => "denies access to",
        Nak::Operational => "failed to execute",
    };
    let request = nak.request.map_or(String::new(), |request| format!(" ({request})"));
    let wait = nak.wait_ns.map_or(String::new(), |wait| format!("; wait {}", units::duration(wait)));
    format!("{} {complaint} PSN {}{request} from {}{wait}", nak.from, nak.psn, nak.to)
}

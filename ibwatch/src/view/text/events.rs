//! Events in words.

use ibwatch_common::wire::transport::Nak;

use crate::{
    analysis::{Atomic, Refusal, What},
    units,
    view::wording,
};

/// A label of at most ten characters, and one line.
pub fn describe(what: &What) -> (&'static str, String) {
    match what {
        What::Atomic(atomic) => ("atomic", describe_atomic(atomic)),
        What::Reject(reject) => ("reject", reject.to_string()),
        What::Connection(change) => ("connection", change.to_string()),
        What::Nak(nak) => ("nak", describe_nak(nak)),
        What::Terminate(terminate) => {
            let request = terminate.request.map_or(String::new(), |request| format!(", over {request}"));
            (
                "terminate",
                format!(
                    "{} ends its connection with {}{request}: {}",
                    terminate.from, terminate.to, terminate.reason
                ),
            )
        }
        What::Rmpp(transfer) => ("rmpp", transfer.to_string()),
        What::Finding(finding) => (wording::label(finding), format!("{}: {}", finding.kind, finding.message)),
    }
}

/// What to try, for a finding that has just been raised.
pub fn hint(what: &What) -> Option<&str> {
    match what {
        What::Finding(finding) if finding.active => Some(&finding.hint),
        _ => None,
    }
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

fn describe_nak(nak: &Refusal) -> String {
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

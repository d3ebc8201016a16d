//! Events in words.

use std::io::{self, Write};

use ibwatch_common::wire::transport::Nak;

use crate::{
    model::{Atomic, EventKind, NakEvent, Terminate, Timestamp},
    units,
    view::wording::{self, Naming},
};

pub struct Description {
    pub label: &'static str,
    /// One line.
    pub text: String,
    /// What to try, for a finding that has just been raised.
    pub hint: Option<String>,
}

impl Description {
    pub fn write(&self, out: &mut Vec<u8>, at: Timestamp) -> io::Result<()> {
        writeln!(out, "{}  {:<10}  {}", time_of_day(at), self.label, self.text)?;
        self.hint.as_ref().map_or(Ok(()), |hint| writeln!(out, "{:29}{hint}", ""))
    }
}

/// In UTC, to the microsecond.
pub fn time_of_day(at: Timestamp) -> String {
    let time = humantime::format_rfc3339_micros(at.system_time()).to_string();
    time.split(['T', 'Z']).nth(1).unwrap_or_default().to_owned()
}

/// At most ten characters.
pub fn label(event: &EventKind) -> &'static str {
    match event {
        EventKind::Atomic(_) => "atomic",
        EventKind::Reject(_) => "reject",
        EventKind::Connection(_) => "connection",
        EventKind::Nak(_) => "nak",
        EventKind::Terminate(_) => "terminate",
        EventKind::Rmpp(_) => "rmpp",
        EventKind::CompletionError(_) => "completion",
        EventKind::QpError(_) => "qp",
        EventKind::Owner(_) => "owner",
        EventKind::CommandError(_) => "command",
        EventKind::Reset(_) => "reset",
        EventKind::Finding(finding) => wording::label(finding),
    }
}

pub fn describe(event: &EventKind, naming: Naming<'_>) -> Description {
    let mut hint = None;
    let text = match event {
        EventKind::Atomic(atomic) => describe_atomic(atomic, naming),
        EventKind::Reject(reject) => naming.of(&**reject).to_string(),
        EventKind::Connection(change) => naming.of(&**change).to_string(),
        EventKind::Nak(nak) => describe_nak(nak, naming),
        EventKind::Terminate(Terminate { from, to, request, reason, .. }) => {
            let request = request.map_or(String::new(), |request| format!(", over {request}"));
            format!("{} ends its connection with {}{request}: {reason}", naming.of(*from), naming.of(*to))
        }
        EventKind::Rmpp(transfer) => naming.of(&**transfer).to_string(),
        EventKind::CompletionError(error) => naming.of(&**error).to_string(),
        EventKind::QpError(error) => naming.of(&**error).to_string(),
        EventKind::Owner(change) => change.to_string(),
        EventKind::CommandError(error) => naming.of(&**error).to_string(),
        EventKind::Reset(reset) => naming.of(&**reset).to_string(),
        EventKind::Finding(finding) => {
            let words = wording::finding(finding, naming);
            hint = finding.active.then_some(words.hint);
            format!("{}: {}", finding.kind(), words.message)
        }
    };
    Description { label: label(event), text, hint }
}

fn describe_atomic(atomic: &Atomic, naming: Naming<'_>) -> String {
    let Atomic { requester, responder, remote_address, operand, original, result, .. } = atomic;
    let [requester, responder] = [requester, responder].map(|&end| naming.of(end));
    let action = match (atomic.compare, atomic.swapped) {
        (Some(compare), Some(true)) => format!("if {compare} then {operand}: swapped, was {original}"),
        (Some(compare), _) => format!("if {compare} then {operand}: failed, is {original}"),
        (None, _) => format!("add {operand}: was {original}, is {result}"),
    };
    let latency =
        atomic.latency_ns.map_or(String::new(), |latency| format!(", in {}", units::duration(latency)));
    format!("{requester} → {responder} {} at {remote_address}, {action}{latency}", atomic.op.name())
}

fn describe_nak(nak: &NakEvent, naming: Naming<'_>) -> String {
    let complaint = match nak.kind {
        Nak::Sequence => "is missing",
        Nak::Rnr => "has no receive buffer for",
        Nak::InvalidRequest => "finds invalid",
        Nak::Access => "denies access to",
        Nak::Operational => "failed to execute",
    };
    let request = nak.request.map_or(String::new(), |request| format!(" ({request})"));
    let wait = nak.wait_ns.map_or(String::new(), |wait| format!("; wait {}", units::duration(wait)));
    format!("{} {complaint} PSN {}{request} from {}{wait}", naming.of(nak.from), nak.psn, naming.of(nak.to))
}

//! NAKs and Terminates that end a connection.

use ibwatch_common::wire::transport::Nak;

use super::Rule;
use crate::{
    analysis::findings::store::Report,
    model::{
        Event, EventKind, NakEvent, Span, Terminate,
        finding::{
            Evidence, Severity,
            evidence::{MtuMismatch, Refusal},
        },
    },
};

pub struct Refusals;

impl Rule for Refusals {
    fn observe(&mut self, event: &Event) -> Option<Report> {
        let (ends, evidence) = match &event.kind {
            EventKind::Nak(nak) => ([nak.to, nak.from], of_nak(nak)?),
            EventKind::Terminate(terminate) => ([terminate.to, terminate.from], of_terminate(terminate)),
            _ => return None,
        };
        Some(Report::between(ends, evidence, Severity::Error, Span::at(event.at)))
    }
}

fn of_nak(&NakEvent { kind, psn, request, unproven_mtu, .. }: &NakEvent) -> Option<Evidence> {
    let refusal = Refusal::Nak { request, psn, nak: Some(kind) };
    match (kind, unproven_mtu) {
        (Nak::Sequence | Nak::Rnr, _) => None,
        (Nak::Access, _) => Some(Evidence::AccessError(refusal)),
        (Nak::InvalidRequest, Some(payload_bytes)) => {
            Some(Evidence::MtuMismatch(MtuMismatch::Refused { request, psn, payload_bytes }))
        }
        (Nak::InvalidRequest | Nak::Operational, _) => Some(Evidence::RemoteError(refusal)),
    }
}

fn of_terminate(terminate: &Terminate) -> Evidence {
    let &Terminate { request, layer, error_type, error_code, .. } = terminate;
    let refusal =
        Refusal::Terminate { request, layer, error_type, error_code, reason: Some(terminate.reason.clone()) };
    if terminate.is_access_error() { Evidence::AccessError(refusal) } else { Evidence::RemoteError(refusal) }
}

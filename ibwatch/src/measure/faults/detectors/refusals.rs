//! Requests that a responder refuses for good, or cannot tell from one that it has already served.

use ibwatch_common::wire::transport::Nak;

use super::Detector;
use crate::{
    measure::flows::PsnReuse,
    model::{
        End, Event, EventKind, NakEvent, Span, Terminate,
        finding::{
            Detection, Evidence, Severity,
            evidence::{MtuMismatch, Refusal},
        },
    },
};

pub struct Refusals;

impl Detector for Refusals {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        let (ends, evidence) = match &event.kind {
            EventKind::Nak(nak) => ([nak.to, nak.from], of_nak(nak)?),
            EventKind::Terminate(terminate) => ([terminate.to, terminate.from], of_terminate(terminate)),
            _ => return None,
        };
        // The responder has refused a read that its own handshake had allowed.
        let breaks_its_word = matches!(
            evidence,
            Evidence::RemoteError(Refusal::Nak { outstanding: Some(outstanding), agreed: Some(agreed), .. })
                if outstanding <= agreed
        );
        let report = Detection::between(ends, evidence, Severity::Error, Span::at(event.at));
        Some(if breaks_its_word { report.blaming([ends[1].address]) } else { report })
    }
}

pub fn psn_reused(ends: [End; 2], &PsnReuse { psn, request, read, at }: &PsnReuse) -> Detection {
    let evidence = Evidence::PsnReused { psn: psn.get(), request, read };
    Detection::between(ends, evidence, Severity::Error, Span::at(at)).blaming([ends[0].address])
}

fn of_nak(&NakEvent { kind, psn, request, context, .. }: &NakEvent) -> Option<Evidence> {
    let outstanding = context.outstanding.filter(|&outstanding| outstanding > 1);
    let agreed = outstanding.and(context.agreed_read_depth);
    let refusal = Refusal::Nak { request, psn, nak: Some(kind), outstanding, agreed };
    match (kind, context.unproven_mtu) {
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

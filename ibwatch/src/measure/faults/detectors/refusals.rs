//! Requests that a responder refuses for good, or cannot tell from one that it has already served.

use ibwatch_common::wire::{Address, transport::Nak};

use super::{Detector, Round};
use crate::{
    measure::flows::PsnReuse,
    model::{
        End, Event, EventKind, KeyUse, NakEvent, Span, Table, Terminate, TurnedAway,
        finding::{
            Detection, Evidence, Severity,
            evidence::{MtuMismatch, Refusal},
        },
        time::LAPSE,
    },
};

const PATH_LIMIT: usize = 1024;

pub struct Refusals {
    /// From requester to responder: the payload of a full frame that was lately refused. Without room, only a culprit is lost.
    refused_mtus: Table<[Address; 2], u16>,
}

impl Default for Refusals {
    fn default() -> Self {
        Self { refused_mtus: Table::new(TurnedAway::default(), PATH_LIMIT) }
    }
}

impl Detector for Refusals {
    fn observe(&mut self, event: &Event) -> Option<Detection> {
        let (ends, evidence) = match &event.kind {
            EventKind::Nak(nak) => ([nak.to, nak.from], of_nak(nak)?),
            EventKind::Terminate(terminate) => ([terminate.to, terminate.from], of_terminate(terminate)),
            _ => return None,
        };
        let hosts @ [requester, responder] = ends.map(|end| end.address);
        if let Evidence::MtuMismatch(MtuMismatch::Refused { payload_bytes: out, .. }) = evidence {
            self.refused_mtus.insert(hosts, out, event.at.steady);
            if let Some(&back) = self.refused_mtus.get(&[responder, requester]).filter(|&&back| back != out) {
                return Some(different_mtus(ends, [out, back], Span::at(event.at)));
            }
        }
        let is_the_responders = match &evidence {
            // It has refused a read that its own handshake had allowed.
            Evidence::RemoteError(Refusal::Nak {
                outstanding: Some(number), agreed: Some(agreed), ..
            }) => number <= agreed,
            Evidence::AccessError(Refusal::Nak { key_use, .. }) => {
                key_use.is_some_and(|key_use| key_use != KeyUse::HigherAddresses)
            }
            Evidence::RnrRetryExceeded { .. } => true,
            _ => false,
        };
        let report = Detection::between(ends, evidence, Severity::Error, Span::at(event.at));
        Some(report.blaming(is_the_responders.then_some(responder)))
    }

    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        self.refused_mtus.expire(round.context.now.steady, LAPSE);
        Vec::new()
    }
}

/// The end with the smaller one is blamed, since the other's is what the fabric was built for.
pub fn different_mtus(ends: [End; 2], path_mtu: [u16; 2], seen: Span) -> Detection {
    let evidence = Evidence::MtuMismatch(MtuMismatch::Segmented { path_mtu });
    Detection::between(ends, evidence, Severity::Error, seen)
        .blaming([ends[usize::from(path_mtu[1] < path_mtu[0])].address])
}

pub fn psn_reused(ends: [End; 2], &PsnReuse { psn, request, read, at }: &PsnReuse) -> Detection {
    let evidence = Evidence::PsnReused { psn: psn.get(), request, read };
    Detection::between(ends, evidence, Severity::Error, Span::at(at)).blaming([ends[0].address])
}

fn of_nak(&NakEvent { kind, psn, request, context, .. }: &NakEvent) -> Option<Evidence> {
    let outstanding = context.outstanding.filter(|&outstanding| outstanding > 1);
    let agreed = outstanding.and(context.agreed_read_depth);
    let refusal =
        Refusal::Nak { request, psn, nak: Some(kind), outstanding, agreed, key_use: context.key_use };
    match (kind, context.unproven_mtu) {
        (Nak::Rnr, _) if context.has_no_rnr_retries => Some(Evidence::RnrRetryExceeded { request }),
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

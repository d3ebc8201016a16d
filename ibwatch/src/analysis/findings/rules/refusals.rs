//! NAKs and Terminates that end a connection.

use ibwatch_common::wire::transport::Nak;

use crate::analysis::{
    End, Event, Refusal, Refused, What,
    findings::{Board, Kind, Report, Rule, Severity},
};

const ACCESS_HINT: &str = "the key is wrong or stale, the range lies outside the region, or the region or QP was set up without that access right";

pub struct Refusals;

impl Rule for Refusals {
    fn observe(&mut self, event: &Event, board: &mut Board) {
        let report = match &event.what {
            What::Nak(nak) => nak_report(nak),
            What::Terminate(terminate) => {
                let (kind, hint) = if terminate.is_access_error {
                    (Kind::AccessError, ACCESS_HINT)
                } else {
                    (
                        Kind::RemoteError,
                        "the peer has closed the connection for that reason; its kernel log may say more",
                    )
                };
                let report =
                    refusal(kind, [terminate.to, terminate.from], terminate.request, &terminate.reason);
                let report = report.with("layer", terminate.layer).with("error_type", terminate.error_type);
                Some(report.with("error_code", terminate.error_code).hint(hint))
            }
            _ => None,
        };
        if let Some(report) = report {
            board.report(event.at, report);
        }
    }
}

fn nak_report(nak: &Refusal) -> Option<Report> {
    let refusal =
        |kind, reason: &str| refusal(kind, [nak.to, nak.from], nak.request, reason).with("psn", nak.psn);
    Some(match (nak.kind, nak.unproven_mtu) {
        (Nak::Sequence | Nak::Rnr, _) => return None,
        (Nak::Access, _) => refusal(Kind::AccessError, "remote access error").hint(ACCESS_HINT),
        (Nak::InvalidRequest, Some(payload)) => {
            refusal(Kind::MtuMismatch, &format!("invalid request, at a frame with {payload} bytes of payload"))
                .hint("the two QPs probably have different path MTUs; compare active_mtu in `ibv_devinfo` on both hosts, and give both QPs the smaller")
                .with("payload_bytes", payload)
        }
        (Nak::InvalidRequest, None) => refusal(Kind::RemoteError, "invalid request").hint(
            "a send may be longer than its receive buffer, an atomic misaligned, more reads outstanding than max_dest_rd_atomic, or the operation not enabled on that QP",
        ),
        (Nak::Operational, _) => refusal(Kind::RemoteError, "remote operational error")
            .hint("the responder failed on its own side, often over a bad receive buffer; look at its completion errors and kernel log"),
    })
}

fn refusal(kind: Kind, ends: [End; 2], request: Option<Refused>, reason: &str) -> Report {
    let [requester, responder] = ends;
    let what = request.map_or("a request".to_owned(), |request| request.to_string());
    Report::new(kind, Severity::Error, ends)
        .says(format!("{responder} refused {what} from {requester}: {reason}"))
        .with("request", request)
}

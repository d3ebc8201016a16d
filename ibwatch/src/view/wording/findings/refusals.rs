//! NAKs and Terminates that end a connection.

use ibwatch_common::wire::transport::Nak;

use super::{Ends, Named, Words, words};
use crate::model::{RefusedRequest, finding::evidence::Refusal, host::FailedCompletion};

fn refused([requester, responder]: Ends<'_>, request: Option<RefusedRequest>, reason: &str) -> String {
    let request = request.map_or("a request".to_owned(), |request| request.to_string());
    format!("{responder} refused {request} from {requester}: {reason}")
}

fn message(ends: Ends<'_>, refusal: &Refusal, of_nak: &str) -> String {
    match refusal {
        Refusal::Nak { request, .. } => refused(ends, *request, of_nak),
        Refusal::Terminate { request, reason, .. } => {
            refused(ends, *request, reason.as_deref().unwrap_or("Terminate"))
        }
        Refusal::Completion(error) => ends[0].naming.of(&**error).to_string(),
    }
}

pub fn access_error(ends: Ends<'_>, refusal: &Refusal) -> Words {
    words(
        message(ends, refusal, "remote access error"),
        "the key is wrong or stale, the range lies outside the region, or the region or QP was set up without that access right",
    )
}

pub fn remote_error(ends: Ends<'_>, refusal: &Refusal) -> Words {
    if let &Refusal::Nak { outstanding: Some(outstanding), agreed, .. } = refusal {
        return too_many_reads(ends, refusal, outstanding, agreed);
    }
    let (reason, hint) = match refusal {
        Refusal::Nak { nak: Some(Nak::Operational), .. } => (
            "remote operational error",
            "the responder failed on its own side, often over a bad receive buffer; look at its completion errors and kernel log",
        ),
        Refusal::Completion(error) if error.failure.status != FailedCompletion::REMOTE_INVALID_REQUEST => (
            "",
            "the peer failed on its own side, often over a bad receive buffer; look at its completion errors and kernel log",
        ),
        Refusal::Nak { .. } | Refusal::Completion(_) => (
            "invalid request",
            "a send may be longer than its receive buffer, an atomic misaligned, more reads outstanding than max_dest_rd_atomic, or the operation not enabled on that QP",
        ),
        Refusal::Terminate { .. } => {
            ("", "the peer has closed the connection for that reason; its kernel log may say more")
        }
    };
    words(message(ends, refusal, reason), hint)
}

fn too_many_reads(ends: Ends<'_>, refusal: &Refusal, outstanding: u16, agreed: Option<u16>) -> Words {
    let [requester, responder] = ends.map(Named::host);
    let (granted, hint) = match agreed {
        Some(agreed) if outstanding <= agreed => (
            format!(", though {agreed} were granted"),
            format!(
                "the QP on {responder} takes fewer than its handshake promised: check its max_dest_rd_atomic"
            ),
        ),
        Some(agreed) => (
            format!(", where only {agreed} were granted"),
            format!("the QP on {requester} sends more than its handshake agreed: check its max_rd_atomic"),
        ),
        None => (
            String::new(),
            format!(
                "{requester} probably has more in flight than {responder} takes: its max_rd_atomic must not exceed the other's max_dest_rd_atomic"
            ),
        ),
    };
    words(
        message(
            ends,
            refusal,
            &format!("invalid request, at number {outstanding} of the reads and atomics in flight{granted}"),
        ),
        hint,
    )
}

pub fn psn_reused(
    [requester, responder]: Ends<'_>,
    psn: u32,
    request: RefusedRequest,
    read: RefusedRequest,
) -> Words {
    words(
        format!(
            "{requester} sent {request} with PSN {psn}, which {read} had taken, so {responder} never acknowledged it as new"
        ),
        "a read takes one PSN for each frame of its response; the requester's stack miscounts them, or assumes a larger path MTU than the responder uses",
    )
}

pub fn mtu_mismatch(ends: Ends<'_>, request: Option<RefusedRequest>, payload: u16) -> Words {
    words(
        refused(ends, request, &format!("invalid request, at a frame with {payload} bytes of payload")),
        "the two QPs probably have different path MTUs; compare active_mtu in `ibv_devinfo` on both hosts, and give both QPs the smaller",
    )
}

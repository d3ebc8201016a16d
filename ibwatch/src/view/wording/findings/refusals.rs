//! NAKs and Terminates that end a connection.

use ibwatch_common::wire::transport::Nak;

use super::{Ends, Named, Words, words};
use crate::{
    model::{KeyUse, RefusedRequest, finding::evidence::Refusal, host::FailedCompletion},
    units::count,
};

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
    let (key_use, responder) =
        (if let &Refusal::Nak { key_use, .. } = refusal { key_use } else { None }, ends[1].host());
    let hint = match key_use {
        Some(KeyUse::LowerAddresses) => format!(
            "this key works at lower addresses, so the request lies beyond the region's end, unless that was deregistered just then: check the length that {responder} has registered against what it told its peers, and against max_mr_size"
        ),
        Some(KeyUse::HigherAddresses) => "this key works at higher addresses, so the request lies before the region's start: check the address that it was computed from".into(),
        Some(KeyUse::SameOperation) => format!(
            "this key has worked at that address, so it is stale: {responder} has deregistered or invalidated the region while it was in use"
        ),
        Some(KeyUse::OtherOperations) => format!(
            "this key works at that address for other operations, so the region or the QP on {responder} lacks the access right for this one"
        ),
        None => "the key is wrong or stale, the range lies outside the region, or the region or QP was set up without that access right".into(),
    };
    words(message(ends, refusal, "remote access error"), hint)
}

pub fn rnr_retry_exceeded(
    [requester, responder]: Ends<'_>,
    connections: u64,
    request: Option<RefusedRequest>,
) -> Words {
    let request = request.map_or("a request".to_owned(), |request| request.to_string());
    words(
        format!(
            "{responder} was not ready for {request} of {requester}, and the handshake had allowed 0 RNR retries: one RNR NAK each has killed {}",
            count(connections, "connection")
        ),
        format!(
            "have {} post its receives before it connects or accepts, and ask for an rnr_retry_count above 0 (7 retries for ever)",
            responder.host()
        ),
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

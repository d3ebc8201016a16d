//! NAKs and Terminates that end a connection.

use ibwatch_common::wire::transport::Nak;

use super::{Words, words};
use crate::model::{End, RefusedRequest, finding::evidence::Refusal};

fn refused([requester, responder]: [End; 2], request: Option<RefusedRequest>, reason: &str) -> String {
    let request = request.map_or("a request".to_owned(), |request| request.to_string());
    format!("{responder} refused {request} from {requester}: {reason}")
}

fn message(ends: [End; 2], refusal: &Refusal, of_nak: &str) -> String {
    match refusal {
        Refusal::Nak { request, .. } => refused(ends, *request, of_nak),
        Refusal::Terminate { request, reason, .. } => {
            refused(ends, *request, reason.as_deref().unwrap_or("Terminate"))
        }
    }
}

pub fn access_error(ends: [End; 2], refusal: &Refusal) -> Words {
    words(
        message(ends, refusal, "remote access error"),
        "the key is wrong or stale, the range lies outside the region, or the region or QP was set up without that access right",
    )
}

pub fn remote_error(ends: [End; 2], refusal: &Refusal) -> Words {
    let (reason, hint) = match refusal {
        Refusal::Nak { nak: Some(Nak::Operational), .. } => (
            "remote operational error",
            "the responder failed on its own side, often over a bad receive buffer; look at its completion errors and kernel log",
        ),
        Refusal::Nak { .. } => (
            "invalid request",
            "a send may be longer than its receive buffer, an atomic misaligned, more reads outstanding than max_dest_rd_atomic, or the operation not enabled on that QP",
        ),
        Refusal::Terminate { .. } => {
            ("", "the peer has closed the connection for that reason; its kernel log may say more")
        }
    };
    words(message(ends, refusal, reason), hint)
}

pub fn mtu_mismatch(ends: [End; 2], request: Option<RefusedRequest>, payload: u16) -> Words {
    words(
        refused(ends, request, &format!("invalid request, at a frame with {payload} bytes of payload")),
        "the two QPs probably have different path MTUs; compare active_mtu in `ibv_devinfo` on both hosts, and give both QPs the smaller",
    )
}

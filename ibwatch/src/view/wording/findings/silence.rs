//! Requests that are resent and get no answer.

use super::{Words, words};
use crate::{
    model::{End, Timestamp, finding::evidence::Unanswered},
    units::{count, duration},
};

fn resent(requester: End, connections: u64, unanswered: &Unanswered) -> String {
    let request = unanswered.request.map_or("a request".to_owned(), |request| request.to_string());
    let others = match connections {
        ..=1 => String::new(),
        _ => format!(", and likewise on {}", count(connections - 1, "other QP")),
    };
    format!(
        "{requester} has resent {request} {} times in {}{others}",
        unanswered.resends,
        duration(unanswered.silent_ns)
    )
}

pub fn never_answered(
    ends @ [requester, responder]: [End; 2],
    connections: u64,
    unanswered: &Unanswered,
    hop_limit: u8,
) -> Words {
    let hint = if ends.iter().any(|end| end.address.is_link_local()) {
        "a link-local GID is in use, which no router forwards: choose a GID index with a routable address (NCCL_IB_GID_INDEX)"
    } else if hop_limit == 1 {
        "the hop limit is 1, so the first router drops these frames: raise it in the QP's address vector"
    } else {
        "the frames or their answers do not arrive, or that QP is not ready to receive: check the route both ways, UDP port 4791 in firewalls, and the GID index and QP number at both ends"
    };
    words(format!("{responder} has never answered: {}", resent(requester, connections, unanswered)), hint)
}

pub fn went_silent(
    [requester, responder]: [End; 2],
    connections: u64,
    unanswered: &Unanswered,
    last_answer: Option<Timestamp>,
) -> Words {
    let when = last_answer.map_or(String::new(), |time| format!(" at {}", time.in_milliseconds()));
    words(
        format!("{responder} stopped answering{when}: {}", resent(requester, connections, unanswered)),
        format!(
            "its process has probably exited or its QP has failed, or a link is down; look at the logs on {} first",
            responder.address
        ),
    )
}

pub fn large_packets_lost(
    [requester, responder]: [End; 2],
    connections: u64,
    unanswered: &Unanswered,
    payload: u32,
    largest: u32,
) -> Words {
    let resent = resent(requester, connections, unanswered);
    words(
        format!(
            "{responder} answers frames of up to {largest} bytes of payload, but not of {payload}: {resent}"
        ),
        format!(
            "a link on the path probably has a smaller MTU than the two ends; try `ping -M do -s {} {}`, then raise that link's MTU or lower the QPs' path MTU",
            payload.saturating_add(32),
            responder.address
        ),
    )
}

//! Requests that are resent and get no answer.

use ibwatch_common::layout::Protocol;

use super::{Ends, Named, Naming, Words, settings::MEND_ARP, words};
use crate::{
    model::{
        End, Timestamp,
        finding::{
            Evidence, Finding,
            evidence::{NeverAnswered, Unanswered},
        },
    },
    units::{count, duration},
};

fn resent(requester: Named<'_, End>, connections: u64, unanswered: &Unanswered) -> String {
    let unknown = if unanswered.psn.is_some() { "a request" } else { "a TCP segment" };
    let request = unanswered.request.map_or(unknown.to_owned(), |request| request.to_string());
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

/// What comparing the failed connection with other frames has shown. It takes the place of a guess.
pub fn exact_hint(finding: &Finding, naming: Naming<'_>) -> Option<String> {
    let unanswered = finding.evidence.unanswered()?;
    if let Some(wrong) = &unanswered.wrong_mac {
        let host = naming.of(wrong.address);
        let cause = if wrong.address.ip().is_ipv4() {
            format!("as when another NIC in the same subnet answers ARP for it: on {host}, {MEND_ARP}")
        } else {
            "as when another NIC has or had that address: compare `ip -6 neighbour` on its peers".to_owned()
        };
        return Some(format!(
            "frames for {} go to the MAC {}, and not to {}, which it sends from, {cause}",
            wrong.address, wrong.mac, wrong.own_mac
        ));
    }
    let peer = naming.of(finding.ends.get(1).filter(|_| unanswered.others_work)?.address);
    let step = match finding.evidence {
        Evidence::NeverAnswered(_) if finding.cause().is_none() => format!(
            "see that this QP on {peer} has reached RTR, and that each end was given the other's QP number, PSN and GID index"
        ),
        Evidence::WentSilent { .. } => format!(
            "this QP on {peer} has failed or was destroyed, so read its process's log; failing that, ECMP has put it on a link that drops"
        ),
        _ => return None,
    };
    Some(format!("another QP between these two hosts works, so both are up and reach each other: {step}"))
}

pub fn never_answered(
    ends @ [requester, responder]: Ends<'_>,
    connections: u64,
    evidence: &NeverAnswered,
) -> Words {
    let version = |protocol| if protocol == Protocol::RoceV1 { "RoCEv1" } else { "RoCEv2" };
    let (one, other) = (requester.host(), responder.host());
    let hint = match (evidence.roce_versions, evidence.partition_keys) {
        (Some([own, peer]), _) => format!(
            "{one} sends {} and {other} sends {}, so each drops the other's frames: choose GID indexes of one type on both (`show_gids`, NCCL_IB_GID_INDEX)",
            version(own),
            version(peer)
        ),
        (_, [Some(own), Some(peer)]) if own == peer => format!(
            "both send with the limited P_Key {own:#06x}, and limited members of a partition cannot reach each other: choose the index of the partition's full key (NCCL_IB_PKEY, UCX_IB_PKEY)"
        ),
        (_, [Some(own), Some(peer)]) => format!(
            "{one} sends with P_Key {own:#06x} and {other} with {peer:#06x}, which are different partitions: choose the index of the same one on both"
        ),
        _ if ends.iter().any(|end| end.address.is_link_local()) => {
            "a link-local GID is in use, which no router forwards: choose a GID index with a routable address (NCCL_IB_GID_INDEX)".into()
        }
        _ if evidence.hop_limit == 1 => {
            "the hop limit is 1, so the first router drops these frames: raise it in the QP's address vector".into()
        }
        (_, [Some(own), _]) => format!(
            "{one} sends with the limited P_Key {own:#06x}, which only a full member of that partition accepts: check the P_Key index at both ends first"
        ),
        _ if evidence.joined_late => unseen_past(responder),
        _ => "the frames or their answers do not arrive, or that QP is not ready to receive: check the route both ways, UDP port 4791 in firewalls, and the GID index and QP number at both ends".into(),
    };
    let never =
        if evidence.joined_late { "has not answered since the watch began" } else { "has never answered" };
    words(format!("{responder} {never}: {}", resent(requester, connections, &evidence.unanswered)), hint)
}

fn unseen_past(responder: Named<'_, End>) -> String {
    format!(
        "what came before was not seen: if this connection had worked, look at the logs on {} first; if not, check the route both ways, UDP port 4791 in firewalls, and the GID index at both ends",
        responder.host()
    )
}

pub fn already_silent([requester, responder]: Ends<'_>, connections: u64, unanswered: &Unanswered) -> Words {
    words(
        format!(
            "{responder} was already silent when this connection was first seen: {}",
            resent(requester, connections, unanswered)
        ),
        unseen_past(responder),
    )
}

pub fn responses_lost([requester, responder]: Ends<'_>, connections: u64, unanswered: &Unanswered) -> Words {
    words(
        format!("{responder} answers, but in vain: {}", resent(requester, connections, unanswered)),
        format!(
            "the answers pass the point of capture and are lost after it; check the way from there to {}, its firewall, and that its QP expects this peer",
            requester.host()
        ),
    )
}

pub fn nak_loop([requester, responder]: Ends<'_>, unanswered: &Unanswered, naks: u32) -> Words {
    words(
        format!(
            "{responder} has asked {requester} for PSN {} with {}, and has accepted nothing for {}",
            unanswered.psn.unwrap_or(0),
            count(naks.into(), "NAK"),
            duration(unanswered.silent_ns)
        ),
        "that one frame is dropped every time, or the two QPs disagree on the PSN; compare the requester's sq_psn with the responder's rq_psn",
    )
}

pub fn went_silent(
    [requester, responder]: Ends<'_>,
    connections: u64,
    unanswered: &Unanswered,
    last_answer: Option<Timestamp>,
) -> Words {
    let when = last_answer.map_or(String::new(), |time| format!(" at {}", time.in_milliseconds()));
    words(
        format!("{responder} stopped answering{when}: {}", resent(requester, connections, unanswered)),
        format!(
            "its process has probably exited or its QP has failed, or a link is down; look at the logs on {} first",
            responder.host()
        ),
    )
}

pub fn large_packets_lost(
    [requester, responder]: Ends<'_>,
    connections: u64,
    unanswered: &Unanswered,
    payload: Option<u32>,
    largest: u32,
) -> Words {
    let resent = resent(requester, connections, unanswered);
    let large = payload.map_or("of the path MTU".to_owned(), |payload| format!("of {payload}"));
    let message = match largest {
        0 => format!(
            "small frames have crossed between {} and {responder} both ways, but not frames {large}{}: {resent}",
            requester.host(),
            if payload.is_some() { " bytes of payload" } else { "" }
        ),
        _ => format!(
            "{responder} answers frames of up to {largest} bytes of payload, but not {large}: {resent}"
        ),
    };
    let size = payload.map_or("SIZE".to_owned(), |payload| payload.saturating_add(32).to_string());
    words(
        message,
        format!(
            "a link on the path probably has a smaller MTU than the two ends; try `ping -M do -s {size} {}`, then raise that link's MTU or lower the QPs' path MTU",
            responder.address
        ),
    )
}

//! The evidence of a failed request, with all that narrows down its cause.

use ibwatch_common::{
    layout::{FlowKey, Protocol},
    wire::{Address, Psn},
};

use super::outcome::{Start, start};
use crate::{
    measure::{
        faults::context::Measurements,
        flows::{FlowId, Heard, Hop, Retries},
    },
    model::{
        Hosts,
        finding::{
            Detection, Evidence, Kind, Severity,
            evidence::{NeverAnswered, Unanswered, WrongMac},
        },
        mac_text,
    },
};

/// The bit of a `P_Key` that makes its holder a full member. Two limited members cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;

/// `opposite` is a request that fails in the other direction between the same hosts.
pub fn report(
    kind: Kind,
    id: FlowId,
    retries: &Retries,
    opposite: Option<&Retries>,
    others_work: bool,
    context: &Measurements<'_>,
) -> Detection {
    let ends = context.flows.certain_ends(id);
    // A QP's MACs are fixed when it is set up. Where they differ and yet work, a bond sends from another than it receives on.
    let has_worked =
        others_work || [retries].into_iter().chain(opposite).any(|own| own.psn != own.opening_psn);
    let unanswered = Unanswered {
        psn: retries.psn.map(Psn::get),
        resends: retries.resends.max(retries.answered_in_vain),
        silent_ns: retries.span.last.age_of(retries.span.first),
        request: retries.request,
        others_work,
        wrong_mac: wrong_mac(ends.map(|end| end.address), retries, opposite)
            .filter(|_| !has_worked)
            .map(Box::new),
    };
    let misaddressed = unanswered.wrong_mac.as_ref().map(|wrong| wrong.address);
    let report = |evidence| Detection::between(ends, evidence, Severity::Error, retries.span);
    let last_answer = match retries.heard {
        Heard::Answer(at) => Some(at.timestamp()),
        Heard::Never | Heard::SmallFrames | Heard::Inferred => None,
    };
    let detection = match kind {
        Kind::LargePacketsLost => report(Evidence::LargePacketsLost {
            unanswered,
            payload_bytes: retries.payload,
            largest_answered_bytes: retries.largest_answered.unwrap_or(0),
        }),
        Kind::ResponsesLost => report(Evidence::ResponsesLost { unanswered }),
        Kind::NakLoop => report(Evidence::NakLoop { unanswered, sequence_naks: retries.naks }),
        Kind::NeverAnswered => {
            let evidence = never_answered(id, unanswered, retries, opposite, context);
            let culprits = match (evidence.roce_versions, evidence.partition_keys) {
                (Some([own, _]), _) => vec![ends[usize::from(own != Protocol::RoceV1)].address],
                (None, [Some(_), Some(_)]) => ends.map(|end| end.address).into(),
                _ => Vec::new(),
            };
            report(Evidence::NeverAnswered(evidence)).blaming(culprits)
        }
        _ if retries.heard == Heard::Never => {
            report(Evidence::WentSilent { unanswered, last_answer, joined_late: true })
        }
        _ => report(Evidence::WentSilent { unanswered, last_answer, joined_late: false })
            .blaming([ends[1].address]),
    };
    if misaddressed.is_some() { detection.blaming(misaddressed) } else { detection }
}

/// How the frames of each direction were addressed.
fn hops(retries: &Retries, opposite: Option<&Retries>) -> Option<[Hop; 2]> {
    Some([retries.hops[0]?, retries.hops[1].or(opposite.and_then(|opposite| opposite.hops[0]))?])
}

/// On one link, the frames for a host go to the MAC that it sends from. Where that holds for neither host, a router may
/// be between them.
fn wrong_mac(hosts: [Address; 2], retries: &Retries, opposite: Option<&Retries>) -> Option<WrongMac> {
    let [out, back] = hops(retries, opposite)?;
    let (address, sent, received) = match (back.destination == out.source, out.destination == back.source) {
        (false, true) => (hosts[0], out, back),
        (true, false) => (hosts[1], back, out),
        _ => return None,
    };
    Some(WrongMac { address, mac: mac_text(received.destination), own_mac: mac_text(sent.source) })
}

fn never_answered(
    id: FlowId,
    unanswered: Unanswered,
    retries: &Retries,
    opposite: Option<&Retries>,
    context: &Measurements<'_>,
) -> NeverAnswered {
    let (own, peer) = (retries.partition_key, opposite.and_then(|opposite| opposite.partition_key));
    let partition_keys = match own.zip(peer) {
        Some((one, other)) if (one | other) & FULL_MEMBER == 0 || (one ^ other) & !FULL_MEMBER != 0 => {
            [own, peer]
        }
        Some(_) => [None; 2],
        None => [own.filter(|key| key & FULL_MEMBER == 0), None],
    };
    NeverAnswered {
        unanswered,
        hop_limit: context.flows.profile(id).hop_limit,
        via_router: hops(retries, opposite)
            .is_some_and(|[out, back]| back.destination != out.source && out.destination != back.source),
        partition_keys,
        roce_versions: roce_versions(context.flows.key(id), context),
        joined_late: start(id, retries, context) != Start::Seen,
    }
}

/// The requester's and the peer's, if the peer sends only with the other one.
fn roce_versions(key: &FlowKey, context: &Measurements<'_>) -> Option<[Protocol; 2]> {
    let versions = match key.protocol()? {
        Protocol::RoceV1 => [Protocol::RoceV1, Protocol::RoceV2],
        Protocol::RoceV2 => [Protocol::RoceV2, Protocol::RoceV1],
        Protocol::InfiniBand | Protocol::Iwarp => return None,
    };
    let peer_sends = |protocol| {
        let back = Hosts { protocol: Some(protocol), ..Hosts::of(key).reversed() };
        context.totals.peers.get(back).is_some_and(|sent| sent.packets() != 0)
    };
    (versions.map(peer_sends) == [false, true]).then_some(versions)
}

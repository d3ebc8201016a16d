//! The causes that evidence can name by itself. Findings with the same one make one verdict, wherever they are.

use ibwatch_common::{layout::Protocol, wire::Address};

use super::{
    Evidence,
    evidence::{NeverAnswered, Refusal},
};
use crate::model::{End, inventory::Attribution};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// Each with the address at fault.
    WrongMac(Address),
    RoceV1(Address),
    LinkLocalGid(Address),
    PartitionKeys,
    HopLimit,
    SourcePort(u16),
    /// A responder, and a key that it refuses.
    Key(Address, u32),
    /// The environment in which a job's launcher has started it.
    Launch(super::Kind, String),
}

impl Cause {
    pub(super) fn of(evidence: &Evidence, ends: &[End], attribution: &Attribution) -> Option<Self> {
        if let Some(wrong) = evidence.unanswered().and_then(|unanswered| unanswered.wrong_mac.as_ref()) {
            return Some(Self::WrongMac(wrong.address));
        }
        match evidence {
            Evidence::NeverAnswered(evidence) => {
                Self::of_silence(evidence, ends.first_chunk()?.map(|end| end.address))
            }
            Evidence::AccessError(Refusal::Nak { request, .. }) => {
                Some(Self::Key(ends.get(1)?.address, request.as_ref()?.rkey?))
            }
            &Evidence::OneSourcePort { source_port, .. } => Some(Self::SourcePort(source_port)),
            Evidence::VerbsFailed(_) | Evidence::TcpFallback(_) => {
                Some(Self::Launch(evidence.kind(), attribution.job.clone()?))
            }
            _ => None,
        }
    }

    /// Link-local GIDs and a hop limit of 1 work within one subnet, so they are the cause only where a router lies between.
    fn of_silence(evidence: &NeverAnswered, hosts: [Address; 2]) -> Option<Self> {
        match (evidence.roce_versions, evidence.partition_keys, hosts.map(Address::is_link_local)) {
            (Some([own, _]), ..) => Some(Self::RoceV1(hosts[usize::from(own != Protocol::RoceV1)])),
            (_, [Some(_), Some(_)], _) => Some(Self::PartitionKeys),
            (.., [own, peer]) if own != peer => Some(Self::LinkLocalGid(hosts[usize::from(peer)])),
            _ if evidence.hop_limit != 1 || evidence.unanswered.others_work => None,
            _ => (evidence.via_router || !share_usual_prefix(hosts)).then_some(Self::HopLimit),
        }
    }
}

/// A /24, or in IPv6 a /64.
fn share_usual_prefix([one, other]: [Address; 2]) -> bool {
    one.high == other.high && (!one.ip().is_ipv4() || one.low >> 8 == other.low >> 8)
}

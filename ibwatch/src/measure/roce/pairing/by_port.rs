//! Pairing by UDP source ports. There are only 16,384 of them, so among many QPs some match by chance.
//! A match therefore counts only where the ports of the other flows match too.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::batch::{Batch, Pair};
use crate::{measure::flows::FlowId, model::OrderedMap};

const PORTS: f64 = 16_384.0;
/// More flows than this on one port did not derive it.
const SHARERS_LIMIT: usize = 16;
/// Equal ports count if this share of the responders has them, and chance would do that less often than this.
const EQUAL_SHARE: f64 = 0.9;
const EQUAL_BY_CHANCE: f64 = 0.001;

/// One end of a connection: its QP, and the port that it sends from.
#[derive(Clone, Copy)]
pub struct Sender {
    pub qp: u32,
    pub port: u16,
}

pub fn are_derived(one: Sender, other: Sender) -> bool {
    [one.port, other.port] == [port_from_both_qps(one.qp, other.qp); 2]
        || [one.port, other.port] == [port_from_own_qp(one.qp), port_from_own_qp(other.qp)]
}

/// What the search for a responder's derived partner has come to.
pub enum Search {
    /// No requester has a port that it could have derived, which says nothing either way.
    NoCandidate,
    Miss,
    Hit(FlowId),
}

/// A flow is named after the QP that it goes to, so a responder's flow gives the requester's QP, and
/// `responder_qp` gives the QP that a requester's flow goes to.
pub fn search(
    requesters: &BTreeSet<(u16, FlowId)>,
    requester_qp: u32,
    responder_port: u16,
    responder_qp: impl Fn(FlowId) -> u32,
) -> Search {
    let on_port = |port| requesters.range((port, 0)..=(port, FlowId::MAX)).take(SHARERS_LIMIT + 1);
    let other_port = Some(port_from_own_qp(requester_qp)).filter(|&port| port != responder_port);
    let candidates: SmallVec<[_; 2]> =
        [responder_port].into_iter().chain(other_port).flat_map(on_port).collect();
    let mut hits = candidates.iter().filter(|&&&(port, id)| {
        are_derived(Sender { qp: requester_qp, port }, Sender { qp: responder_qp(id), port: responder_port })
    });
    match (hits.next(), hits.next()) {
        (Some(&&(_, id)), None) if candidates.len() <= SHARERS_LIMIT => Search::Hit(id),
        _ if candidates.is_empty() => Search::NoCandidate,
        _ => Search::Miss,
    }
}

/// The hits less the misses, of the searches on one port or between two hosts.
#[derive(Clone, Copy, Default)]
pub struct Score(i8);

impl Score {
    /// Returns whether the earlier searches speak for trusting this one.
    pub fn add(&mut self, is_hit: bool) -> bool {
        let is_trusted = self.0 >= 0;
        self.0 = self.0.saturating_add(if is_hit { 1 } else { -1 });
        is_trusted
    }
}

/// The pairs that use one port both ways, which no other flow has.
pub fn equal_ports(batch: &Batch<'_>) -> Vec<Pair> {
    let mut on_port: OrderedMap<u16, [Vec<FlowId>; 2]> = OrderedMap::default();
    for id in batch.requesters() {
        on_port.entry(batch.port(id)).or_default()[0].push(id);
    }
    let (mut responders, mut matched) = (0, 0);
    for (id, _) in batch.responders() {
        responders += 1;
        if let Some([_, sharers]) = on_port.get_mut(&batch.port(id)).filter(|_| batch.port(id) != 0) {
            sharers.push(id);
            matched += 1;
        }
    }
    let by_chance = (on_port.len() as f64 / PORTS).powi(matched);
    if f64::from(matched) < EQUAL_SHARE * f64::from(responders) || by_chance > EQUAL_BY_CHANCE {
        return Vec::new();
    }
    let sole_pair = |[requesters, responders]: &[Vec<FlowId>; 2]| match (&requesters[..], &responders[..]) {
        (&[requester], &[responder]) => Some(Pair { responder, requester }),
        _ => None,
    };
    on_port.values().filter_map(sole_pair).filter(|&pair| batch.asked_at(pair).is_some()).collect()
}

/// What mlx5 and newer Soft-RoCE use when the application gives no flow label.
fn port_from_both_qps(one: u32, other: u32) -> u16 {
    let product = u64::from(one) * u64::from(other);
    let folded = product ^ product >> 20;
    let flow_label = (folded ^ folded >> 40) & 0xf_ffff;
    0xc000 | (flow_label & 0x3fff ^ flow_label >> 14) as u16
}

/// What older Soft-RoCE uses: the kernel's multiplicative hash of the sender's QP number.
fn port_from_own_qp(qp: u32) -> u16 {
    0xc000 | (qp.wrapping_mul(0x61c8_8647) >> 18) as u16
}

#[cfg(test)]
mod tests {
    #[test]
    fn source_ports_are_those_that_soft_roce_6_12_chose() {
        assert_eq!(super::port_from_both_qps(21, 24), 49656);
        assert_eq!(super::port_from_both_qps(22, 23), 49658);
    }
}

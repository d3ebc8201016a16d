//! What a port's own counters say.

use super::{
    Naming, Words,
    links::{name, physical_hint},
    queue_pairs::{NO_ANSWER, NO_ANSWER_ON_INFINIBAND, retries_run_out},
    words,
};
use crate::{
    model::{
        finding::evidence::{PortCounts, PortName, RetryExceeded},
        host::{LinkLayer, PortCounter as C},
    },
    units::count,
};

/// How many candidates a message names.
const NAMED: usize = 3;

pub fn counted(events: u64, counts: &PortCounts) -> Words {
    let of = |counters: &[C]| {
        counters.iter().filter_map(|counter| *counts.counters.get(counter)?).fold(0, u64::saturating_add)
    };
    let lost = match counts.port.link_layer {
        Some(LinkLayer::InfiniBand) => {
            "packets are lost on the way, which InfiniBand's credits leave only to a faulty link or a switch that gives up on a blocked queue; `ibqueryerrors` finds those"
        }
        Some(LinkLayer::Efa) => {
            "packets are lost or late on the way; if it lasts, see that the instances share a placement group, and that the peer is alive"
        }
        Some(LinkLayer::Iwarp) => {
            "TCP segments are dropped on the way; look for discards and CRC errors here and on the switch ports"
        }
        _ => {
            "frames are dropped or reordered on the way; look for discards and CRC errors here and on the switch ports, and check that PFC or ECN covers this traffic class"
        }
    };
    let (counted, hint) = match counts.counters.keys().next() {
        Some(C::SequenceErrors) => (count(events, "sequence error"), lost),
        Some(C::AckTimeouts) => (count(events, "ACK timeout"), lost),
        Some(C::AdaptiveRetransmissions) => (count(events, "early retransmission"), lost),
        Some(C::CrcErrors) => (
            format!(
                "{} and {}",
                count(of(&[C::CrcErrors]), "CRC error"),
                count(of(&[C::SymbolErrors]), "symbol error")
            ),
            physical_hint(&counts.port),
        ),
        Some(C::Discards) if counts.port.link_layer == Some(LinkLayer::InfiniBand) => (
            count(events, "discard"),
            "the port dropped what it could not send in time, because its link was down or it got no credit; look at the switch port behind it",
        ),
        Some(C::Discards) => (
            count(events, "discard"),
            "the NIC had no room for frames that arrived: look for a slow PCIe link or many senders at once, and on RoCE see that PFC covers this traffic class",
        ),
        Some(C::TransmitWait) => (
            count(events, "tick") + " without credit",
            "the switch holds this port back, as it does under incast; if the job suffers, follow PortXmitWait from switch to switch to the port that is slow",
        ),
        Some(C::RnrNaksSent) => (
            count(events, "RNR NAK") + " sent",
            "an application on this host is behind: post receives sooner, or more of them",
        ),
        Some(C::RnrNaksReceived) => (
            count(events, "RNR NAK") + " received",
            "an application on a peer is behind: post receives sooner there, or more of them",
        ),
        Some(C::CnpsSent) => (
            count(events, "congestion notification"),
            "congestion control is slowing this port's traffic, which is its job under incast; if the job suffers, look for a hot link or uneven ECMP",
        ),
        _ => (
            format!(
                "{}, {} of them sent by it",
                count(events, "pause frame"),
                of(&[C::PausesSent, C::PfcSent])
            ),
            "pauses received mean that the switch cannot keep up, and pauses sent that this host cannot; either holds back all traffic of that priority",
        ),
    };
    words(
        format!("port {} has counted {counted}, in {}", name(&counts.port), count(counts.packets, "packet")),
        hint,
    )
}

pub fn retry_exceeded(times: u64, evidence: &RetryExceeded, naming: Naming<'_>) -> Words {
    let no_answer = if evidence.port.link_layer == Some(LinkLayer::InfiniBand) {
        NO_ANSWER_ON_INFINIBAND
    } else {
        NO_ANSWER
    };
    if let Some(error) = &evidence.completion {
        return retries_run_out(times, naming.of(error), no_answer);
    }
    let mut named: Vec<_> =
        evidence.candidates.iter().take(NAMED).map(|qp| naming.of(qp).to_string()).collect();
    let all = evidence.candidate_count.unwrap_or(evidence.candidates.len());
    named.extend((all > NAMED).then(|| format!("and {} more", all - NAMED)));
    let suspects = if named.is_empty() {
        "no QP was seen to fail or close then".to_owned()
    } else {
        format!("failed or closed at that moment: {}", named.join("; "))
    };
    let ran = if evidence.counted.is_some() { "ran" } else { "seems to have run" };
    words(
        format!(
            "a QP on {} {ran} out of retries, {}; {suspects}",
            name(&evidence.port),
            count(times, "time")
        ),
        format!(
            "the peer did not answer, which applications report as completion status 12 (NCCL's \"vendor err 129\"); {no_answer}"
        ),
    )
}

pub fn blind_spot(port: &PortName, packets: u64, sniffer: Option<&str>, offloads: Option<bool>) -> Words {
    let cause = if offloads == Some(false) {
        "they take another interface, or none if they stay within this host"
    } else {
        "the NIC handles RDMA itself, so only connections, QPs and counters show here"
    };
    let sniffer = sniffer.map_or(String::new(), |pipe| format!("run `{pipe}`, or "));
    words(
        format!("port {} has moved {} that ibwatch could not see", name(port), count(packets, "packet")),
        format!(
            "{cause}; for operations and latencies, {sniffer}mirror the switch port to a spare interface and watch that with --mirror (docs/vantage-points.md)"
        ),
    )
}

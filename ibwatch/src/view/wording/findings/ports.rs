//! What a port's own counters say.

use super::{Words, words};
use crate::{
    model::{
        finding::evidence::{PortCounts, PortName, RetryExceeded},
        host::PortCounter as C,
    },
    units::count,
};

/// How many candidates a message names.
const NAMED: usize = 3;

fn name(port: &PortName) -> String {
    format!("{}/{}", port.device, port.port)
}

pub fn counted(events: u64, counts: &PortCounts) -> Words {
    let (counted, hint) = match counts.counters.keys().next() {
        Some(C::SequenceErrors) => (
            count(events, "sequence error"),
            "frames are dropped or reordered on the way; look for discards and CRC errors here and on the switch ports, and check that PFC or ECN covers this traffic class",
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
            count(events, "pause frame"),
            "pauses received mean that the switch cannot keep up, and pauses sent that this host cannot; either holds back all traffic of that priority",
        ),
    };
    words(
        format!("port {} has counted {counted}, in {}", name(&counts.port), count(counts.packets, "packet")),
        hint,
    )
}

pub fn retry_exceeded(times: u64, evidence: &RetryExceeded) -> Words {
    let mut named: Vec<_> = evidence.candidates.iter().take(NAMED).map(ToString::to_string).collect();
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
        "the peer did not answer, which applications report as completion status 12 (NCCL's \"vendor err 129\"); see whether its process died first, then that both GIDs are RoCEv2 and routable (`ibwatch doctor`), that the MTUs agree, and that the traffic class is not dropped on the way",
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

//! Loss, missing receive buffers, congestion and contended locks.

use ibwatch_common::wire::Address;

use super::{Words, words};
use crate::{
    model::{
        End,
        finding::evidence::{Congestion, Losses, RnrNaks},
        time::MILLISECOND,
    },
    units::{count, duration, percent},
};

fn cost(stall_ns: Option<u64>) -> String {
    stall_ns.map_or(String::new(), |stall| format!(", at a cost of {}", duration(stall)))
}

pub fn packet_loss([source, destination]: [Address; 2], evidence: &Losses) -> Words {
    let &Losses { losses, packets, retransmitted_frames, sequence_naks, stall_ns, .. } = evidence;
    let message = format!(
        "{source} recovered from {losses} {} on the way to or from {destination} ({} of {}), resending {}{}",
        if losses == 1 { "loss" } else { "losses" },
        percent(losses, packets),
        count(packets, "packet"),
        count(retransmitted_frames, "frame"),
        cost(stall_ns),
    );
    let hint = if sequence_naks == 0 && stall_ns.is_some() {
        "no NAK came, so responses or the last frames of messages were lost, and each loss waited for a timeout; look for discards and CRC errors along the path, both ways"
    } else {
        "frames are dropped on the way; look for discards and CRC errors on the switch ports, and check that PFC or ECN covers this traffic class"
    };
    words(message, hint)
}

pub fn rnr_stall([requester, responder]: [End; 2], evidence: &RnrNaks) -> Words {
    let wait_ns = evidence.timer_ms.map(|timer| (timer * MILLISECOND as f64).round() as u64);
    let wait =
        wait_ns.map_or(String::new(), |wait| format!(" and made it wait {} each time", duration(wait)));
    let hint = if wait_ns.is_some_and(|wait| wait > 600 * MILLISECOND) {
        "post receives sooner, or more of them; and set min_rnr_timer, since its value 0 means the longest wait, not the shortest"
    } else {
        "the receiving application is behind: post receives sooner, or more of them"
    };
    let (times, cost) = (count(evidence.rnr_naks, "time"), cost(evidence.stall_ns));
    words(format!("{responder} had no receive buffer for {requester} {times}{wait}{cost}"), hint)
}

pub fn congestion([source, destination]: [Address; 2], evidence: &Congestion) -> Words {
    match evidence {
        &Congestion::Marks { ecn_marked, cnps, .. } => words(
            format!(
                "a queue between {source} and {destination} is filling: {} marked by ECN, {}",
                count(ecn_marked, "frame"),
                count(cnps, "congestion notification")
            ),
            "congestion control is slowing this traffic, which is its job under incast; if the job suffers, look for a hot link or uneven ECMP",
        ),
        Congestion::Pauses { pause_frames, priorities } => {
            let scope = if priorities.is_empty() {
                "the whole link".to_owned()
            } else {
                format!("priorities {priorities:?}")
            };
            words(
                format!("{} for {scope}", count(*pause_frames, "pause frame")),
                "a receiver or switch on this link cannot keep up, and holds back all traffic of that priority; follow the pause counters to where they start",
            )
        }
    }
}

pub fn atomic_contention(
    responder: Address,
    address: &str,
    [failed, tries]: [u64; 2],
    requesters: u64,
) -> Words {
    let message = format!(
        "{failed} of {} at {address} on {responder} failed ({}), from {}",
        count(tries, "compare-and-swap"),
        percent(failed, tries),
        count(requesters, "requester")
    );
    let hint = if requesters > 1 {
        "they spend their round trips spinning on one lock; back off between tries, split the lock, or take tickets with fetch-and-add"
    } else {
        "only one requester is in sight, so it competes with others beyond this vantage point or with the responder's own CPU, or it compares with a stale value"
    };
    words(message, hint)
}

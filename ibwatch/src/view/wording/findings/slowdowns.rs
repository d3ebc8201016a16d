//! Loss, missing receive buffers, congestion and contended locks.

use super::{Ends, Host, Words, words};
use crate::{
    model::{
        finding::evidence::{Congestion, Direction, Losses, RnrNaks},
        time::MILLISECOND,
    },
    units::{count, duration, percent},
};

fn cost(stall_ns: Option<u64>) -> String {
    stall_ns.map_or(String::new(), |stall| format!(", at a cost of {}", duration(stall)))
}

pub fn packet_loss([source, destination]: [Host<'_>; 2], evidence: &Losses) -> Words {
    let &Losses {
        losses, packets, retransmitted_frames, sequence_naks, stall_ns, direction, reordered, ..
    } = evidence;
    let way = match direction {
        Some(Direction::Requests) => "to",
        Some(Direction::Responses) => "back from",
        Some(Direction::Both) => "to and from",
        None => "to or from",
    };
    let what = if reordered.is_some() {
        format!("took reordering on the way {way} {destination} for loss {}", count(losses, "time"))
    } else {
        let noun = if losses == 1 { "loss" } else { "losses" };
        // Whether TCP has recovered is not followed.
        let verb = if stall_ns.is_some() { "recovered from" } else { "met" };
        format!("{verb} {losses} {noun} on the way {way} {destination}")
    };
    let message = format!(
        "{source} {what} ({} of {}), resending {}{}",
        percent(losses, packets),
        count(packets, "packet"),
        count(retransmitted_frames, "frame"),
        cost(stall_ns),
    );
    let hint = if reordered.is_some() {
        "the frames that seemed lost were reordered and did arrive; look for load balancing by packet or a bond on the path, or let the NICs accept frames out of order"
    } else if direction == Some(Direction::Responses) {
        "responses are dropped on their way to the requester; look for discards and CRC errors in that direction"
    } else if sequence_naks == 0 && stall_ns.is_some() {
        "no NAK came, so responses or the last frames of messages were lost, and each loss waited for a timeout; look for discards and CRC errors along the path, both ways"
    } else {
        "frames are dropped on the way; look for discards and CRC errors on the switch ports, and check that PFC or ECN covers this traffic class"
    };
    words(message, hint)
}

pub fn rnr_stall([requester, responder]: Ends<'_>, evidence: &RnrNaks) -> Words {
    let wait_ns = evidence.timer_ms.map(|timer| (timer * MILLISECOND as f64).round() as u64);
    let wait =
        wait_ns.map_or(String::new(), |wait| format!(" and made it wait {} each time", duration(wait)));
    let (times, cost) = (count(evidence.rnr_naks, "time"), cost(evidence.stall_ns));
    if evidence.page_faults {
        return words(
            format!("{responder} was not ready for a one-sided request of {requester} {times}{wait}{cost}"),
            "those are page faults in an on-demand-paging region: prefetch it with ibv_advise_mr, or pin it",
        );
    }
    let hint = if wait_ns.is_some_and(|wait| wait > 600 * MILLISECOND) {
        "post receives sooner, or more of them; and set min_rnr_timer, since its value 0 means the longest wait, not the shortest"
    } else {
        "the receiving application is behind: post receives sooner, or more of them"
    };
    words(format!("{responder} had no receive buffer for {requester} {times}{wait}{cost}"), hint)
}

pub fn congestion([source, destination]: [Host<'_>; 2], evidence: &Congestion) -> Words {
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

pub fn serial_reads([requester, responder]: Ends<'_>, reads: u64, back_to_back: u64) -> Words {
    words(
        format!(
            "{requester} never has two reads in flight to {responder}, though {back_to_back} of {reads} left as soon as the one before had completed"
        ),
        "the round trip caps the rate: raise max_rd_atomic on the requester and max_dest_rd_atomic on the responder, unless the application waits for each read",
    )
}

pub fn atomic_contention(
    responder: Host<'_>,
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

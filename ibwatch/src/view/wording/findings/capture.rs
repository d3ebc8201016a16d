//! Limits of the capture.

use ibwatch_common::layout::Protocol;

use super::{Host, Words, words};
use crate::units::{count, percent};

pub fn loss([source, destination]: [Host<'_>; 2], missed: u64, protocol: Option<Protocol>) -> Words {
    let missed = count(missed, if protocol == Some(Protocol::Iwarp) { "TCP range" } else { "PSN" });
    words(
        format!("the capture lacks {missed} from {source} to {destination} that nobody asked for again"),
        "the mirror or the sniffer dropped or sampled frames, or some take another path; the network lost none of these, and counts are lower bounds",
    )
}

pub fn duplicated(copies: u64, packets: u64) -> Words {
    words(
        format!(
            "{} of the RDMA frames seen were copies ({copies}), and were counted once",
            percent(copies, copies + packets)
        ),
        "they cross several captured interfaces, or both of their ports are mirrored; capturing at one point halves the load",
    )
}

pub fn one_direction([source, destination]: [Host<'_>; 2], packets: u64) -> Words {
    words(
        format!("the capture has {} from {source} to {destination}, and none back", count(packets, "frame")),
        "counts and rates hold, but latencies and pairing need both directions; mirror both, or watch the interface that the others take as well",
    )
}

pub fn clock_jump(untimed: u64) -> Words {
    let effect = match untimed {
        0 => String::new(),
        _ => format!(", which leaves {} without a latency", count(untimed, "operation")),
    };
    words(
        format!("the capture's clock jumps or runs backwards{effect}"),
        "its frames may be stamped by two clocks, as Soft-RoCE's are, or come from merged files; watching live with --iface takes its own time stamps",
    )
}

pub fn no_stamps(frames: u64, untimed: u64) -> Words {
    words(
        format!(
            "the capture has no time for {}, which leaves {} without a latency",
            count(frames, "frame"),
            count(untimed, "operation")
        ),
        "they are in simple packet blocks; have the capture written with enhanced ones, or as pcap",
    )
}

pub fn table_full(limit: u64, untracked_frames: u64) -> Words {
    words(
        format!(
            "the table of {limit} flows is full, so {} counted under no peer",
            count(untracked_frames, "frame")
        ),
        "faults on the flows that found no room go unseen; raise --flows, narrow the watch with --peer, or share it among instances",
    )
}

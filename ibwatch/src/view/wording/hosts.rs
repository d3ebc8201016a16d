//! The figures of a host, as text and the terminal view both list them.

use super::{UNKNOWN, clock, known, latency};
use crate::{
    model::{
        fabric::{HostFigures, HostTraffic},
        finding::Finding,
    },
    units,
};

/// Pairs of columns: for the host's own requests, and for those made of it.
pub const TITLES: [&str; 8] =
    ["SENT", "RECEIVED", "RTT OUT", "RTT IN", "LOST OUT", "LOST IN", "LAST SENT", "LAST RECEIVED"];

pub fn cells(host: &HostFigures) -> Vec<String> {
    let columns: [fn(&HostTraffic) -> String; 4] = [
        // A host that offloads knows its packets, but not their sizes or their loss.
        |traffic| match (traffic.bytes, traffic.packets) {
            (0, packets @ 1..) => units::number(packets as f64) + " pkt",
            (bytes, _) => units::bytes(bytes),
        },
        |traffic| latency(traffic.round_trip_ns),
        |traffic| {
            if traffic.bytes == 0 && traffic.losses == 0 {
                UNKNOWN.to_owned()
            } else {
                traffic.losses.to_string()
            }
        },
        |traffic| known(traffic.last_active.map(clock)),
    ];
    columns.iter().flat_map(|cell| [cell(&host.sent), cell(&host.received)]).collect()
}

/// Each host with the first verdict that blames it. Those come first, and the rest keep their order.
pub fn blamed<'a>(
    hosts: &'a [HostFigures],
    findings: impl IntoIterator<Item = &'a Finding>,
) -> Vec<(&'a HostFigures, Option<&'a Finding>)> {
    let mut blame = foldhash::HashMap::default();
    for verdict in findings.into_iter().filter(|finding| finding.explained_by.is_none()) {
        for &culprit in &verdict.culprits {
            blame.entry(culprit).or_insert(verdict);
        }
    }
    let mut rows: Vec<_> = hosts.iter().map(|host| (host, blame.get(&host.address).copied())).collect();
    rows.sort_by_key(|(_, verdict)| verdict.is_none());
    rows
}

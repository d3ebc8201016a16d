//! Every port that has been seen, with its machine, and with each direction apart.

use std::cmp::Reverse;

use super::{
    figures::{Cluster, Figures, Order, verdict},
    table::{Table, declare},
};
use crate::{
    model::{
        fabric::{HostFigures, HostTraffic},
        finding::Finding,
    },
    units,
    view::wording::{clock, latency},
};

pub const ROW_LIMIT: usize = 8;

/// With the first verdict that blames it.
pub type Port<'a> = (&'a HostFigures, Option<&'a Finding>);

pub fn sorted(cluster: Cluster<'_>, order: Order) -> Vec<Port<'_>> {
    let blame = cluster.blame(|finding| &finding.culprits);
    let mut ports: Vec<_> =
        cluster.ports.iter().map(|port| (port, blame.get(&port.address).copied())).collect();
    let figure: fn(&HostTraffic) -> u64 = match order {
        Order::Trouble | Order::Address => |_| 0,
        Order::Traffic => |traffic| traffic.bytes,
        Order::Operations => |traffic| traffic.packets,
        Order::Latency => |traffic| traffic.round_trip_ns.unwrap_or(0),
    };
    // Among equals, the troubled and the busiest stay first.
    ports.sort_by_key(|(port, verdict)| {
        let address = (order == Order::Address).then_some(port.address);
        (address, Reverse(figure(&port.sent).max(figure(&port.received))), verdict.is_none())
    });
    ports
}

/// Empty for two ports, which are one row of the peers.
pub fn beside_peers(figures: Figures<'_>) -> Table<'_> {
    let ports = sorted(figures.cluster(), figures.order);
    table(figures.cluster(), if ports.len() > 2 { &ports } else { &[] })
}

pub fn table<'a>(cluster: Cluster<'a>, ports: &[Port<'a>]) -> Table<'a> {
    declare("Ports", "blamed first, then troubled and busiest", ports.to_vec())
        .caption("Round trips (RTT) and losses are those of the port's own requests (out), and of the requests made of it (in).")
        .row_limit(ROW_LIMIT)
        .key(|(port, _)| port.address)
        .hosts(|(port, _)| Some([port.address; 2]))
        .name("MACHINE", move |(port, _)| cluster.naming.machine_name(port.address))
        .name("PORT", |(port, _)| port.address.to_string())
        .figure("PEERS", 5, |(port, _)| port.peers.to_string())
        .optional(4)
        .figure("SENT", 9, |(port, _)| amount(&port.sent))
        .optional(3)
        .figure("RECEIVED", 9, |(port, _)| amount(&port.received))
        .optional(3)
        .figure("RTT OUT", 7, |(port, _)| latency(port.sent.round_trip_ns))
        .figure("RTT IN", 7, |(port, _)| latency(port.received.round_trip_ns))
        .figure("LOST OUT", 8, |(port, _)| losses(&port.sent))
        .optional(1)
        .figure("LOST IN", 7, |(port, _)| losses(&port.received))
        .optional(1)
        .figure("LAST SENT", 12, |(port, _)| port.sent.last_active.map(clock))
        .optional(2)
        .figure("LAST RECEIVED", 13, |(port, _)| port.received.last_active.map(clock))
        .optional(5)
        .prose("VERDICT", |&(_, finding)| verdict(finding))
        .finish()
}

/// A host that offloads knows its packets, but not their sizes.
pub fn amount(traffic: &HostTraffic) -> String {
    match (traffic.bytes, traffic.packets) {
        (0, packets @ 1..) => units::number(packets as f64) + " pkt",
        (bytes, _) => units::bytes(bytes),
    }
}

/// None where no frames were seen.
pub fn losses(traffic: &HostTraffic) -> Option<u64> {
    (traffic.bytes != 0 || traffic.losses != 0).then_some(traffic.losses)
}

//! What the host's kernel tells, apart from what was seen on the wire.

use std::io::{self, Write};

use super::tables::table;
use crate::{
    model::{
        Snapshot,
        host::{PortCounter, PortFigures, QueuePair},
    },
    units,
    view::wording::{known, named},
};

const PORT_ROWS: usize = 16;
const QUEUE_PAIR_ROWS: usize = 20;

fn troubles(port: &PortFigures) -> Vec<String> {
    port.counters.troubles().map(|(counter, count)| format!("{} {count}", <&str>::from(counter))).collect()
}

/// A line for each port that did anything.
pub fn interval(out: &mut Vec<u8>, time: &str, snapshot: &Snapshot) -> io::Result<()> {
    let active = snapshot.host.ports.iter().filter(|port| port.counters.iter().any(|(_, count)| count != 0));
    for port in active.take(PORT_ROWS) {
        let flow = |bytes: Option<f64>, packets: Option<f64>| {
            let packets = packets.map(|rate| units::number(rate) + " packets/s");
            known(
                bytes
                    .map(units::bit_rate)
                    .into_iter()
                    .chain(packets)
                    .reduce(|bits, packets| format!("{bits} in {packets}")),
            )
        };
        let mut figures = vec![
            format!("sent {}", flow(port.sent_bytes_per_second, port.sent_packets_per_second)),
            format!("received {}", flow(port.received_bytes_per_second, port.received_packets_per_second)),
        ];
        figures.extend(troubles(port));
        writeln!(out, "{time}  {:<10}  {} {}", "port", port.info.name(), figures.join(", "))?;
    }
    Ok(())
}

pub fn summary(out: &mut Vec<u8>, snapshot: &Snapshot) -> io::Result<()> {
    let (ports, queue_pairs) = (&snapshot.host.ports, &snapshot.host.queue_pairs);
    if ports.is_empty() {
        return Ok(());
    }
    let header = ["PORT", "STATE", "SENT", "RECEIVED", "PACKETS SENT", "PACKETS RECEIVED"];
    writeln!(out, "\nFrom the host's kernel:\n\n{}", table(&header, 2, ports.iter().map(port_row)))?;
    for (port, troubles) in
        ports.iter().map(|port| (port, troubles(port))).filter(|(_, troubles)| !troubles.is_empty())
    {
        writeln!(out, "  {} counted {}", port.info.name(), troubles.join(", "))?;
    }
    if !queue_pairs.is_empty() {
        let header = ["QP", "OWNER", "PEER", "STATE", "GID", "CLASS", "MTU", "TIMEOUT"];
        writeln!(
            out,
            "\n{}",
            table(&header, 4, queue_pairs.iter().take(QUEUE_PAIR_ROWS).map(queue_pair_row))
        )?;
    }
    match queue_pairs.len().saturating_sub(QUEUE_PAIR_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "  and {}; --output json lists all", units::count(more as u64, "other")),
    }
}

fn port_row(port: &PortFigures) -> Vec<String> {
    let mut row = vec![port.info.name(), port.info.state.clone()];
    let count = |counter| port.counters.get(counter);
    row.extend(
        [PortCounter::SentBytes, PortCounter::ReceivedBytes]
            .map(|bytes| known(count(bytes).map(units::bytes))),
    );
    row.extend([PortCounter::SentPackets, PortCounter::ReceivedPackets].map(|packets| known(count(packets))));
    row
}

fn queue_pair_row(qp: &QueuePair) -> Vec<String> {
    vec![
        format!("{} qp {}", qp.device, qp.qp),
        known(qp.owner.as_ref()),
        named(qp.peer.to_string()),
        known(if qp.closed { Some("closed") } else { qp.state.map(<&str>::from) }),
        known(qp.gid_index),
        known(qp.traffic_class),
        known(qp.path_mtu),
        known(qp.ack_timeout_ns.map(units::duration)),
    ]
}

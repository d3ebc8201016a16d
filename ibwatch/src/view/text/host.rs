//! What the host's kernel tells of an interval, apart from what was seen on the wire.

use std::io::{self, Write};

use super::{Detail, table};
use crate::{
    model::Snapshot,
    units,
    view::{
        tables::{Figures, host},
        wording::known,
    },
};

const PORT_LINES: usize = 16;

pub fn is_idle(snapshot: &Snapshot) -> bool {
    snapshot.host.ports.iter().all(|port| port.counters.packets() == 0)
        && snapshot.host.processes.iter().all(|process| process.activity.rate() == 0.0)
        && snapshot.host.queue_pairs.iter().all(|qp| qp.activity.rate() == 0.0)
}

/// A line for each port that did anything and, where no frames are seen, the busiest owners, peers and QPs.
pub fn interval(out: &mut Vec<u8>, time: &str, figures: Figures<'_>, detail: Detail) -> io::Result<()> {
    let snapshot = figures.snapshot;
    let active = snapshot.host.ports.iter().filter(|port| port.counters.iter().any(|(_, count)| count != 0));
    for port in active.take(PORT_LINES) {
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
        let mut parts = vec![
            format!("sent {}", flow(port.sent_bytes_per_second, port.sent_packets_per_second)),
            format!("received {}", flow(port.received_bytes_per_second, port.received_packets_per_second)),
        ];
        parts.extend(host::troubles(port));
        writeln!(out, "{time}  {:<10}  {} {}", "port", port.info.name(), parts.join(", "))?;
    }
    if snapshot.host.queue_pairs.is_empty() || !snapshot.overall.is_empty() {
        return Ok(());
    }
    let rate = units::number(snapshot.host.processes.iter().map(|process| process.activity.rate()).sum());
    writeln!(out, "{time}  {:<10}  {rate} packets/s, by the PSNs of this host's QPs", "qps")?;
    let tables = [host::owners(figures), host::peers(figures), host::queue_pairs(figures)];
    tables.iter().try_for_each(|table| table::write_of_interval(out, table, detail))
}

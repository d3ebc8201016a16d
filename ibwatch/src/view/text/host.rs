//! What the host's kernel tells, apart from what was seen on the wire.

use std::{
    cmp::Reverse,
    fmt::Display,
    io::{self, Write},
};

use super::{Detail, tables::table, time_of_day};
use crate::{
    model::{
        Snapshot, Timestamp,
        host::{Activity, PeerActivity, PortCounter, PortFigures, ProcessActivity, QueuePair},
    },
    units,
    view::wording::{self, known, named},
};

const PORT_ROWS: usize = 16;
/// Of owners, of peers and of QPs.
const INTERVAL_ROWS: usize = 8;
const SUMMARY_ROWS: usize = 20;

const RATES: [&str; 3] = ["PKT/S SENT", "RECEIVED", "LAST MOVED"];
const TOTALS: [&str; 4] = ["PACKETS SENT", "RECEIVED", "LAST SENT", "LAST RECEIVED"];

pub fn is_idle(snapshot: &Snapshot) -> bool {
    snapshot.host.ports.iter().all(|port| port.counters.packets() == 0)
        && snapshot.host.processes.iter().all(|process| process.activity.rate() == 0.0)
        && snapshot.host.queue_pairs.iter().all(|qp| qp.activity.rate() == 0.0)
}

fn troubles(port: &PortFigures) -> Vec<String> {
    port.counters.troubles().map(|(counter, count)| format!("{} {count}", <&str>::from(counter))).collect()
}

/// A line for each port that did anything and, where no frames are seen, the busiest owners, peers and QPs.
pub fn interval(out: &mut Vec<u8>, time: &str, snapshot: &Snapshot, detail: Detail) -> io::Result<()> {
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
    let host = &snapshot.host;
    if host.queue_pairs.is_empty() || !snapshot.overall.is_empty() {
        return Ok(());
    }
    let rate = units::number(host.processes.iter().map(|process| process.activity.rate()).sum());
    writeln!(out, "{time}  {:<10}  {rate} packets/s, by the PSNs of this host's QPs", "qps")?;
    let rows = if detail == Detail::All { usize::MAX } else { INTERVAL_ROWS };
    let mut processes: Vec<_> =
        host.processes.iter().filter(|process| process.open_queue_pairs != 0).collect();
    let mut peers: Vec<_> = host.peers.iter().filter(|peer| peer.open_queue_pairs != 0).collect();
    processes.sort_by_key(|process| Reverse(process.activity.rate() as u64));
    peers.sort_by_key(|peer| Reverse(peer.activity.rate() as u64));

    let header = [&["OWNER", "STATE", "QPS"][..], &RATES].concat();
    cut_table(out, &header, 2, rows, &processes, |process| {
        [process_cells(process), rates(&process.activity)].concat()
    })?;
    let header = [&["PEER", "DEVICE", "QPS"][..], &RATES].concat();
    cut_table(out, &header, 2, rows, &peers, |peer| [peer_cells(peer), rates(&peer.activity)].concat())?;
    let header = [&["QP", "OWNER", "PEER"][..], &RATES].concat();
    cut_table(out, &header, 3, rows, &host.queue_pairs, |qp| {
        [&queue_pair_row(qp)[..3], &rates(&qp.activity)].concat()
    })?;
    writeln!(out)
}

pub fn summary(out: &mut Vec<u8>, snapshot: &Snapshot, detail: Detail) -> io::Result<()> {
    let host = &snapshot.host;
    if host.ports.is_empty() {
        return Ok(());
    }
    let header = ["PORT", "STATE", "SENT", "RECEIVED", "PACKETS SENT", "PACKETS RECEIVED"];
    writeln!(out, "\nFrom the host's kernel:\n\n{}", table(&header, 2, host.ports.iter().map(port_row)))?;
    for (port, troubles) in
        host.ports.iter().map(|port| (port, troubles(port))).filter(|(_, troubles)| !troubles.is_empty())
    {
        writeln!(out, "  {} counted {}", port.info.name(), troubles.join(", "))?;
    }
    let rows = if detail == Detail::All { usize::MAX } else { SUMMARY_ROWS };
    let moved =
        |activity: &Activity| activity.sent_packets.unwrap_or(0) + activity.received_packets.unwrap_or(0);
    let (mut processes, mut peers) = (Vec::from_iter(&host.processes), Vec::from_iter(&host.peers));
    processes.sort_by_key(|process| Reverse(moved(&process.activity)));
    peers.sort_by_key(|peer| Reverse(moved(&peer.activity)));

    let header = [&["OWNER", "STATE", "QPS"][..], &TOTALS].concat();
    cut_table(out, &header, 2, rows, &processes, |process| {
        [process_cells(process), totals(&process.activity)].concat()
    })?;
    let header = [&["PEER", "DEVICE", "QPS"][..], &TOTALS].concat();
    cut_table(out, &header, 2, rows, &peers, |peer| [peer_cells(peer), totals(&peer.activity)].concat())?;
    let header = [&["QP", "OWNER", "PEER", "STATE", "GID", "CLASS", "MTU", "TIMEOUT"][..], &TOTALS].concat();
    cut_table(out, &header, 4, rows, &host.queue_pairs, |qp| {
        [queue_pair_row(qp), totals(&qp.activity)].concat()
    })?;
    if host.processes.iter().any(|process| process.activity.may_have_wrapped) {
        writeln!(
            out,
            "\nA count with ~ may be off by multiples of 2^24: its PSN can have wrapped between two listings."
        )?;
    }
    Ok(())
}

/// The first `names` columns are aligned left. It writes nothing for no items.
fn cut_table<T>(
    out: &mut Vec<u8>,
    header: &[&str],
    names: usize,
    limit: usize,
    items: &[T],
    row: impl Fn(&T) -> Vec<String>,
) -> io::Result<()> {
    if !items.is_empty() {
        writeln!(out, "\n{}", table(header, names, items.iter().take(limit).map(row)))?;
    }
    match items.len().saturating_sub(limit) {
        0 => Ok(()),
        more => writeln!(out, "  and {}; --all lists them", units::count(more as u64, "other")),
    }
}

fn process_cells(process: &ProcessActivity) -> Vec<String> {
    vec![
        process.owner.to_string(),
        <&str>::from(process.state).to_owned(),
        process.open_queue_pairs.to_string(),
    ]
}

fn peer_cells(peer: &PeerActivity) -> Vec<String> {
    vec![wording::host(peer.peer), peer.device.clone(), peer.open_queue_pairs.to_string()]
}

fn totals(activity: &Activity) -> Vec<String> {
    let mut cells =
        Vec::from([activity.sent_packets, activity.received_packets].map(|count| packets(activity, count)));
    cells.extend([activity.last_sent, activity.last_received].map(last_moved));
    cells
}

fn rates(activity: &Activity) -> Vec<String> {
    let rates = [activity.sent_packets_per_second, activity.received_packets_per_second];
    let mut cells = Vec::from(rates.map(|rate| packets(activity, rate.map(units::number))));
    cells.push(last_moved(activity.last_moved()));
    cells
}

/// A count or a rate, marked if it is in doubt.
pub fn packets(activity: &Activity, figure: Option<impl Display>) -> String {
    known(figure.map(|figure| format!("{}{figure}", if activity.may_have_wrapped { "~" } else { "" })))
}

/// To the second, since listings are no finer.
pub fn last_moved(time: Option<Timestamp>) -> String {
    known(time.map(|time| time_of_day(time).split('.').take(1).collect::<String>()))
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

//! What the kernel tells of this host, even where no frame can be seen: its ports and QPs, and their owners and peers.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    figures::{Figures, count_rate},
    table::{Declaration, Table, Tone, declare},
};
use crate::{
    model::{
        End, Number, Row,
        host::{Activity, HostSnapshot, Owner, OwnerState, PortCounter, PortFigures, QpState},
    },
    units,
    view::wording::{known, second},
};

const MAY_HAVE_WRAPPED: &str =
    "A count with ~ may be off by multiples of 2^24: its PSN can have wrapped between two listings.";

pub fn ports(figures: Figures<'_>) -> Table<'_> {
    let mut ports = Vec::from_iter(&figures.snapshot.host.ports);
    ports.sort_by_key(|port| (port.counters.troubles().next().is_none(), port.info.is_active()));
    // The rates are the port's own, since some drivers refresh their counters less often than an interval ends.
    let bytes = move |port: &PortFigures, counter, rate: Option<f64>| {
        if figures.are_totals {
            port.counters.get(counter).map(units::bytes)
        } else {
            rate.map(units::bit_rate)
        }
    };
    let count = move |port: &PortFigures, counter, rate| packets(figures, port.counters.get(counter), rate);
    declare("Ports of this host", "from its kernel", ports)
        .name("PORT", |port| port.info.name())
        .name("STATE", |port| {
            if port.info.is_active() { Tone::Good } else { Tone::Error }.on(&port.info.state)
        })
        .figure("SENT", 9, move |port| bytes(port, PortCounter::SentBytes, port.sent_bytes_per_second))
        .figure("RECEIVED", 9, move |port| {
            bytes(port, PortCounter::ReceivedBytes, port.received_bytes_per_second)
        })
        .figure("PKT OUT", 8, move |port| count(port, PortCounter::SentPackets, port.sent_packets_per_second))
        .optional(1)
        .figure("PKT IN", 8, move |port| {
            count(port, PortCounter::ReceivedPackets, port.received_packets_per_second)
        })
        .optional(1)
        .figure("QPS", 5, |port| port.open_queue_pairs.to_string())
        .prose("TROUBLE", |port| Tone::Warning.on(troubles(port).join(", ")))
        .finish()
}

pub fn troubles(port: &PortFigures) -> Vec<String> {
    port.counters.troubles().map(|(counter, count)| format!("{} {count}", <&str>::from(counter))).collect()
}

pub fn owners(figures: Figures<'_>) -> Table<'_> {
    let mut processes = Vec::from_iter(&figures.snapshot.host.processes);
    processes.sort_by_key(|process| {
        (
            process.state != OwnerState::Stopped,
            process.open_queue_pairs == 0,
            busiest(figures, &process.activity),
        )
    });
    let may_have_wrapped =
        figures.are_totals && processes.iter().any(|process| process.activity.may_have_wrapped);
    let table = declare("Owners", "stopped ones first", processes)
        .remarks(may_have_wrapped.then(|| MAY_HAVE_WRAPPED.to_owned()))
        .idle_if(|process| !figures.are_totals && process.open_queue_pairs == 0)
        .name("OWNER", |process| brief(&process.owner))
        .name("STATE", |process| {
            let is_troubled = matches!(process.state, OwnerState::Stopped | OwnerState::Killed);
            Tone::Error.when(is_troubled).on(<&str>::from(process.state))
        })
        .figure("RANK", 4, |process| process.owner.placement.rank)
        .name("JOB", |process| process.owner.placement.job.clone())
        .optional(2)
        .name("POD", |process| process.owner.placement.pod.clone())
        .optional(4)
        .figure("QPS", 5, |process| process.open_queue_pairs.to_string());
    with_activity(table, figures, |process| &process.activity)
}

pub fn peers(figures: Figures<'_>) -> Table<'_> {
    let mut peers = Vec::from_iter(&figures.snapshot.host.peers);
    peers.sort_by_key(|peer| busiest(figures, &peer.activity));
    let table = declare("Peers of this host", "by packets, from the QPs' PSNs", peers)
        .key(|peer| (&peer.device, peer.address, peer.peer))
        .hosts(|peer| Some([peer.peer; 2]))
        .idle_if(|peer| !figures.are_totals && peer.open_queue_pairs == 0)
        .name("PEER", move |peer| figures.host(peer.peer))
        .name("DEVICE", |peer| peer.device.clone())
        .figure("QPS", 5, |peer| peer.open_queue_pairs.to_string());
    with_activity(table, figures, |peer| &peer.activity)
}

pub fn queue_pairs(figures: Figures<'_>) -> Table<'_> {
    let order = if figures.are_totals { "open ones first" } else { "failed and busy ones first" };
    let table = declare("Queue pairs", order, &figures.snapshot.host.queue_pairs)
        .key(|qp| (&qp.device, qp.qp, qp.closed))
        .hosts(|qp| qp.peer.address.map(|peer| [peer; 2]))
        .idle_if(|qp| !figures.are_totals && qp.closed && qp.activity.rate() == 0.0)
        .name("DEVICE", |qp| qp.device.clone())
        .optional(2)
        .name("QP", |qp| qp.qp.to_string())
        .name("STATE", |qp| match qp.state {
            _ if qp.closed => Tone::Faint.on("closed"),
            state => Tone::Error.when(state == Some(QpState::Error)).on(known(state.map(<&str>::from))),
        })
        .name("OWNER", |qp| qp.owner.as_ref().map(brief))
        .name("PEER", move |qp| qp.peer.address.map(|peer| figures.host(peer)))
        .name("PEER QP", |qp| qp.peer.qp)
        .optional(4)
        .figure("GID", 3, |qp| qp.gid_index)
        .optional(7)
        .figure("CLASS", 6, |qp| qp.traffic_class)
        .optional(8)
        .figure("MTU", 5, |qp| qp.path_mtu)
        .optional(9)
        .figure("TIMEOUT", 8, |qp| qp.ack_timeout_ns.map(units::duration))
        .optional(10)
        .figure("UNACKED", 8, |qp| qp.unacknowledged_packets)
        .optional(5);
    with_activity(table, figures, |qp| &qp.activity)
}

fn with_activity<'a, R>(
    table: Declaration<'a, &'a R>,
    figures: Figures<'a>,
    activity: fn(&R) -> &Activity,
) -> Table<'a> {
    let marked = move |row: &R, count: Option<u64>, rate: Option<f64>| {
        let doubt = if activity(row).may_have_wrapped { "~" } else { "" };
        packets(figures, count, rate).map(|packets| format!("{doubt}{packets}"))
    };
    table
        .figure("PKT OUT", 8, move |row| {
            marked(row, activity(row).sent_packets, activity(row).sent_packets_per_second)
        })
        .optional(1)
        .figure("PKT IN", 8, move |row| {
            marked(row, activity(row).received_packets, activity(row).received_packets_per_second)
        })
        .optional(1)
        .figure("WAITING", 8, move |row| {
            activity(row).queues.map(|queues| format!("{:.0} %", 100.0 * queues.waiting_share))
        })
        .optional(2)
        .figure("WHILE BUSY", 10, move |row| activity(row).queues?.busy_bytes_per_second.map(units::bit_rate))
        .optional(7)
        .figure("LATENCY", 8, move |row| activity(row).queues?.mean_latency_ns.map(units::duration))
        .optional(8)
        // To the second, since listings are no finer.
        .figure("LAST SENT", 9, move |row| activity(row).last_sent.map(second))
        .optional(3)
        .figure("LAST RECEIVED", 13, move |row| activity(row).last_received.map(second))
        .optional(6)
        .finish()
}

fn packets(figures: Figures<'_>, count: Option<u64>, rate: Option<f64>) -> Option<String> {
    if figures.are_totals { count.map(|count| count.to_string()) } else { rate.map(count_rate) }
}

fn busiest(figures: Figures<'_>, activity: &Activity) -> Reverse<u64> {
    let total = activity.sent_packets.unwrap_or(0) + activity.received_packets.unwrap_or(0);
    Reverse(if figures.are_totals { total } else { activity.rate() as u64 })
}

/// As a system log has it, which takes few columns.
fn brief(owner: &Owner) -> String {
    owner.pid.map_or_else(|| format!("[{}]", owner.name), |pid| format!("{}[{pid}]", owner.name))
}

/// Who has a connection open. Frames do not say; only the kernel of the end's own host can.
pub struct Owners<'a> {
    ports: &'a [PortFigures],
    /// By device and QP.
    owners: HashMap<(&'a str, u32), &'a Owner>,
}

impl<'a> Owners<'a> {
    pub fn new(host: &'a HostSnapshot) -> Self {
        // In reverse, so that of the QPs that have had a number the latest counts.
        let qps = host.queue_pairs.iter().rev();
        let owners = qps.filter_map(|qp| Some(((qp.device.as_str(), qp.qp), qp.owner.as_ref()?)));
        Self { ports: &host.ports, owners: owners.collect() }
    }

    pub fn of(&self, row: &Row) -> Option<String> {
        let known = row.ends.iter().filter_map(|&end| self.of_end(end)).map(brief);
        known.reduce(|one, other| format!("{one}, {other}"))
    }

    fn of_end(&self, end: End) -> Option<&'a Owner> {
        let Number::Qp(qp) = end.number else { return None };
        let port = self.ports.iter().find(|port| port.info.addresses.contains(&end.address))?;
        self.owners.get(&(port.info.device.as_str(), qp)).copied()
    }
}

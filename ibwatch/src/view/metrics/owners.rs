//! The metrics of this host's peers, and of the owners of its QPs.
//!
//! The oldest rows get the labels, so a series stays for as long as its row does. What the others have
//! moved is in the ports' counts.

use super::{
    families,
    series::{Family, Series},
};
use crate::model::host::{Activity, HostSnapshot, OwnerState};

const PROCESS_LIMIT: usize = 64;

pub fn add(series: &mut Series, host: &HostSnapshot, peer_limit: usize) {
    if host.ports.is_empty() {
        return;
    }
    for peer in host.peers.iter().take(peer_limit) {
        let [source, destination] =
            [peer.address, Some(peer.peer)].map(|end| end.map(|end| end.to_string()).unwrap_or_default());
        let families = [&families::PEER_PACKETS, &families::PEER_LAST_PACKET];
        add_activity(series, families, &[&peer.device, &source, &destination], &peer.activity);
    }
    for process in host.processes.iter().take(PROCESS_LIMIT) {
        let (owner, placement) = (&process.owner, &process.owner.placement);
        let [pid, rank] = [owner.pid, placement.rank]
            .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        let [job, pod] = [&placement.job, &placement.pod].map(|name| name.as_deref().unwrap_or_default());
        let labels = [&owner.name, &pid, &rank, job, pod];
        add_activity(
            series,
            [&families::PROCESS_PACKETS, &families::PROCESS_LAST_PACKET],
            &labels,
            &process.activity,
        );
        if let Some(queues) = process.activity.queues {
            series.add(&families::PROCESS_WAITING, &labels, queues.waiting_ns as f64 / 1e9);
        }
        series.add(&families::PROCESS_QUEUE_PAIRS, &labels, process.open_queue_pairs as f64);
        series.add(
            &families::PROCESS_STOPPED,
            &labels,
            u8::from(process.state == OwnerState::Stopped).into(),
        );
    }
    for (table, rows, limit) in
        [("host_peers", host.peers.len(), peer_limit), ("processes", host.processes.len(), PROCESS_LIMIT)]
    {
        series.add(&families::UNLABELLED, &[table], rows.saturating_sub(limit) as f64);
    }
}

fn add_activity(
    series: &mut Series,
    [packets, last]: [&'static Family; 2],
    labels: &[&str],
    activity: &Activity,
) {
    let ways = [
        ("sent", activity.sent_packets, activity.last_sent),
        ("received", activity.received_packets, activity.last_received),
    ];
    for (direction, count, time) in ways {
        let labels = [labels, &[direction]].concat();
        if let Some(count) = count {
            series.add(packets, &labels, count as f64);
        }
        if let Some(time) = time {
            series.add(last, &labels, time.0 as f64 / 1e9);
        }
    }
}

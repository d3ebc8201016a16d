//! The machines, each with the sum of its ports.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    figures::{Cluster, verdict},
    ports::{ROW_LIMIT, amount, losses},
    table::{Table, declare},
};
use crate::{
    model::{fabric::HostTraffic, finding::Finding, inventory::Machine},
    view::wording::{clock, list},
};

/// How many of a machine's jobs are named.
const JOB_NAMES: usize = 2;

struct Summed<'a> {
    machine: &'a Machine,
    jobs: Vec<&'a str>,
    sent: HostTraffic,
    received: HostTraffic,
    verdict: Option<&'a Finding>,
}

pub fn table(cluster: Cluster<'_>) -> Table<'_> {
    declare("Machines", "blamed first, then troubled and busiest", summed(cluster))
        .row_limit(ROW_LIMIT)
        .key(|row| &row.machine.name)
        .name("MACHINE", |row| row.machine.name.clone())
        .name("ADDRESSES", |row| list(&row.machine.addresses, 1))
        .optional(3)
        .name("JOBS", |row| list(&row.jobs, JOB_NAMES))
        .figure("SENT", 9, |row| amount(&row.sent))
        .figure("RECEIVED", 9, |row| amount(&row.received))
        .figure("LOST OUT", 8, |row| losses(&row.sent))
        .optional(1)
        .figure("LOST IN", 7, |row| losses(&row.received))
        .optional(1)
        .figure("LAST SENT", 12, |row| row.sent.last_active.map(clock))
        .optional(2)
        .prose("VERDICT", |row| verdict(row.verdict))
        .finish()
}

/// Empty where each machine is only an address, since the table of ports then says it all.
fn summed(cluster: Cluster<'_>) -> Vec<Summed<'_>> {
    let is_bare =
        |machine: &Machine| matches!(machine.addresses[..], [only] if only.to_string() == machine.name);
    if cluster.machines.iter().all(is_bare) {
        return Vec::new();
    }
    let ports: HashMap<_, _> = cluster.ports.iter().map(|port| (port.address, port)).collect();
    let blame = cluster.blame(|finding| finding.attribution.machine.as_ref());
    let mut jobs = HashMap::<_, Vec<_>>::default();
    for job in cluster.jobs {
        for machine in &job.machines {
            let own = jobs.entry(machine).or_default();
            own.extend(job.job.as_deref().filter(|name| !own.contains(name)));
        }
    }
    let mut rows = Vec::new();
    for machine in cluster.machines {
        let own = machine.addresses.iter().filter_map(|address| ports.get(address));
        rows.push(Summed {
            machine,
            jobs: jobs.remove(&machine.name).unwrap_or_default(),
            sent: sum(own.clone().map(|port| port.sent)),
            received: sum(own.map(|port| port.received)),
            verdict: blame.get(&machine.name).copied(),
        });
    }
    rows.sort_by_key(|row| {
        let both = sum([row.sent, row.received]);
        Reverse((row.verdict.map(|verdict| Reverse(verdict.severity)), both.losses, both.packets))
    });
    rows
}

fn sum(ports: impl IntoIterator<Item = HostTraffic>) -> HostTraffic {
    ports.into_iter().fold(HostTraffic::default(), |sum, port| HostTraffic {
        packets: sum.packets.saturating_add(port.packets),
        bytes: sum.bytes.saturating_add(port.bytes),
        losses: sum.losses.saturating_add(port.losses),
        last_active: sum.last_active.max(port.last_active),
        ..sum
    })
}

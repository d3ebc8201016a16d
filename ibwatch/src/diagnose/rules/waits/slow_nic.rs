//! `slow_nic`: even the quickest messages to and from one port are slow, while its peers are quick with others. A queue or a
//! busy link slows only some messages.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use crate::{
    diagnose::{
        rules::{Context, Rule, explains_loss},
        store::Entry,
        thresholds::{RATE_WINDOWS, SEVERAL_PEERS, SLOW_NIC_PERCENT, reaches},
        waits::Job,
    },
    model::{
        finding::{Detection, Evidence, Severity, verdicts::SlowNic},
        tick::Basis,
    },
};

pub struct SlowNics;

impl Rule for SlowNics {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let judged = context
            .waits
            .jobs()
            .filter(|(_, job)| job.window_began == context.now && job.pace.windows() >= RATE_WINDOWS);
        judged.flat_map(|(_, job)| slow_ports(job, context)).collect()
    }
}

fn slow_ports(job: &Job, context: &Context<'_>) -> Vec<Detection> {
    // Resent frames make some messages seem slow, and others quick.
    let is_lossy = |entry: &Entry| {
        explains_loss(&entry.finding.evidence) && job.ports().any(|port| entry.scope.contains(&port))
    };
    if context.store.judged().any(is_lossy) {
        return Vec::new();
    }
    let mut ports = BTreeMap::<Address, (u64, BTreeSet<Address>)>::new();
    // By port: whether it sends and receives, and the same with a firm rate.
    let mut ways = BTreeMap::<Address, [[bool; 2]; 2]>::new();
    for (&(path @ [source, destination], _), link) in &job.links {
        for (way, port) in path.into_iter().enumerate() {
            let [has_link, has_rate] = ways.entry(port).or_default();
            (has_link[way], has_rate[way]) =
                (true, has_rate[way] || link.peak_bytes_per_second().is_some() && !link.is_rough);
        }
        let Some(rate) = link.peak_bytes_per_second() else { continue };
        for (port, peer) in [(source, destination), (destination, source)] {
            let (peak, peers) = ports.entry(port).or_default();
            *peak = rate.max(*peak);
            peers.extend((!link.is_rough).then_some(peer));
        }
    }
    let mut peaks: Vec<_> = ports.values().map(|&(peak, _)| peak).collect();
    peaks.sort_unstable();
    let Some(&usual) = peaks.get(peaks.len() / 2) else { return Vec::new() };
    let slow = |(&port, (peak, peers)): (&Address, &(u64, BTreeSet<Address>))| {
        let is_quicker = |other: u64| !reaches(*peak, SLOW_NIC_PERCENT, other);
        let peers =
            peers.iter().filter(|peer| ports.get(peer).is_some_and(|&(other, _)| is_quicker(other))).count();
        let [bits_per_second, usual_bits_per_second] = [*peak, usual].map(|bytes| bytes.saturating_mul(8));
        let evidence = Evidence::SlowNic(SlowNic { bits_per_second, usual_bits_per_second, peers });
        // Queues give a slow link its rate sooner than a quick one, and senders that meet at one port slow each other.
        let is_known = job.basis != Basis::Queues
            || ways.get(&port).is_some_and(|[has_link, has_rate]| has_link == has_rate);
        (is_known && is_quicker(usual) && peers >= SEVERAL_PEERS)
            .then(|| context.blaming(port, evidence, Severity::Warning, [context.now; 2], peers))
    };
    ports.iter().filter_map(slow).collect()
}

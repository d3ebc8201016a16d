//! Prometheus metrics: counters and histograms only, so that they add up across a fleet.
//!
//! A series never goes backwards, and their number is bounded. Past the limits, new pairs of hosts
//! are summed under `other`, unless the user lets the series of idle pairs go away to make room.

mod families;
mod fleet;
mod host;
mod jobs;
mod management;
mod owners;
mod pairs;
mod series;
mod storage;
mod switches;
mod verdicts;

pub use fleet::FleetMetrics;
use foldhash::HashMap;
use ibwatch_common::{
    layout::{Counter, Protocol, Trouble},
    wire::{Address, Operation},
};
use pairs::{LabelledPairs, pair};
pub use series::Exposition;
use series::{Family, Series};

use crate::model::{
    Event, EventKind, Hosts, PeerTotals, Snapshot, SourceStats, TrafficStats, Vantage, VantageKind,
    finding::Finding,
};

const OTHER: &str = "other";
/// For each pair that may have series of its own: how many counters there may be in all, and how
/// many histograms, which take 23 series each. With 100 pairs, a scrape has under 10,000 series.
const COUNTERS_PER_PAIR: usize = 45;
const HISTOGRAMS_PER_FOUR_PAIRS: usize = 5;
const FINDING_LIMIT: usize = 256;

pub struct Metrics {
    vantages: Vec<Vantage>,
    machine: Option<String>,
    counters: Series,
    histograms: Series,
    storage: storage::StorageSeries,
    switches: Series,
    pairs: LabelledPairs,
    pair_limit: usize,
}

impl Metrics {
    /// A pair of hosts that has been idle for longer than `idle` gives way to newcomers.
    pub fn new(vantages: &[Vantage], machine: Option<String>, pair_limit: usize, idle: Option<u64>) -> Self {
        let ((counters, histograms, storage, switches), pairs) =
            (Default::default(), LabelledPairs::new(pair_limit, idle));
        Self {
            vantages: vantages.to_vec(),
            machine,
            counters,
            histograms,
            storage,
            switches,
            pairs,
            pair_limit,
        }
    }

    /// Notes which pairs are in use, before any has to give way. One with an active finding is.
    pub fn advance(&mut self, now: u64, booked: &PeerTotals, findings: &[Finding]) {
        self.pairs.advance(now);
        for (hosts, _) in booked.iter() {
            self.pairs.touch(pair(hosts.source, hosts.destination));
        }
        for ends in findings.iter().filter_map(|finding| finding.ends.first_chunk::<2>()) {
            self.pairs.touch(pair(ends[0].address, ends[1].address));
        }
    }

    pub fn event(&mut self, event: &Event) {
        if let EventKind::Reject(reject) = &event.kind {
            let hosts = self.labels(reject.client().address, reject.server().address, true);
            self.count(&families::REJECTS, &hosts, Some(&reject.reason), 1.0);
        } else if let EventKind::CompletionError(error) = &event.kind {
            self.counters.add(
                &families::COMPLETION_ERRORS,
                &[&error.qp.device, &error.failure.status_name],
                1.0,
            );
        } else if let EventKind::Reset(reset) = &event.kind {
            self.add_reset(reset);
        }
    }

    pub fn add_traffic(&mut self, booked: &PeerTotals) {
        // The busiest get the labels that are left. The rest are summed first, which is cheaper.
        let mut busiest: Vec<_> = booked.iter().map(|(hosts, traffic)| (hosts, &traffic.stats)).collect();
        if self.pairs.has_room(false) || self.pairs.can_give_way() {
            busiest.sort_by_key(|(_, stats)| std::cmp::Reverse(stats.counters[Counter::BYTES]));
        }
        let mut others = HashMap::<_, TrafficStats>::default();
        for (&Hosts { source, destination, protocol }, stats) in busiest {
            if protocol.is_some() && self.admit(source, destination, stats.troubles() != 0) {
                self.add(&[source, destination].map(|host| host.to_string()), protocol, stats);
            } else {
                *others.entry(protocol).or_default() += stats;
            }
        }
        for (&protocol, stats) in &others {
            self.add(&[OTHER; 2].map(str::to_owned), protocol, stats);
        }
        self.add_commands(&booked.commands);
    }

    /// All that a scrape would show now.
    pub fn exposition(&self, status: &Snapshot, is_followed: bool) -> Exposition {
        let mut series = self.counters.clone();
        for more in [&self.histograms, &self.storage.counters, &self.storage.histograms, &self.switches] {
            series.extend(more);
        }
        self.add_outstanding(&mut series, &status.storage.commands);
        self.add_findings(&mut series, &status.findings);
        verdicts::add(&mut series, &status.findings);
        jobs::add(&mut series, &status.jobs);
        host::add(&mut series, &status.host);
        owners::add(&mut series, &status.host, self.pair_limit);
        self.add_identity(&mut series, is_followed);

        let mut mostly_of_frames = Series::default();
        management::add(&mut mostly_of_frames, &status.management, &status.overflow);
        add_own(&mut mostly_of_frames, &status.source);
        for (limit, count) in status.overflow.iter() {
            mostly_of_frames.add(&families::TURNED_AWAY, &[limit.into()], count as f64);
        }
        if self.vantages.iter().all(|vantage| vantage.kind == VantageKind::Host) {
            mostly_of_frames.remove_zeros();
        }
        series.extend(&mostly_of_frames);
        Exposition::new(series)
    }

    fn admit(&mut self, one: Address, other: Address, has_errors: bool) -> bool {
        let pair = pair(one, other);
        if self.pairs.touch(pair) {
            return true;
        }
        let is_admitted =
            !self.pairs.is_absent(pair) && self.make_room(|metrics| metrics.pairs.has_room(has_errors));
        if is_admitted {
            self.pairs.add(pair);
        }
        is_admitted
    }

    /// Drops the series of idle pairs until there is room, and says whether there is.
    fn make_room(&mut self, has_room: impl Fn(&Self) -> bool) -> bool {
        while !has_room(self) {
            let Some(idle) = self.pairs.give_way() else { return false };
            let [one, other] = idle.map(|host| host.to_string());
            let storage = &mut self.storage;
            for series in
                [&mut self.counters, &mut self.histograms, &mut storage.counters, &mut storage.histograms]
            {
                series.remove_starting_with(&[&one, &other]);
                series.remove_starting_with(&[&other, &one]);
            }
        }
        true
    }

    fn labels(&mut self, source: Address, destination: Address, has_errors: bool) -> [String; 2] {
        let is_admitted = self.admit(source, destination, has_errors);
        [source, destination].map(|host| if is_admitted { host.to_string() } else { OTHER.to_owned() })
    }

    fn add(&mut self, hosts: &[String; 2], protocol: Option<Protocol>, stats: &TrafficStats) {
        let counters = &stats.counters.unpack();
        let protocol = protocol.map_or(OTHER, Protocol::name);
        let mut counts = vec![
            (&families::PACKETS, Some(protocol), counters[Counter::PACKETS]),
            (&families::BYTES, Some(protocol), counters[Counter::BYTES]),
            (&families::FAILED_SWAPS, None, stats.fault_counts().cmp_swap_failed),
        ];
        for operation in Operation::ALL {
            counts.push((
                &families::OPERATIONS,
                Some(operation.name()),
                counters[Counter::operations(operation)],
            ));
            counts.push((
                &families::OPERATION_BYTES,
                Some(operation.name()),
                counters.operation_bytes(operation),
            ));
            if let Some(distribution) = stats.latency(operation) {
                let own = [&hosts[0], &hosts[1], operation.name()];
                let limit = (HISTOGRAMS_PER_FOUR_PAIRS * self.pair_limit).div_ceil(4);
                let is_own = hosts[0] == OTHER
                    || self.histograms.contains(&families::LATENCY, &own)
                    || self.make_room(|metrics| metrics.histograms.len() < limit);
                self.histograms.observe(
                    &families::LATENCY,
                    &if is_own { own } else { [OTHER, OTHER, operation.name()] },
                    distribution,
                );
            }
        }
        counts.retain(|&(_, _, count)| count != 0);

        // A requester's error counters start at 0, since `increase()` misses one that is born at 1.
        for (trouble, family) in Trouble::ALL.iter().zip(&*families::TROUBLES) {
            let due = counters.by_kind(trouble).filter(|&(_, count)| count + counters.all_operations() != 0);
            counts.extend(due.map(|(kind, count)| (family, kind, count)));
        }
        for (family, label, count) in counts {
            self.count(family, hosts, label, count as f64);
        }
        for (cause, stall) in [("loss", stats.fault_counts().loss_ns), ("rnr", stats.fault_counts().rnr_ns)]
            .into_iter()
            .filter(|&(_, stall)| stall != 0)
        {
            self.count(&families::STALL, hosts, Some(cause), stall as f64 / 1e9);
        }
    }

    fn count(&mut self, family: &'static Family, hosts: &[String; 2], label: Option<&str>, amount: f64) {
        let mut labels: Vec<&str> = hosts.iter().map(String::as_str).chain(label).collect();
        // The last fifth of the room is kept for errors that have happened.
        let is_routine = amount == 0.0
            || [
                &families::PACKETS,
                &families::BYTES,
                &families::OPERATIONS,
                &families::OPERATION_BYTES,
                &families::ESTIMATED_PACKETS,
                &families::ESTIMATED_BYTES,
                &families::ESTIMATED_OPERATIONS,
            ]
            .contains(&family);
        let limit = COUNTERS_PER_PAIR * self.pair_limit * if is_routine { 4 } else { 5 } / 5;
        if self.counters.len() >= limit
            && hosts[0] != OTHER
            && !self.counters.contains(family, &labels)
            && !self.make_room(|metrics| metrics.counters.len() < limit)
        {
            labels[..2].fill(OTHER);
        }
        self.counters.add(family, &labels, amount);
    }

    fn add_findings(&self, series: &mut Series, findings: &[Finding]) {
        for (index, finding) in findings.iter().enumerate() {
            let [source, destination] = match finding.ends[..] {
                _ if index >= FINDING_LIMIT.min(4 * self.pair_limit) => [OTHER; 2].map(str::to_owned),
                [source, destination, ..] => [source, destination].map(|end| end.address.to_string()),
                [destination] => [String::new(), destination.address.to_string()],
                [] => Default::default(),
            };
            series.add(
                &families::FINDINGS,
                &[&source, &destination, finding.kind().into(), finding.severity.into()],
                1.0,
            );
        }
    }

    fn add_identity(&self, series: &mut Series, is_followed: bool) {
        for Vantage { kind, interface, device, hook } in &self.vantages {
            series.add(
                &families::SOURCE,
                &[
                    interface,
                    device.as_deref().unwrap_or_default(),
                    kind.into(),
                    hook.as_deref().unwrap_or_default(),
                ],
                1.0,
            );
        }
        self.machine.iter().for_each(|machine| series.add(&families::MACHINE, &[machine], 1.0));
        if is_followed {
            series.add(&families::FOLLOWED, &[], 1.0);
        }
    }
}

/// About ibwatch itself.
fn add_own(series: &mut Series, source: &SourceStats) {
    source.sflow.iter().for_each(|sflow| switches::add(series, sflow));
    let totals = &source.totals;
    series.add(&families::FRAMES, &[], totals.frames as f64);
    series.add(&families::PAUSES, &[], totals.pause_frames as f64);
    series.add(&families::SAMPLING, &[], u8::from(source.sampling).into());
    for (reason, count) in [
        ("malformed", totals.malformed),
        ("cut", totals.cut),
        ("unknown_opcode", totals.unknown_opcodes),
        ("flow_table_full", totals.untracked),
        ("unframed", totals.unframed),
        ("contended", totals.contended),
        ("possible_copy", totals.possible_copies),
        ("other_gre", totals.other_gre),
    ] {
        series.add(&families::UNANALYSED, &[reason], count as f64);
    }
    for (ring, lost) in source.lost() {
        series.add(&families::EVENTS_LOST, &[ring], lost as f64);
    }
}

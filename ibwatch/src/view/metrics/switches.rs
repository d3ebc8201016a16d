//! The metrics of sFlow. Estimates have families of their own, so that they are never summed with exact counts.

use ibwatch_common::{
    layout::{Counter, Trouble},
    wire::Operation,
};

use super::{
    Metrics, OTHER, families,
    series::{Family, Series},
};
use crate::model::{
    sflow::SflowStats,
    switches::{PortIdentity, SwitchTotals},
};

/// For each pair of hosts that may have series of its own: how many series there may be for the load of single
/// ports, for their troubles as well, and for whole switches as well.
const SERIES_PER_PAIR: [usize; 3] = [10, 20, 30];

impl Metrics {
    pub fn add_switches(&mut self, totals: &SwitchTotals) {
        let mut busiest: Vec<_> =
            totals.estimates.iter().map(|(hosts, traffic)| (hosts, &traffic.stats)).collect();
        busiest.sort_by_key(|&(hosts, stats)| (std::cmp::Reverse(stats.counters[Counter::BYTES]), hosts));
        for (hosts, stats) in busiest {
            let (hosts, counters) = (
                self.labels(hosts.source, hosts.destination, stats.troubles() != 0),
                &stats.counters.unpack(),
            );
            let traffic = [
                (&families::ESTIMATED_PACKETS, None, counters[Counter::PACKETS]),
                (&families::ESTIMATED_BYTES, None, counters[Counter::BYTES]),
            ];
            let operations = Operation::ALL.map(|op| {
                (&families::ESTIMATED_OPERATIONS, Some(op.name()), counters[Counter::operations(op)])
            });
            let signals = Trouble::ALL
                .iter()
                .map(|trouble| (&families::ESTIMATED_SIGNALS, Some(trouble.key), counters.of(trouble)));
            for (family, label, count) in
                traffic.into_iter().chain(operations).chain(signals).filter(|&(.., count)| count != 0)
            {
                self.count(family, &hosts, label, count as f64);
            }
        }

        let mut ports: Vec<_> = totals.ports.iter().collect();
        ports.sort_by_key(|(_, traffic)| std::cmp::Reverse(traffic.rdma_bytes()));
        for (port, traffic) in ports {
            for (direction, bytes) in
                [("received", traffic.rdma_received_bytes), ("sent", traffic.rdma_sent_bytes)]
            {
                self.count_at_port(&families::SWITCH_BYTES, port, direction, bytes);
            }
            let counters = traffic.counters.0.iter().filter(|(counter, _)| !counter.is_wide());
            for (name, count) in counters
                .map(|(counter, &count)| (counter.into(), count))
                .chain([("rdma_drops", traffic.rdma_drops)])
            {
                self.count_at_port(&families::SWITCH_EVENTS, port, name, count);
            }
        }
    }

    fn count_at_port(&mut self, family: &'static Family, port: &PortIdentity, label: &str, count: u64) {
        if count == 0 {
            return;
        }
        let (switch, name) = (port.switch.to_string(), port.port.to_string());
        let [load, troubles, switches] = SERIES_PER_PAIR.map(|series| series * self.pair_limit);
        let room = if family == &families::SWITCH_BYTES { load } else { troubles };
        let fitting = [([&switch, &name, label], room), ([&switch, OTHER, label], switches)]
            .into_iter()
            .find(|(labels, room)| self.switches.len() < *room || self.switches.contains(family, labels));
        self.switches.add(family, &fitting.map_or([OTHER, OTHER, label], |(labels, _)| labels), count as f64);
    }
}

pub fn add(series: &mut Series, sflow: &SflowStats) {
    for (outcome, count) in [
        ("read", sflow.datagrams),
        ("malformed", sflow.malformed),
        ("cut", sflow.cut),
        ("refused", sflow.refused),
    ] {
        series.add(&families::SFLOW_DATAGRAMS, &[outcome], count as f64);
    }
    series.add(&families::SFLOW_MISSING, &[], sflow.lost_datagrams as f64);
    series.add(&families::SFLOW_SAMPLES, &[], sflow.samples as f64);
    series.add(&families::SFLOW_RESTARTS, &[], sflow.restarts as f64);
}

//! The metrics of storage commands. They have limits of their own, so that they crowd out no others.

use ibwatch_common::wire::{Address, storage::Class};

use super::{
    Metrics, OTHER, families,
    series::{Family, Series},
};
use crate::model::{
    Histogram,
    storage::{CommandRow, CommandTotals, Parties, Reset},
};

/// For each pair that may have series of its own: how many counters there may be, and for each two, how
/// many histograms.
const COUNTERS_PER_PAIR: usize = 20;
const HISTOGRAMS_PER_TWO_PAIRS: usize = 3;

#[derive(Default)]
pub struct StorageSeries {
    pub counters: Series,
    pub histograms: Series,
}

impl Metrics {
    pub(super) fn add_commands(&mut self, commands: &CommandTotals) {
        let mut busiest: Vec<_> = commands.iter().collect();
        busiest.sort_by_key(|&(key, stats)| (std::cmp::Reverse(stats.count), key));
        for (&(parties, command), stats) in busiest {
            let hosts = self.labels(parties.client, parties.server, stats.errors != 0);
            let labels = [&hosts[0], &hosts[1], parties.protocol.name(), command.name];
            // The errors of reads and writes start at 0, since `increase()` misses a counter that is born at 1.
            let is_transfer = command.class == Class::Transfer;
            for (family, count, starts_at_0) in [
                (&families::COMMANDS, stats.count, false),
                (&families::COMMAND_BYTES, stats.bytes, false),
                (&families::COMMAND_ERRORS, stats.errors, is_transfer),
            ] {
                if count != 0 || starts_at_0 {
                    self.count_commands(family, &labels, count as f64);
                }
            }
            // A histogram takes 23 series, so all other commands share one, and only the sum of their shares.
            let labels = [labels[0], labels[1], labels[2], if is_transfer { command.name } else { OTHER }];
            self.observe_commands(&labels, &stats.latency);
            for (family, share) in
                [(&families::COMMAND_NETWORK, &stats.network), (&families::COMMAND_SERVER, &stats.server)]
            {
                if share.samples != 0 {
                    self.count_commands(family, &labels, share.sum as f64 / 1e9);
                }
            }
        }
    }

    pub(super) fn add_reset(&mut self, reset: &Reset) {
        let hosts = self.labels(reset.parties.client, reset.parties.server, true);
        let labels = [&hosts[0], &hosts[1], reset.parties.protocol.name()];
        self.count_commands(&families::RESETS, &labels, 1.0);
        self.count_commands(&families::STOOD_STILL, &labels, reset.stood_still_ns as f64 / 1e9);
    }

    pub(super) fn add_outstanding(&self, series: &mut Series, rows: &[CommandRow]) {
        for (index, row) in rows.iter().enumerate() {
            let Parties { protocol, client, server } = row.parties;
            let name =
                |host: Address| if index < 2 * self.pair_limit { host.to_string() } else { OTHER.to_owned() };
            let labels = [&name(client), &name(server), protocol.name(), &row.op];
            series.add(&families::COMMANDS_OUTSTANDING, &labels, row.outstanding as f64);
        }
    }

    fn count_commands(&mut self, family: &'static Family, labels: &[&str], amount: f64) {
        let labels = within(&self.storage.counters, COUNTERS_PER_PAIR * self.pair_limit, family, labels);
        self.storage.counters.add(family, &labels, amount);
    }

    fn observe_commands(&mut self, labels: &[&str], latency: &Histogram) {
        if latency.samples != 0 {
            let (family, limit) =
                (&families::COMMAND_LATENCY, (HISTOGRAMS_PER_TWO_PAIRS * self.pair_limit).div_ceil(2));
            let labels = within(&self.storage.histograms, limit, family, labels);
            self.storage.histograms.observe(family, &labels, latency);
        }
    }
}

/// The labels, without their two hosts if the series is new and there is no room for it.
fn within<'a>(series: &Series, limit: usize, family: &'static Family, labels: &[&'a str]) -> Vec<&'a str> {
    let mut labels = labels.to_vec();
    if series.len() >= limit && !series.contains(family, &labels) {
        labels[..2].fill(OTHER);
    }
    labels
}

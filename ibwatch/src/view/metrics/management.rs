//! The metrics of connections and management datagrams. They name no peers, and their labels come
//! from fixed lists of names: under 500 series, whatever is on the wire.

use super::{families, series::Series};
use crate::analysis::management::{ManagementSummary, State, TransferOutcome};

/// A histogram takes 23 series, so the classes that are seldom used share one.
const TIMED_CLASSES: [&str; 5] =
    ["subnet_management", "subnet_directed_route", "subnet_administration", "performance", "vendor"];

pub fn add(series: &mut Series, summary: &ManagementSummary) {
    let totals = &summary.totals;
    series.observe(&families::SETUP_LATENCY, &[], &totals.setup_latency);
    // These start at 0, since `increase()` misses a counter that is born at 1.
    for state in State::ALL {
        let count = totals.connection_events.get(&state).copied().unwrap_or(0);
        series.add(&families::CONNECTION_EVENTS, &[state.name()], count as f64);
    }
    for outcome in TransferOutcome::ALL {
        let count = totals.rmpp_transfers.get(&outcome).copied().unwrap_or(0);
        series.add(&families::RMPP_TRANSFERS, &[outcome.name()], count as f64);
    }
    for (&table, &count) in &summary.turned_away {
        series.add(&families::MANAGEMENT_TURNED_AWAY, &[table], count as f64);
    }
    for (&message, &count) in &summary.cm_messages {
        series.add(&families::CM_MESSAGES, &[message], count as f64);
    }
    for kind in &summary.mads {
        series.add(&families::MADS, &[kind.class_name, kind.method_name], kind.datagrams as f64);
        for (&status, &count) in &kind.errors {
            series.add(&families::MAD_ERRORS, &[kind.class_name, status], count as f64);
        }
        if kind.latency.samples != 0 {
            let class = if TIMED_CLASSES.contains(&kind.class_name) { kind.class_name } else { super::OTHER };
            series.observe(&families::MAD_LATENCY, &[class], &kind.latency);
        }
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::wire::mad::Mad;

    use super::{ManagementSummary, Series, add};
    use crate::{
        analysis::{
            Distribution,
            management::{MadCount, Management, names},
        },
        view::metrics::Exposition,
    };

    #[test]
    fn every_class_method_and_status_together_take_under_500_series() {
        let mut latency = Distribution::default();
        latency.record(1000);
        let count = |class, method| {
            let statuses = (0..0x20).chain((1..9).map(|class_specific| class_specific << 8));
            let errors = statuses.filter_map(|status| names::error(&Mad { class, status, ..Mad::default() }));
            MadCount {
                class_name: names::class(class),
                method_name: names::method(class, method),
                errors: errors.map(|error| (error, 1)).collect(),
                latency: latency.clone(),
                ..MadCount::default()
            }
        };
        let summary = ManagementSummary {
            mads: (0..=0x81).flat_map(|class| (0..0x16).map(move |method| count(class, method))).collect(),
            cm_messages: (0..0x20).map(|attribute| (names::cm_message(attribute), 1)).collect(),
            ..Management::default().summary()
        };
        let mut series = Series::default();
        add(&mut series, &summary);
        let lines = Exposition::new(series).text().lines().filter(|line| !line.starts_with('#')).count();
        assert!((300..500).contains(&lines), "{lines} series");
    }
}

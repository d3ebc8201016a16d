//! The metrics of connections and management datagrams. They name no peers, and their labels come
//! from fixed lists of names: under 500 series, whatever is on the wire.

use super::{families, series::Series};
use crate::model::{
    Limit, Overflow,
    management::{ManagementSummary, State, TransferOutcome, names},
};

/// A histogram takes 23 series, so the classes that are seldom used share one.
const TIMED_CLASSES: [&str; 5] =
    ["subnet_management", "subnet_directed_route", "subnet_administration", "performance", "vendor"];

pub fn add(series: &mut Series, summary: &ManagementSummary, overflow: &Overflow) {
    series.observe(&families::SETUP_LATENCY, &[], &summary.connections.setup_latency);
    // These start at 0, since `increase()` misses a counter that is born at 1.
    for state in State::ALL {
        let count = summary.connections.events.get(&state).copied().unwrap_or(0);
        series.add(&families::CONNECTION_EVENTS, &[state.name()], count as f64);
    }
    for outcome in TransferOutcome::ALL {
        let count = summary.rmpp_transfers.get(&outcome).copied().unwrap_or(0);
        series.add(&families::RMPP_TRANSFERS, &[outcome.name()], count as f64);
    }
    for limit in Limit::MANAGEMENT {
        series.add(&families::MANAGEMENT_TURNED_AWAY, &[limit.into()], overflow[limit] as f64);
    }
    for (message, &count) in &summary.cm_messages {
        series.add(&families::CM_MESSAGES, &[message], count as f64);
    }
    for kind in &summary.mads {
        let class = names::class(kind.class);
        series.add(&families::MADS, &[class, names::method(kind.class, kind.method)], kind.datagrams as f64);
        for (status, &count) in &kind.errors {
            series.add(&families::MAD_ERRORS, &[class, status], count as f64);
        }
        if kind.latency.samples != 0 {
            let class = if TIMED_CLASSES.contains(&class) { class } else { super::OTHER };
            series.observe(&families::MAD_LATENCY, &[class], &kind.latency);
        }
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::wire::mad::Mad;

    use super::{ManagementSummary, Series, add};
    use crate::{
        model::{
            Histogram,
            management::{MadCount, names},
        },
        view::metrics::Exposition,
    };

    #[test]
    fn every_class_method_and_status_together_take_under_500_series() {
        let mut latency = Histogram::default();
        latency.record(1000);
        let count = |class, method| {
            let statuses = (0..0x20).chain((1..9).map(|class_specific| class_specific << 8));
            let errors = statuses.filter_map(|status| names::error(&Mad { class, status, ..Mad::default() }));
            MadCount {
                class,
                method,
                errors: errors.map(|error| (error.into(), 1)).collect(),
                latency: latency.clone(),
                ..MadCount::default()
            }
        };
        let summary = ManagementSummary {
            mads: (0..=0x81).flat_map(|class| (0..0x16).map(move |method| count(class, method))).collect(),
            cm_messages: (0..0x20).map(|attribute| (names::cm_message(attribute).into(), 1)).collect(),
            ..ManagementSummary::default()
        };
        let mut series = Series::default();
        add(&mut series, &summary, &crate::model::Limits::default().overflow(&[]));
        let lines = Exposition::new(series).text().lines().filter(|line| !line.starts_with('#')).count();
        assert!((300..500).contains(&lines), "{lines} series");
    }
}

//! How many operations of each kind there are, and how long they take.

use ibwatch_common::{layout::Counter, wire::Operation};

use super::{
    figures::Figures,
    table::{Table, declare},
};
use crate::{
    model::{Percentiles, TrafficStats, switches::Uncertainty},
    view::wording::{latency, switches::about},
};

pub fn table(figures: Figures<'_>) -> Table<'_> {
    let snapshot = figures.snapshot;
    of(figures, &snapshot.overall, snapshot.switches.uncertainty, |kind| snapshot.latencies[kind as usize])
}

pub fn of<'a>(
    figures: Figures<'a>,
    stats: &TrafficStats,
    uncertainty: Option<Uncertainty>,
    latencies: impl Fn(Operation) -> Option<Percentiles>,
) -> Table<'a> {
    let (counters, about) = (stats.counters.unpack(), about(uncertainty));
    let seen = Operation::ALL.into_iter().filter(|&kind| counters[Counter::operations(kind)] != 0);
    declare("Operations", "", seen.map(|kind| (kind, latencies(kind))))
        .name("OPERATION", |(kind, _)| kind.name().to_owned())
        .figure("OPS", 7, move |&(kind, _)| {
            format!("{about}{}", figures.count(counters[Counter::operations(kind)]))
        })
        .figure("DATA", 9, move |&(kind, _)| {
            format!("{about}{}", figures.bytes(counters.operation_bytes(kind)))
        })
        .optional(1)
        .figure("TIMED", 7, |(_, timed)| timed.map(|all| all.samples))
        .optional(2)
        .figure("MIN", 8, |(_, timed)| latency(timed.map(|all| all.min)))
        .optional(2)
        .figure("P50", 7, |(_, timed)| latency(timed.map(|all| all.p50)))
        .figure("P99", 7, |(_, timed)| latency(timed.map(|all| all.p99)))
        .figure("MAX", 8, |(_, timed)| latency(timed.map(|all| all.max)))
        .optional(2)
        .finish()
}

//! The most used targets of atomic operations.

use super::{
    figures::Figures,
    table::{Table, declare},
};
use crate::{
    model::HotAddress,
    units,
    view::wording::{atomic_target, p50, p99},
};

const ROW_LIMIT: usize = 5;

pub fn table(figures: Figures<'_>) -> Table<'_> {
    let targets = &figures.snapshot.hot_addresses;
    let uses = move |hot: &HotAddress| if figures.are_totals { hot.count } else { hot.interval_count };
    declare("Atomic targets", "hottest first", targets)
        .row_limit(ROW_LIMIT)
        .key(|hot| (hot.responder, hot.remote_address, hot.rkey))
        .hosts(|hot| Some([hot.responder; 2]))
        .idle_if(|hot| uses(hot) == 0)
        .name("ADDRESS", move |hot| atomic_target(hot, targets))
        .name("ON", move |hot| figures.host(hot.responder))
        .figure("OPS", 8, move |hot| figures.count(uses(hot)))
        .figure("IN ALL", 7, move |hot| (!figures.are_totals).then(|| units::number(hot.count as f64)))
        .optional(3)
        .figure("FAILED", 8, |hot| (hot.cmp_swaps != 0).then(|| units::percent(hot.failed, hot.cmp_swaps)))
        .figure("QPS", 4, |hot| hot.requesters.len().to_string())
        .figure("P50", 8, |hot| p50(&hot.latency))
        .optional(2)
        .figure("P99", 8, |hot| p99(&hot.latency))
        .optional(1)
        .finish()
}

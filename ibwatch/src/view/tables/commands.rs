//! The storage commands of each client and server, and the controllers that carry them.

use super::{
    figures::Figures,
    table::{Table, Tone, declare},
};
use crate::view::wording::{p50, p99};

pub fn table(figures: Figures<'_>) -> Table<'_> {
    let storage = &figures.snapshot.storage;
    declare("Storage commands", "failing first, then busiest", &storage.commands)
        .remarks(storage.controllers.iter().map(|controller| figures.naming.of(controller).to_string()))
        .key(|row| (row.parties, &row.op))
        .hosts(|row| Some([row.parties.client, row.parties.server]))
        .idle_if(|row| row.stats.seen.is_none() && row.outstanding == 0)
        .name("CLIENT", move |row| figures.host(row.parties.client))
        .name("SERVER", move |row| figures.host(row.parties.server))
        .name("COMMAND", |row| format!("{} {}", row.parties.protocol.name(), row.op))
        .figure("OPS", 7, move |row| figures.count(row.stats.count))
        .figure("DATA", 9, move |row| figures.bytes(row.stats.bytes))
        .optional(3)
        .figure("WAITING", 7, |row| row.outstanding.to_string())
        .optional(1)
        .figure("DEPTH", 5, |row| row.stats.deepest_queue.to_string())
        .optional(5)
        .figure("P50", 8, |row| p50(&row.stats.latency))
        .optional(2)
        .figure("P99", 8, |row| p99(&row.stats.latency))
        .optional(4)
        .figure("NETWORK", 8, |row| p50(&row.stats.network))
        .figure("IN SERVER", 9, |row| p50(&row.stats.server))
        .figure("ERRORS", 6, |row| Tone::Warning.when(row.all_errors != 0).on(row.all_errors.to_string()))
        .finish()
}

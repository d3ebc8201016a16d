//! The tables, each declared once for text, the page and the terminal view.

pub mod atomics;
pub mod commands;
pub mod figures;
pub mod host;
mod jobs;
pub mod machines;
pub mod operations;
pub mod ports;
pub mod rails;
pub mod switches;
pub mod table;
pub mod traffic;

pub use figures::{Cluster, Figures, Order};
pub use table::Table;

pub type Declare = for<'a> fn(Figures<'a>) -> Table<'a>;

/// The tables of a summary, in their order. In the terminal view, one with a label has a tab by that name, and the
/// others have their places among the panels.
pub const OF_SUMMARY: &[(Declare, Option<&str>)] = &[
    (|figures| jobs::table(figures.cluster()), Some("Jobs")),
    (|figures| machines::table(figures.cluster()), Some("Machines")),
    (commands::table, None),
    (operations::table, None),
    (ports::beside_peers, None),
    (traffic::peers, None),
    (traffic::connections, None),
    (atomics::table, None),
    (switches::paths, Some("Paths")),
    (switches::ports, None),
    (host::ports, None),
    (host::owners, None),
    (host::peers, None),
    (host::queue_pairs, None),
];

pub fn of_summary(figures: Figures<'_>) -> impl Iterator<Item = Table<'_>> {
    OF_SUMMARY.iter().map(move |(declare, _)| declare(figures))
}

pub fn of_explanation(cluster: Cluster<'_>) -> [Table<'_>; 3] {
    [
        jobs::table(cluster),
        machines::table(cluster),
        ports::table(cluster, &ports::sorted(cluster, Order::Trouble)),
    ]
}

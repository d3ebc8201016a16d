//! What ibwatch shows. Views read events and snapshots, and know nothing of where they came from.

pub mod decode;
pub mod doctor;
pub mod explain;
pub mod export;
pub mod json;
mod json_names;
pub mod metrics;
pub mod recorder;
pub mod share;
pub mod stdout;
mod tables;
#[cfg(test)]
mod tests;
pub mod text;
mod tui;
mod verdicts;
mod wording;

use std::io;

pub use json::Json;
pub use text::{Detail, Text};
pub use tui::{Showing, Tui};
pub use wording::{Naming, extent::gap, list, no_rdma};

use crate::model::{
    Event, Moment, Scope, Snapshot,
    tick::{RunId, Tick},
};

pub trait View {
    fn event(&mut self, event: Event);

    /// Before anything is shown.
    fn identify(&mut self, _run: RunId) {}

    fn tick(&mut self, _tick: &Tick) {}

    /// Time has passed, with or without events.
    fn advance(&mut self, _now: Moment) {}

    /// What it shows of an interval; None if it shows none.
    fn interval_scope(&self) -> Option<Scope>;

    fn interval(&mut self, snapshot: &Snapshot);

    /// Shows what has come since the last call. An error ends the run.
    fn flush(&mut self) -> io::Result<()>;

    /// How many events and intervals it has dropped because its reader was too slow.
    fn dropped(&self) -> u64;

    /// From now on nothing is being captured, so the view may wait for its reader.
    fn stop_dropping(&mut self);

    /// The last call.
    fn summary(&mut self, snapshot: &Snapshot) -> io::Result<()>;
}

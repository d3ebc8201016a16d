//! sFlow: the samples, drops and counters that switches export.

mod agents;
mod collector;
mod sequences;
mod socket;

pub use collector::{Collector, Received, arrival};
pub use socket::SflowSource;

//! Splits a command's latency between the network and the server, wherever the capture stands.
//!
//! ```text
//! client        capture        server
//!   │── command ───┼─────────────►│  ┐ to the server
//!   │              │◄──── ACK ────│  ┘
//!   │◄─────────────┼─── data ─────│    transfer
//!   │◄─────────────┼─ completion ─│
//!   │───── ACK ───►│                   to the client, from the completion
//! ```
//!
//! NICs acknowledge at once, so each ACK measures the round trip on its side of the capture. The network's
//! share is those two and the transfer; the server has the rest.

use super::figures::Figures;
use crate::model::{Moment, Span, storage::CommandKey, time::MILLISECOND};

/// Another message's round trip stands in for a command's own if it ended no longer than this before.
const FRESH: u64 = 100 * MILLISECOND;

/// The latest round trip between the capture and one host.
#[derive(Clone, Copy, Default)]
pub struct RoundTrip(Option<(u64, Moment)>);

impl RoundTrip {
    pub fn measure(&mut self, span: Span) -> Option<u64> {
        let time = span.last.since(span.first)?;
        self.0 = Some((time, span.last));
        Some(time)
    }

    pub fn at(self, moment: Moment) -> Option<u64> {
        self.0.filter(|&(_, measured)| moment.age_of(measured) <= FRESH).map(|(time, _)| time)
    }
}

/// What the network has taken of a pending command.
#[derive(Clone, Copy, Default)]
pub struct Transit {
    pub to_server: Option<u64>,
    transfer: u64,
    /// Transfers overlap, and the time up to this has been counted.
    transferred_until: u64,
    /// The server has fetched data by RDMA reads, whose last takes it another round trip to answer.
    is_fetched: bool,
}

impl Transit {
    pub fn add_transfer(&mut self, span: Span, is_read: bool) {
        let start = span.first.steady.max(self.transferred_until);
        self.transfer += span.last.steady.saturating_sub(start);
        self.transferred_until = self.transferred_until.max(span.last.steady);
        self.is_fetched |= is_read;
    }

    /// The network's share of the time that the capture saw, if the way to the server is known.
    pub fn share(&self, elapsed: u64, estimate: Option<u64>) -> Option<u64> {
        let trips = self.to_server.or(estimate)?.saturating_mul(1 + u64::from(self.is_fetched));
        Some(trips.saturating_add(self.transfer).min(elapsed))
    }

    pub fn writing(&self) -> u64 {
        if self.is_fetched { 0 } else { self.transfer }
    }
}

/// A command that has completed, as far as the capture saw it.
pub struct Timed {
    pub key: CommandKey,
    pub completed: Moment,
    pub elapsed: u64,
    pub network: Option<u64>,
    pub writing: u64,
    pub load: u64,
}

impl Timed {
    pub fn book(&self, to_client: u64, figures: &mut Figures) {
        let stats = figures.unseen(self.key);
        stats.latency.record(self.elapsed.saturating_add(to_client));
        if let Some(network) = self.network {
            stats.network.record(network.saturating_add(to_client));
            stats.server.record(self.elapsed - network);
            stats.load = stats.load.saturating_add(self.load);
            stats.writing_ns = stats.writing_ns.saturating_add(self.writing);
        }
    }
}

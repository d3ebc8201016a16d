//! Where inputs come from. Each source hands on its own, and [`Merge`] puts them into one order.

pub mod capture;
pub mod clock;
pub mod demo;
pub mod ethtool;
pub mod host;
pub mod instances;
pub mod live;
mod merge;
pub mod names_file;
pub mod netlink;
pub mod own_host;
pub mod replay;
pub mod sflow;
pub mod sysfs;
pub mod watch;

use std::{ops::Range, time::Duration};

use anyhow::Result;
pub use merge::{Merge, Progress};

use crate::model::{Expiry, Fingerprint, Moment, Sink, SourceStats};

/// Times are steady, and all sources of one run share that clock.
pub trait Source {
    /// How long it can be left alone, if it is live: its inputs come in their own time, and cannot
    /// wait for a slow reader.
    fn poll_period(&self) -> Option<Duration>;

    /// Whether it may go on for a long time, so that a person wants to hear of it meanwhile.
    fn is_stream(&self) -> bool {
        true
    }

    /// All inputs from before this have been handed on.
    fn now(&self) -> Moment;

    /// For how many nanoseconds a stream has delivered nothing. Its own time stands still meanwhile,
    /// since the frames may only be held up.
    fn silence(&self) -> u64 {
        0
    }

    /// From its last input to its next, if it has read that already.
    fn pause(&self) -> Option<Range<u64>> {
        None
    }

    /// The time of its next input; `u64::MAX` if a live source has none yet, and None at its end.
    fn next_time(&mut self) -> Result<Option<u64>>;

    /// Hands on a bounded batch of the inputs from before `until`.
    fn emit_before(&mut self, until: u64, sink: Sink<'_>);

    /// Hands on what has been counted on each flow since the last call.
    fn collect(&mut self, sink: Sink<'_>) -> SourceStats;

    /// Frees the flows that `measure` has let go. It is called once a tick, after [`Self::collect`].
    fn expire(&mut self, _expiry: Expiry<'_>) {}

    /// Once, when a file's first frames have been read: their hash.
    fn take_fingerprint(&mut self) -> Option<Fingerprint> {
        None
    }

    /// Whether it has changed an interface in a way that takes `CAP_NET_ADMIN` to undo.
    fn changes_network_settings(&self) -> bool {
        false
    }

    /// Stops looking. What it has seen until then is still handed on.
    fn stop(&mut self) {}
}

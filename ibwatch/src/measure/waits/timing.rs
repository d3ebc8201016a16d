//! How long one port takes to send a message that nothing holds back any more.

use ibwatch_common::wire::Address;

use crate::model::{tick::TimingRow, time::MILLISECOND};

/// Requests from two senders this close together meet in the switch's queue.
const TOGETHER: u64 = MILLISECOND / 10;
/// A port holds a message back only once a peer has gone ahead of it. Data that comes right after its own ends a
/// collective, and what follows is computing that all do. So the time counts up to this multiple of the peer's lead.
const HELD_PER_LEAD: u64 = 4;

#[derive(Default)]
pub struct Timing {
    /// The latest request that it received, and its sender.
    arrival: Option<(u64, Address)>,
    /// Some of its messages are cleared, so only those count.
    is_cleared: bool,
    /// The latest message that it sent, and that it received.
    latest: [Option<u64>; 2],
    /// Since it was last taken.
    row: TimingRow,
}

impl Timing {
    #[inline]
    pub fn note_arrival(&mut self, from: Address, at: u64) {
        if let Some((before, sender)) = self.arrival.replace((at, from)) {
            self.row.received_together += u64::from(sender != from && at.saturating_sub(before) <= TOGETHER);
        }
    }

    /// `cleared` is since when the receiver has waited for the message, if it clears any.
    #[inline]
    pub fn sent(&mut self, at: u64, is_cleared: bool, cleared: Option<u64>) {
        if !self.counts(is_cleared) {
            return;
        }
        let [sent, received] = self.latest;
        let cleared = if is_cleared { cleared } else { sent };
        let idle =
            cleared.map_or(0, |cleared| at.saturating_sub(sent.max(received).unwrap_or(0).max(cleared)));
        let lead = received.zip(sent).map_or(0, |(received, sent)| received.saturating_sub(sent));
        self.row.idle_ns += idle;
        self.row.held_ns += idle.min(lead.saturating_mul(HELD_PER_LEAD));
        self.latest[0] = Some(at);
    }

    #[inline]
    pub fn received(&mut self, at: u64, is_cleared: bool) {
        if self.counts(is_cleared) {
            self.latest[1] = Some(at);
        }
    }

    fn counts(&mut self, is_cleared: bool) -> bool {
        self.is_cleared |= is_cleared;
        self.is_cleared == is_cleared
    }

    /// What is new since the last call, if anything.
    pub fn take(&mut self, address: Address) -> Option<TimingRow> {
        let row = std::mem::take(&mut self.row);
        (row.received_together + row.idle_ns != 0).then_some(TimingRow { address, ..row })
    }
}

//! Traffic that a port counts and the probe does not see.

use foldhash::HashMap;
use ibwatch_common::layout::Counter;

use super::ports::about;
use crate::{
    analysis::{
        findings::{Board, Kind, Review, Rule, Severity, Spells},
        time::MILLISECOND,
    },
    units::count,
};

/// Fewer packets may be a fabric's own management.
const MANY_PACKETS: u64 = 16;
/// A driver counts a packet a little after the probe has.
const LAG: u64 = 100 * MILLISECOND;

#[derive(Default)]
pub struct BlindSpots {
    /// When the probe was last known to have seen RDMA, in steady time.
    last_seen: Option<u64>,
    /// Its count of all frames by then.
    frames: u64,
    /// The packets of each port since.
    unseen: HashMap<String, u64>,
}

impl Rule for BlindSpots {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let frames = review.capture.totals.frames;
        if review.deltas.values().any(|delta| delta.counters[Counter::PACKETS] != 0) {
            *self = Self { last_seen: Some(review.now.steady), frames, unseen: HashMap::default() };
        }
        for port in review.host.ports() {
            let packets = port.fresh.counts.packets();
            if packets == 0 || self.last_seen.is_some_and(|seen| port.fresh.start < seen + LAG) {
                continue;
            }
            let unseen = self.unseen.entry(port.info.name()).or_default();
            *unseen += packets;
            // A software device's frames may have come by, and been left out by --peer or --qp.
            let is_filtered = !port.info.offloads && frames - self.frames >= *unseen / 2;
            if *unseen < MANY_PACKETS || is_filtered {
                continue;
            }
            let cause = if port.info.offloads {
                "the NIC handles RDMA itself, so only connections, QPs and counters show here"
            } else {
                "they take another interface, or none if they stay within this host"
            };
            let sniffer =
                port.info.sniffer.as_ref().map_or(String::new(), |pipe| format!("run `{pipe}`, or "));
            let report = about(port, Kind::BlindSpot, Severity::Note)
                .says(format!("port {} has moved {} that ibwatch could not see", port.info.name(), count(*unseen, "packet")))
                .hint(format!("{cause}; for operations and latencies, {sniffer}mirror the switch port to a spare interface and watch that with --mirror (docs/vantage-points.md)"))
                .with("packets", *unseen)
                .with("sniffer", &port.info.sniffer);
            board.report(review.now, report.count(1));
        }
    }
}

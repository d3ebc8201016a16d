//! Traffic that a port counts and the probe does not see.

use foldhash::HashMap;
use ibwatch_common::layout::Counter;

use super::{Detector, Round, ports::port_name};
use crate::{
    measure::faults::thresholds::{COUNTER_LAG, UNSEEN_PACKETS},
    model::{
        Span,
        finding::{Detection, Evidence, Severity},
    },
};

#[derive(Default)]
pub struct BlindSpots {
    /// When the probe was last known to have seen RDMA, in steady time.
    last_seen: Option<u64>,
    /// Its count of all frames by then.
    frames: u64,
    /// The packets of each port since.
    unseen: HashMap<String, u64>,
}

impl Detector for BlindSpots {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        if !context.sees_frames {
            return Vec::new();
        }
        let frames = context.source.totals.frames;
        if context.totals.peers.booked().any(|(_, traffic)| traffic.stats.counters[Counter::PACKETS] != 0) {
            *self = Self { last_seen: Some(context.now.steady), frames, unseen: HashMap::default() };
        }
        let mut reports = Vec::new();
        for port in context.host.ports() {
            let (info, packets) = (&port.info, port.fresh.counts.packets());
            if packets == 0 || self.last_seen.is_some_and(|seen| port.fresh.start < seen + COUNTER_LAG) {
                continue;
            }
            let unseen = self.unseen.entry(info.name()).or_default();
            *unseen += packets;
            // A software device's frames may have come by, and been left out by --peer or --qp.
            let is_filtered = !info.offloads && frames - self.frames >= *unseen / 2;
            if *unseen >= UNSEEN_PACKETS && !is_filtered {
                let evidence = Evidence::BlindSpot {
                    port: port_name(info),
                    packets: *unseen,
                    sniffer: info.sniffer.clone(),
                    offloads: Some(info.offloads),
                };
                reports.push(Detection::new(evidence, Severity::Note, Span::at(context.now)).counting(1));
            }
        }
        // One note stands for all ports of the host.
        reports.truncate(1);
        reports
    }
}

//! Waits and timing from the queues of this host's QPs, where no frame can be seen.
//!
//! A receiver waits from when it has cleared a message until that receive completes. A sender waits for the network from
//! posting to completion. Samples time both; listings only show how they stand.

mod qp;
mod rank;
mod sends;

use std::{collections::BTreeMap, sync::Arc};

use ibwatch_common::wire::Address;
use rank::RankQueues;
use sends::PortTime;

use crate::model::{
    Moment,
    host::{QueueSample, QueueTotals},
    tick::{QueueRow, RoundTrip},
};

/// By device, and there by PID. The table of QPs bounds both.
#[derive(Default)]
pub struct Queues(BTreeMap<Arc<str>, (PortTime, BTreeMap<u32, RankQueues>)>);

impl Queues {
    /// A process that is sampled has no use for listings.
    pub fn add(
        &mut self,
        sample: &QueueSample,
        is_listed: bool,
        path_of: impl Fn(u32) -> Option<[Address; 2]>,
        at: Moment,
    ) {
        let (port, ranks) = self.0.entry(sample.device.clone()).or_default();
        let rank = ranks.entry(sample.pid).or_default();
        if !is_listed || !rank.is_sampled {
            rank.is_sampled = !is_listed;
            rank.add(&sample.moved, path_of, port, at.steady, sample.period_ns);
        }
    }

    /// Forgets the QPs that `is_open` denies, given their device, owner and number.
    pub fn close(&mut self, is_open: impl Fn(&str, u32, u32) -> bool, now: Moment) {
        for (device, (port, ranks)) in &mut self.0 {
            for (&pid, rank) in ranks {
                rank.close(|qp| is_open(device, pid, qp), port, now.steady);
            }
        }
    }

    /// What each sampled QP has done since the last call, by device and number.
    pub fn take_totals(&mut self, now: Moment, mut each: impl FnMut(&str, u32, QueueTotals)) {
        for (device, (_, ranks)) in &mut self.0 {
            let qps = ranks.values_mut().filter(|rank| rank.is_sampled).flat_map(|rank| &mut rank.qps);
            qps.for_each(|(&qp, meter)| each(device, qp, meter.take_totals(now.steady)));
        }
    }

    /// Returns the round trips. The rows of a rank that is `described` anew are told again, for a reader that did not know it.
    pub fn fill(
        &mut self,
        described: &[u32],
        now: Moment,
        rows: &mut Vec<QueueRow>,
    ) -> Vec<([Address; 2], RoundTrip)> {
        let mut trips = Vec::new();
        for (_, ranks) in self.0.values_mut() {
            ranks.retain(|&pid, rank| {
                rank.fill(pid, described.contains(&pid), now, rows, &mut trips);
                !rank.is_empty()
            });
        }
        self.0.retain(|_, (_, ranks)| !ranks.is_empty());
        trips
    }

    pub fn standing(&self) -> Vec<QueueRow> {
        self.0.values().flat_map(|(_, ranks)| ranks.values()).flat_map(RankQueues::standing).collect()
    }
}

//! What the charts of a report need and a summary lacks: the figures over time, and for each path.

mod timeline;

use ibwatch_common::{layout::Counter, wire::Address};
pub use timeline::{Bucket, Timeline};

use crate::model::{Histogram, PeerTotals, Table, TurnedAway, tick::Tick, time::SECOND};

const PATH_LIMIT: usize = 262_144;

#[derive(Clone, Copy, Default)]
pub struct PathFigures {
    pub packets: u64,
    pub bytes: u64,
    pub troubles: u64,
    /// The sum of the logarithms of its latencies, and their number.
    latencies: (f64, u64),
}

impl PathFigures {
    /// The geometric mean, which a few slow operations move little.
    pub fn typical_latency(&self) -> Option<f64> {
        (self.latencies.1 != 0).then(|| (self.latencies.0 / self.latencies.1 as f64).exp())
    }
}

pub struct Activity {
    pub timeline: Timeline,
    /// By sender and receiver. Latency and trouble stand under the requester.
    pub paths: Table<[Address; 2], PathFigures>,
    /// It comes from ticks: a latency is a path's median over a second, and trouble a loss or an RNR NAK.
    pub is_coarse: bool,
}

impl Activity {
    /// `start` is a steady time.
    pub fn of_frames(start: u64, step: u64) -> Self {
        Self {
            timeline: Timeline::new(Some(start), step),
            paths: Table::new(TurnedAway::default(), PATH_LIMIT),
            is_coarse: false,
        }
    }

    pub fn of_ticks() -> Self {
        Self { timeline: Timeline::new(None, SECOND), is_coarse: true, ..Self::of_frames(0, SECOND) }
    }

    /// What has been booked by steady time `now`.
    pub fn add_traffic(&mut self, now: u64, booked: &PeerTotals) {
        self.timeline.advance(now);
        for stats in booked.commands.values() {
            self.timeline.add(&Bucket { command_latencies: stats.latency.clone(), ..Bucket::default() });
        }
        for (hosts, traffic) in booked.iter() {
            let (stats, counters) = (&traffic.stats, &traffic.stats.counters);
            let news = Bucket {
                packets: counters[Counter::PACKETS],
                bytes: counters[Counter::BYTES],
                troubles: stats.troubles(),
                latencies: stats.overall_latency(),
                ..Bucket::default()
            };
            self.add(hosts.protocol.map(|_| [hosts.source, hosts.destination]), &news);
        }
    }

    pub fn add_tick(&mut self, tick: &Tick) {
        self.timeline.advance(tick.time.0);
        for path in &tick.paths {
            let (loss, mut latencies) = (path.loss(), Histogram::default());
            path.round_trip.iter().for_each(|trip| latencies.record(trip.median_ns.min(3600 * SECOND)));
            let troubles = loss.count.max((loss.stall_ns != 0).into()).saturating_add(path.rnr_naks);
            self.add(
                Some([path.source, path.destination]),
                &Bucket {
                    packets: path.packets,
                    bytes: path.bytes,
                    troubles,
                    latencies,
                    ..Bucket::default()
                },
            );
        }
    }

    fn add(&mut self, hosts: Option<[Address; 2]>, news: &Bucket) {
        self.timeline.add(news);
        if let Some(path) = hosts.and_then(|hosts| self.paths.entry(&hosts, 0, PathFigures::default)) {
            path.packets = path.packets.saturating_add(news.packets);
            path.bytes = path.bytes.saturating_add(news.bytes);
            path.troubles = path.troubles.saturating_add(news.troubles);
            for (latency, count) in news.latencies.buckets() {
                path.latencies = (
                    path.latencies.0 + count as f64 * (latency.max(1) as f64).ln(),
                    path.latencies.1 + count,
                );
            }
        }
    }
}

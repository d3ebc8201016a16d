//! Figures in steps of time that double in length as the run goes on.

use std::ops::AddAssign;

use crate::model::Histogram;

const BUCKET_LIMIT: u64 = 200;

#[derive(Clone, Default)]
pub struct Bucket {
    pub packets: u64,
    pub bytes: u64,
    pub troubles: u64,
    pub latencies: Histogram,
    pub command_latencies: Histogram,
}

impl AddAssign<&Self> for Bucket {
    fn add_assign(&mut self, other: &Self) {
        self.packets = self.packets.saturating_add(other.packets);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.troubles = self.troubles.saturating_add(other.troubles);
        self.latencies += &other.latencies;
        self.command_latencies += &other.command_latencies;
    }
}

pub struct Timeline {
    /// If not known, a step before the first figures.
    start: Option<u64>,
    pub step: u64,
    pub buckets: Vec<Bucket>,
    /// From the start to the latest figures.
    pub elapsed: u64,
}

impl Timeline {
    pub fn new(start: Option<u64>, step: u64) -> Self {
        Self { start, step, buckets: Vec::new(), elapsed: 0 }
    }

    /// The end of the step in hand.
    pub fn due(&self) -> u64 {
        self.start.unwrap_or(0).saturating_add((self.elapsed / self.step + 1).saturating_mul(self.step))
    }

    /// What is added next has happened just before `now`.
    pub fn advance(&mut self, now: u64) {
        let start = *self.start.get_or_insert(now.saturating_sub(self.step));
        self.elapsed = self.elapsed.max(now.saturating_sub(start));
        while self.elapsed.div_ceil(self.step) > BUCKET_LIMIT {
            self.step *= 2;
            self.buckets = self.buckets.chunks(2).map(sum).collect();
        }
        self.buckets.resize_with(self.elapsed.div_ceil(self.step).max(1) as usize, Bucket::default);
    }

    pub fn add(&mut self, news: &Bucket) {
        if let Some(latest) = self.buckets.last_mut() {
            *latest += news;
        }
    }

    pub fn total(&self) -> Bucket {
        sum(&self.buckets)
    }
}

fn sum(buckets: &[Bucket]) -> Bucket {
    buckets.iter().fold(Bucket::default(), |mut sum, bucket| {
        sum += bucket;
        sum
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longer_steps_keep_every_count_in_its_place() {
        let mut timeline = Timeline::new(Some(1000), 10);
        while timeline.due() <= 1000 + 8000 {
            let (before, now) = (timeline.elapsed, timeline.due());
            timeline.advance(now);
            let is_busy = now > 1000 + 4000;
            timeline.add(&Bucket {
                packets: if is_busy { timeline.elapsed - before } else { 0 },
                ..Bucket::default()
            });
        }
        let packets: Vec<_> = timeline.buckets.iter().map(|bucket| bucket.packets).collect();
        assert_eq!((timeline.step, packets), (40, [[0; 100], [40; 100]].concat()));
    }
}

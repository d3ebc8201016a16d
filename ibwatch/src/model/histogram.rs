//! Latency distributions: a compact one for each peer and connection, and a precise one overall.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub samples: u64,
    pub min: u64,
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

/// Nanoseconds in buckets of two significant digits, of which only the occupied take memory. Every
/// round figure is a bucket's upper bound, so these convert exactly to Prometheus buckets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    /// In rising order.
    buckets: SmallVec<[Bucket; 2]>,
    pub samples: u64,
    pub sum: u64,
    min: u64,
    max: u64,
}

/// From the top: the exponent and the digits of its upper bound, and its count. So buckets sort by their bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Bucket(u64);

const POWERS_OF_TEN: [u64; 20] = {
    let (mut powers, mut exponent) = ([1; 20], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

impl Bucket {
    const EXPONENT: u32 = 59;
    const DIGITS: u32 = 52;
    const COUNT: u64 = (1 << Self::DIGITS) - 1;

    /// With this one value in it.
    #[inline]
    fn of(value: u64) -> Self {
        let exponent = value.saturating_sub(1).max(10).ilog10() - 1;
        let digits = value.div_ceil(POWERS_OF_TEN[exponent as usize]);
        Self(u64::from(exponent) << Self::EXPONENT | digits << Self::DIGITS | 1)
    }

    fn rank(self) -> u64 {
        self.0 >> Self::DIGITS
    }

    /// Rises by one from a bucket to the next: each exponent adds the digits 11 to 100.
    fn ordinal(self) -> usize {
        (90 * (self.0 >> Self::EXPONENT) + self.digits()) as usize
    }

    fn digits(self) -> u64 {
        self.rank() % (1 << (Self::EXPONENT - Self::DIGITS))
    }

    fn width(self) -> u64 {
        POWERS_OF_TEN.get((self.0 >> Self::EXPONENT) as usize).copied().unwrap_or(u64::MAX)
    }

    fn bound(self) -> u64 {
        self.width().saturating_mul(self.digits())
    }

    fn count(self) -> u64 {
        self.0 & Self::COUNT
    }
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        self.add_bucket(Bucket::of(nanoseconds));
        self.widen(1, nanoseconds, nanoseconds, nanoseconds);
    }

    /// Upper bounds and counts, in rising order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().map(|bucket| (bucket.bound(), bucket.count()))
    }

    /// Within 5 % of the true values.
    #[inline]
    pub fn percentiles(&self) -> Option<Percentiles> {
        let [p50, p99] = [self.percentile(50)?, self.percentile(99)?];
        Some(Percentiles { samples: self.samples, min: self.min, p50, p99, max: self.max })
    }

    #[inline]
    fn percentile(&self, percent: u64) -> Option<u64> {
        let mut rank = (self.samples * percent).div_ceil(100);
        let bucket = self.buckets.iter().find(|bucket| {
            rank = rank.saturating_sub(bucket.count());
            rank == 0
        })?;
        Some((bucket.bound() - bucket.width() / 2).clamp(self.min, self.max))
    }

    #[inline(always)]
    fn add_bucket(&mut self, new: Bucket) {
        let buckets = self.buckets.as_mut_slice();
        // Where no bucket before it is empty, its place needs no search.
        let guess = buckets.first().map_or(0, |first| new.ordinal().wrapping_sub(first.ordinal()));
        let index = match buckets.get(guess) {
            Some(bucket) if bucket.rank() == new.rank() => guess,
            _ => buckets.partition_point(|bucket| bucket.rank() < new.rank()),
        };
        match buckets.get_mut(index) {
            Some(bucket) if bucket.rank() == new.rank() => {
                bucket.0 += new.count().min(Bucket::COUNT - bucket.count());
            }
            Some(_) => self.buckets.insert(index, new),
            None => self.buckets.push(new),
        }
    }

    #[inline]
    fn widen(&mut self, samples: u64, sum: u64, min: u64, max: u64) {
        self.min = if self.samples == 0 { min } else { self.min.min(min) };
        self.max = self.max.max(max);
        self.samples += samples;
        self.sum = self.sum.saturating_add(sum);
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        if self.samples == 0 {
            *self = Self { buckets: SmallVec::from_slice(&other.buckets), ..*other };
        } else if other.samples != 0 {
            for &bucket in &other.buckets {
                self.add_bucket(bucket);
            }
            self.widen(other.samples, other.sum, other.min, other.max);
        }
    }
}

/// Nanoseconds to three significant digits, with exact extremes.
#[derive(Clone, Debug)]
pub struct PreciseHistogram {
    /// None until it has a sample, since even an empty one is large.
    histogram: Option<hdrhistogram::Histogram<u64>>,
    min: u64,
    max: u64,
}

impl Default for PreciseHistogram {
    fn default() -> Self {
        Self { histogram: None, min: u64::MAX, max: 0 }
    }
}

impl PreciseHistogram {
    fn histogram(&mut self) -> &mut hdrhistogram::Histogram<u64> {
        self.histogram
            .get_or_insert_with(|| hdrhistogram::Histogram::new(3).expect("three digits are supported"))
    }

    pub fn record(&mut self, nanoseconds: u64) {
        // It fails only on values that it cannot grow to hold: centuries.
        if self.histogram().record(nanoseconds).is_ok() {
            (self.min, self.max) = (self.min.min(nanoseconds), self.max.max(nanoseconds));
        }
    }

    /// Moves all samples to `total`.
    pub fn drain_into(&mut self, total: &mut Self) {
        let Self { histogram: Some(histogram), min, max } = std::mem::take(self) else { return };
        if total.histogram.is_none() {
            total.histogram = Some(histogram);
        } else if total.histogram().add(histogram).is_err() {
            return;
        }
        (total.min, total.max) = (total.min.min(min), total.max.max(max));
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let histogram = self.histogram.as_ref()?;
        let at = |quantile| histogram.value_at_quantile(quantile).clamp(self.min, self.max);
        let samples = histogram.len();
        (samples != 0).then(|| Percentiles {
            samples,
            min: self.min,
            p50: at(0.5),
            p99: at(0.99),
            max: self.max,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Histogram;

    #[test]
    fn round_figures_end_a_bucket() {
        for (value, bound) in [
            (0, 0),
            (99, 99),
            (100, 100),
            (101, 110),
            (1000, 1000),
            (1001, 1100),
            (24_999, 25_000),
            (u64::MAX, u64::MAX),
        ] {
            let mut histogram = Histogram::default();
            histogram.record(value);
            assert_eq!(histogram.buckets().collect::<Vec<_>>(), [(bound, 1)]);
        }
    }

    #[test]
    fn two_halves_merge_into_the_whole() {
        let [mut whole, mut even, mut odd] = <[Histogram; 3]>::default();
        for value in (1..500_u64).map(|root| root.pow(3)) {
            whole.record(value);
            if value % 2 == 0 { &mut even } else { &mut odd }.record(value);
        }
        even += &odd;
        assert_eq!(even, whole);
    }

    #[test]
    fn percentiles_are_within_five_percent() {
        let mut histogram = Histogram::default();
        (1..=2050).for_each(|microseconds| histogram.record(microseconds * 1000));
        let percentiles = histogram.percentiles().unwrap();
        assert_eq!((percentiles.samples, percentiles.min, percentiles.max), (2050, 1000, 2_050_000));
        assert!(percentiles.p50.abs_diff(1_025_000) <= 1_025_000 / 20);
        assert!(percentiles.p99.abs_diff(2_030_000) <= 2_030_000 / 20);
    }
}

//! Whether two points saw the same traffic, and how far apart their clocks are.
//!
//! As in NTP (RFC 5905, section 8), a request and its response cross between two points in opposite
//! directions. The mean of their two lags is the offset of the clocks, and half the difference is the
//! distance. A job that runs twice repeats its frames too, but at no distance.

use super::survey::Sample;
use crate::model::{median, time::SECOND};

/// So many exchanges cannot agree by chance. Fewer do if most frames are shared.
const MANY_EXCHANGES: usize = 16;
const FEW_EXCHANGES: usize = 4;
/// The percentage of them in which the same point is the nearer.
const AGREEING_PERCENT: usize = 85;
/// A repeat after longer than this, at no distance, is a job that runs again.
const LONGEST_COPY: u64 = SECOND;
/// A clock's drift is followed in steps of this long, if it is no more than one part in so many.
const DRIFT_STEP: u64 = 10 * SECOND;
const DRIFT_LIMIT: u64 = 2000;

/// One frame at the first point, and how much later the second has stamped it.
#[derive(Clone, Copy)]
pub struct Shared {
    pub sample: Sample,
    pub lag: i64,
}

struct Exchange {
    hosts: u64,
    stamp: u64,
    offset: i64,
    /// Positive if the first point is nearer the requester.
    distance: i64,
}

pub struct Comparison {
    pub shared: Vec<Shared>,
    exchanges: Vec<Exchange>,
}

impl Comparison {
    pub fn new(mut shared: Vec<Shared>) -> Self {
        shared.sort_unstable_by_key(|frame| (frame.sample.exchange, frame.sample.stamp));
        let exchange = |pair: &[Shared]| {
            let [earlier, later] = [pair[0], pair[1]];
            let (request, response) =
                if later.sample.is_response { (earlier, later) } else { (later, earlier) };
            let is_one = earlier.sample.exchange == later.sample.exchange
                && earlier.sample.is_response != later.sample.is_response;
            is_one.then(|| Exchange {
                hosts: request.sample.hosts,
                stamp: request.sample.stamp,
                offset: request.lag.midpoint(response.lag),
                distance: request.lag.saturating_sub(response.lag),
            })
        };
        let mut exchanges: Vec<_> = shared.windows(2).filter_map(exchange).collect();
        exchanges.sort_unstable_by_key(|exchange| (exchange.hosts, exchange.stamp));
        Self { shared, exchanges }
    }

    pub fn lag(&self) -> u64 {
        median(self.shared.iter().map(|frame| frame.lag.unsigned_abs())).unwrap_or(0)
    }

    pub fn signed_lag(&self) -> i64 {
        median(self.shared.iter().map(|frame| frame.lag)).unwrap_or(0)
    }

    /// A resend has no answer the first time, so it seldom repeats a whole exchange, or most of a file.
    pub fn may_show_copies(&self, is_mostly_shared: bool) -> bool {
        self.exchanges.len() >= FEW_EXCHANGES
            || is_mostly_shared && (!self.exchanges.is_empty() || self.shared.len() >= MANY_EXCHANGES)
    }

    /// Where the points are not known to have captured at the same time.
    pub fn shows_copies(&self, is_mostly_shared: bool) -> bool {
        let is_many = self.exchanges.len() >= MANY_EXCHANGES;
        let is_enough = is_many || is_mostly_shared && self.exchanges.len() >= FEW_EXCHANGES;
        is_enough && self.has_distance() || is_many && is_mostly_shared && self.lag() < LONGEST_COPY
    }

    pub fn has_many_exchanges(&self) -> bool {
        self.exchanges.len() >= MANY_EXCHANGES
    }

    pub fn has_many_requests_alone(&self) -> bool {
        self.exchanges.is_empty() && self.shared.len() >= MANY_EXCHANGES
    }

    fn has_distance(&self) -> bool {
        let successive = self.exchanges.windows(2).filter(|pair| pair[0].hosts == pair[1].hosts);
        let agreeing =
            successive.clone().filter(|pair| pair[0].distance.signum() * pair[1].distance.signum() > 0);
        100 * agreeing.count() >= AGREEING_PERCENT * successive.count().max(FEW_EXCHANGES - 1)
    }

    /// Whether requests have mostly passed both points before their responses pass either.
    pub fn is_nested(&self) -> bool {
        let is_nested = |frames: &[Shared]| {
            let [request, response] =
                [false, true].map(|kind| frames.iter().find(|frame| frame.sample.is_response == kind));
            Some(request?.sample.stamp.saturating_add_signed(request?.lag) < response?.sample.stamp)
        };
        let exchanges = self.shared.chunk_by(|one, other| one.sample.exchange == other.sample.exchange);
        median(exchanges.filter_map(is_nested)).unwrap_or(false)
    }

    /// How far the second clock is ahead, at some times of the first. There is at least one.
    pub fn offsets(&self) -> Vec<(u64, i64)> {
        let mut seen: Vec<_> =
            self.exchanges.iter().map(|exchange| (exchange.stamp, exchange.offset)).collect();
        if seen.is_empty() {
            seen.extend(self.shared.iter().map(|frame| (frame.sample.stamp, frame.lag)));
        }
        seen.sort_unstable();
        let middle =
            |part: &[(u64, i64)]| Some((part.get(part.len() / 2)?.0, median(part.iter().map(|at| at.1))?));
        let span = seen.last().zip(seen.first()).map_or(0, |(last, first)| last.0 - first.0);
        let steps = ((span / DRIFT_STEP) as usize).min(seen.len() / MANY_EXCHANGES).max(1);
        let offsets: Vec<_> = seen.chunks(seen.len().div_ceil(steps).max(1)).filter_map(middle).collect();
        let is_drift =
            |pair: &[(u64, i64)]| pair[1].1.abs_diff(pair[0].1) <= (pair[1].0 - pair[0].0) / DRIFT_LIMIT;
        if offsets.windows(2).all(is_drift) { offsets } else { Vec::from_iter(middle(&seen)) }
    }
}

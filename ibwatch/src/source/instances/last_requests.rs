//! The requests by which the clocks of two runs are compared.

use std::collections::BTreeMap;

use ibwatch_common::wire::Address;

use crate::model::{
    Duration,
    tick::{Requests, Tick},
};

const PATH_LIMIT: usize = 64;

/// The last request on each of the lowest paths: its steady time, and the row that told of it.
#[derive(Clone, Default)]
pub struct LastRequests(pub BTreeMap<[Address; 2], (Duration, Requests)>);

impl LastRequests {
    pub fn note(&mut self, tick: &Tick) {
        for (path, requests) in tick.paths.iter().filter_map(|path| Some((path, path.requests?))) {
            let steady = tick.place.steady_ns - Duration::from_nanos(tick.time.age_of(requests.last));
            self.insert([path.source, path.destination], (steady, requests));
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(path, last)| self.insert(path, last));
    }

    fn insert(&mut self, path: [Address; 2], last: (Duration, Requests)) {
        let known = self.0.entry(path).or_insert(last);
        *known = std::cmp::max_by_key(*known, last, |&(steady, _)| steady);
        if self.0.len() > PATH_LIMIT {
            self.0.pop_last();
        }
    }
}

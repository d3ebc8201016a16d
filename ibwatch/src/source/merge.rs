//! Runs sources side by side, and hands on their inputs in the order of their times.

use std::{ops::Range, time::Duration};

use anyhow::Result;

use super::{Source, clock};
use crate::model::{Expiry, Fingerprint, Moment, Sink, SourceStats, Vantage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Running,
    Ended,
}

pub struct Merge {
    pub vantages: Vec<Vantage>,
    /// How many flows they follow, if they have chosen that themselves.
    pub flow_limit: Option<u32>,
    running: Vec<Box<dyn Source>>,
    ended: Vec<Box<dyn Source>>,
    /// Live sources are drained up to this time before the next sleep.
    woke_at: u64,
}

impl Merge {
    pub fn new(sources: Vec<Box<dyn Source>>, vantages: Vec<Vantage>) -> Self {
        Self { vantages, flow_limit: None, running: sources, ended: Vec::new(), woke_at: 0 }
    }

    pub fn add(&mut self, source: Box<dyn Source>, vantage: Vantage) {
        self.running.push(source);
        self.vantages.push(vantage);
    }

    pub fn is_live(&self) -> bool {
        self.poll_period().is_some()
    }

    pub fn changes_network_settings(&self) -> bool {
        self.running.iter().any(|source| source.changes_network_settings())
    }

    pub fn take_fingerprint(&mut self) -> Option<Fingerprint> {
        self.running.iter_mut().find_map(|source| source.take_fingerprint())
    }

    pub fn is_stream(&self) -> bool {
        self.running.iter().any(|source| source.is_stream())
    }

    /// All inputs from before this have been handed on.
    pub fn now(&self) -> Moment {
        let slowest = self.running.iter().map(|source| source.now()).min_by_key(|now| now.steady);
        slowest
            .or_else(|| self.ended.iter().map(|source| source.now()).max_by_key(|now| now.steady))
            .unwrap_or_default()
    }

    /// For how long no source has delivered anything, if all are streams.
    pub fn silence(&self) -> u64 {
        self.running.iter().map(|source| source.silence()).min().unwrap_or(0)
    }

    /// The time around now in which no source has an input, if that is known.
    pub fn pause(&self) -> Option<Range<u64>> {
        self.running.iter().map(|source| source.pause()).reduce(|one, other| {
            one.zip(other).map(|(one, other)| one.start.max(other.start)..one.end.min(other.end))
        })?
    }

    /// Hands on a bounded batch of inputs. A capture stops at `until`. Live sources go on to the
    /// present, since their counters have, but sleep no longer than until then.
    pub fn poll(&mut self, until: u64, sink: Sink<'_>) -> Result<Progress> {
        let Some(period) = self.poll_period() else { return self.emit_before(until, sink) };
        if self.now().steady >= self.woke_at {
            std::thread::sleep(period.min(Duration::from_nanos(until.saturating_sub(clock::steady()))));
            self.woke_at = clock::steady();
        }
        self.emit_before(self.woke_at, sink)
    }

    pub fn collect(&mut self, sink: Sink<'_>) -> SourceStats {
        let all = self.running.iter_mut().chain(&mut self.ended);
        all.fold(SourceStats::default(), |sum, source| sum.merge(&source.collect(sink)))
    }

    pub fn expire(&mut self, expiry: Expiry<'_>) {
        self.running.iter_mut().for_each(|source| source.expire(expiry));
    }

    /// Stops the sources, and hands on what the live ones had seen by then.
    pub fn stop(&mut self, sink: Sink<'_>) {
        self.running.iter_mut().chain(&mut self.ended).for_each(|source| source.stop());
        let stopped = clock::steady();
        while self.is_live() && self.now().steady < stopped && self.emit_before(stopped, sink).is_ok() {}
    }

    fn poll_period(&self) -> Option<Duration> {
        self.running.iter().filter_map(|source| source.poll_period()).min()
    }

    /// Lets the source with the earliest input go on until another's turn comes.
    fn emit_before(&mut self, until: u64, sink: Sink<'_>) -> Result<Progress> {
        let (mut earliest, mut second, mut index) = (u64::MAX, u64::MAX, 0);
        while let Some(source) = self.running.get_mut(index) {
            if let Some(time) = source.next_time()? {
                (earliest, second, index) = (earliest.min(time), second.min(earliest.max(time)), index + 1);
            } else {
                self.ended.push(self.running.remove(index));
            }
        }
        let until = until.min(second.max(earliest.saturating_add(1)));
        self.running.iter_mut().for_each(|source| source.emit_before(until, sink));
        Ok(if self.running.is_empty() { Progress::Ended } else { Progress::Running })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::model::{Clock, Input, host::Observation};

    /// Has an input at each of its times, and hands on two at once at most.
    struct Script {
        times: VecDeque<u64>,
        now: u64,
    }

    impl Source for Script {
        fn poll_period(&self) -> Option<Duration> {
            None
        }

        fn now(&self) -> Moment {
            Clock::default().at(self.now)
        }

        fn next_time(&mut self) -> Result<Option<u64>> {
            Ok(self.times.front().copied())
        }

        fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
            for _ in 0..2 {
                let Some(time) = self.times.pop_front_if(|time| *time < until) else { break };
                self.now = time;
                sink(Input::Host(Box::new(Observation::Vanished { device: String::new() }), self.now()));
            }
            self.now = self.times.front().map_or(self.now, |&next| next.min(until));
        }

        fn collect(&mut self, _: Sink<'_>) -> SourceStats {
            SourceStats { clock_jumps: 1, duration: self.now, ..SourceStats::default() }
        }
    }

    fn merge(scripts: &[&[u64]]) -> Merge {
        let source =
            |times: &&[u64]| Box::new(Script { times: times.iter().copied().collect(), now: 0 }) as _;
        Merge::new(scripts.iter().map(source).collect(), Vec::new())
    }

    fn times_until(merge: &mut Merge, until: u64) -> Vec<u64> {
        let mut times = Vec::new();
        let mut sink = |input: Input<'_>| {
            if let Input::Host(_, at) = input {
                times.push(at.steady);
            }
        };
        while merge.now().steady < until && merge.poll(until, &mut sink).unwrap() == Progress::Running {}
        times
    }

    #[test]
    fn inputs_come_in_time_order_and_stop_where_they_are_told_to() {
        let mut merge = merge(&[&[1, 2, 3, 4, 5, 20, 21], &[], &[5, 6, 30], &[2, 10]]);
        assert_eq!(times_until(&mut merge, 10), [1, 2, 2, 3, 4, 5, 5, 6]);
        assert_eq!(merge.now().steady, 10);
        assert_eq!(times_until(&mut merge, u64::MAX), [10, 20, 21, 30]);
        let stats = merge.collect(&mut |_| {});
        assert_eq!((merge.now().steady, stats.duration, stats.clock_jumps), (30, 30, 4));
    }
}

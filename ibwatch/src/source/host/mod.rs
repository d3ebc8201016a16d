//! The host as a source: what its kernel knows of its RDMA devices.

mod counters;
mod ethtool;
mod poller;
pub mod probe;
mod resources;
mod sockaddr;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use ibwatch_common::layout::Settings;
use poller::Poller;
use probe::HostProbe;

use super::{
    Source, clock,
    sysfs::{Device, Sysfs},
};
use crate::model::{Clock, Input, Moment, Sink, SourceStats, host::Observation};

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// An observation, and its steady time.
type Timed = (u64, Observation);

pub struct HostSource {
    probe: Option<HostProbe>,
    poller: Poller,
    /// By time. A reading that firmware has held up comes late, rather than hold up all other sources.
    observations: VecDeque<Timed>,
    clock: Clock,
    started: u64,
    now: u64,
}

impl HostSource {
    pub fn attach(sysfs: Sysfs, devices: &[Device], settings: &Settings) -> Self {
        let (probe, started) = (HostProbe::attach(devices, settings), clock::steady());
        let poller = Poller::new(sysfs, devices);
        Self { probe, poller, observations: VecDeque::new(), clock: clock::wall(), started, now: started }
    }
}

impl Source for HostSource {
    fn poll_period(&self) -> Option<Duration> {
        Some(POLL_PERIOD)
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        self.poller.start()?;
        // Readings first: then the ring has all that happened before the latest of them.
        let mut news = self.poller.take();
        if let Some(probe) = &mut self.probe {
            probe.drain(&mut news, self.observations.len());
        }
        if !news.is_empty() {
            self.observations.extend(news);
            self.observations.make_contiguous().sort_by_key(|&(time, _)| time);
        }
        Ok(Some(self.observations.front().map_or(u64::MAX, |&(time, _)| time)))
    }

    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        self.clock = clock::wall();
        while let Some((time, observation)) = self.observations.pop_front_if(|(time, _)| *time < until) {
            sink(Input::Host(Box::new(observation), self.clock.at(time)));
        }
        self.now = self.now.max(until);
    }

    fn collect(&mut self, _: Sink<'_>) -> SourceStats {
        let host_lost = self.probe.as_ref().map(HostProbe::lost);
        SourceStats { duration: self.now - self.started, host_lost, ..SourceStats::default() }
    }

    fn stop(&mut self) {
        self.poller.finish();
    }
}

//! The live source: the probe in the kernel, on one or more interfaces.

mod flow_table;
mod hooks;
mod probe;
mod rings;
mod sampling;
mod shared;

use std::{fmt, time::Duration};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use flow_table::FlowTable;
pub use hooks::Hook;
use hooks::Watched;
use ibwatch_common::layout::{Ring, Settings};
use probe::Probe;
use rings::Rings;
use rustix::time::{ClockId, clock_getres};
use sampling::Sampling;

use super::{Source, clock};
use crate::model::{Clock, Expiry, Input, Moment, Sink, SourceStats, Vantage};

/// The probe wakes nobody, so the rings are polled: often while records flow, less often while none
/// do. The timing ring outlasts the longer period at 15 million records a second.
const BUSY_PERIOD: Duration = Duration::from_millis(2);
const IDLE_PERIOD: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Options {
    pub hook: Hook,
    pub mirror: bool,
    /// Records a second; 0 for no limit.
    pub sample_above: u64,
    /// Whether the user has chosen `settings.flow_slots`.
    pub has_flow_limit: bool,
    pub settings: Settings,
}

pub struct LiveSource {
    // First, so that the hooks are taken down before the probe is closed.
    watched: Vec<Watched>,
    probe: Probe,
    rings: Rings<RingBuf<MapData>>,
    flows: FlowTable,
    sampling: Sampling,
    started: u64,
    /// All records from before this time have been handed on.
    now: u64,
    clock: Clock,
    is_busy: bool,
}

impl LiveSource {
    pub fn attach(interfaces: &[String], options: &Options) -> Result<Self> {
        let mut links =
            interfaces.iter().map(|name| hooks::find(name, options.mirror)).collect::<Result<Vec<_>>>()?;
        links.sort_by_key(|link| link.index);
        links.dedup_by_key(|link| link.index);

        let mirror = options.mirror.into();
        // The coarse clock moves with the jiffies.
        let tick_ns = clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64;
        let has_one_interface = (links.len() == 1).into();
        let mut probe = Probe::load(Settings {
            tick_ns,
            has_one_interface,
            fine_clock: mirror,
            drop_mirrored: mirror,
            ..options.settings
        })?;
        let rings = Rings::new(probe.take_map("RARE")?.try_into()?, probe.take_map("TIMING")?.try_into()?);
        let flows = FlowTable::new(&mut probe, options.settings.flow_slots as usize)?;
        let sampling = Sampling::new(&mut probe, options.sample_above, clock::steady())?;
        let watched = links
            .into_iter()
            .map(|link| Watched::attach(&mut probe, link, options))
            .collect::<Result<_>>()?;
        let started = clock::steady();
        Ok(Self {
            watched,
            probe,
            rings,
            flows,
            sampling,
            started,
            now: started,
            clock: clock::wall(),
            is_busy: false,
        })
    }

    pub fn vantages(&self) -> Vec<Vantage> {
        self.watched.iter().map(Watched::vantage).collect()
    }
}

impl fmt::Display for LiveSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.watched.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl Source for LiveSource {
    fn poll_period(&self) -> Option<Duration> {
        Some(if self.is_busy { BUSY_PERIOD } else { IDLE_PERIOD })
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        Ok(Some(self.rings.next_time().unwrap_or(u64::MAX)))
    }

    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        (self.clock, self.is_busy) = (clock::wall(), false);
        let reached = self.rings.drain(until, |record| {
            self.is_busy = true;
            self.sampling.count(record);
            sink(Input::Record(record, &self.clock, None));
        });
        self.now = self.now.max(reached);
        self.sampling.adjust(clock::steady(), || self.probe.totals().lost[Ring::Timing as usize]);
    }

    fn collect(&mut self, sink: Sink<'_>) -> SourceStats {
        self.flows.collect(self.now(), sink);
        self.probe.pass_on_log();
        for watched in &mut self.watched {
            watched.follow(&mut self.probe);
        }
        SourceStats {
            totals: self.probe.totals(),
            duration: self.now - self.started,
            sampling: self.sampling.is_active(),
            sampled: self.sampling.has_been_active,
            ..SourceStats::default()
        }
    }

    fn expire(&mut self, expiry: Expiry<'_>) {
        self.flows.expire(self.now, expiry);
    }

    fn changes_network_settings(&self) -> bool {
        self.watched.iter().any(Watched::changes_settings)
    }

    fn stop(&mut self) {
        self.watched.clear();
    }
}

//! The live source: the probe in the kernel, on one or more interfaces.

mod flow_table;
mod hooks;
pub mod netlink;
mod probe;
mod rings;
mod sampling;
mod shared;

use std::{fmt, time::Duration};

use anyhow::Result;
use flow_table::FlowTable;
pub use hooks::Hook;
use hooks::Watched;
use ibwatch_common::layout::{Ring, Settings};
use probe::Probe;
pub use probe::{check_kernel, errno};
use rings::Rings;
use rustix::time::{ClockId, clock_getres, clock_gettime};
use sampling::Sampling;

use super::{Consumer, Progress, Source};
use crate::analysis::{Analysis, Capture, Clock, Moment, Vantage, time::SECOND};

/// The probe wakes nobody, so the rings are polled: often while records flow, less often while none
/// do. The timing ring outlasts the longer nap at 15 million records a second.
const BUSY_NAP: Duration = Duration::from_millis(2);
const IDLE_NAP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Options {
    pub hook: Hook,
    pub mirror: bool,
    /// Records a second; 0 for no limit.
    pub sample_above: u64,
    pub settings: Settings,
}

pub struct LiveSource {
    // First, so that the hooks are taken down before the probe is closed.
    watched: Vec<Watched>,
    probe: Probe,
    rings: Rings,
    flows: FlowTable,
    sampling: Sampling,
    started: u64,
    /// All records from before this time have been handed on.
    now: u64,
    clock: Clock,
    nap: Option<Duration>,
}

fn read_clock(id: ClockId) -> u64 {
    let time = clock_gettime(id);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The probe stamps frames with the monotonic clock, so a step of the wall clock moves only the
/// times that are printed.
pub fn clocks() -> (u64, Clock) {
    let steady = read_clock(ClockId::Monotonic);
    (steady, Clock { offset: read_clock(ClockId::Realtime).wrapping_sub(steady), epoch: 0 })
}

impl LiveSource {
    pub fn attach(interfaces: &[String], options: &Options) -> Result<Self> {
        let source = Self::attach_quietly(interfaces, options)?;
        log::info!("watching {source}");
        Ok(source)
    }

    pub fn attach_quietly(interfaces: &[String], options: &Options) -> Result<Self> {
        let mut links =
            interfaces.iter().map(|name| hooks::find(name, options.mirror)).collect::<Result<Vec<_>>>()?;
        links.sort_by_key(|link| link.index);
        links.dedup_by_key(|link| link.index);

        let mirror = options.mirror.into();
        // The coarse clock moves with the jiffies.
        let tick_ns = clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64;
        let mut probe =
            Probe::load(Settings { tick_ns, fine_clock: mirror, drop_mirrored: mirror, ..options.settings })?;
        let (rings, flows) = (Rings::new(&mut probe)?, FlowTable::new(&mut probe)?);
        let (started, clock) = clocks();
        let sampling = Sampling::new(&mut probe, options.sample_above, started)?;
        let watched = links
            .into_iter()
            .map(|link| Watched::attach(&mut probe, link, options))
            .collect::<Result<_>>()?;
        let (started, _) = clocks();
        Ok(Self { watched, probe, rings, flows, sampling, started, now: started, clock, nap: None })
    }

    /// Returns how many records there were, and whether that was all.
    fn drain(&mut self, consumer: &mut dyn Consumer) -> (usize, bool) {
        let horizon;
        (horizon, self.clock) = clocks();
        let (count, reached) = self.rings.drain(horizon, |record| {
            self.sampling.count(record);
            consumer.record(record, self.clock);
        });
        self.now = self.now.max(reached);
        self.sampling.adjust(horizon, || self.probe.totals().lost[Ring::Timing as usize]);
        (count, reached == horizon)
    }
}

impl fmt::Display for LiveSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.watched.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl Source for LiveSource {
    fn vantages(&self) -> Vec<Vantage> {
        self.watched.iter().map(Watched::vantage).collect()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn poll(&mut self, consumer: &mut dyn Consumer, until: u64) -> Result<Progress> {
        if let Some(nap) = self.nap {
            std::thread::sleep(
                nap.min(Duration::from_nanos(until.saturating_sub(read_clock(ClockId::Monotonic)))),
            );
        }
        let (count, is_all) = self.drain(consumer);
        self.nap = is_all.then_some(if count == 0 { IDLE_NAP } else { BUSY_NAP });
        Ok(Progress::Running)
    }

    fn collect(&mut self, analysis: &mut Analysis) -> Capture {
        let now = self.now();
        self.flows.collect(analysis, now);
        self.probe.pass_on_log();
        for watched in &mut self.watched {
            watched.follow(&mut self.probe);
        }
        Capture {
            totals: self.probe.totals(),
            duration: self.now - self.started,
            sampling: self.sampling.is_active(),
            sampled: self.sampling.has_been_active,
            ..Capture::default()
        }
    }

    fn stop(&mut self, consumer: &mut dyn Consumer) -> u64 {
        self.watched.clear();
        while !self.drain(consumer).1 {}
        self.probe.totals().frames
    }
}

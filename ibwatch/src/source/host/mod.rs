//! The host as a source: what its kernel knows of its RDMA devices.

mod capability;
pub mod counters;
mod device;
mod memory;
mod poller;
pub mod probe;
mod processes;
pub mod resources;
pub mod sampler;
mod sandbox;
mod selection;
pub mod settings;
mod sockaddr;
mod stalls;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use foldhash::HashSet;
use ibwatch_common::layout::Settings;
use poller::Poller;
use probe::HostProbe;
use processes::{ProcessWatcher, Request};
use sampler::Sampler;
pub use selection::Selection;
use stalls::Stalls;

use super::{Source, clock};
use crate::model::{
    Clock, Input, Moment, Sink, SourceStats,
    host::{Observation, QueuePair},
};

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// An observation, and its steady time.
type Timed = (u64, Observation);

pub struct HostSource {
    probe: Option<HostProbe>,
    poller: Poller,
    processes: ProcessWatcher,
    /// Only with `--inspect`.
    inspection: Option<(Sampler, Stalls)>,
    /// By time. A reading that firmware has held up comes late, rather than hold up all other sources.
    observations: VecDeque<Timed>,
    clock: Clock,
    started: u64,
    now: u64,
}

impl HostSource {
    /// It looks into the owners of QPs only if it `inspects`.
    pub fn attach(selection: Selection, settings: &Settings, inspects: bool) -> Self {
        let probe = probe::is_loaded("ib_core").then(|| {
            sandbox::warn(inspects);
            HostProbe::attach(&selection, settings, inspects)
        });
        let probe = probe.flatten();
        let (processes, started) = (ProcessWatcher::new(selection.sysfs.clone(), inspects), clock::steady());
        // The probe reads each QP's process from the kernel, so that none has to be inferred.
        let infers_owners = !probe.as_ref().is_some_and(|probe| probe.sees_calls);
        let inspection = inspects.then(|| (Sampler::new(selection.sysfs.clone()), Stalls::default()));
        let (poller, observations) = (Poller::new(selection, infers_owners), VecDeque::new());
        Self {
            probe,
            poller,
            processes,
            inspection,
            observations,
            clock: clock::wall(),
            started,
            now: started,
        }
    }

    /// Takes what the probe and the threads have found.
    fn gather(&mut self) {
        // Readings first: then the ring has all that happened before the latest of them.
        let mut update = self.poller.take();
        let readings = update.len();
        if let Some(probe) = &mut self.probe {
            probe.drain(&mut update, self.observations.len());
            for (_, observation) in &mut update[..readings] {
                if let Observation::Listing(listing) = observation {
                    probe.complete(listing);
                }
            }
        }
        let owners: HashSet<_> = update
            .iter()
            .flat_map(|(_, found)| queue_pairs(found))
            .filter_map(|qp| qp.owner.as_ref()?.pid)
            .chain(update.iter().filter_map(|(_, found)| {
                if let Observation::Verb(call) = found { call.owner.pid } else { None }
            }))
            .collect();
        for pid in owners {
            self.processes.ask(Request::Watch(pid));
        }
        for failed in self.probe.iter_mut().flat_map(|probe| probe.to_search.drain(..)) {
            self.processes.ask(Request::Search(failed.into()));
        }
        self.inspect(&mut update);
        update.extend(self.processes.take());
        self.add(update);
    }

    /// Adds the samples of the queues, and has the processes examined whose QPs stand still.
    fn inspect(&mut self, update: &mut Vec<Timed>) {
        let Some((sampler, stalls)) = &mut self.inspection else { return };
        self.probe
            .iter_mut()
            .flat_map(|probe| probe.to_sample.drain(..))
            .for_each(|request| sampler.ask(request));
        update.extend(sampler.take());
        let mut requests = Vec::new();
        for (at, observation) in update {
            stalls.note(*at, observation, &mut requests);
        }
        stalls.add_due(clock::steady(), &mut requests);
        for request in requests {
            self.processes.ask(request);
        }
    }

    fn add(&mut self, update: Vec<Timed>) {
        if !update.is_empty() {
            self.observations.extend(update);
            self.observations.make_contiguous().sort_by_key(|&(time, _)| time);
        }
    }
}

/// Those that it shows to be open.
fn queue_pairs(observation: &Observation) -> impl Iterator<Item = &QueuePair> {
    let (readings, described) = match observation {
        Observation::Listing(listing) => (&listing.queue_pairs[..], None),
        Observation::Modified(reading) => (std::slice::from_ref(reading), None),
        Observation::Described(facts) => (&[][..], Some(facts)),
        _ => Default::default(),
    };
    readings.iter().map(|reading| &reading.facts).chain(described)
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
        self.processes.start()?;
        self.inspection.iter_mut().try_for_each(|(sampler, _)| sampler.start())?;
        self.gather();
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
        let host_lost = self.probe.as_ref().map(|probe| probe.lost() + self.processes.lost);
        SourceStats { duration: self.now - self.started, host_lost, ..SourceStats::default() }
    }

    fn stop(&mut self) {
        self.poller.finish();
        self.gather();
        let last = self.processes.finish().collect();
        self.add(last);
    }
}

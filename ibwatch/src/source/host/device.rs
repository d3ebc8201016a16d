//! Reads one device, time after time: its ports' counters, and its QPs as often as that can be afforded.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{
    Timed, capability,
    counters::{self, CounterReader},
    resources,
};
use crate::{
    model::{
        host::{Capability, Listing, Observation, Owner, PortCounter, PortInfo, PortReading},
        time::SECOND,
    },
    source::{
        clock,
        sysfs::{Device, Sysfs},
    },
};

/// Listing asks the firmware about each QP, so it gets at most one part in this many of the time.
const TIME_SHARE: u64 = 20;
/// And all devices together one part in this many of a core, which leaves room for the analysis.
const CPU_SHARE: u64 = 80;
/// What a card could do changes only when its link does.
const CAPABILITY_PERIOD: u64 = 60 * SECOND;

pub struct DeviceReader {
    sysfs: Sysfs,
    pub name: String,
    infers_owners: bool,
    pub is_gone: bool,
    /// As last read, and the processes of its latest listing.
    pub device: Option<Device>,
    pub owners: Vec<Owner>,
    ports: HashMap<u32, PortReader>,
    /// The sum of the counters that tell of failed QPs.
    failures: u64,
    next_listing: u64,
    next_early_listing: u64,
    has_failed_to_list: bool,
}

#[derive(Default)]
struct PortReader {
    counters: CounterReader,
    capability: Capability,
    /// When that was read, and the link's rate by then.
    read: Option<(u64, Option<u64>)>,
}

impl DeviceReader {
    pub fn new(sysfs: Sysfs, name: &str, infers_owners: bool) -> Self {
        Self {
            sysfs,
            name: name.to_owned(),
            infers_owners,
            is_gone: false,
            device: None,
            owners: Vec::new(),
            ports: HashMap::default(),
            failures: 0,
            next_listing: 0,
            next_early_listing: 0,
            has_failed_to_list: false,
        }
    }

    /// `devices` is how many share the CPU's time. The last reading lists the QPs whatever that costs.
    pub fn read(&mut self, devices: usize, is_last: bool) -> Vec<Timed> {
        let (before, device) = (self.failures, self.sysfs.device(&self.name));
        let mut found = self.read_ports(device.as_ref());
        // After the counters, so that a failure which they have counted shows in the listing. Failures
        // that go on and on get no more than one early listing for each regular one.
        let has_failures = self.failures != before && clock::steady() >= self.next_early_listing;
        if let Some(device) =
            device.as_ref().filter(|_| is_last || has_failures || clock::steady() >= self.next_listing)
        {
            found.extend(self.list(device, devices as u64));
            if has_failures {
                self.next_early_listing = self.next_listing;
            }
        }
        self.device = device;
        found
    }

    fn list(&mut self, device: &Device, devices: u64) -> Option<Timed> {
        let (began, cpu) = (clock::steady(), clock::of_this_thread());
        let listed = resources::queue_pairs(&self.name, self.infers_owners);
        let (ended, cpu) = (clock::steady(), clock::of_this_thread() - cpu);
        self.next_listing = began + (TIME_SHARE * (ended - began)).max(CPU_SHARE * devices * cpu);
        let queue_pairs = listed.inspect_err(|error| {
            // A device that is being removed refuses too, and has its own warning.
            if error.kind() != std::io::ErrorKind::NotFound
                && !std::mem::replace(&mut self.has_failed_to_list, true)
            {
                log::warn!(
                    "cannot list the QPs of {}: {error}; see whether `rdma resource show qp` can",
                    self.name
                );
            }
        });
        let has_live_psns = device.is_mlx5() || device.is_rxe();
        let listing = Listing {
            device: self.name.clone(),
            began,
            queue_pairs: queue_pairs.ok()?,
            has_live_psns,
            sees_calls: false,
        };
        let owners = listing.queue_pairs.iter().filter_map(|listed| listed.facts.owner.as_ref());
        let by_pid: BTreeMap<_, _> = owners.filter_map(|owner| Some((owner.pid?, owner))).collect();
        self.owners = by_pid.into_values().cloned().collect();
        Some((ended, Observation::Listing(listing)))
    }

    fn read_ports(&mut self, device: Option<&Device>) -> Vec<Timed> {
        let was_gone = std::mem::replace(&mut self.is_gone, device.is_none());
        let Some(device) = device else {
            if was_gone {
                return Vec::new();
            }
            log::warn!("{} has gone; it will be watched again if it comes back", self.name);
            return vec![(clock::steady(), Observation::Vanished { device: self.name.clone() })];
        };
        if was_gone {
            log::info!("watching {} again", self.name);
        }
        self.failures = 0;
        let mut readings = Vec::new();
        for port in &device.ports {
            let (cards, time) = (counters::cards(&self.sysfs, device, port), clock::steady());
            let reader = self.ports.entry(port.number).or_default();
            let counts = reader.counters.read(&port.path, &cards);
            let failures = counts.iter().filter(|count| {
                matches!(count.counter, PortCounter::RetryExceeded | PortCounter::FailedRequests)
            });
            self.failures = failures.fold(self.failures, |sum, count| sum.wrapping_add(count.value));
            if reader
                .read
                .is_none_or(|(then, rate)| time - then > CAPABILITY_PERIOD || rate != port.bits_per_second)
            {
                reader.capability = capability::of(&self.sysfs, device, port);
                reader.read = Some((time, port.bits_per_second));
            }
            let info = PortInfo { capability: reader.capability.clone(), ..device.info(port) };
            readings.push((time, Observation::Port(PortReading { info, counts })));
        }
        readings
    }
}

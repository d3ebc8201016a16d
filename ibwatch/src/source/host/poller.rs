//! Reads counters and lists QPs, on a thread of its own: firmware may take seconds to answer.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    time::Duration,
};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{
    Timed,
    counters::{CARRIER_LOSSES, Cards, CounterReader},
    ethtool, resources,
};
use crate::{
    model::host::{Observation, PortCounter, PortReading},
    source::{
        clock,
        sysfs::{Device, Port, Sysfs, read},
    },
};

/// Half the usual interval, so that each has a reading.
const PERIOD: Duration = Duration::from_millis(500);
/// How long the summary waits for a last reading.
const LAST_READING: Duration = Duration::from_secs(2);
/// With this many rounds untaken, the thread waits. Counters lose nothing by that.
const BACKLOG: usize = 4;
/// Listing asks the firmware about each QP, so it gets at most one part in this many of the time.
const LISTING_SHARE: u64 = 20;

pub struct Poller {
    /// Until it is started.
    worker: Option<Worker>,
    rounds: Receiver<Vec<Timed>>,
    /// Dropping it asks for a last round.
    running: Option<Sender<()>>,
    ready: Vec<Timed>,
}

struct Worker {
    devices: Vec<DeviceReader>,
    rounds: SyncSender<Vec<Timed>>,
    running: Receiver<()>,
}

impl Poller {
    /// Takes the first reading at once, since all counts start from it.
    pub fn new(sysfs: Sysfs, devices: &[Device]) -> Self {
        let (sender, rounds) = mpsc::sync_channel(BACKLOG);
        let (running, receiver) = mpsc::channel();
        let readers = std::iter::repeat_n(sysfs, devices.len()).zip(devices);
        let devices = readers.map(|(sysfs, device)| DeviceReader::new(sysfs, &device.name)).collect();
        let mut worker = Worker { devices, rounds: sender, running: receiver };
        Self { ready: worker.round(), worker: Some(worker), rounds, running: Some(running) }
    }

    /// Apart from `new`, so that the thread starts without the privileges that attaching took.
    pub fn start(&mut self) -> Result<()> {
        if let Some(worker) = self.worker.take() {
            let thread = std::thread::Builder::new().name("host".into());
            thread.spawn(|| worker.run()).context("cannot start the thread that reads the ports")?;
        }
        Ok(())
    }

    /// What has been read since the last call. It never waits.
    pub fn take(&mut self) -> Vec<Timed> {
        self.ready.extend(self.rounds.try_iter().flatten());
        std::mem::take(&mut self.ready)
    }

    pub fn finish(&mut self) {
        (self.worker, self.running) = (None, None);
        while let Ok(round) = self.rounds.recv_timeout(LAST_READING) {
            self.ready.extend(round);
        }
    }
}

impl Worker {
    fn run(mut self) {
        loop {
            let is_last = self.running.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout);
            let round = self.round();
            if self.rounds.send(round).is_err() || is_last {
                return;
            }
        }
    }

    fn round(&mut self) -> Vec<Timed> {
        self.devices.iter_mut().flat_map(DeviceReader::read).collect()
    }
}

pub(super) struct DeviceReader {
    sysfs: Sysfs,
    name: String,
    is_gone: bool,
    ports: HashMap<u32, CounterReader>,
    /// The sum of the counters that tell of failed QPs.
    failures: u64,
    next_listing: u64,
}

impl DeviceReader {
    pub fn new(sysfs: Sysfs, name: &str) -> Self {
        Self {
            sysfs,
            name: name.to_owned(),
            is_gone: false,
            ports: HashMap::default(),
            failures: 0,
            next_listing: 0,
        }
    }

    fn read(&mut self) -> Vec<Timed> {
        let before = self.failures;
        let mut found = self.read_ports();
        let started = clock::steady();
        // After the counters, so that a failure which they have counted shows in the listing.
        if !self.is_gone && (started >= self.next_listing || self.failures != before) {
            if let Ok(queue_pairs) = resources::queue_pairs(&self.name) {
                found.push((started, Observation::Listing { device: self.name.clone(), queue_pairs }));
            }
            self.next_listing = started + LISTING_SHARE * (clock::steady() - started);
        }
        found
    }

    pub fn read_ports(&mut self) -> Vec<Timed> {
        let device = self.sysfs.device(&self.name);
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
            let (cards, time) = (self.cards(port), clock::steady());
            let counts = self.ports.entry(port.number).or_default().read(&port.path, &cards);
            let failures = counts.iter().filter(|count| {
                matches!(count.counter, PortCounter::RetryExceeded | PortCounter::FailedRequests)
            });
            self.failures = failures.fold(self.failures, |sum, count| sum.wrapping_add(count.value));
            readings.push((time, Observation::Port(PortReading { info: device.info(port), counts })));
        }
        readings
    }

    fn cards(&self, port: &Port) -> Cards {
        let interface = port.interfaces.first().filter(|_| port.is_ethernet);
        let with_statistics = |card: String| {
            let mut statistics = ethtool::statistics(&card).unwrap_or_default();
            let losses =
                read(self.sysfs.interface(&card).join(CARRIER_LOSSES)).and_then(|count| count.parse().ok());
            statistics.extend(losses.map(|losses| (CARRIER_LOSSES.to_owned(), losses)));
            (card, statistics)
        };
        interface.into_iter().flat_map(|name| self.sysfs.cards_under(name)).map(with_statistics).collect()
    }
}

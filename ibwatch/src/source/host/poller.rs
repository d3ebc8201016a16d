//! Reads counters and settings and lists QPs, on a thread of its own: firmware may take seconds to answer.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{Timed, device::DeviceReader, selection::Selection, settings::SettingsReader};
use crate::{
    model::{host::Observation, time::SECOND},
    source::clock,
};

/// Half the usual interval, so that each has a reading.
const PERIOD: Duration = Duration::from_millis(500);
/// How long the summary waits for a last reading.
const LAST_READING: Duration = Duration::from_secs(2);
/// With this many rounds untaken, the thread waits. Counters lose nothing by that.
const BACKLOG: usize = 4;

/// Settings are read this often, or for one part in so many of a core.
const SETTINGS_PERIOD: u64 = 10 * SECOND;
const SETTINGS_SHARE: u64 = 200;

pub struct Poller {
    /// Until it is started.
    worker: Option<Worker>,
    rounds: Receiver<Vec<Timed>>,
    /// Dropping it asks for a last round.
    running: Option<Sender<()>>,
    ready: Vec<Timed>,
}

struct Worker {
    selection: Selection,
    infers_owners: bool,
    readers: Vec<DeviceReader>,
    settings: SettingsReader,
    settings_due: u64,
    rounds: SyncSender<Vec<Timed>>,
    running: Receiver<()>,
}

impl Poller {
    /// Takes the first reading at once, since all counts start from it.
    pub fn new(selection: Selection, infers_owners: bool) -> Self {
        let (sender, rounds) = mpsc::sync_channel(BACKLOG);
        let (running, receiver) = mpsc::channel();
        let readers = selection
            .devices
            .iter()
            .map(|device| DeviceReader::new(selection.sysfs.clone(), &device.name, infers_owners))
            .collect();
        let settings = SettingsReader::new(selection.sysfs.clone());
        let mut worker = Worker {
            settings,
            settings_due: 0,
            selection,
            infers_owners,
            readers,
            rounds: sender,
            running: receiver,
        };
        Self { ready: worker.round(false), worker: Some(worker), rounds, running: Some(running) }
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
            let round = self.round(is_last);
            if self.rounds.send(round).is_err() || is_last {
                return;
            }
        }
    }

    fn round(&mut self, is_last: bool) -> Vec<Timed> {
        self.selection.discover();
        let selected = &self.selection.devices;
        self.readers.retain(|reader| selected.iter().any(|device| device.name == reader.name));
        for device in selected {
            if self.readers.iter().all(|reader| reader.name != device.name) {
                log::info!("watching {} too, through the host's kernel", device.name);
                self.readers.push(DeviceReader::new(
                    self.selection.sysfs.clone(),
                    &device.name,
                    self.infers_owners,
                ));
            }
        }
        let present = self.readers.iter().filter(|reader| !reader.is_gone).count();
        let mut found: Vec<_> =
            self.readers.iter_mut().flat_map(|reader| reader.read(present, is_last)).collect();
        let (began, cpu) = (clock::steady(), clock::of_this_thread());
        if began >= self.settings_due || is_last {
            let devices =
                self.readers.iter().filter_map(|reader| Some((reader.device.as_ref()?, &reader.owners[..])));
            let rows = self.settings.read(devices);
            self.settings_due = began + SETTINGS_PERIOD.max(SETTINGS_SHARE * (clock::of_this_thread() - cpu));
            found.push((clock::steady(), Observation::Settings(rows)));
        }
        found
    }
}

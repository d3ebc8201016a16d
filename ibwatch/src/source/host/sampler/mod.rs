//! With `--inspect`, reads how far the queues of each QP have come, about 100 times a second. It has a thread of its own, which passes
//! on only what has moved.

mod driver;
#[cfg(test)]
mod fixture;
mod mlx5;
mod owner;
mod rxe;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, SyncSender, TryRecvError},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use ibwatch_common::host::{self, Queues};
use owner::OwnedQueues;

use super::{Timed, memory::Mappings};
use crate::{
    model::{
        host::{Observation, QueueSample},
        time::{MILLISECOND, SECOND},
    },
    source::{clock, sysfs::Sysfs},
    units::{count, duration},
};

const PERIOD: u64 = 10 * MILLISECOND;
/// So many QPs are always sampled in each period. More are sampled so seldom that it takes one part in so many of a core.
const QPS_PER_PERIOD: u64 = 64;
const CORE_PARTS: u64 = 100;
/// A process that stands still gets an empty sample this often, which tells it from one that is not being read.
const SIGN_OF_LIFE: u64 = 500 * MILLISECOND;
const QP_LIMIT: usize = 65_536;
/// With this many samples untaken, the thread waits.
const BACKLOG: usize = 4096;

/// A process, and a device.
pub type Key = (u32, Arc<str>);

pub enum Request {
    Follow(Key, Queues),
    Forget(Key, u32),
    /// The process has ended.
    ForgetAll(u32),
}

pub struct Sampler {
    /// Until it is started.
    worker: Option<Worker>,
    requests: Sender<Request>,
    samples: Receiver<Timed>,
}

struct Worker {
    sysfs: Sysfs,
    /// Each with the times of its latest sample, and of the latest that was passed on.
    owners: BTreeMap<Key, (OwnedQueues, [u64; 2])>,
    requests: Receiver<Request>,
    samples: SyncSender<Timed>,
}

impl Sampler {
    pub fn new(sysfs: Sysfs) -> Self {
        let ((requests, asked), (sender, samples)) = (mpsc::channel(), mpsc::sync_channel(BACKLOG));
        Self {
            worker: Some(Worker { sysfs, owners: BTreeMap::new(), requests: asked, samples: sender }),
            requests,
            samples,
        }
    }

    /// Apart from `new`, so that the thread starts without the privileges that attaching took.
    pub fn start(&mut self) -> Result<()> {
        if let Some(worker) = self.worker.take() {
            let thread = std::thread::Builder::new().name("queues".into());
            thread.spawn(|| worker.run()).context("cannot start the thread that samples the queues")?;
        }
        Ok(())
    }

    /// It never waits.
    pub fn ask(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    pub fn take(&self) -> impl Iterator<Item = Timed> {
        self.samples.try_iter()
    }
}

impl Worker {
    fn run(mut self) -> Option<()> {
        let (mut cost, mut spent, mut said) = (0, clock::of_this_thread(), PERIOD);
        loop {
            self.obey()?;
            let began = clock::steady();
            self.sample()?;
            // The mean over several, since a sample that finds a whole job busy costs far more than others.
            let earlier = std::mem::replace(&mut spent, clock::of_this_thread());
            cost = (15 * cost + (spent - earlier).min(SECOND)) / 16;
            let qps = self.count() as u64;
            let period =
                if qps <= QPS_PER_PERIOD { PERIOD } else { (cost * CORE_PARTS).clamp(PERIOD, SIGN_OF_LIFE) };
            if period >= 2 * said {
                said = period;
                log::info!(
                    "sampling the queues of {} only every {}, to keep its cost down",
                    count(qps, "QP"),
                    duration(period)
                );
            }
            std::thread::sleep(Duration::from_nanos((began + period).saturating_sub(clock::steady())));
        }
    }

    fn count(&self) -> usize {
        self.owners.values().map(|(queues, _)| queues.count()).sum()
    }

    /// It waits while there is nothing to sample. None at the end of the run.
    fn obey(&mut self) -> Option<()> {
        let mut mappings = BTreeMap::new();
        loop {
            let request = match self.requests.try_recv() {
                Err(TryRecvError::Empty) if self.owners.is_empty() => self.requests.recv().ok()?,
                Err(TryRecvError::Empty) => return Some(()),
                request => request.ok()?,
            };
            match request {
                Request::Follow(..) if self.count() >= QP_LIMIT => {}
                Request::Follow(key, mut queues) => {
                    if queues.driver == host::driver::RXE {
                        let read = || Mappings::of(key.0, &self.sysfs.verbs_file(&key.1).unwrap_or_default());
                        mappings.entry(key.clone()).or_insert_with(read).locate(&mut queues);
                    }
                    let new = || (OwnedQueues::new(key.0, queues.driver), [clock::steady() - PERIOD, 0]);
                    self.owners.entry(key.clone()).or_insert_with(new).0.add(queues);
                }
                Request::Forget(key, qp) => {
                    self.owners.entry(key).and_modify(|(queues, _)| queues.remove(qp));
                    self.owners.retain(|_, (queues, _)| queues.count() != 0);
                }
                Request::ForgetAll(pid) => self.owners.retain(|&(owner, _), _| owner != pid),
            }
        }
    }

    fn sample(&mut self) -> Option<()> {
        for (&(pid, ref device), (queues, [sampled, told])) in &mut self.owners {
            let now = clock::steady();
            let (moved, period_ns) = (queues.sample(now), now - std::mem::replace(sampled, now));
            if !moved.is_empty() || now - *told >= SIGN_OF_LIFE {
                *told = now;
                self.samples
                    .send((
                        now,
                        Observation::Queues(QueueSample { pid, device: device.clone(), period_ns, moved }),
                    ))
                    .ok()?;
            }
        }
        Some(())
    }
}

//! A simulated fabric. With the privileges for it, its frames cross a veth pair in a private network
//! namespace, past the real probe. Without, they take the path of a capture.

mod fabric;
mod veth;

use std::{
    iter::Peekable,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use fabric::Fabric;
use ibwatch_common::step::{Arrival, Link};

use super::{
    Consumer, Progress, Source,
    live::{LiveSource, Options},
    replay::Replay,
};
use crate::analysis::{Analysis, Capture, Clock, Moment, Vantage, time::SECOND};

const VANTAGE: &str = "simulated";

pub fn start(options: &Options) -> Result<Box<dyn Source>> {
    if rustix::process::geteuid().is_root() {
        match on_veth(options) {
            Ok(source) => {
                log::info!(
                    "watching a simulated fabric, on a veth pair in a private namespace, through the probe"
                );
                return Ok(Box::new(source));
            }
            Err(error) => log::warn!("the demo goes without the probe: {error:#}"),
        }
    }
    log::info!("watching a simulated fabric, in user space; run it as root to see it cross the probe");
    let wall = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
    Ok(Box::new(InUserSpace {
        frames: Fabric::new().peekable(),
        replay: Replay::new(options.settings),
        started: Instant::now(),
        clock: Clock { offset: wall.wrapping_sub(ORIGIN), epoch: 0 },
        now: ORIGIN,
    }))
}

fn on_veth(options: &Options) -> Result<OnVeth> {
    veth::create()?;
    let probe = LiveSource::attach_quietly(&[veth::NEAR.to_owned()], options)?;
    Ok(OnVeth { sender: Some(veth::Sender::start(Fabric::new())?), probe })
}

struct OnVeth {
    sender: Option<veth::Sender>,
    probe: LiveSource,
}

impl Source for OnVeth {
    fn vantages(&self) -> Vec<Vantage> {
        self.probe.vantages().into_iter().map(|vantage| Vantage { vantage: VANTAGE, ..vantage }).collect()
    }

    fn is_live(&self) -> bool {
        true
    }

    fn now(&self) -> Moment {
        self.probe.now()
    }

    fn poll(&mut self, consumer: &mut dyn Consumer, until: u64) -> Result<Progress> {
        self.probe.poll(consumer, until)
    }

    fn collect(&mut self, analysis: &mut Analysis) -> Capture {
        self.probe.collect(analysis)
    }

    fn stop(&mut self, consumer: &mut dyn Consumer) -> u64 {
        self.sender = None;
        self.probe.stop(consumer)
    }
}

/// The steady time at which the simulation starts.
const ORIGIN: u64 = SECOND;

struct InUserSpace {
    frames: Peekable<Fabric>,
    replay: Replay,
    started: Instant,
    clock: Clock,
    now: u64,
}

impl Source for InUserSpace {
    fn vantages(&self) -> Vec<Vantage> {
        vec![Vantage { vantage: VANTAGE, interface: "demo".to_owned(), ..Vantage::default() }]
    }

    fn is_live(&self) -> bool {
        true
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn poll(&mut self, consumer: &mut dyn Consumer, until: u64) -> Result<Progress> {
        std::thread::sleep(Duration::from_millis(10));
        self.now = until.min(ORIGIN + self.started.elapsed().as_nanos() as u64);
        while let Some(frame) = self.frames.next_if(|frame| ORIGIN + frame.time < self.now) {
            let arrival = Arrival { link: Link::ETHERNET, place: frame.is_outgoing.into(), cut: false };
            self.replay.frame(frame.bytes.as_slice(), arrival, ORIGIN + frame.time, self.clock, consumer);
        }
        Ok(Progress::Running)
    }

    fn collect(&mut self, analysis: &mut Analysis) -> Capture {
        let now = self.now();
        self.replay.collect(analysis, now);
        Capture { totals: self.replay.totals(), duration: self.now - ORIGIN, ..Capture::default() }
    }

    fn stop(&mut self, _: &mut dyn Consumer) -> u64 {
        self.replay.totals().frames
    }
}

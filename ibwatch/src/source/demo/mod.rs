//! A simulated fabric. With the privileges for it, its frames cross a veth pair in a private network
//! namespace, past the real probe. Without, they take the path of a capture. Beside those there are machines
//! of which only the queues are seen.

mod bulk;
mod fabric;
pub mod hosts;
mod job;
mod offloaded;
mod veth;

use std::{iter::Peekable, time::Duration};

use anyhow::Result;
use fabric::Fabric;
use ibwatch_common::parser::{Arrival, Link};
use offloaded::Offloaded;
pub use offloaded::add_names;

use super::{
    Merge, Source, clock,
    live::{LiveSource, Options},
    replay::Replay,
};
use crate::model::{Clock, Expiry, Moment, Sink, SourceStats, Vantage, VantageKind};

pub fn start(options: &Options) -> Merge {
    if rustix::process::geteuid().is_root() {
        match on_veth(options) {
            Ok(sources) => {
                log::info!(
                    "watching a simulated fabric, on a veth pair in a private namespace, through the probe"
                );
                return sources;
            }
            Err(error) => log::warn!("the demo goes without the probe: {error:#}"),
        }
    }
    log::info!("watching a simulated fabric, in user space; run it as root to see it cross the probe");
    let (offloaded, started) = (Offloaded::new(options.settings), clock::steady());
    let source = InUserSpace {
        frames: Fabric::new().peekable(),
        replay: Replay::new(options.settings),
        clock: clock::wall(),
        started,
        now: started,
    };
    Merge::new(
        vec![Box::new(source), Box::new(offloaded)],
        vec![Vantage::new(VantageKind::Simulated, "demo".to_owned())],
    )
}

fn on_veth(options: &Options) -> Result<Merge> {
    veth::create()?;
    let probe = LiveSource::attach(&[veth::NEAR.to_owned()], options)?;
    let simulated = |vantage| Vantage { kind: VantageKind::Simulated, ..vantage };
    let vantages = probe.vantages().into_iter().map(simulated).collect();
    let offloaded = Offloaded::new(options.settings);
    // The sender comes first, so that it stops before the probe does.
    Ok(Merge::new(
        vec![Box::new(veth::Sender::start(Fabric::new())?), Box::new(probe), Box::new(offloaded)],
        vantages,
    ))
}

struct InUserSpace {
    frames: Peekable<Fabric>,
    replay: Replay,
    clock: Clock,
    started: u64,
    now: u64,
}

impl Source for InUserSpace {
    fn poll_period(&self) -> Option<Duration> {
        Some(Duration::from_millis(10))
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        Ok(self.frames.peek().map(|frame| self.started + frame.time))
    }

    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        while let Some(frame) = self.frames.next_if(|frame| self.started + frame.time < until) {
            let arrival = Arrival { link: Link::ETHERNET, place: frame.is_outgoing.into(), cut: false };
            self.replay.frame(frame.bytes.as_slice(), arrival, self.started + frame.time, self.clock, sink);
        }
        self.now = until;
    }

    fn collect(&mut self, sink: Sink<'_>) -> SourceStats {
        self.replay.collect(sink);
        SourceStats {
            totals: self.replay.totals(),
            duration: self.now - self.started,
            ..SourceStats::default()
        }
    }

    fn expire(&mut self, expiry: Expiry<'_>) {
        self.replay.expire(self.now, expiry);
    }
}

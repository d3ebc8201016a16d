//! The demo's machines whose NICs hide the frames, and the switches between them. Of two jobs, one has a rank that hangs.

use std::{iter::Peekable, time::Duration, vec};

use anyhow::Result;
use ibwatch_common::{
    layout::Settings,
    sim::{Fault, Job, LeafSpine, Machines, Pattern, Scenario},
    wire::Address,
};

use super::hosts::{Hosts, MEGABITS_PER_SECOND, PERIOD, waiting_on_a_mount};
use crate::{
    model::{
        Clock, Input, Moment, Sink, SourceStats,
        host::Observation,
        names::Names,
        time::{MILLISECOND, SECOND},
    },
    source::{
        Source, clock,
        replay::Replay,
        sflow::{Collector, Received},
    },
};

const MACHINES: Machines = Machines { count: 8, ports: 2 };
const HANGS_AT: u64 = 3 * SECOND;
const EXAMINED_AT: u64 = 8 * SECOND;
/// They take about an hour.
const STEPS: u64 = 12_000;
/// The switches tell of so many, which keeps the start quick.
const SAMPLED_STEPS: u64 = 200;

pub struct Offloaded {
    hosts: Hosts,
    datagrams: Peekable<vec::IntoIter<(u64, Vec<u8>)>>,
    collector: Collector,
    parser: Replay,
    clock: Clock,
    now: u64,
}

fn victim() -> usize {
    MACHINES.host(2, 1)
}

fn scenario(steps: u64) -> Scenario {
    let job = |machines| {
        let job = Job::new(machines, Pattern::Ring { rounds: 6 }, steps, 250 * MILLISECOND);
        MACHINES.place(Job { noise: 5 * MILLISECOND, size: 4096, ..job }, 0..MACHINES.ports)
    };
    let faults = vec![Fault::Stopped { host: victim(), at: HANGS_AT }];
    Scenario {
        jobs: vec![job(0..4), job(4..8)],
        faults,
        megabits_per_second: MEGABITS_PER_SECOND,
        ..Scenario::on(MACHINES)
    }
}

pub fn add_names(names: &mut Names) {
    for host in 0..MACHINES.count * MACHINES.ports {
        names.add(
            std::net::IpAddr::from(MACHINES.address(host)).into(),
            &Machines::name(host % MACHINES.count),
        );
    }
}

impl Offloaded {
    pub fn new(settings: Settings) -> Self {
        let switches =
            LeafSpine { hosts_per_leaf: MACHINES.count, sampling_rate: 50, ..LeafSpine::default() };
        let datagrams = switches.export(&scenario(SAMPLED_STEPS)).datagrams.into_iter().peekable();
        let (collector, parser, now) = (Collector::new(&[]), Replay::new(settings), clock::steady());
        Self {
            hosts: Hosts::new(&scenario(STEPS), MACHINES, now),
            datagrams,
            collector,
            parser,
            clock: clock::wall(),
            now,
        }
    }

    fn due(&self) -> u64 {
        self.hosts.start + self.hosts.now + PERIOD
    }
}

impl Source for Offloaded {
    fn poll_period(&self) -> Option<Duration> {
        Some(Duration::from_nanos(PERIOD))
    }

    fn now(&self) -> Moment {
        self.clock.at(self.now)
    }

    fn next_time(&mut self) -> Result<Option<u64>> {
        Ok(Some(self.due()))
    }

    fn emit_before(&mut self, until: u64, sink: Sink<'_>) {
        while self.due() < until {
            let at = self.clock.at(self.due());
            for (_, mut observation) in self.hosts.sample() {
                // Packets that these ports count would be held against the frames of the demo's other hosts.
                if let Observation::Port(port) = &mut observation {
                    port.counts.clear();
                }
                sink(Input::Host(observation.into(), at));
            }
            if self.hosts.now == EXAMINED_AT {
                sink(Input::Host(waiting_on_a_mount(victim()).into(), at));
            }
            while let Some((_, bytes)) = self.datagrams.next_if(|&(time, _)| time < self.hosts.now) {
                let received = Received { sender: Address::default(), bytes: &bytes, is_cut: false };
                self.collector.datagram(received, at, &mut self.parser, sink);
            }
        }
        self.now = self.now.max(until);
    }

    fn collect(&mut self, _: Sink<'_>) -> SourceStats {
        SourceStats::default()
    }
}

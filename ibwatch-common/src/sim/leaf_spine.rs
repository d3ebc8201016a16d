//! Carries a scenario's frames through leaves and spines, which export sFlow.
//!
//! A leaf's first ports have its hosts, and the next its spines. A spine has a port for each leaf. Ports count from 1.

use alloc::{collections::BTreeMap, format, vec, vec::Vec};
use core::net::Ipv4Addr;

use fastrand::Rng;

use super::{
    encode::Frame,
    scenario::{MILLISECOND, SECOND, Scenario},
    truth::Truth,
};
use crate::{
    build::SflowAgent,
    wire::sflow::{DropReason, InterfaceCounters, PortCounters},
};

/// So many fit in a datagram.
const SAMPLES_PER_DATAGRAM: usize = 7;
const HOP_LIMIT_AT: usize = 22;

#[derive(Clone, Copy, Debug)]
pub struct LeafSpine {
    pub hosts_per_leaf: usize,
    pub spines: usize,
    pub sampling_rate: u32,
    pub routing: Routing,
    /// Whether the switches route, or only bridge.
    pub is_routed: bool,
    /// What a leaf says of the frames that the scenario loses on their way to one of its hosts.
    pub drop_reason: DropReason,
}

/// Which spine a frame takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// By its sender's place on the leaf.
    Even,
    /// The same, but this host's go the way of the next host's.
    Colliding {
        host: usize,
    },
    Sprayed,
}

pub struct Export {
    /// Each with its time.
    pub datagrams: Vec<(u64, Vec<u8>)>,
    pub dropped: u64,
    pub truth: Truth,
}

struct Switch {
    agent: SflowAgent,
    /// By port: the bytes in and out.
    octets: BTreeMap<u32, [u64; 2]>,
}

/// A switch, and the ports by which a frame enters and leaves it.
type Hop = (Ipv4Addr, [usize; 2]);

impl Default for LeafSpine {
    fn default() -> Self {
        Self {
            hosts_per_leaf: 4,
            spines: 4,
            sampling_rate: 100,
            routing: Routing::Even,
            is_routed: true,
            drop_reason: DropReason::NO_BUFFER,
        }
    }
}

impl LeafSpine {
    pub fn leaf_of(&self, host: usize) -> Ipv4Addr {
        Ipv4Addr::new(172, 16, 1, 1 + (host / self.hosts_per_leaf) as u8)
    }

    pub fn export(&self, scenario: &Scenario) -> Export {
        let (mut simulator, mut rng) = (scenario.run(), Rng::with_seed(scenario.seed));
        let (mut switches, mut datagrams) = (BTreeMap::new(), Vec::new());
        let (mut dropped, mut polled) = (0, 0);
        for mut frame in &mut simulator {
            while polled <= frame.time {
                poll(&mut switches, scenario, polled, &mut datagrams);
                polled += SECOND / 2;
            }
            let hops = self.route(&frame, &mut rng);
            for (passed, &(address, ports)) in (1..).zip(&hops) {
                let Switch { agent, octets } = switches
                    .entry(address)
                    .or_insert_with(|| Switch { agent: SflowAgent::new(address), octets: BTreeMap::new() });
                let ports = ports.map(|port| port as u32 + 1);
                for (way, port) in ports.into_iter().enumerate() {
                    octets.entry(port).or_default()[way] += frame.length as u64;
                }
                if self.is_routed {
                    frame.bytes[2..6].copy_from_slice(&address.octets());
                }
                if rng.u32(..self.sampling_rate) == 0 {
                    agent.sample(self.sampling_rate, ports, &frame.bytes, frame.length);
                }
                if frame.is_dropped && passed == hops.len() {
                    agent.discard(self.drop_reason, ports, &frame.bytes, frame.length);
                    dropped += 1;
                }
                if agent.waiting() >= SAMPLES_PER_DATAGRAM {
                    datagrams.push((frame.time, agent.datagram((frame.time / MILLISECOND) as u32)));
                }
                frame.bytes[HOP_LIMIT_AT] -= u8::from(self.is_routed);
            }
        }
        poll(&mut switches, scenario, polled, &mut datagrams);
        Export { datagrams, dropped, truth: simulator.finish() }
    }

    fn route(&self, frame: &Frame, rng: &mut Rng) -> Vec<Hop> {
        let (hosts, size) = ([frame.source, frame.destination], self.hosts_per_leaf);
        let ([first, last], [input, output]) =
            (hosts.map(|host| self.leaf_of(host)), hosts.map(|host| host % size));
        if first == last {
            return vec![(first, [input, output])];
        }
        let spine = match self.routing {
            Routing::Colliding { host } if host == frame.source => (input + 1) % self.spines,
            Routing::Even | Routing::Colliding { .. } => input % self.spines,
            Routing::Sprayed => rng.usize(..self.spines),
        };
        let middle = (Ipv4Addr::new(172, 16, 0, 1 + spine as u8), hosts.map(|host| host / size));
        vec![(first, [input, size + spine]), middle, (last, [size + spine, output])]
    }
}

/// Each switch reads its ports' counters, and sends all that waits.
fn poll(
    switches: &mut BTreeMap<Ipv4Addr, Switch>,
    scenario: &Scenario,
    now: u64,
    out: &mut Vec<(u64, Vec<u8>)>,
) {
    for Switch { agent, octets } in switches.values_mut() {
        for (&index, &[in_octets, out_octets]) in &*octets {
            let interface = InterfaceCounters {
                index,
                bits_per_second: scenario.megabits_per_second * 1_000_000,
                is_up: true,
                is_enabled: true,
                in_octets,
                out_octets,
                ..InterfaceCounters::default()
            };
            let name = format!("swp{index}");
            let port = PortCounters {
                interface: Some(interface),
                name: Some(name.as_bytes()),
                ..PortCounters::default()
            };
            agent.counters(index, &port);
            if agent.waiting() >= SAMPLES_PER_DATAGRAM {
                out.push((now, agent.datagram((now / MILLISECOND) as u32)));
            }
        }
        out.push((now, agent.datagram((now / MILLISECOND) as u32)));
    }
}

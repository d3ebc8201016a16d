//! sFlow datagrams as captures.

use std::net::Ipv4Addr;

use ibwatch_common::{
    build::{Path, SflowAgent},
    sim::{Export, LeafSpine, Scenario},
    wire::sflow::SFLOW_PORT,
};

use super::tape::{MILLISECOND, Tape};

pub fn agent(number: u8) -> SflowAgent {
    SflowAgent::new(Ipv4Addr::new(172, 16, 1, number))
}

pub fn wrapped(datagram: &[u8]) -> Vec<u8> {
    Path::new(Ipv4Addr::new(172, 16, 9, 1), Ipv4Addr::new(172, 16, 9, 2)).udp(SFLOW_PORT, datagram)
}

impl Tape {
    /// Adds a datagram with the samples that the agent holds.
    pub fn export(&mut self, agent: &mut SflowAgent) -> &mut Self {
        let uptime_ms = (self.now - Self::new().now) / MILLISECOND;
        self.wait(1000).add(wrapped(&agent.datagram(uptime_ms as u32)))
    }

    /// What a collector gets of a simulated fabric.
    pub fn exported(fabric: &LeafSpine, scenario: &Scenario) -> (Self, Export) {
        let (mut tape, export) = (Self::new(), fabric.export(scenario));
        let start = tape.now;
        for (time, datagram) in &export.datagrams {
            tape.now = start + time;
            tape.add(wrapped(datagram));
        }
        (tape, export)
    }
}

//! The UDP source ports and IP identifications that a QP puts in its packets.

use fastrand::Rng;

use super::{
    scenario::{Scenario, SourcePorts},
    topology::Pair,
};

/// RoCEv2 source ports run from here to the top.
const FIRST_PORT: u16 = 0xc000;

/// One direction of a connection.
pub struct Labeller {
    port: u16,
    ip_id: u16,
}

impl Labeller {
    pub fn new(scenario: &Scenario, pair: &Pair, rng: &mut Rng) -> Self {
        let port = match scenario.source_ports {
            SourcePorts::Derived => derived_port(pair.requester.qp, pair.responder.qp),
            SourcePorts::Single => FIRST_PORT,
            _ => rng.u16(FIRST_PORT..),
        };
        Self { port, ip_id: rng.u16(..) }
    }

    /// The source port and IP identification of the next packet.
    pub fn label(&mut self, scenario: &Scenario, rng: &mut Rng) -> (u16, u16) {
        if scenario.source_ports == SourcePorts::PerPacket {
            self.change_port(rng);
        }
        self.ip_id = if scenario.ip_ids { self.ip_id.wrapping_add(1) } else { 0 };
        (self.port, self.ip_id)
    }

    pub fn change_port(&mut self, rng: &mut Rng) {
        self.port ^= rng.u16(1..=!FIRST_PORT);
    }
}

/// Linux's `rdma_calc_flow_label`, then its `rdma_flow_label_to_udp_sport`.
fn derived_port(one: u32, other: u32) -> u16 {
    let mut label = u64::from(one) * u64::from(other);
    label ^= label >> 20;
    label ^= label >> 40;
    FIRST_PORT | (label & 0x3fff ^ (label & 0xf_c000) >> 14) as u16
}

#[cfg(test)]
mod tests {
    #[test]
    fn derived_ports_are_those_of_soft_roce() {
        assert_eq!(super::derived_port(21, 24), 49656);
        // 0x100 × 0x1001 = 0x10_0100, which folds to the label 0x101.
        assert_eq!(super::derived_port(0x100, 0x1001), 0xc101);
    }
}

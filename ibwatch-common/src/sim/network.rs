//! What the fabric does to a packet: how long it takes, and whether it is lost.

use alloc::collections::VecDeque;

use fastrand::Rng;

use super::{
    fault::{Fault, Place, Traffic},
    packet::{Body, Packet},
    scenario::Scenario,
    topology::{Endpoint, Pair},
};

/// A packet's sender and receiver.
pub fn ends(pair: &Pair, body: &Body) -> (Endpoint, Endpoint) {
    if body.is_from_requester() { (pair.requester, pair.responder) } else { (pair.responder, pair.requester) }
}

/// From the sender to the point of capture, and from there to the receiver.
pub fn delays(scenario: &Scenario, body: &Body) -> (u64, u64) {
    let (requester, responder) = (scenario.requester_delay, scenario.responder_delay);
    if body.is_from_requester() { (requester, responder) } else { (responder, requester) }
}

pub fn serialisation_time(scenario: &Scenario, length: u16) -> u64 {
    /// Ethernet's preamble, frame check sequence and gap between frames.
    const OVERHEAD: u64 = 8 + 4 + 12;
    ((u64::from(length) + OVERHEAD) * 8000).div_ceil(scenario.megabits_per_second)
}

/// Whether the packet goes missing at this place. `now` is when it leaves its sender, passes the
/// point of capture, or would reach its receiver.
pub fn drops(scenario: &Scenario, at: Place, packet: &Packet, pair: &Pair, now: u64, rng: &mut Rng) -> bool {
    let spared = match packet.body {
        Body::Request(_) => Traffic::Responses,
        Body::Response(_) => Traffic::Requests,
        Body::Cm { .. } => return false,
    };
    let (from, to) = ends(pair, &packet.body);
    let applies = |place, towards: Option<usize>| place == at && towards.is_none_or(|host| host == to.host);
    let by_fault = scenario.faults.iter().any(|&fault| match (fault, at) {
        (Fault::BlackHole { above, place, towards }, _) => {
            applies(place, towards) && usize::from(packet.length) > above
        }
        (Fault::Lossy { host, at: since, per_mille, both_ways }, _) => {
            let on_link =
                applies(Place::Behind, Some(host)) || both_ways && at == Place::Before && from.host == host;
            on_link && since <= now && rng.u32(..1000) < per_mille
        }
        (Fault::Partitioned { host, at: since }, Place::Behind) => {
            let routed = from.address.octets()[..3] != to.address.octets()[..3];
            routed && since <= now && (from.host == host || to.host == host)
        }
        (_, Place::Before) => fault.disconnects(from.host, now),
        (_, Place::Behind) => fault.disconnects(to.host, now),
        (_, Place::Capture) => false,
    });
    let mut losses = scenario.losses.iter().filter(|loss| applies(loss.place, loss.towards));
    by_fault || losses.any(|loss| loss.traffic != spared && rng.f64() < loss.probability)
}

/// The last stretch of the way to one host.
#[derive(Default)]
pub struct Downlink {
    /// No later packet arrives before this.
    busy_until: u64,
}

impl Downlink {
    /// When a packet arrives that an idle path would deliver at `time`, unless the queue is full.
    pub fn arrival(
        &mut self,
        scenario: &Scenario,
        to: usize,
        packet: &Packet,
        time: u64,
        rng: &mut Rng,
    ) -> Option<u64> {
        let (mut arrival, mut capacity) = (time, None);
        for &fault in &scenario.faults {
            match fault {
                Fault::SlowPath { host, at, delay } if host == to && at <= time => arrival += delay,
                Fault::Incast { host, at, buffer } if host == to && at <= time => capacity = Some(buffer),
                _ => {}
            }
        }
        if let Some(capacity) = capacity {
            let queued = self.busy_until.saturating_sub(arrival) * scenario.megabits_per_second / 8000;
            if queued > capacity && !matches!(packet.body, Body::Cm { .. }) {
                return None;
            }
            arrival = arrival.max(self.busy_until) + serialisation_time(scenario, packet.length);
        } else if scenario.delay_noise > 0 {
            let most = scenario.delay_noise * if rng.u8(..200) == 0 { 20 } else { 1 };
            arrival = (arrival + rng.u64(..=most)).max(self.busy_until);
        }
        self.busy_until = arrival;
        Some(arrival)
    }
}

/// Keeps the reordering of one connection's requests within a depth.
#[derive(Default)]
pub struct Spray {
    /// The PSNs that may still be overtaken, and when they reach the point of capture.
    recent: VecDeque<(u64, u64)>,
    earliest: u64,
}

impl Spray {
    /// When a packet reaches the point of capture: at `time`, unless it would overtake too many.
    pub fn arrival(&mut self, psn: u64, time: u64, depth: u64) -> u64 {
        while let Some((_, arrival)) = self.recent.pop_front_if(|&mut (older, _)| older + depth < psn) {
            self.earliest = self.earliest.max(arrival);
        }
        let time = time.max(self.earliest);
        self.recent.push_back((psn, time));
        time
    }
}

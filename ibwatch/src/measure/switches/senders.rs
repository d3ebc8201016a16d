//! Which switches' samples count for a sender, so that a frame counts once however many switches it passes.
//!
//! They are the first switches on its way, which see its highest hop limit. Those that only bridge all see the
//! same one: where two have sampled one flow with the same destination MAC, one is behind the other, and the one
//! that sees more of the sender counts. This is decided for each sender and not for each flow, since a flow may
//! have a single sample, and to count that wherever it was taken would count every hop.

use ibwatch_common::{layout::Counter, wire::Address};

use super::estimate::Estimate;
use crate::model::{
    Limit, Limits, Table,
    time::{IDLE_LIMIT, LAPSE},
};

const SENDER_LIMIT: usize = 16_384;
const SWITCHES_PER_SENDER: usize = 64;
/// With which hosts send. A sender's QPs may differ in that.
const INITIAL_HOP_LIMITS: [u8; 3] = [64, 128, 255];
/// Of hop limits.
const RANGES: usize = 9;
/// So many samples at one switch and none at an earlier one are chance once in 1,000 times.
const TELLING_SAMPLES: u64 = 10;

pub struct Senders {
    table: Table<(Address, u8), Sender>,
    /// The highest hop limit of any sender, in each range, and when it was last seen.
    highest: [(u8, u64); RANGES],
}

#[derive(Default)]
struct Sender {
    hop_limit: u8,
    /// At that hop limit.
    samples: u64,
    /// Those that see it.
    switches: Vec<Witness>,
}

struct Witness {
    switch: Address,
    packets: u64,
    sampling_rate: u64,
    is_behind: bool,
    heard: u64,
}

/// Hop limits that are far apart began differently.
fn range(hop_limit: u8) -> u8 {
    hop_limit.div_ceil(32)
}

fn key(sender: Address, hop_limit: u8) -> (Address, u8) {
    (sender, range(hop_limit))
}

pub fn is_initial(hop_limit: u8) -> bool {
    INITIAL_HOP_LIMITS.contains(&hop_limit)
}

impl Senders {
    pub fn new(limits: &Limits) -> Self {
        Self { table: Table::new(limits.of(Limit::SampledFlows), SENDER_LIMIT), highest: [(0, 0); RANGES] }
    }

    pub fn note(&mut self, sender: Address, hop_limit: u8, switch: Address, estimate: &Estimate, now: u64) {
        let of_all = &mut self.highest[usize::from(range(hop_limit))];
        if hop_limit >= of_all.0 || now.saturating_sub(of_all.1) > IDLE_LIMIT {
            *of_all = (hop_limit, now);
        }
        let Some(Sender { hop_limit: highest, samples, switches }) =
            self.table.entry(&key(sender, hop_limit), now, Sender::default)
        else {
            return;
        };
        // The host may have moved, or its first switch may have stopped exporting.
        let is_gone = |witness: &Witness| now.saturating_sub(witness.heard) > LAPSE;
        if switches.iter().any(|witness| is_gone(witness) && !witness.is_behind) {
            for witness in &mut *switches {
                witness.is_behind = false;
            }
        }
        switches.retain(|witness| !is_gone(witness) && hop_limit <= *highest);
        if switches.is_empty() && hop_limit != *highest {
            (*highest, *samples) = (hop_limit, 0);
        }
        if hop_limit != *highest {
            return;
        }
        *samples += estimate.samples;
        let packets = estimate.counters[Counter::PACKETS];
        let sampling_rate = packets / estimate.samples.max(1);
        if let Some(witness) = switches.iter_mut().find(|witness| witness.switch == switch) {
            witness.sampling_rate = sampling_rate;
            (witness.packets, witness.heard) = (witness.packets.saturating_add(packets), now);
        } else if switches.len() < SWITCHES_PER_SENDER {
            switches.push(Witness { switch, packets, sampling_rate, is_behind: false, heard: now });
        } else {
            self.table.refuse();
        }
    }

    /// Two switches have bridged the same frames.
    pub fn note_in_series(&mut self, sender: Address, hop_limit: u8, both: [Address; 2]) {
        let Some(sender) =
            self.table.get_mut(&key(sender, hop_limit)).filter(|sender| sender.hop_limit == hop_limit)
        else {
            return;
        };
        let place = |switch| sender.switches.iter().position(|witness| witness.switch == switch);
        let [Some(one), Some(other)] = both.map(place) else { return };
        // The one that counts stays until it sees clearly less, so that chance does not pick the higher each time.
        let rank = |&place: &usize| {
            let Witness { switch, packets, is_behind, .. } = sender.switches[place];
            (packets.saturating_add(if is_behind { 0 } else { packets / 2 }), std::cmp::Reverse(switch))
        };
        let [behind, ahead] = if rank(&one) < rank(&other) { [one, other] } else { [other, one] };
        if !std::mem::replace(&mut sender.switches[behind].is_behind, true) {
            sender.switches[ahead].is_behind = false;
        }
    }

    /// A switch has sampled a flow for a while, and none that counts has. Unless that is chance, the flow's frames
    /// pass none of those, and the switch is not behind them after all.
    pub fn note_alone(&mut self, sender: Address, hop_limit: u8, switch: Address, samples: u64) {
        let Some(Sender { switches, .. }) =
            self.table.get_mut(&key(sender, hop_limit)).filter(|sender| sender.hop_limit == hop_limit)
        else {
            return;
        };
        let sparsest = switches.iter().map(|witness| witness.sampling_rate).max().unwrap_or(0);
        // Three times the usual evidence, since each of many thousand flows has this chance.
        if let Some(witness) = switches.iter_mut().find(|witness| witness.switch == switch)
            && samples.saturating_mul(witness.sampling_rate) >= sparsest.saturating_mul(3 * TELLING_SAMPLES)
        {
            witness.is_behind = false;
        }
    }

    /// Any switch on its way may take a quiet sender's only sample. So a hop limit below that of other senders
    /// counts only once enough samples show that no earlier switch exports.
    ///
    /// A sender that has found no room counts wherever it has not been routed yet.
    pub fn counts(&self, sender: Address, hop_limit: u8, switch: Address) -> bool {
        self.table.get(&key(sender, hop_limit)).map_or(is_initial(hop_limit), |sender| {
            sender.hop_limit == hop_limit
                && (sender.samples >= TELLING_SAMPLES
                    || hop_limit >= self.highest[usize::from(range(hop_limit))].0)
                && sender.switches.iter().any(|witness| witness.switch == switch && !witness.is_behind)
        })
    }

    /// The switch at which a host's frames enter the fabric.
    pub fn leaf(&self, host: Address) -> Option<Address> {
        let unrouted = |&hop_limit: &u8| {
            self.table.get(&key(host, hop_limit)).filter(|sender| sender.hop_limit == hop_limit)
        };
        let switches = INITIAL_HOP_LIMITS.iter().filter_map(unrouted).flat_map(|sender| &sender.switches);
        Some(switches.filter(|witness| !witness.is_behind).max_by_key(|witness| witness.packets)?.switch)
    }

    pub fn expire(&mut self, now: u64) {
        self.table.expire(now, IDLE_LIMIT);
    }
}

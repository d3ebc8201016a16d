//! What switches report by sFlow. The estimates are kept apart from all that is counted exactly, so no rule about
//! frames ever sees a sample, and none can take the gaps between samples for loss.

mod estimate;
mod flows;
mod peers;
mod ports;
mod rows;
mod senders;
mod trouble;
mod window;

use estimate::{Estimate, Estimates, scaled};
pub use flows::Load;
use flows::SampledFlows;
use ibwatch_common::{
    layout::{Counter, FlowKey},
    parser::LoneFrame,
    wire::sflow::DropCause,
};
use peers::SampledPeers;
use ports::Ports;
use senders::Senders;
use trouble::Drops;
pub use window::PortLoad;
use window::{WINDOW_TICKS, Window};

use crate::model::{
    End, Hosts, Limit, Limits, Moment, QpFilter, Span, Table, Traffic,
    sflow::{Passage, SwitchReport},
    switches::{DropRow, SwitchPortRow, SwitchTotals},
};

/// In one tick, of the flows that have found no room.
const UNTRACKED_PAIRS: usize = 16_384;
/// Agents hold samples back for up to a second, so by then every switch on a flow's way has told of it.
const TICKS_TO_HEAR_ALL: u32 = 3;

pub struct Switches {
    qps: Vec<QpFilter>,
    flows: SampledFlows,
    senders: Senders,
    ports: Ports,
    drops: Drops,
    peers: SampledPeers,
    overall: Estimates,
    untracked: Table<Hosts, Estimate>,
    /// None until a switch is heard.
    ticks: Option<u32>,
    /// These two are the latest tick's. It has a window only if that has just closed.
    pub totals: SwitchTotals,
    pub window: Window,
}

impl Switches {
    pub fn new(limits: &Limits, qps: &[QpFilter]) -> Self {
        Self {
            qps: qps.to_vec(),
            flows: SampledFlows::new(limits),
            senders: Senders::new(limits),
            ports: Ports::new(limits),
            drops: Drops::new(limits),
            peers: SampledPeers::new(limits),
            overall: Estimates::default(),
            untracked: Table::new(limits.of(Limit::Peers), UNTRACKED_PAIRS),
            ticks: None,
            totals: SwitchTotals::default(),
            window: Window::new(),
        }
    }

    pub fn take(&mut self, report: SwitchReport<'_>, at: Moment) {
        self.ticks.get_or_insert(0);
        match report {
            SwitchReport::Sample { passage, weight, length, frame } => {
                self.add_load(passage, weight, length, frame, at.steady);
                if let Some(frame) = frame {
                    self.add_sample(passage, weight, frame, at);
                }
            }
            SwitchReport::Drop { passage, weight, reason, frame } => {
                let Passage { switch, input, output } = passage;
                if reason.cause() != DropCause::Flooding && self.selects(&frame.key) {
                    if let Some(port) = self.ports.update(switch, output.or(input), at.steady) {
                        port.fresh.rdma_drops = port.fresh.rdma_drops.saturating_add(weight);
                    }
                    self.drops.add(passage, reason, frame, weight);
                }
            }
            SwitchReport::Counters(reading) => self.ports.read(reading, at.steady),
        }
    }

    /// Books the tick's samples, but for those between hosts whose frames are `counted` exactly. Returns its
    /// part of the tick.
    pub fn tick(
        &mut self,
        now: Moment,
        is_last: bool,
        counted: impl Fn(Hosts) -> bool,
    ) -> (Vec<DropRow>, Vec<SwitchPortRow>) {
        (self.totals, self.window) = Default::default();
        let Some(tick) = self.ticks else { return Default::default() };
        let fresh = self.flows.fresh.take();
        self.learn_senders(&fresh, now.steady);
        for index in fresh {
            let (key, estimate) = (*self.flows.table.key(index), self.count_once(index, tick));
            if estimate.samples != 0 && self.selects(&key) && !counted(Hosts::of(&key)) {
                self.flows.table[index].estimates.add(&estimate);
                self.flows.changed.mark(index);
                self.book(Hosts::of(&key), &estimate, now.steady);
            }
        }
        for (hosts, estimate) in self.untracked.expire(0, 0).into_iter().filter(|(hosts, _)| !counted(*hosts))
        {
            self.book(hosts, &estimate, now.steady);
        }
        self.ticks = Some((tick + 1) % WINDOW_TICKS);
        if is_last || self.ticks == Some(0) {
            self.window = window::close(&mut self.flows, &mut self.ports, &self.senders);
        }
        let update = self.ports.end_tick(now.steady);
        let rows = (self.drops.take(&self.ports), trouble::troubled_ports(&update, &self.flows, now.steady));
        self.totals.ports = update.into_iter().map(|(identity, traffic, _)| (identity, traffic)).collect();
        self.flows.make_room(now.steady);
        self.senders.expire(now.steady);
        rows
    }

    pub fn close_interval(&mut self) {
        self.overall.close_interval();
        self.flows.close_interval();
        self.peers.close_interval();
        self.ports.close_interval();
    }

    fn selects(&self, key: &FlowKey) -> bool {
        QpFilter::selects(&self.qps, &[End::destination_of(key)])
    }

    fn add_load(&mut self, passage: Passage, weight: u64, length: u32, frame: Option<&LoneFrame>, now: u64) {
        let rdma = frame.map(|frame| scaled(frame.counters[Counter::BYTES], weight));
        if let Some(port) = self.ports.update(passage.switch, passage.output, now) {
            port.window_bytes = port.window_bytes.saturating_add(scaled(length.into(), weight));
            port.fresh.rdma_sent_bytes = port.fresh.rdma_sent_bytes.saturating_add(rdma.unwrap_or(0));
            port.fresh.rdma_samples += u64::from(rdma.is_some());
        }
        if let Some(bytes) = rdma
            && let Some(port) = self.ports.update(passage.switch, passage.input, now)
        {
            port.fresh.rdma_received_bytes = port.fresh.rdma_received_bytes.saturating_add(bytes);
            port.fresh.rdma_samples += 1;
        }
    }

    fn add_sample(&mut self, passage: Passage, weight: u64, frame: &LoneFrame, at: Moment) {
        let (estimate, sender) = (Estimate::of(&frame.counters, weight, Span::at(at)), frame.key.source);
        if self.flows.add(frame, passage, &estimate, at.steady) {
            return;
        }
        // It cannot wait for the tick, and goes by what is known so far.
        self.senders.note(sender, frame.hop_limit, passage.switch, &estimate, at.steady);
        if self.senders.counts(sender, frame.hop_limit, passage.switch)
            && !self.flows.add_without_hop(&frame.key, &estimate)
            && self.selects(&frame.key)
            && let Some(sum) = self.untracked.entry(&Hosts::of(&frame.key), 0, Estimate::default)
        {
            *sum += &estimate;
        }
    }

    fn learn_senders(&mut self, fresh: &[usize], now: u64) {
        let flows =
            || fresh.iter().map(|&index| (self.flows.table.key(index).source, &self.flows.table[index].hops));
        for (sender, hops) in flows() {
            for (hop, estimate) in hops.iter().filter_map(|hop| Some((hop, hop.fresh.as_ref()?))) {
                self.senders.note(sender, hop.ttl, hop.passage.switch, estimate, now);
            }
        }
        for (sender, hops) in flows() {
            if let Some(hop) = hops.iter().max_by_key(|hop| hop.samples)
                && hop.window.ticks.count_ones() >= TICKS_TO_HEAR_ALL
                && !hops.iter().any(|hop| self.senders.counts(sender, hop.ttl, hop.passage.switch))
            {
                self.senders.note_alone(sender, hop.ttl, hop.passage.switch, hop.samples);
            }
        }
        for (sender, hops) in flows() {
            for (place, one) in hops.iter().enumerate() {
                for other in &hops[..place] {
                    let switches = [one, other].map(|hop| hop.passage.switch);
                    if (one.ttl, one.destination_mac) == (other.ttl, other.destination_mac)
                        && switches[0] != switches[1]
                    {
                        self.senders.note_in_series(sender, one.ttl, switches);
                    }
                }
            }
        }
    }

    /// Takes a flow's fresh samples, and returns those of the switches that count.
    fn count_once(&mut self, index: usize, tick: u32) -> Estimate {
        let sender = self.flows.table.key(index).source;
        let mut sum = self.flows.table[index].without_hop.take().map_or_else(Estimate::default, |sum| *sum);
        for hop in &mut self.flows.table[index].hops {
            let Some(estimate) = hop.fresh.take() else { continue };
            let Load { bytes, samples, ticks } = hop.window;
            let bytes = bytes.saturating_add(estimate.counters[Counter::BYTES]);
            hop.window = Load { bytes, samples: samples + estimate.samples, ticks: ticks | 1 << tick };
            let (switch, input) = (hop.passage.switch, hop.passage.input);
            let counts = self.senders.counts(sender, hop.ttl, switch);
            if let Some(port) = input.and_then(|input| self.ports.table.get_mut(&(switch, input))) {
                port.note_sender(sender, counts && senders::is_initial(hop.ttl));
            }
            if counts {
                sum += &estimate;
            }
        }
        sum
    }

    fn book(&mut self, hosts: Hosts, estimate: &Estimate, now: u64) {
        self.overall.add(estimate);
        self.peers.add(hosts, estimate, now);
        let mut traffic = Traffic::new(&estimate.counters.into(), estimate.seen);
        traffic.by_requester(hosts, |direction, part| self.totals.estimates.add(direction, part));
    }
}

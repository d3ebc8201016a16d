//! Turns datagrams into reports, whether they come from a socket or a capture.

use ibwatch_common::{
    layout::Prefix,
    parser::{Arrival, LoneFrame},
    wire::{
        Address,
        sflow::{CounterSample, Datagram, DropReason, FlowSample, PortCounters, Sample, SampledFrame, tag},
    },
};
use strum::VariantArray;

use super::agents::{Agents, Continuity, DataSource, Heard};
use crate::{
    model::{
        Input, Moment, Sink,
        names::printable,
        sflow::{Passage, SflowStats, SwitchReading, SwitchReport},
        switches::SwitchCounter,
    },
    source::replay::Replay,
};

/// Switches sample one in 800,000 at most.
const RATE_LIMIT: u32 = 1 << 24;
const NAME_LIMIT: usize = 48;

/// The payload of a UDP datagram.
#[derive(Clone, Copy)]
pub struct Received<'a> {
    pub sender: Address,
    pub bytes: &'a [u8],
    /// A capture has only its start.
    pub is_cut: bool,
}

pub struct Collector {
    /// If there are any, both the sender and the agent must be among them.
    allowed: Vec<Prefix>,
    agents: Agents,
    stats: SflowStats,
}

impl Collector {
    pub fn new(allowed: &[Prefix]) -> Self {
        Self { allowed: allowed.to_vec(), agents: Agents::new(), stats: SflowStats::default() }
    }

    pub fn stats(&self) -> SflowStats {
        SflowStats { turned_away: self.agents.turned_away(), ..self.stats }
    }

    pub fn expire(&mut self, now: u64) {
        self.agents.expire(now);
    }

    pub fn datagram(&mut self, received: Received<'_>, at: Moment, parser: &mut Replay, sink: Sink<'_>) {
        if !self.allows(received.sender) {
            return;
        }
        let Some(datagram) = Datagram::parse(received.bytes) else { return self.count_damage(received) };
        if !self.allows(datagram.agent) {
            return;
        }
        let Some(heard) = self.agents.hear(&datagram, at.steady, &mut self.stats) else { return };
        let (switch, mut is_damaged) = (datagram.agent, false);
        let mut report = |report: SwitchReport<'_>| sink(Input::Switch(report, at));
        for sample in datagram.samples() {
            match sample {
                Some(Sample::Flow(flow, frame)) if (1..=RATE_LIMIT).contains(&flow.sampling_rate) => {
                    if let Some((weight, frame)) = self.weigh(heard, &flow, at).zip(frame) {
                        let ([input, output], length) = (flow.ports(), frame.header.frame_length);
                        let (passage, frame) = (Passage { switch, input, output }, rdma(frame, parser));
                        report(SwitchReport::Sample { passage, weight, length, frame: frame.as_ref() });
                        // Agents also call "unknown" what they only do not know the output of.
                        let reason = flow.drop_reason().filter(|&reason| reason != DropReason::UNKNOWN);
                        if let Some((reason, frame)) = reason.zip(frame.as_ref()) {
                            report(SwitchReport::Drop { passage, weight, reason, frame });
                        }
                    }
                }
                Some(Sample::Discard(discard, frame)) => {
                    let (frame, reason) =
                        (frame.and_then(|frame| rdma(frame, parser)), DropReason(discard.reason));
                    let weight =
                        self.agents.weigh_drop(heard, &discard, frame.is_some().then_some(reason), at.steady);
                    self.stats.drop_notifications += u64::from(weight.is_some());
                    if let Some((weight, frame)) = weight.zip(frame.as_ref()) {
                        let [input, output] = discard.ports();
                        let passage = Passage { switch, input, output };
                        report(SwitchReport::Drop { passage, weight, reason, frame });
                    }
                }
                Some(Sample::Counters(source, port)) => {
                    if let Some(reading) = self.read(heard, &datagram, source, &port, at) {
                        report(SwitchReport::Counters(&reading));
                    }
                }
                Some(Sample::Other) => {}
                Some(Sample::Flow(..)) | None => is_damaged = true,
            }
        }
        if is_damaged {
            self.count_damage(received);
        }
    }

    fn allows(&mut self, address: Address) -> bool {
        let is_allowed =
            self.allowed.is_empty() || self.allowed.iter().any(|prefix| prefix.contains(address));
        if !is_allowed && self.stats.refused == 0 {
            log::warn!(
                "sFlow from {address} is refused, and further refusals are only counted; if it is a switch's, add it to --sflow-agents"
            );
        }
        self.stats.refused += u64::from(!is_allowed);
        is_allowed
    }

    fn count_damage(&mut self, received: Received<'_>) {
        *if received.is_cut { &mut self.stats.cut } else { &mut self.stats.malformed } += 1;
    }

    /// For how many frames a sample stands.
    fn weigh(&mut self, heard: Heard, flow: &FlowSample, at: Moment) -> Option<u64> {
        let source = DataSource { tag: tag::FLOW, class: flow.class, index: flow.index };
        let samples = self.agents.follow(heard, source, flow.sequence, flow.lost, at.steady).samples()?;
        self.stats.samples += 1;
        self.agents.takes(heard, flow).then_some(samples * u64::from(flow.sampling_rate))
    }

    /// None unless they are a port's counters, and new.
    fn read(
        &mut self,
        heard: Heard,
        datagram: &Datagram<'_>,
        CounterSample { sequence, class, index, .. }: CounterSample,
        port: &PortCounters<'_>,
        at: Moment,
    ) -> Option<SwitchReading> {
        let is_port = class == 0 && (port.ethernet.is_some() || port.pfc.is_some());
        let number = port.interface.map(|interface| interface.index).or(is_port.then_some(index))?;
        let continuity = self.agents.follow(
            heard,
            DataSource { tag: tag::COUNTERS, class, index },
            sequence,
            0,
            at.steady,
        );
        continuity.samples()?;
        let name = port.name.filter(|name| !name.is_empty());
        Some(SwitchReading {
            switch: datagram.agent,
            port: number,
            name: name.map(|name| printable(&String::from_utf8_lossy(&name[..name.len().min(NAME_LIMIT)]))),
            bits_per_second: port
                .interface
                .map(|interface| interface.bits_per_second)
                .filter(|speed| (1..u64::MAX).contains(speed)),
            is_up: port.interface.map(|interface| interface.is_up),
            counters: std::array::from_fn(|index| counter(SwitchCounter::VARIANTS[index], port)),
            exporter: heard.exporter,
            uptime_ms: datagram.header.uptime_ms,
            is_reset: matches!(continuity, Continuity::Start),
        })
    }
}

/// How a sampled header has come to be seen.
pub fn arrival(frame: &SampledFrame<'_>) -> Arrival {
    let whole = frame.header.frame_length.saturating_sub(frame.header.stripped);
    Arrival { link: frame.link, place: 0, cut: frame.bytes.len() < whole as usize }
}

fn rdma(frame: SampledFrame<'_>, parser: &mut Replay) -> Option<LoneFrame> {
    parser.count_alone(frame.bytes, arrival(&frame))
}

fn counter(
    counter: SwitchCounter,
    PortCounters { interface, ethernet, pfc, .. }: &PortCounters<'_>,
) -> Option<u64> {
    use SwitchCounter as C;
    let narrow = match counter {
        C::ReceivedBytes => return Some(interface.as_ref()?.in_octets).filter(|&count| count != u64::MAX),
        C::SentBytes => return Some(interface.as_ref()?.out_octets).filter(|&count| count != u64::MAX),
        C::InDiscards => interface.as_ref()?.in_discards,
        C::OutDiscards => interface.as_ref()?.out_discards,
        C::InErrors => interface.as_ref()?.in_errors,
        C::OutErrors => interface.as_ref()?.out_errors,
        C::FcsErrors => ethernet.as_ref()?.fcs_errors,
        C::SymbolErrors => ethernet.as_ref()?.symbol_errors,
        C::PfcRequests => pfc.as_ref()?.requests,
        C::PfcIndications => pfc.as_ref()?.indications,
        C::PausedMicroseconds => pfc.as_ref()?.paused_microseconds,
        C::PauseStorms => pfc.as_ref()?.storms_detected,
    };
    (narrow != u32::MAX).then_some(narrow.into())
}

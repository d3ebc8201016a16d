//! Limits of the capture. They are always notes, and never blamed on the network.

use ibwatch_common::{
    layout::{Counter, Protocol, Transport},
    wire::transport::Nak,
};

use super::{Detector, Round};
use crate::{
    measure::{
        faults::{episodes::Episode, thresholds::UNANSWERED_FRAMES},
        flows::FlowId,
    },
    model::{
        Hosts, Span,
        finding::{Detection, Evidence, Kind, Severity},
    },
};

/// Gaps that nobody complained of, so the frames did arrive.
pub struct CaptureLoss;

impl Detector for CaptureLoss {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let report = |episode: &Episode| {
            let (total, fresh, recent) =
                (&episode.total.counters, &episode.fresh.counters, episode.recent().counters);
            // A gap that has only just opened may yet be filled.
            let unsettled = if round.context.is_last { 0 } else { fresh[Counter::SKIPPED] };
            let missed = total[Counter::SKIPPED].saturating_sub(total[Counter::FILLED] + unsettled);
            let is_missing = missed != 0
                && recent[Counter::SKIPPED] > recent[Counter::FILLED]
                && total[Counter::naks(Nak::Sequence)] == 0;
            let evidence = Evidence::CaptureLoss {
                missed,
                packets: total[Counter::PACKETS],
                protocol: episode.hosts.protocol,
            };
            is_missing.then(|| {
                Detection::between(episode.ends(), evidence, Severity::Note, episode.seen).counting(missed)
            })
        };
        round.episodes.changed().filter_map(report).collect()
    }
}

#[derive(Default)]
pub struct Duplicates {
    reported: u64,
}

impl Detector for Duplicates {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let counters = &context.totals.overall.total.counters;
        let (copies, packets) = (counters[Counter::COPIES], counters[Counter::PACKETS]);
        // `several_points` tells of those that were asked for.
        if copies == std::mem::replace(&mut self.reported, copies) || context.totals.points.several.is_some()
        {
            return Vec::new();
        }
        let doubled =
            context.totals.peers.booked().filter(|(_, traffic)| traffic.stats.counters[Counter::COPIES] != 0);
        let seen = doubled
            .filter_map(|(_, traffic)| traffic.seen.span())
            .reduce(Span::join)
            .unwrap_or(Span::at(context.now));
        let evidence = Evidence::DuplicatedCapture { copies, packets };
        vec![Detection::new(evidence, Severity::Note, seen).counting(copies)]
    }
}

#[derive(Default)]
pub struct FullTable {
    reported: u64,
}

impl Detector for FullTable {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let untracked_frames = context.untracked_frames();
        if untracked_frames == std::mem::replace(&mut self.reported, untracked_frames) {
            return Vec::new();
        }
        let evidence = Evidence::FlowTableFull { limit: context.flows.limit() as u64, untracked_frames };
        vec![Detection::new(evidence, Severity::Note, Span::at(context.now)).counting(untracked_frames)]
    }
}

pub struct OneDirection;

impl Detector for OneDirection {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let (context, flows, totals) = (round.context, round.context.flows, round.context.totals);
        // The answers may be among the frames that found no room.
        if context.untracked_frames() != 0 {
            return Vec::new();
        }
        let lacks_answers = |&id: &FlowId| match flows.key(id).transport() {
            Some(Transport::Bth) => {
                flows.partner(id).is_none()
                    && flows.profile(id).records > 1
                    && !context.roce.is_recovering(id)
            }
            Some(Transport::Tcp) => true,
            None => false,
        };
        let looked_at =
            if context.is_last { flows.newest_first().collect() } else { context.active.to_vec() };
        let mut pairs: Vec<_> =
            looked_at.into_iter().filter(lacks_answers).map(|id| Hosts::of(flows.key(id))).collect();
        pairs.sort_unstable();
        pairs.dedup();

        let report = |hosts: Hosts| {
            let sent = totals.peers.get(hosts)?;
            let (seen, packets) = (sent.seen()?, sent.packets());
            let has_had_time =
                context.is_last || round.previous.is_some_and(|previous| seen.first.steady <= previous);
            let is_answered = Protocol::ALL.into_iter().any(|protocol| {
                totals
                    .peers
                    .get(Hosts { protocol: Some(protocol), ..hosts.reversed() })
                    .is_some_and(|back| back.packets() != 0)
            });
            let is_explained = round.is_open(Kind::NeverAnswered, [hosts.source, hosts.destination]);
            (has_had_time && packets >= UNANSWERED_FRAMES && !is_answered && !is_explained).then(|| {
                Detection::between(hosts.ends(), Evidence::OneDirection { packets }, Severity::Note, seen)
                    .counting(1)
            })
        };
        pairs.into_iter().filter_map(report).collect()
    }
}

#[derive(Default)]
pub struct ClockJumps {
    reported: u64,
}

impl Detector for ClockJumps {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let (jumps, untimed_operations) = (context.source.clock_jumps, context.totals.untimed);
        if jumps + untimed_operations == std::mem::replace(&mut self.reported, jumps + untimed_operations) {
            return Vec::new();
        }
        let evidence =
            Evidence::ClockJump { jumps, untimed_frames: context.source.untimed_frames, untimed_operations };
        vec![Detection::new(evidence, Severity::Note, Span::at(context.now)).counting(jumps.max(1))]
    }
}

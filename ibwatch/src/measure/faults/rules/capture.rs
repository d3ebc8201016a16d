//! Limits of the capture. They are always notes, and never blamed on the network.

use ibwatch_common::{
    layout::{Counter, Protocol, Transport},
    wire::transport::Nak,
};

use super::{Rule, Tick};
use crate::{
    measure::{
        faults::{
            episodes::Episode,
            store::{Report, Subject},
            thresholds::UNANSWERED_FRAMES,
        },
        flows::FlowId,
    },
    model::{
        Hosts, Span,
        finding::{Evidence, Kind, Severity},
    },
};

/// Gaps that nobody complained of, so the frames did arrive.
pub struct CaptureLoss;

impl Rule for CaptureLoss {
    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        let report = |episode: &Episode| {
            let (total, fresh, recent) =
                (&episode.total.counters, &episode.fresh.counters, episode.recent().counters);
            // A gap that has only just opened may yet be filled.
            let unsettled = if tick.context.is_last { 0 } else { fresh[Counter::SKIPPED] };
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
                Report::between(episode.ends(), evidence, Severity::Note, episode.seen).counting(missed)
            })
        };
        tick.episodes.changed().filter_map(report).collect()
    }
}

#[derive(Default)]
pub struct Duplicates {
    reported: u64,
}

impl Rule for Duplicates {
    fn tick(&mut self, &Tick { context, .. }: &Tick<'_>) -> Vec<Report> {
        let counters = &context.totals.overall.total.counters;
        let (copies, packets) = (counters[Counter::COPIES], counters[Counter::PACKETS]);
        // `several_points` tells of those that were asked for.
        if copies == std::mem::replace(&mut self.reported, copies) || context.totals.points.several.is_some()
        {
            return Vec::new();
        }
        let doubled =
            context.booked.iter().filter(|(_, traffic)| traffic.stats.counters[Counter::COPIES] != 0);
        let seen = doubled
            .filter_map(|(_, traffic)| traffic.seen)
            .reduce(Span::join)
            .unwrap_or(Span::at(context.now));
        let evidence = Evidence::DuplicatedCapture { copies, packets };
        vec![Report::new(evidence, Severity::Note, Subject::Source, seen).counting(copies)]
    }
}

#[derive(Default)]
pub struct FullTable {
    reported: u64,
}

impl Rule for FullTable {
    fn tick(&mut self, &Tick { context, .. }: &Tick<'_>) -> Vec<Report> {
        let untracked_frames = context.untracked_frames();
        if untracked_frames == std::mem::replace(&mut self.reported, untracked_frames) {
            return Vec::new();
        }
        let evidence = Evidence::FlowTableFull { limit: context.flows.limit() as u64, untracked_frames };
        vec![
            Report::new(evidence, Severity::Note, Subject::Source, Span::at(context.now))
                .counting(untracked_frames),
        ]
    }
}

pub struct OneDirection;

impl Rule for OneDirection {
    fn tick(&mut self, tick: &Tick<'_>) -> Vec<Report> {
        let (context, flows, totals) = (tick.context, tick.context.flows, tick.context.totals);
        // The answers may be among the frames that found no room.
        if context.untracked_frames() != 0 {
            return Vec::new();
        }
        let lacks_answers = |&id: &FlowId| {
            let profile = &totals.connections.get(id).profile;
            match flows.key(id).transport() {
                Some(Transport::Bth) => {
                    flows.partner(id).is_none() && profile.records > 1 && !profile.is_recovering
                }
                Some(Transport::Tcp) => true,
                None => false,
            }
        };
        let looked_at =
            if context.is_last { flows.newest_first().collect() } else { context.active.to_vec() };
        let mut pairs: Vec<_> =
            looked_at.into_iter().filter(lacks_answers).map(|id| Hosts::of(flows.key(id))).collect();
        pairs.sort_unstable();
        pairs.dedup();

        let report = |hosts: Hosts| {
            let sent = totals.peers.get(hosts)?;
            let (seen, packets) = (sent.seen?, sent.packets());
            let has_had_time =
                context.is_last || tick.previous.is_some_and(|previous| seen.first.steady <= previous);
            let is_answered = Protocol::ALL.into_iter().any(|protocol| {
                totals
                    .peers
                    .get(Hosts { protocol: Some(protocol), ..hosts.reversed() })
                    .is_some_and(|back| back.packets() != 0)
            });
            let is_explained = tick.store.is_active(Kind::NeverAnswered, [hosts.source, hosts.destination]);
            (has_had_time && packets >= UNANSWERED_FRAMES && !is_answered && !is_explained).then(|| {
                Report::between(hosts.ends(), Evidence::OneDirection { packets }, Severity::Note, seen)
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

impl Rule for ClockJumps {
    fn tick(&mut self, &Tick { context, .. }: &Tick<'_>) -> Vec<Report> {
        let (jumps, untimed_operations) = (context.source.clock_jumps, context.totals.untimed);
        if jumps + untimed_operations == std::mem::replace(&mut self.reported, jumps + untimed_operations) {
            return Vec::new();
        }
        let evidence =
            Evidence::ClockJump { jumps, untimed_frames: context.source.untimed_frames, untimed_operations };
        vec![
            Report::new(evidence, Severity::Note, Subject::Source, Span::at(context.now))
                .counting(jumps.max(1)),
        ]
    }
}

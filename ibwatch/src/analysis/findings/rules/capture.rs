//! Limits of the capture. They are always notes, and never blamed on the network.

use ibwatch_common::{
    layout::{Counter, Protocol},
    wire::transport::Nak,
};

use crate::{
    analysis::{
        End, Hosts,
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells},
        flows::Flow,
        time::SECOND,
    },
    units::{count, percent},
};

fn note(kind: Kind, ends: impl Into<Vec<End>>) -> Report {
    Report::new(kind, Severity::Note, ends)
}

/// Gaps that nobody complained of, so the frames did arrive.
pub struct CaptureLoss;

impl Rule for CaptureLoss {
    fn review(&mut self, review: &Review<'_>, spells: &Spells, board: &mut Board) {
        for (hosts, spell) in spells.iter() {
            let (total, fresh) = (&spell.total.counters, &spell.fresh.counters);
            // A gap that has only just opened may yet be filled.
            let unsettled = if review.at_end { 0 } else { fresh[Counter::SKIPPED] };
            let missed = total[Counter::SKIPPED].saturating_sub(total[Counter::FILLED] + unsettled);
            let recent = spell.recent().counters;
            if missed == 0
                || recent[Counter::SKIPPED] <= recent[Counter::FILLED]
                || total[Counter::naks(Nak::Sequence)] != 0
            {
                continue;
            }
            let what =
                count(missed, if hosts.protocol == Protocol::Iwarp as u32 { "TCP range" } else { "PSN" });
            let report = note(Kind::CaptureLoss, spell.ends(hosts))
                .says(format!("the capture lacks {what} from {} to {} that nobody asked for again", hosts.source, hosts.destination))
                .hint("the mirror or the sniffer dropped or sampled frames, or some take another path; the network lost none of these, and counts are lower bounds")
                .with("missed", missed)
                .with("packets", total[Counter::PACKETS]);
            board.report(review.now, report.count(missed));
        }
    }
}

#[derive(Default)]
pub struct Duplicates {
    seen: u64,
}

impl Rule for Duplicates {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let overall = &review.ledger.overall;
        let [copies, packets] = [Counter::COPIES, Counter::PACKETS]
            .map(|counter| overall.interval.counters[counter] + overall.earlier.counters[counter]);
        if copies > std::mem::replace(&mut self.seen, copies) {
            let report = note(Kind::DuplicatedCapture, [])
                .says(format!("{} of the RDMA frames seen were copies ({copies}), and were counted once", percent(copies, copies + packets)))
                .hint("they cross several captured interfaces, or both of their ports are mirrored; capturing at one point halves the load")
                .with("copies", copies)
                .with("packets", packets);
            board.report(review.now, report.count(copies));
        }
    }
}

/// This many frames of a reliable connection cannot all be in flight.
const MANY_FRAMES: u64 = 8;

pub struct OneDirection;

impl Rule for OneDirection {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let packets = |hosts: Hosts| {
            let account = review.ledger.peers.get(&hosts);
            account.map_or(0, |account| {
                account.interval.counters[Counter::PACKETS] + account.earlier.counters[Counter::PACKETS]
            })
        };
        let mut reported = foldhash::HashSet::default();
        let is_unanswered =
            |flow: &Flow| flow.key.is_iwarp() || (flow.partner.is_none() && flow.traits.records > 1);
        for (_, flow) in review.flows.iter().filter(|(_, flow)| is_unanswered(flow)) {
            let hosts = Hosts::of(&flow.key);
            let is_settled = || {
                review
                    .ledger
                    .peers
                    .get(&hosts)
                    .is_some_and(|peer| review.now.steady.saturating_sub(peer.opened) >= SECOND)
            };
            if (review.at_end || (review.deltas.contains_key(&hosts) && is_settled()))
                && packets(hosts) >= MANY_FRAMES
                && Protocol::ALL
                    .iter()
                    .all(|&protocol| packets(Hosts { protocol: protocol as u32, ..hosts.reversed() }) == 0)
                && !flow.roce.health.is_set_back()
                && !board.is_active(Kind::NeverAnswered, hosts.source, hosts.destination)
                && reported.insert(hosts)
            {
                let report = note(Kind::OneDirection, [hosts.source, hosts.destination].map(End::host))
                    .says(format!("the capture has {} from {} to {}, and none back", count(packets(hosts), "frame"), hosts.source, hosts.destination))
                    .hint("counts and rates hold, but latencies and pairing need both directions; mirror both, or watch the interface that the others take as well")
                    .with("packets", packets(hosts));
                board.report(review.now, report.count(1));
            }
        }
    }
}

#[derive(Default)]
pub struct ClockJumps {
    seen: u64,
}

impl Rule for ClockJumps {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let (jumps, untimed) = (review.capture.clock_jumps, review.untimed);
        if jumps + untimed > std::mem::replace(&mut self.seen, jumps + untimed) {
            let effect = match untimed {
                0 => String::new(),
                _ => format!(", which leaves {} without a latency", count(untimed, "operation")),
            };
            let report = note(Kind::ClockJump, [])
                .says(format!("the capture's clock jumps or runs backwards{effect}"))
                .hint("its frames may be stamped by two clocks, as Soft-RoCE's are, or come from merged files; watching live with --iface takes its own time stamps")
                .with("jumps", jumps)
                .with("untimed_operations", untimed);
            board.report(review.now, report.count(jumps.max(1)));
        }
    }
}

//! Loss, missing receive buffers and congestion. All are normal in small doses, so they are notes
//! until their rate, or the time that they cost, is significant.

use ibwatch_common::{
    layout::{Counter, Protocol},
    wire::{
        Operation,
        transport::{LARGEST_MTU, Nak},
    },
};

use crate::{
    analysis::{
        Tally,
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells, spells::Spell},
        time::MILLISECOND,
    },
    units::{count, duration, percent},
};

/// Fewer events than this make no rate.
const FEW: u64 = 3;
/// One loss in this many packets is significant: go-back-N multiplies each.
const LOSS_RATE: u64 = 1000;
/// So is one mark or notification in this many packets, of at least `MANY_MARKS`.
const MARK_RATE: u64 = 20;
const MANY_MARKS: u64 = 100;
/// So is a stall of this long that takes one part in `STALL_SHARE` of the time.
const LONG_STALL: u64 = 100 * MILLISECOND;
const STALL_SHARE: u64 = 100;
/// So are this many pause frames in one review, about a second.
const MANY_PAUSES: u64 = 1000;

fn severity(is_significant: bool) -> Severity {
    if is_significant { Severity::Warning } else { Severity::Note }
}

fn is_long(stall: u64, spell: &Spell) -> bool {
    stall >= LONG_STALL && stall >= spell.recent_span / STALL_SHARE
}

pub struct PacketLoss;

impl Rule for PacketLoss {
    fn review(&mut self, review: &Review<'_>, spells: &Spells, board: &mut Board) {
        for (hosts, spell) in spells.iter() {
            // TCP recovers by itself, out of our sight; each repeated segment stands for a loss.
            let is_tcp = hosts.protocol == Protocol::Iwarp as u32;
            let losses =
                |tally: &Tally| if is_tcp { tally.counters[Counter::RETRANSMITTED] } else { tally.losses };
            if losses(&spell.fresh) == 0 {
                continue;
            }
            let (recent, total) = (spell.recent(), &spell.total);
            let is_frequent = losses(&recent) >= FEW.max(recent.counters[Counter::PACKETS] / LOSS_RATE);
            let (packets, repeats) =
                (total.counters[Counter::PACKETS], total.counters[Counter::RETRANSMITTED]);
            let naks = total.counters[Counter::naks(Nak::Sequence)];
            let cost =
                if is_tcp { String::new() } else { format!(", at a cost of {}", duration(total.loss_ns)) };
            let hint = if naks == 0 && !is_tcp {
                "no NAK came, so responses or the last frames of messages were lost, and each loss waited for a timeout; look for discards and CRC errors along the path, both ways"
            } else {
                "frames are dropped on the way; look for discards and CRC errors on the switch ports, and check that PFC or ECN covers this traffic class"
            };
            let report = Report::new(
                Kind::PacketLoss,
                severity(is_frequent || is_long(recent.loss_ns, spell)),
                spell.ends(hosts),
            )
            .says(format!(
                "{} recovered from {} on the way to or from {} ({} of {}), resending {}{cost}",
                hosts.source,
                if losses(total) == 1 { "1 loss".to_owned() } else { format!("{} losses", losses(total)) },
                hosts.destination,
                percent(losses(total), packets),
                count(packets, "packet"),
                count(repeats, "frame"),
            ))
            .hint(hint)
            .with("losses", losses(total))
            .with("packets", packets)
            .with("loss_rate", losses(total) as f64 / packets.max(1) as f64)
            .with("retransmitted_frames", repeats)
            .with("sequence_naks", naks)
            .with("stall_ns", (!is_tcp).then_some(total.loss_ns));
            board.report(review.now, report.count(losses(total)));
        }
    }
}

pub struct RnrStalls;

impl Rule for RnrStalls {
    fn review(&mut self, review: &Review<'_>, spells: &Spells, board: &mut Board) {
        let rnr = Counter::naks(Nak::Rnr);
        for (hosts, spell) in
            spells.iter().filter(|(_, spell)| spell.fresh.counters[rnr] + spell.fresh.rnr_ns != 0)
        {
            let (naks, lost, [requester, responder]) =
                (spell.total.counters[rnr], spell.total.rnr_ns, spell.ends(hosts));
            let wait = spell
                .rnr_wait_ns
                .map_or(String::new(), |wait| format!(" and made it wait {} each time", duration(wait)));
            // It is unknown where the capture lacks the requests.
            let cost = if lost == 0 { String::new() } else { format!(", at a cost of {}", duration(lost)) };
            let hint = if spell.rnr_wait_ns.is_some_and(|wait| wait > 600 * MILLISECOND) {
                "post receives sooner, or more of them; and set min_rnr_timer, since its value 0 means the longest wait, not the shortest"
            } else {
                "the receiving application is behind: post receives sooner, or more of them"
            };
            let report = Report::new(
                Kind::RnrStall,
                severity(is_long(spell.recent().rnr_ns, spell)),
                [requester, responder],
            )
            .says(format!(
                "{responder} had no receive buffer for {requester} {}{wait}{cost}",
                count(naks, "time"),
            ))
            .hint(hint)
            .with("rnr_naks", naks)
            .with("timer_ms", spell.rnr_wait_ns.map(|wait| wait as f64 / MILLISECOND as f64))
            .with("stall_ns", (lost != 0).then_some(lost));
            board.report(review.now, report.count(naks));
        }
    }
}

pub struct Congestion;

impl Rule for Congestion {
    fn review(&mut self, review: &Review<'_>, spells: &Spells, board: &mut Board) {
        let signs = |tally: &Tally| tally.counters.ecn_marked().max(tally.counters[Counter::CNPS]);
        for (hosts, spell) in spells.iter().filter(|(_, spell)| signs(&spell.fresh) != 0) {
            let (recent, total) = (spell.recent(), &spell.total.counters);
            // Marked read responses are booked here, though they are packets of the other direction.
            let responses = recent.counters.operation_bytes(Operation::Read) / u64::from(LARGEST_MTU);
            let is_heavy =
                signs(&recent) >= MANY_MARKS.max((recent.counters[Counter::PACKETS] + responses) / MARK_RATE);
            let (marked, cnps) = (total.ecn_marked(), total[Counter::CNPS]);
            let report = Report::new(Kind::Congestion, severity(is_heavy), spell.ends(hosts))
                .says(format!(
                    "a queue between {} and {} is filling: {} marked by ECN, {}",
                    hosts.source,
                    hosts.destination,
                    count(marked, "frame"),
                    count(cnps, "congestion notification")
                ))
                .hint("congestion control is slowing this traffic, which is its job under incast; if the job suffers, look for a hot link or uneven ECMP")
                .with("ecn_marked", marked)
                .with("cnps", cnps)
                .with("packets", total[Counter::PACKETS]);
            board.report(review.now, report.count(signs(&spell.total)));
        }
    }
}

/// Pause frames name no host.
#[derive(Default)]
pub struct Pauses {
    seen: u64,
}

impl Rule for Pauses {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let totals = &review.capture.totals;
        let fresh =
            totals.pause_frames.saturating_sub(std::mem::replace(&mut self.seen, totals.pause_frames));
        if fresh == 0 {
            return;
        }
        let priorities: Vec<_> =
            (0..8).filter(|priority| totals.paused_priorities >> priority & 1 == 1).collect();
        let scope = if priorities.is_empty() {
            "the whole link".to_owned()
        } else {
            format!("priorities {priorities:?}")
        };
        let report = Report::new(Kind::Congestion, severity(fresh >= MANY_PAUSES), [])
            .says(format!("{} for {scope}", count(totals.pause_frames, "pause frame")))
            .hint("a receiver or switch on this link cannot keep up, and holds back all traffic of that priority; follow the pause counters to where they start")
            .with("pause_frames", totals.pause_frames)
            .with("priorities", priorities);
        board.report(review.now, report.count(totals.pause_frames));
    }
}

//! Loss, missing receive buffers and congestion. All are normal in small doses, so they are notes
//! until their rate, or the time that they cost, is significant.

use ibwatch_common::{
    layout::{Counter, Protocol, Transport},
    wire::{
        Operation,
        transport::{LARGEST_MTU, Nak},
    },
};

use super::{Detector, Round, warning_if};
use crate::{
    measure::faults::{
        episodes::Episode,
        thresholds::{LOSSES, MAIN_CAUSE, MARKS, PAUSES, STALL},
    },
    model::{
        LossCause, Span, TrafficStats,
        finding::{
            Detection, Evidence, Kind, Subject,
            evidence::{Congestion, Direction, Losses, RnrNaks, SeenBy::Wire},
        },
        time::MILLISECOND,
    },
};

pub struct PacketLoss;

impl Detector for PacketLoss {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let report = |episode: &Episode| {
            let transport = episode.hosts.protocol.map(Protocol::transport)?;
            let count = |stats: &TrafficStats| match transport {
                Transport::Bth => stats.fault_counts().losses,
                // TCP recovers by itself, out of our sight; each repeated segment stands for a loss.
                Transport::Tcp => stats.counters[Counter::RETRANSMITTED],
            };
            let hosts = [episode.hosts.source, episode.hosts.destination];
            let is_in_vain = transport == Transport::Tcp
                && round.open.get(&(Kind::WentSilent, Subject::Hosts(hosts))).is_some();
            if count(&episode.fresh) == 0 || is_in_vain {
                return None;
            }
            let (recent, total) = (episode.recent(), &episode.total);
            let is_significant = LOSSES.is_reached(count(&recent), recent.counters[Counter::PACKETS])
                || STALL.is_reached(recent.fault_counts().loss_ns, episode.recent_span);
            let (losses, packets) = (count(total), total.counters[Counter::PACKETS]);
            let (direction, reordered) = causes(total);
            let evidence = Evidence::PacketLoss(Wire(Losses {
                losses,
                packets,
                loss_rate: losses as f64 / packets.max(1) as f64,
                retransmitted_frames: total.counters[Counter::RETRANSMITTED],
                sequence_naks: total.counters[Counter::naks(Nak::Sequence)],
                stall_ns: (transport == Transport::Bth).then_some(total.fault_counts().loss_ns),
                direction,
                reordered,
            }));
            Some(
                Detection::between(episode.ends(), evidence, warning_if(is_significant), episode.stalled)
                    .counting(losses),
            )
        };
        round.episodes.changed().filter_map(report).collect()
    }
}

/// Where most of the frames went missing, and how many of them were only late if that is a main cause.
fn causes(stats: &TrafficStats) -> (Option<Direction>, Option<u64>) {
    let both = |causes: [LossCause; 2]| causes.map(|cause| stats.fault_counts().losses_by(cause));
    let lost = both([LossCause::RequestLost, LossCause::ResponseLost]);
    let late = both([LossCause::RequestLate, LossCause::ResponseLate]);
    let is_main = |count| MAIN_CAUSE.is_reached(count, stats.fault_counts().losses);
    let reordered = Some(late[0] + late[1]).filter(|&late| is_main(late));
    let direction = match if reordered.is_some() { late } else { lost }.map(is_main) {
        [true, true] => Some(Direction::Both),
        [true, false] => Some(Direction::Requests),
        [false, true] => Some(Direction::Responses),
        [false, false] => None,
    };
    (direction, reordered)
}

pub struct RnrStalls;

impl Detector for RnrStalls {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let rnr = Counter::naks(Nak::Rnr);
        let report = |episode: &Episode| {
            let (rnr_naks, stall) = (episode.total.counters[rnr], episode.total.fault_counts().rnr_ns);
            let evidence = Evidence::RnrStall(Wire(RnrNaks {
                rnr_naks,
                timer_ms: episode.latest_rnr().map(|nak| nak.wait_ns as f64 / MILLISECOND as f64),
                page_faults: episode.latest_rnr().is_some_and(|nak| nak.is_page_fault),
                stall_ns: (stall != 0).then_some(stall),
            }));
            let severity =
                warning_if(STALL.is_reached(episode.recent().fault_counts().rnr_ns, episode.recent_span));
            Detection::between(episode.ends(), evidence, severity, episode.stalled)
                .counting(rnr_naks)
                .blaming([episode.hosts.destination])
        };
        round
            .episodes
            .changed()
            .filter(|episode| episode.fresh.counters[rnr] + episode.fresh.fault_counts().rnr_ns != 0)
            .map(report)
            .collect()
    }
}

pub struct EcnMarks;

impl Detector for EcnMarks {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let signs =
            |stats: &TrafficStats| stats.counters.unpack().ecn_marked().max(stats.counters[Counter::CNPS]);
        let report = |episode: &Episode| {
            let (recent, total) = (episode.recent(), episode.total.counters.unpack());
            // Marked read responses are booked here, though they are packets of the other direction.
            let responses =
                recent.counters.unpack().operation_bytes(Operation::Read) / u64::from(LARGEST_MTU);
            let severity =
                warning_if(MARKS.is_reached(signs(&recent), recent.counters[Counter::PACKETS] + responses));
            let marks = Congestion::Marks {
                ecn_marked: total.ecn_marked(),
                cnps: total[Counter::CNPS],
                packets: total[Counter::PACKETS],
            };
            Detection::between(episode.ends(), Evidence::Congestion(Wire(marks)), severity, episode.seen)
                .counting(signs(&episode.total))
        };
        round.episodes.changed().filter(|episode| signs(&episode.fresh) != 0).map(report).collect()
    }
}

/// Pause frames name no host.
#[derive(Default)]
pub struct Pauses {
    reported: u64,
    /// At the start of this second, which a stream that falls quiet does not end.
    before: u64,
}

impl Detector for Pauses {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let totals = &round.context.source.totals;
        let pause_frames = totals.pause_frames;
        let fresh = pause_frames.saturating_sub(self.before);
        self.before = if round.context.quiet == 0 { pause_frames } else { self.before };
        if pause_frames == std::mem::replace(&mut self.reported, pause_frames) {
            return Vec::new();
        }
        let priorities = (0..8).filter(|priority| totals.paused_priorities >> priority & 1 == 1).collect();
        let evidence = Evidence::Congestion(Wire(Congestion::Pauses { pause_frames, priorities }));
        let severity = warning_if(PAUSES.is_reached(round.per_second(fresh), 0));
        vec![Detection::new(evidence, severity, Span::at(round.context.now)).counting(pause_frames)]
    }
}

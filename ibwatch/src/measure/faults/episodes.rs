//! Episodes of trouble: the figures of a pair of hosts from the first sign of it until a quiet minute.

use ibwatch_common::layout::Counter;

use super::thresholds::LAPSE;
use crate::{
    measure::totals::PeerTable,
    model::{
        End, Event, EventKind, Hosts, Limit, Limits, NakEvent, Span, Table, Traffic, TrafficStats, TurnedAway,
    },
};

const EPISODE_LIMIT: usize = 4096;

#[derive(Default)]
pub struct Episode {
    pub hosts: Hosts,
    pub total: TrafficStats,
    /// Since the last tick.
    pub fresh: TrafficStats,
    /// The latest tick's frames, and its stalls if it had any.
    pub seen: Span,
    pub stalled: Span,
    /// The nanoseconds that [`Self::recent`] covers.
    pub recent_span: u64,
    /// This minute's figures and the last one's, which decide how severe it is now.
    minutes: [TrafficStats; 2],
    started: u64,
    minute: u64,
    nak: Option<LatestNak>,
}

#[derive(Clone, Copy)]
struct LatestNak {
    /// The requester and the responder.
    ends: [End; 2],
    rnr: Option<RnrNak>,
}

#[derive(Clone, Copy)]
pub struct RnrNak {
    pub wait_ns: u64,
    pub is_page_fault: bool,
}

impl Episode {
    /// The requester and the responder of the latest NAK; else their hosts.
    pub fn ends(&self) -> [End; 2] {
        self.nak.map_or(self.hosts.ends(), |nak| nak.ends)
    }

    pub fn latest_rnr(&self) -> Option<RnrNak> {
        self.nak?.rnr
    }

    /// The last one to two minutes.
    pub fn recent(&self) -> TrafficStats {
        self.minutes[0].plus(&self.minutes[1])
    }

    fn add(&mut self, traffic: &Traffic, seen: Option<Span>, now: u64) {
        let age = now.saturating_sub(self.started);
        let minute = age.saturating_sub(1) / LAPSE;
        for _ in 0..(minute - self.minute).min(2) {
            self.minutes = [TrafficStats::default(), std::mem::take(&mut self.minutes[0])];
        }
        (self.minute, self.recent_span) = (minute, age - minute.saturating_sub(1) * LAPSE);
        self.fresh = traffic.stats.without_latencies();
        self.total += &self.fresh;
        self.minutes[0] += &self.fresh;
        self.seen = seen.or(traffic.stalled()).unwrap_or(self.seen);
        self.stalled = traffic.stalled().unwrap_or(self.seen);
    }
}

pub struct Episodes {
    by_hosts: Table<Hosts, Episode>,
    /// Those that had traffic in this tick or the one before.
    changed: Vec<Hosts>,
    /// The latest NAK between two hosts since the last tick. An event does not name its protocol.
    naks: Table<Hosts, LatestNak>,
}

impl Episodes {
    pub fn new(limits: &Limits) -> Self {
        // A NAK that finds no room costs only the QP numbers in a finding, and is not counted.
        let (by_hosts, naks) = (
            Table::new(limits.of(Limit::Findings), EPISODE_LIMIT),
            Table::new(TurnedAway::default(), EPISODE_LIMIT),
        );
        Self { by_hosts, changed: Vec::new(), naks }
    }

    pub fn is_empty(&self) -> bool {
        self.by_hosts.len() == 0
    }

    /// Those that had traffic in this tick or the one before.
    pub fn changed(&self) -> impl Iterator<Item = &Episode> {
        self.changed.iter().filter_map(|hosts| self.by_hosts.get(hosts))
    }

    pub fn observe(&mut self, event: &Event) {
        if let EventKind::Nak(NakEvent { from, to, wait_ns, context, .. }) = event.kind {
            let hosts = Hosts { source: to.address, destination: from.address, protocol: None };
            let rnr = wait_ns.map(|wait_ns| RnrNak { wait_ns, is_page_fault: context.needs_no_buffer });
            let new = LatestNak { ends: [to, from], rnr };
            if let Some(latest) = self.naks.entry(&hosts, 0, || new) {
                *latest = LatestNak { rnr: rnr.or(latest.rnr), ..new };
            }
        }
    }

    pub fn update(&mut self, peers: &PeerTable, previous_tick: u64, now: u64) {
        self.by_hosts.expire(now, LAPSE);
        self.changed.retain(|hosts| {
            self.by_hosts.get_mut(hosts).is_some_and(|episode| !std::mem::take(&mut episode.fresh).is_empty())
        });

        let is_troubled =
            |(hosts, traffic): &(Hosts, &Traffic)| hosts.protocol.is_some() && shows_trouble(&traffic.stats);
        let mut troubled: Vec<_> = peers.booked().filter(is_troubled).map(|(hosts, _)| hosts).collect();
        troubled.sort_unstable();
        for hosts in troubled {
            let new = || Episode { hosts, started: previous_tick, ..Episode::default() };
            if let Some(episode) = self.by_hosts.entry(&hosts, now, new)
                && let Some(&nak) = self.naks.get(&Hosts { protocol: None, ..hosts })
            {
                episode.nak = Some(LatestNak { rnr: nak.rnr.or(episode.latest_rnr()), ..nak });
            }
        }
        self.naks.expire(now, 0);

        let has_any = !self.is_empty();
        for (hosts, traffic) in peers.booked().take_while(|_| has_any) {
            if let Some(episode) = self.by_hosts.get_mut(&hosts) {
                let seen = traffic.seen.span().into_iter().chain(peers.seen_in_tick(hosts.reversed()));
                episode.add(traffic, seen.reduce(Span::join), now);
                self.changed.push(hosts);
            }
        }
        self.changed.sort_unstable();
        self.changed.dedup();
    }
}

fn shows_trouble(stats: &TrafficStats) -> bool {
    stats.troubles() + stats.fault_counts().losses + stats.stall_ns() + stats.counters[Counter::SKIPPED] != 0
}

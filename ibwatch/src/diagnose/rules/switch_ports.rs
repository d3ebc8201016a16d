//! `link_errors`, `pause_storm` and `congestion`, from the counters of switch ports.

use ibwatch_common::wire::Address;

use super::Context;
use crate::{
    diagnose::{
        thresholds::{
            BYTES_BETWEEN_PAUSES, DAMAGED_FRAMES, PAUSE_TIME, PAUSED_PERCENT, POLLING_TIME, reaches,
        },
        verdicts::Report,
    },
    model::{
        Limit, Table, Timestamp,
        finding::{Evidence, evidence::SeenBy::Switch, switches::SwitchPortCounts},
        switches::{PortDigest, SwitchCounter, SwitchCounts},
        time::LAPSE,
    },
};

const PORT_LIMIT: usize = 4096;

/// The readings of one port that show a fault, each within a minute of the one before.
struct Episode {
    since: Timestamp,
    readings: u64,
    counts: SwitchPortCounts,
}

type Episodes = Table<(Address, u32), Episode>;

pub struct SwitchPorts {
    damaged: Episodes,
    paused: Episodes,
    congested: Episodes,
    /// When a watchdog's trip is judged. It ends the pauses, so no second reading shows them.
    watchdog_due: Option<u64>,
}

impl SwitchPorts {
    pub fn new() -> Self {
        let [damaged, paused, congested] = [(); 3].map(|()| Table::new(Limit::SwitchPorts, PORT_LIMIT));
        Self { damaged, paused, congested, watchdog_due: None }
    }

    pub fn turned_away(&self) -> [(Limit, u64); 3] {
        [&self.damaged, &self.paused, &self.congested].map(Table::turned_away)
    }

    pub fn tick(&mut self, &Context { now, is_last, digest, .. }: &Context<'_>) -> Vec<Report> {
        self.damaged.expire(now.0, LAPSE);
        self.paused.expire(now.0, LAPSE);
        self.congested.expire(now.0, LAPSE);
        let (mut reports, mut is_paused, mut is_congested) = (Vec::new(), false, false);
        for port in &digest.switch_ports {
            if port.counters.damaged() > Some(0)
                && let Some(episode) = extend(&mut self.damaged, port, now)
                && episode.counts.counters.damaged() >= Some(DAMAGED_FRAMES)
            {
                let (identity, evidence) =
                    (&port.identity, Evidence::LinkErrors(Switch(Box::new(episode.counts.clone()))));
                let report = Report::blaming(
                    identity.host.unwrap_or(identity.switch),
                    evidence,
                    [episode.since, now],
                    1,
                );
                let crossing = || port.crossing.iter().copied().collect();
                reports.push(if identity.host.is_some() {
                    report
                } else {
                    Report { scope: crossing(), ..report }
                });
            }
            is_paused |= is_storm(port) && extend(&mut self.paused, port, now).is_some();
            is_congested |= port.counters.many_pause_frames(port.during_ns).is_some()
                && extend(&mut self.congested, port, now).is_some();
            if has_tripped(&port.counters) {
                self.watchdog_due.get_or_insert(now.0.saturating_add(POLLING_TIME));
            }
        }
        let is_due = self.watchdog_due.take_if(|due| now.0 >= *due).is_some() || is_last;
        if is_paused || is_due {
            reports.extend(self.storm(now, is_due));
        }
        // A storm makes pause frames all over the fabric, and they are no news then.
        if is_congested && self.paused.len() == 0 {
            reports.extend(self.congestion(now));
        }
        reports
    }

    /// One finding for the fabric, at the port with the most pause frames. Their number does not tell for how long
    /// they have held it, nor who is at fault.
    fn congestion(&self, now: Timestamp) -> Option<Report> {
        let worst = self.congested.values().max_by_key(|Episode { counts, .. }| {
            (counts.counters.pause_frames(), counts.identity.switch, counts.identity.port.index)
        })?;
        let counts = SwitchPortCounts { other_ports: self.congested.len() - 1, ..worst.counts.clone() };
        Some(Report {
            evidence: Evidence::Congestion(Switch(Box::new(counts))),
            subject: Vec::new(),
            culprits: Vec::new(),
            scope: self.congested_switches().collect(),
            seen: [worst.since, now],
            count: self.congested.len(),
        })
    }

    fn congested_switches(&self) -> impl Iterator<Item = Address> {
        self.congested.values().map(|episode| episode.counts.identity.switch)
    }

    /// Pauses spread from switch to switch, so all paused ports make one storm.
    fn storm(&self, now: Timestamp, is_due: bool) -> Option<Report> {
        let storms = self.paused.values().filter(|episode| {
            episode.counts.during_ns >= PAUSE_TIME || has_tripped(&episode.counts.counters)
        });
        let storms: Vec<_> = storms.collect();
        let at_hosts: Vec<_> =
            storms.iter().filter(|episode| episode.counts.identity.host.is_some()).collect();
        // Ports are read in turn. By the second reading of any, all the others have been read too.
        let is_complete = is_due || storms.iter().any(|episode| episode.readings > 1);
        let (episode, culprit) = match at_hosts[..] {
            _ if !is_complete => return None,
            [&only] => (only, only.counts.identity.host),
            _ => (
                *storms.iter().min_by_key(|episode| {
                    (episode.since, episode.counts.identity.switch, episode.counts.identity.port.index)
                })?,
                None,
            ),
        };
        let counts = SwitchPortCounts { other_ports: storms.len() - 1, ..episode.counts.clone() };
        Some(Report {
            evidence: Evidence::PauseStorm(Switch(Box::new(counts))),
            subject: culprit.into_iter().collect(),
            culprits: culprit.into_iter().collect(),
            scope: at_hosts
                .iter()
                .filter_map(|episode| episode.counts.identity.host)
                .chain(self.congested_switches())
                .collect(),
            seen: [episode.since, now],
            count: storms.len(),
        })
    }
}

fn has_tripped(counters: &SwitchCounts) -> bool {
    counters.sum(&[SwitchCounter::PauseStorms]) > Some(0)
}

fn is_storm(port: &PortDigest) -> bool {
    has_tripped(&port.counters)
        || port.counters.sum(&[SwitchCounter::PausedMicroseconds]).map_or_else(
            || is_held_still(port),
            |paused| paused != 0 && reaches(paused.saturating_mul(1000), PAUSED_PERCENT, port.during_ns),
        )
}

/// For hsflowd, which tells no pause time. A receiver that drains lets data through between its pause frames, and one
/// that is stuck does not. Byte counters that stand still altogether are not being kept.
fn is_held_still(PortDigest { counters, during_ns, .. }: &PortDigest) -> bool {
    let [received, sent] =
        [SwitchCounter::PfcRequests, SwitchCounter::PfcIndications].map(|counter| counters.sum(&[counter]));
    let bytes = counters.sum(&[SwitchCounter::ReceivedBytes, SwitchCounter::SentBytes]).unwrap_or(0);
    let is_still = |frames: u64| (1..frames.saturating_mul(BYTES_BETWEEN_PAUSES)).contains(&bytes);
    received > sent && counters.many_pause_frames(*during_ns).is_some_and(is_still)
}

fn extend<'a>(episodes: &'a mut Episodes, port: &PortDigest, now: Timestamp) -> Option<&'a Episode> {
    let new = || Episode {
        since: Timestamp(now.0.saturating_sub(port.during_ns)),
        readings: 0,
        counts: SwitchPortCounts {
            identity: port.identity.clone(),
            during_ns: 0,
            counters: SwitchCounts::default(),
            other_ports: 0,
        },
    };
    let episode = episodes.entry(&(port.identity.switch, port.identity.port.index), now.0, new)?;
    episode.readings += 1;
    episode.counts.identity = port.identity.clone();
    episode.counts.during_ns = episode.counts.during_ns.saturating_add(port.during_ns);
    episode.counts.counters += &port.counters;
    Some(episode)
}

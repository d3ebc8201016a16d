//! `link_errors` and `pause_storm`, from the counters of switch ports.

use ibwatch_common::wire::Address;

use super::Context;
use crate::{
    analysis::fabric::{
        thresholds::{DAMAGED_FRAMES, PAUSE_TIME, PAUSED_PERCENT, POLLING_TIME, reaches},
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
    /// When a watchdog's trip is judged. It ends the pauses, so no second reading shows them.
    watchdog_due: Option<u64>,
}

impl SwitchPorts {
    pub fn new() -> Self {
        let [damaged, paused] = [(); 2].map(|()| Table::new(Limit::SwitchPorts, PORT_LIMIT));
        Self { damaged, paused, watchdog_due: None }
    }

    pub fn turned_away(&self) -> [(Limit, u64); 2] {
        [self.damaged.turned_away(), self.paused.turned_away()]
    }

    pub fn tick(&mut self, &Context { now, is_last, digest, .. }: &Context<'_>) -> Vec<Report> {
        self.damaged.expire(now.0, LAPSE);
        self.paused.expire(now.0, LAPSE);
        let (mut reports, mut is_paused) = (Vec::new(), false);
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
            if has_tripped(&port.counters) {
                self.watchdog_due.get_or_insert(now.0.saturating_add(POLLING_TIME));
            }
        }
        let is_due = self.watchdog_due.take_if(|due| now.0 >= *due).is_some() || is_last;
        if is_paused || is_due {
            reports.extend(self.storm(now, is_due));
        }
        reports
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
            scope: at_hosts.iter().filter_map(|episode| episode.counts.identity.host).collect(),
            seen: [episode.since, now],
            count: storms.len(),
        })
    }
}

/// Whether the PFC watchdog has.
fn has_tripped(counters: &SwitchCounts) -> bool {
    counters.sum(&[SwitchCounter::PauseStorms]) > Some(0)
}

fn is_storm(port: &PortDigest) -> bool {
    let paused_ns = port.counters.sum(&[SwitchCounter::PausedMicroseconds]).unwrap_or(0).saturating_mul(1000);
    has_tripped(&port.counters) || paused_ns != 0 && reaches(paused_ns, PAUSED_PERCENT, port.during_ns)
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

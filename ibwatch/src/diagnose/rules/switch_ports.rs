//! `link_errors`, `pause_storm` and `congestion`, from the counters of switch ports.

use ibwatch_common::wire::Address;

use super::{Context, Rule};
use crate::{
    diagnose::thresholds::{
        BYTES_BETWEEN_PAUSES, DAMAGED_FRAMES, LAPSE, PAUSE_TIME, PAUSED_PERCENT, POLLING_TIME, reaches,
    },
    model::{
        Duration, End, Instant, Limit, Limits, Table,
        finding::{Detection, Evidence, Severity, evidence::SeenBy::Switch, switches::SwitchPortCounts},
        switches::{SwitchCounter, SwitchCounts, SwitchPortRow},
    },
};

const PORT_LIMIT: usize = 4096;

/// The readings of one port that show a fault, each within a minute of the one before.
struct Episode {
    since: Instant,
    readings: u64,
    counts: SwitchPortCounts,
}

type Episodes = Table<(Address, u32), Episode>;

pub struct SwitchPorts {
    damaged: Episodes,
    paused: Episodes,
    congested: Episodes,
    /// When a watchdog's trip is judged. It ends the pauses, so no second reading shows them.
    watchdog_due: Option<Instant>,
}

impl Rule for SwitchPorts {
    fn judge(&mut self, context @ &Context { now, is_last, traffic, .. }: &Context<'_>) -> Vec<Detection> {
        self.damaged.expire(now.nanos(), LAPSE.nanos());
        self.paused.expire(now.nanos(), LAPSE.nanos());
        self.congested.expire(now.nanos(), LAPSE.nanos());
        let (mut reports, mut is_paused, mut is_congested) = (Vec::new(), false, false);
        for port in &traffic.switch_ports {
            if port.counters.damaged() > Some(0)
                && let Some(episode) = extend(&mut self.damaged, port, now)
                && episode.counts.counters.damaged() >= Some(DAMAGED_FRAMES)
            {
                let (identity, evidence) =
                    (&port.identity, Evidence::LinkErrors(Switch(Box::new(episode.counts.clone()))));
                let culprit = identity.host.unwrap_or(identity.switch);
                let crossing = port.crossing.iter().copied().filter(|_| identity.host.is_none());
                reports.push(
                    context
                        .blaming(culprit, evidence, Severity::Warning, [episode.since, now], 1)
                        .covering(crossing),
                );
            }
            is_paused |= is_storm(port) && extend(&mut self.paused, port, now).is_some();
            is_congested |= port.counters.many_pause_frames(port.during_ns).is_some()
                && extend(&mut self.congested, port, now).is_some();
            if has_tripped(&port.counters) {
                self.watchdog_due.get_or_insert(now + POLLING_TIME);
            }
        }
        let is_due = self.watchdog_due.take_if(|due| now >= *due).is_some() || is_last;
        if is_paused || is_due {
            reports.extend(self.storm(context, is_due));
        }
        // A storm makes pause frames all over the fabric, and they are no row then.
        if is_congested && self.paused.len() == 0 {
            reports.extend(self.congestion(context));
        }
        reports
    }
}

impl SwitchPorts {
    pub fn new(limits: &Limits) -> Self {
        let [damaged, paused, congested] =
            [(); 3].map(|()| Table::new(limits.of(Limit::SwitchPorts), PORT_LIMIT));
        Self { damaged, paused, congested, watchdog_due: None }
    }

    /// One finding for the fabric, at the port with the most pause frames. Their number does not tell for how long
    /// they have held it, nor who is at fault.
    fn congestion(&self, context: &Context<'_>) -> Option<Detection> {
        let worst = self.congested.values().max_by_key(|Episode { counts, .. }| {
            (counts.counters.pause_frames(), counts.identity.switch, counts.identity.port.index)
        })?;
        let counts = SwitchPortCounts { other_ports: self.congested.len() - 1, ..worst.counts.clone() };
        let (evidence, seen) = (Evidence::Congestion(Switch(Box::new(counts))), [worst.since, context.now]);
        Some(
            context
                .detection(evidence, Severity::Warning, seen, self.congested.len())
                .covering(self.congested_switches()),
        )
    }

    fn congested_switches(&self) -> impl Iterator<Item = Address> {
        self.congested.values().map(|episode| episode.counts.identity.switch)
    }

    /// Pauses spread from switch to switch, so all paused ports make one storm.
    fn storm(&self, context: &Context<'_>, is_due: bool) -> Option<Detection> {
        let storms = self.paused.values().filter(|episode| {
            episode.counts.during_ns >= PAUSE_TIME.nanos() || has_tripped(&episode.counts.counters)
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
        let (evidence, seen) = (Evidence::PauseStorm(Switch(Box::new(counts))), [episode.since, context.now]);
        let scope = at_hosts
            .iter()
            .filter_map(|episode| episode.counts.identity.host)
            .chain(self.congested_switches());
        let storm = context.detection(evidence, Severity::Warning, seen, storms.len());
        Some(storm.at(culprit.map(End::host)).blaming(culprit).covering(scope))
    }
}

fn has_tripped(counters: &SwitchCounts) -> bool {
    counters.sum(&[SwitchCounter::PauseStorms]) > Some(0)
}

fn is_storm(port: &SwitchPortRow) -> bool {
    has_tripped(&port.counters)
        || port.counters.sum(&[SwitchCounter::PausedMicroseconds]).map_or_else(
            || is_held_still(port),
            |paused| paused != 0 && reaches(paused.saturating_mul(1000), PAUSED_PERCENT, port.during_ns),
        )
}

/// For hsflowd, which tells no pause time. A receiver that drains lets data through between its pause frames, and one
/// that is stuck does not. Byte counters that stand still altogether are not being kept.
fn is_held_still(SwitchPortRow { counters, during_ns, .. }: &SwitchPortRow) -> bool {
    let [received, sent] =
        [SwitchCounter::PfcRequests, SwitchCounter::PfcIndications].map(|counter| counters.sum(&[counter]));
    let bytes = counters.sum(&[SwitchCounter::ReceivedBytes, SwitchCounter::SentBytes]).unwrap_or(0);
    let is_still = |frames: u64| (1..frames.saturating_mul(BYTES_BETWEEN_PAUSES)).contains(&bytes);
    received > sent && counters.many_pause_frames(*during_ns).is_some_and(is_still)
}

fn extend<'a>(episodes: &'a mut Episodes, port: &SwitchPortRow, now: Instant) -> Option<&'a Episode> {
    let new = || Episode {
        since: now - Duration::from_nanos(port.during_ns),
        readings: 0,
        counts: SwitchPortCounts {
            identity: port.identity.clone(),
            during_ns: 0,
            counters: SwitchCounts::default(),
            other_ports: 0,
        },
    };
    let episode = episodes.entry(&(port.identity.switch, port.identity.port.index), now.nanos(), new)?;
    episode.readings += 1;
    episode.counts.identity = port.identity.clone();
    episode.counts.during_ns = episode.counts.during_ns.saturating_add(port.during_ns);
    episode.counts.counters += &port.counters;
    Some(episode)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diagnose::testing::{Bench, host, port},
        model::{
            switches::{Interface, PortIdentity},
            time::SECOND,
        },
    };

    #[test]
    fn damaged_frames_blame_the_host_on_that_port_or_else_the_switch() {
        for (host, frames, expected) in [
            (Some(host(0)), 9, &[][..]),
            (Some(host(0)), 10, &["warning link_errors 10.0.0.1"]),
            (None, 10, &["warning link_errors 10.9.0.1"]),
        ] {
            let (mut bench, counters) =
                (Bench::new(), SwitchCounts([(SwitchCounter::FcsErrors, frames)].into()));
            let identity =
                PortIdentity { switch: port(0, 9), port: Interface { index: 1, name: None }, host };
            bench.mirror().switch_ports.push(SwitchPortRow {
                identity,
                during_ns: 20 * SECOND,
                counters,
                crossing: Vec::new(),
            });
            bench.pass(1);
            assert_eq!(bench.verdicts(), expected);
        }
    }
}

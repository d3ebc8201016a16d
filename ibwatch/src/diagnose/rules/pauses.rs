//! `pause_storm`: one port holds its link paused for much of the time.

use super::{Context, Rule};
use crate::{
    diagnose::thresholds::{PAUSE_TIME, PAUSED_PERCENT, TICK, lasts},
    model::{
        Duration, End, Instant, Limit, Limits, Table,
        finding::{Detection, Evidence, Severity, evidence::SeenBy::Wire, verdicts::PauseStorm},
    },
};

const STORM_LIMIT: usize = 256;

/// The ticks in a row in which a port has paused for much of the time.
struct Storm {
    since: Instant,
    frames: u64,
    paused_ns: u64,
}

pub struct Storms {
    by_mac: Table<String, Storm>,
    previous_tick: Option<Instant>,
}

impl Rule for Storms {
    fn judge(&mut self, context @ &Context { now, traffic, .. }: &Context<'_>) -> Vec<Detection> {
        let began = self.previous_tick.replace(now).unwrap_or(now - TICK);
        self.by_mac.expire(now.nanos(), PAUSE_TIME.nanos());
        let mut reports = Vec::new();
        for port in traffic
            .pauses
            .iter()
            .filter(|port| lasts(Duration::from_nanos(port.paused_ns), PAUSED_PERCENT, now - began))
        {
            let new = || Storm { since: began, frames: 0, paused_ns: 0 };
            let Some(storm) = self.by_mac.entry(&port.mac, now.nanos(), new) else { continue };
            storm.frames = storm.frames.saturating_add(port.frames);
            storm.paused_ns = storm.paused_ns.saturating_add(port.paused_ns);
            let during_ns = (now - storm.since).nanos();
            if now - storm.since >= PAUSE_TIME {
                let evidence = Evidence::PauseStorm(Wire(PauseStorm {
                    mac: port.mac.clone(),
                    priorities: port.priorities.clone(),
                    pause_frames: storm.frames,
                    paused_ns: storm.paused_ns.min(during_ns),
                    during_ns,
                    gigabits_per_second: port.gigabits_per_second,
                }));
                let storm = context.detection(evidence, Severity::Warning, [storm.since, now], 1);
                reports.push(storm.at(port.host.map(End::host)).blaming(port.host));
            }
        }
        // Switches pass a host's pauses on.
        if reports.iter().any(|storm| !storm.report.culprits.is_empty()) {
            reports.retain(|storm| !storm.report.culprits.is_empty());
        }
        reports
    }
}

impl Storms {
    pub fn new(limits: &Limits) -> Self {
        Self { by_mac: Table::new(limits.of(Limit::FabricHosts), STORM_LIMIT), previous_tick: None }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::testing::{Bench, host},
        model::{tick::PauseRow, time::MILLISECOND},
    };

    #[test]
    fn a_storm_takes_much_of_the_time_for_two_seconds() {
        for (milliseconds, seconds, is_storm) in [(290, 5, false), (900, 1, false), (300, 2, true)] {
            let mut bench = Bench::new();
            for _ in 0..seconds {
                bench.mirror().pauses.push(PauseRow {
                    host: Some(host(0)),
                    paused_ns: milliseconds * MILLISECOND,
                    ..PauseRow::default()
                });
                bench.pass(1);
            }
            assert_eq!(bench.verdicts(), Vec::from_iter(is_storm.then_some("warning pause_storm 10.0.0.1")));
        }
    }
}

//! `pause_storm`: one port holds its link paused for much of the time.

use super::Context;
use crate::{
    diagnose::{
        thresholds::{PAUSE_TIME, PAUSED_PERCENT, reaches},
        verdicts::Report,
    },
    model::{
        Limit, Table, Timestamp,
        finding::{Evidence, evidence::SeenBy::Wire, verdicts::PauseStorm},
        time::SECOND,
    },
};

const STORM_LIMIT: usize = 256;

/// The ticks in a row in which a port has paused for much of the time.
struct Storm {
    since: Timestamp,
    frames: u64,
    paused_ns: u64,
}

pub struct Storms {
    by_mac: Table<String, Storm>,
    previous_tick: Option<Timestamp>,
}

impl Storms {
    pub fn new() -> Self {
        Self { by_mac: Table::new(Limit::FabricHosts, STORM_LIMIT), previous_tick: None }
    }

    pub fn tick(&mut self, &Context { now, digest, .. }: &Context<'_>) -> Vec<Report> {
        let began = self.previous_tick.replace(now).unwrap_or(Timestamp(now.0.saturating_sub(SECOND)));
        self.by_mac.expire(now.0, PAUSE_TIME);
        let mut reports = Vec::new();
        for port in
            digest.pauses.iter().filter(|port| reaches(port.paused_ns, PAUSED_PERCENT, now.age_of(began)))
        {
            let new = || Storm { since: began, frames: 0, paused_ns: 0 };
            let Some(storm) = self.by_mac.entry(&port.mac, now.0, new) else { continue };
            storm.frames = storm.frames.saturating_add(port.frames);
            storm.paused_ns = storm.paused_ns.saturating_add(port.paused_ns);
            let during_ns = now.age_of(storm.since);
            if during_ns >= PAUSE_TIME {
                let evidence = Evidence::PauseStorm(Wire(PauseStorm {
                    mac: port.mac.clone(),
                    priorities: port.priorities.clone(),
                    pause_frames: storm.frames,
                    paused_ns: storm.paused_ns.min(during_ns),
                    during_ns,
                    gigabits_per_second: port.gigabits_per_second,
                }));
                let (hosts, seen) = (Vec::from_iter(port.host), [storm.since, now]);
                let scope = port.host.into_iter().collect();
                reports.push(Report {
                    evidence,
                    subject: hosts.clone(),
                    culprits: hosts,
                    scope,
                    seen,
                    count: 1,
                });
            }
        }
        // Switches pass a host's pauses on.
        if reports.iter().any(|report| !report.culprits.is_empty()) {
            reports.retain(|report| !report.culprits.is_empty());
        }
        reports
    }
}

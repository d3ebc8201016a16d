//! Which processes' QPs stand still. Only those are examined.

use foldhash::HashMap;

use super::processes::Request;
use crate::model::{
    Fingerprint,
    host::{Listing, Observation},
    time::{IDLE_LIMIT, LAPSE, SECOND},
};

/// Well before a hang is named, so that the verdict has its cause.
const STALL: u64 = 4 * SECOND;

/// By PID. The kernel's QPs bound it.
#[derive(Default)]
pub struct Stalls(HashMap<u32, Process>);

/// Times are steady.
#[derive(Default)]
struct Process {
    /// Samples tell sooner than listings do.
    is_sampled: bool,
    /// Of its PSNs, by device.
    psns: HashMap<String, Fingerprint>,
    has_live_psns: bool,
    heard: u64,
    still_since: u64,
    has_moved: bool,
    examined: Option<u64>,
}

impl Stalls {
    /// Adds a request for each process that was examined and has moved again.
    pub fn note(&mut self, at: u64, observation: &Observation, requests: &mut Vec<Request>) {
        let mut note = |pid, look: &mut dyn FnMut(&mut Process) -> bool| {
            let process =
                self.0.entry(pid).or_insert_with(|| Process { still_since: at, ..Process::default() });
            process.heard = at;
            if look(process) {
                (process.still_since, process.has_moved) = (at, true);
                requests.extend(process.examined.take().map(|_| Request::Resumed(pid)));
            }
        };
        match observation {
            Observation::Queues(sample) => {
                note(sample.pid, &mut |process| {
                    std::mem::replace(&mut process.is_sampled, true) && !sample.moved.is_empty()
                });
            }
            Observation::Listing(listing) => {
                for (pid, psns) in psns_by_owner(listing) {
                    note(pid, &mut |process| {
                        process.has_live_psns |= listing.has_live_psns;
                        process
                            .psns
                            .insert(listing.device.clone(), psns)
                            .is_some_and(|earlier| earlier != psns)
                            && !process.is_sampled
                    });
                }
            }
            _ => {}
        }
    }

    /// The longer a stall lasts, the less often it is looked at again.
    pub fn add_due(&mut self, now: u64, requests: &mut Vec<Request>) {
        self.0.retain(|_, process| now.saturating_sub(process.heard) < IDLE_LIMIT);
        // Some drivers' PSNs never move.
        for (&pid, process) in self
            .0
            .iter_mut()
            .filter(|(_, process)| process.is_sampled || process.has_live_psns || process.has_moved)
        {
            let last = process.examined.unwrap_or(process.still_since);
            if now.saturating_sub(last) >= ((last - process.still_since) / 2).clamp(STALL, LAPSE) {
                process.examined = Some(now);
                requests
                    .push(Request::Examine { pid, since: process.has_moved.then_some(process.still_since) });
            }
        }
    }
}

fn psns_by_owner(listing: &Listing) -> impl Iterator<Item = (u32, Fingerprint)> {
    let mut psns = HashMap::<u32, Vec<_>>::default();
    for listed in &listing.queue_pairs {
        if let Some(pid) = listed.facts.owner.as_ref().and_then(|owner| owner.pid) {
            psns.entry(pid).or_default().push(listed.psns.map(|psn| psn.map(ibwatch_common::wire::Psn::get)));
        }
    }
    psns.into_iter().map(|(pid, psns)| (pid, Fingerprint::of(psns)))
}

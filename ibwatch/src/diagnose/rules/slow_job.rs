//! `job_slowed`, where nothing but PSNs is seen: a launched job moves far fewer packets than it did. That is only a note, since
//! packets are not steps.

use std::collections::{BTreeMap, VecDeque};

use super::{Context, Rule};
use crate::{
    diagnose::{
        inventory::{Job, JobId},
        thresholds::{PACKET_WINDOW, RECENT_WINDOWS, TICK, WINDOW_STEPS},
    },
    model::{
        Instant,
        finding::{Detection, Evidence, Severity, verdicts::JobSlowed},
        inventory::Attribution,
        median,
    },
};

/// The inventory bounds it.
#[derive(Default)]
pub struct SlowJobs(BTreeMap<JobId, Rates>);

#[derive(Default)]
struct Rates {
    /// The start of the current window, and the job's packets by then.
    start: (Instant, u64),
    /// Packets a second in the windows before it slowed.
    usual: VecDeque<u64>,
    /// Since when it has been slow, and in how many windows.
    slow: Option<(Instant, usize)>,
}

impl Rule for SlowJobs {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        self.0.retain(|&id, _| context.inventory.jobs.contains(id));
        let judged = context.inventory.jobs.iter().filter(|(_, job)| job.is_launched() && job.packets != 0);
        let slowed = |(id, job): (JobId, &Job)| {
            let rates = self
                .0
                .entry(id)
                .or_insert_with(|| Rates { start: (context.now, job.packets), ..Rates::default() });
            let (since, packet_rates) = rates.slowed(job, context.now)?;
            let has_steps = context.waits.of_ranks.get(id).is_some_and(|queues| queues.step.is_some())
                || job.ports.iter().any(|&port| context.waits.covers(port, context.now));
            let is_whole = !job.has_changes
                && job.ranks().all(|rank| context.inventory.machines.is_watching(rank.run, context.now));
            let evidence = JobSlowed {
                step_ns: 0,
                usual_step_ns: 0,
                machines: job.machine_count(),
                packet_rates: Some(packet_rates),
            };
            let note =
                context.detection(Evidence::JobSlowed(evidence), Severity::Note, [since, context.now], 1);
            let attribution = Attribution { job: job.name.clone(), ..Attribution::default() };
            (is_whole && !has_steps).then(|| note.covering(job.ports.iter().copied()).of(attribution))
        };
        judged.filter_map(slowed).collect()
    }
}

impl Rates {
    /// At the end of the second window in a row with at most half of the usual packets, and of each further one.
    fn slowed(&mut self, job: &Job, now: Instant) -> Option<(Instant, [u64; 2])> {
        let (began, packets) = Some(self.start)
            .filter(|&(began, _)| now - began >= PACKET_WINDOW.max(job.longest_pause * WINDOW_STEPS))?;
        let rate = job.packets.saturating_sub(packets) / ((now - began).nanos() / TICK.nanos());
        self.start = (now, job.packets);
        let Some(usual) = median(self.usual.iter().copied()).filter(|&usual| rate <= usual / 2) else {
            self.usual.push_front(rate);
            self.usual.truncate(RECENT_WINDOWS);
            self.slow = None;
            return None;
        };
        // A window without any is a pause, or a hang.
        self.slow =
            (rate != 0).then(|| self.slow.map_or((began, 1), |(since, windows)| (since, windows + 1)));
        self.slow.filter(|&(_, windows)| windows > 1).map(|(since, _)| (since, [rate, usual]))
    }
}

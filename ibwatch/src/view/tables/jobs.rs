//! The jobs.

use super::{
    figures::{Cluster, verdict},
    table::{Table, Tone, declare},
};
use crate::{
    model::inventory::JobState,
    view::wording::{latency, list, second},
};

const MACHINE_NAMES: usize = 3;

pub fn table(cluster: Cluster<'_>) -> Table<'_> {
    let blame = cluster.blame(|finding| finding.attribution.job.as_ref());
    declare("Jobs", "latest first", cluster.jobs)
        .key(|job| (&job.job, job.first_seen.0))
        .name("JOB", |job| job.job.clone())
        .name("STATE", |job| tone(job.state).on(<&str>::from(job.state)))
        .name("MACHINES", |job| list(&job.machines, MACHINE_NAMES))
        .figure("RANKS", 5, |job| Some(job.ranks.len()).filter(|&ranks| ranks != 0))
        .figure("STEP", 8, |job| latency(job.step_ns))
        .figure("FIRST SEEN", 10, |job| second(job.first_seen))
        .optional(2)
        .figure("LAST SEEN", 9, |job| second(job.last_seen))
        .optional(1)
        .prose("VERDICT", move |job| verdict(job.job.as_ref().and_then(|job| blame.get(job).copied())))
        .finish()
}

fn tone(state: JobState) -> Tone {
    match state {
        JobState::Running => Tone::Good,
        JobState::Slowed => Tone::Warning,
        JobState::Stalled => Tone::Error,
        JobState::Ended => Tone::Faint,
    }
}

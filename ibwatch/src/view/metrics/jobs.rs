//! The pace of each job that runs.

use std::collections::BTreeMap;

use super::{families, series::Series};
use crate::model::inventory::{Job, JobState};

/// The latest get series.
pub const JOB_LIMIT: usize = 1024;

pub fn add(series: &mut Series, jobs: &[Job]) {
    let running = jobs.iter().filter(|job| job.state != JobState::Ended);
    let steps = running.filter_map(|job| Some((job.id(), job.step_ns?)));
    for (job, step_ns) in steps.take(JOB_LIMIT).collect::<BTreeMap<_, _>>() {
        series.add(&families::JOB_STEP, &[job], step_ns as f64 / 1e9);
    }
}

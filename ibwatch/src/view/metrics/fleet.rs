//! The metrics of a follower: the verdicts over all instances, the jobs, and what could not be asked.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::{Exposition, families, jobs, series::Series, verdicts};
use crate::{
    model::{Overflow, Timestamp, inventory::JobState, log::SourceState, names::name},
    view::{
        explain::Report,
        wording::{self, Naming},
    },
};

/// In characters, for each sentence.
const WORDS_LIMIT: usize = 1024;

/// The words of each verdict. Its figures change every second, and each change would begin a series.
#[derive(Default)]
pub struct FleetMetrics(BTreeMap<[String; 10], [String; 3]>);

impl FleetMetrics {
    pub fn exposition(&mut self, report: &Report, overflow: &Overflow, now: Timestamp) -> Exposition {
        let (explanation, naming, mut series) =
            (&report.explanation, Naming::new(&report.names), Series::default());
        verdicts::add(&mut series, &explanation.findings);
        let mut earlier = std::mem::take(&mut self.0);
        for (finding, labels) in verdicts::labelled(&explanation.findings).take(verdicts::VERDICT_LIMIT) {
            let words = earlier.remove(&labels).unwrap_or_else(|| {
                let wording::Words { message, hint } = wording::finding(finding, naming);
                [wording::headline(finding, naming), message, hint]
                    .map(|text| text.chars().take(WORDS_LIMIT).collect())
            });
            self.0.entry(labels).or_insert(words);
        }
        for (labels, words) in &self.0 {
            series.add(
                &families::VERDICT_WORDS,
                &labels.iter().chain(words).map(String::as_str).collect::<Vec<_>>(),
                1.0,
            );
        }
        add_jobs(&mut series, report, naming);

        for &state in SourceState::VARIANTS {
            let sources = report.sources.iter().filter(|source| source.state == state);
            series.add(&families::INSTANCES, &[state.into()], sources.count() as f64);
        }
        for source in report.sources.iter().filter(|source| source.is_unread()) {
            let machine = source.host_name.as_deref().unwrap_or_default();
            series.add(&families::UNREAD, &[&source.source, machine, source.state.into()], 1.0);
        }
        for (limit, count) in overflow.iter().filter(|&(_, count)| count != 0) {
            series.add(&families::TURNED_AWAY, &[limit.into()], count as f64);
        }
        series.add(&families::DELAY, &[], now.age_of(explanation.end) as f64 / 1e9);
        Exposition::new(series)
    }
}

fn add_jobs(series: &mut Series, Report { explanation, .. }: &Report, naming: Naming<'_>) {
    jobs::add(series, &explanation.jobs);
    let mut seen = BTreeSet::new();
    let running = explanation.jobs.iter().filter(|job| job.state != JobState::Ended && seen.insert(job.id()));
    for job in running.take(jobs::JOB_LIMIT) {
        let id = name(job.id());
        series.add(&families::JOB, &[&id, job.state.into()], 1.0);
        job.machines.iter().for_each(|machine| series.add(&families::JOB_MACHINE, &[&id, machine], 1.0));
        let waiting =
            explanation.waiting.iter().find(|waiting| waiting.job.is_some() && waiting.job == job.job);
        for (ports, shares) in waiting.iter().flat_map(|waiting| &waiting.machines) {
            // The last column is still being filled.
            if let Some((&port, &percent)) = ports.first().zip(shares.iter().nth_back(1)) {
                series.add(&families::AWAITED, &[&id, &naming.machine(port)], f64::from(percent) / 100.0);
            }
        }
    }
}

//! What all sources hold together, and what is to be said of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use anyhow::{Context, Result};

use super::{
    Contents, NO_ROOM, clocks,
    segment::{self, Segment},
    spool::Spool,
    ticks::{Run, Ticks},
    window,
};
use crate::model::{
    Fingerprint, Timestamp,
    host::Instance,
    log::{SourceReport, SourceState},
    names::Names,
    tick::RunId,
    time::Bound,
};

pub struct Logs {
    /// In the order of the sources.
    pub reports: Vec<SourceReport>,
    pub ticks: Ticks,
    /// From `--since` to the last tick that is wanted.
    pub window: RangeInclusive<Timestamp>,
    /// It follows from those of all runs.
    pub run: RunId,
}

impl Logs {
    pub(super) fn new(
        sources: Vec<Contents>,
        spool: Spool,
        since: Option<Bound>,
        until: Option<Bound>,
    ) -> Result<Self> {
        let (joined, mut places) =
            segment::join(sources.iter().flat_map(|(_, segments)| segments.clone()).collect());
        let (offsets, run) = (
            clocks::offsets(&joined),
            Fingerprint::of(joined.iter().map(|whole| whole.run).collect::<Vec<_>>()),
        );
        let runs: Vec<_> =
            joined.into_iter().zip(offsets).map(|(whole, offset)| Run::new(whole, offset)).collect();
        let times = || runs.iter().flat_map(Run::span);
        let (since, until) =
            window::window(since, until, [times().min(), times().max()].map(Option::unwrap_or_default))?
                .into_inner();
        places.retain(|_, &mut index| runs[index].span()[0] <= until && runs[index].span()[1] >= since);
        let end = places.values().map(|&index| runs[index].span()[1]).max().unwrap_or(since).min(until);

        let mut reports = Vec::new();
        for (report, segments) in sources {
            let mut by_instance = BTreeMap::<_, Vec<_>>::new();
            for (segment, run) in
                segments.iter().filter_map(|segment| Some((segment, &runs[*places.get(&segment.id)?])))
            {
                by_instance
                    .entry(run.whole.instance.as_ref().map(|instance| &instance.host_name))
                    .or_default()
                    .push((segment, run));
            }
            if by_instance.is_empty() && !segments.is_empty() {
                let problem = Some("it holds nothing between --since and --until; widen them".to_owned());
                reports.push(SourceReport { state: SourceState::Unusable, problem, ..report });
            } else if by_instance.is_empty() {
                reports.push(report);
            } else {
                // A source's problem is told once.
                let further = std::iter::repeat(SourceReport {
                    source: report.source.clone(),
                    ..SourceReport::default()
                });
                let own = by_instance.into_values().zip(std::iter::once(report).chain(further));
                reports.extend(own.map(|(segments, report)| describe(report, segments, [since, end])));
            }
        }
        Ok(Self {
            reports,
            ticks: Ticks::new(spool, runs, &places, end).context(NO_ROOM)?,
            window: since..=end,
            run,
        })
    }

    /// Names the addresses that have none yet, and that only one machine has.
    pub fn add_names(&self, names: &mut Names) {
        let mut machines = BTreeMap::<_, BTreeSet<_>>::new();
        for report in self.reports.iter().filter(|report| report.state != SourceState::Unreachable) {
            let instance = Instance {
                host_name: report.host_name.clone().unwrap_or_default(),
                addresses: report.addresses.clone(),
            };
            let machine = names.of_instance(&instance);
            report
                .addresses
                .iter()
                .for_each(|&address| machines.entry(address).or_default().extend(machine.clone()));
        }
        for (address, machines) in machines.iter().filter(|(_, machines)| machines.len() == 1) {
            for machine in machines {
                names.add(*address, machine);
            }
        }
    }
}

fn describe(
    mut report: SourceReport,
    mut segments: Vec<(&Segment, &Run)>,
    [since, end]: [Timestamp; 2],
) -> SourceReport {
    segments.sort_by_key(|(segment, run)| run.whole.time_of(segment.last));
    for (segment, run) in segments {
        let own_clock =
            |time: Timestamp| Timestamp(time.0.saturating_add_signed(run.clock_offset.saturating_neg()));
        let [first, last] = [segment.first, segment.last]
            .map(|place| run.whole.time_of(place).max(own_clock(since)).min(own_clock(end)));
        (report.first_seen, report.last_seen) =
            (report.first_seen.into_iter().chain([first]).min(), Some(last));
        if let Some(instance) = run.whole.instance.clone() {
            let Instance { host_name, addresses } = instance.with(report.addresses);
            (report.host_name, report.addresses) = (Some(host_name), addresses);
        }
        if !segment.ranks.is_empty() {
            (report.job, report.ranks) = (segment.job.clone(), segment.ranks.clone());
        }
        (report.clock_offset_ns, report.has_samples) =
            (run.clock_offset, report.has_samples || segment.has_samples);
    }
    report
}

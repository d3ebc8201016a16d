//! `ibwatch explain` over all that its sources hold, read once.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use anyhow::{Context, Result, bail};
use ibwatch_common::wire::Address;

use super::{Setup, check_jobs, conclude, problem, shown, shown_changes, warn};
use crate::{
    cli::{Explain, ExplainOutput},
    model::{
        log::{SourceReport, SourceState},
        names::Names,
        tick::Tick,
    },
    session::replay,
    source::instances::{self, Source},
    units::count,
    view::{
        explain::{self, Report},
        export::{Activity, OutputFile, Page, REPORT},
        stdout::{Priority, Stdout},
    },
};

pub fn run(arguments: &Explain, Setup { mut names, client, prometheus }: Setup) -> Result<ExitCode> {
    let mut sources = Vec::new();
    for argument in &arguments.sources {
        sources.extend(Source::of_argument(argument)?);
    }
    let files =
        sources.iter().filter_map(|source| if let Source::File(path) = source { Some(path) } else { None });
    let inputs: Vec<_> = files.chain(&arguments.names).cloned().collect();
    let html = arguments.html.as_deref().map(|path| OutputFile::prepare(path, &REPORT, &inputs));
    let mut html = html.transpose()?.zip(Some(Activity::of_ticks()));
    if let Some(prometheus) = prometheus {
        sources.extend(prometheus.targets(|warning| log::warn!("{warning}"))?.into_iter().map(Source::Url));
    }
    let mut logs = instances::read(&sources, &client, arguments.since, arguments.until)?;
    check_sources(&logs.reports)?;
    let given_names = Arc::new(names.clone());
    logs.add_names(&mut names);
    let unreachable = place_unreachable(&mut logs.reports, &names);

    let (end, run, mut stdout) = (*logs.window.end(), logs.run, Stdout::new(false));
    let mut flushed = Ok(());
    let ticks = logs.ticks.chain([Ok(Tick { time: end, unreachable, ..Tick::default() })]);
    let (explanation, overflow) = replay(ticks, logs.window, given_names, |diagnosis, findings| {
        let traffic = diagnosis.traffic();
        if let Some((_, activity)) = &mut html {
            activity.add_tick(traffic);
        }
        if arguments.output == ExplainOutput::Json && flushed.is_ok() {
            for finding in shown_changes(arguments, diagnosis, findings) {
                stdout.entry(Priority::Notable, |out| {
                    explain::write_change(out, traffic.time, run, finding, &names)
                });
            }
            flushed = stdout.flush();
        }
    })
    .context(instances::NO_ROOM)?;
    for (limit, turned_away) in overflow.iter().filter(|&(_, turned_away)| turned_away != 0) {
        log::warn!(
            "there was no room for {}; give the logs of fewer machines, or use --since and --until",
            count(turned_away, limit.noun())
        );
    }
    check_jobs(arguments, &explanation.jobs)?;
    let mut sources = logs.reports;
    keep_seen(&mut sources, &explanation.hosts.iter().map(|host| host.address).collect());

    let report = Report { explanation: shown(arguments, explanation), sources, names, run };
    let written =
        html.map(|(file, activity)| file.write(|out| Page::of_explanation(&report, &activity).write(out)));
    let status = conclude(arguments, report, stdout);
    written.transpose()?;
    if !arguments.check {
        flushed?;
    }
    status
}

/// Fails only if no source has given anything.
fn check_sources(reports: &[SourceReport]) -> Result<()> {
    let problems: Vec<_> = reports.iter().filter_map(problem).collect();
    let is_hopeless = reports.iter().all(|report| report.last_seen.is_none());
    if let ([only], true) = (&problems[..], is_hopeless) {
        bail!("cannot use {only}");
    }
    warn(&problems);
    if is_hopeless {
        bail!(
            "there is nothing to explain: none of the {} sources could be read; see above for each",
            reports.len()
        );
    }
    Ok(())
}

/// Gives the instances that do not answer the addresses that their URLs may stand for, and returns them all.
fn place_unreachable(reports: &mut [SourceReport], names: &Names) -> Vec<Address> {
    let (unreachable, others): (Vec<_>, Vec<_>) =
        reports.iter_mut().partition(|report| report.state == SourceState::Unreachable);
    // Where one instance of a machine answers, the machine is up.
    let up: BTreeSet<_> = others.iter().flat_map(|report| &report.addresses).collect();
    let place = |report: &mut SourceReport| {
        report.addresses =
            report.likely_addresses(names).into_iter().filter(|address| !up.contains(address)).collect();
        report.addresses.clone()
    };
    unreachable.into_iter().flat_map(place).collect()
}

/// A URL counts only for an address that others have seen in RDMA traffic.
fn keep_seen(reports: &mut [SourceReport], seen: &BTreeSet<Address>) {
    for report in reports.iter_mut().filter(|report| report.state == SourceState::Unreachable) {
        report.addresses.retain(|address| seen.contains(address));
    }
}

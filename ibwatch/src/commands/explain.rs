//! `ibwatch explain`: the rules across hosts, over what several instances have logged or serve.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, bail};
use ibwatch_common::wire::Address;

use crate::{
    cli::{Explain, ExplainOutput},
    model::{
        log::{SourceReport, SourceState},
        names::Names,
        tick::Tick,
    },
    session::replay,
    source::{
        instances::{self, Source},
        names_file,
    },
    units::count,
    view::{
        Detail,
        explain::{self, Report},
        export::{Activity, OutputFile, Page, REPORT},
        stdout::{Priority, Stdout},
    },
};

/// How many sources get a warning of their own.
const WARNING_LIMIT: usize = 10;

pub fn run(arguments: &Explain) -> Result<()> {
    let inputs: Vec<_> = arguments.sources.iter().chain(&arguments.names).cloned().collect();
    let html = arguments.html.as_deref().map(|path| OutputFile::prepare(path, &REPORT, &inputs));
    let mut html = html.transpose()?.zip(Some(Activity::of_ticks()));
    let mut names = arguments.names.as_deref().map(names_file::read).transpose()?.unwrap_or_default();
    let mut sources = arguments.sources.iter().cloned().map(Source::new).collect::<Result<Vec<_>>>()?;
    if let Some(url) = &arguments.prometheus {
        sources.extend(instances::targets(url)?.into_iter().map(Source::Url));
    }
    let mut logs = instances::read(&sources, arguments.since, arguments.until)?;
    warn(&logs.reports)?;
    let given_names = Arc::new(names.clone());
    logs.add_names(&mut names);
    let unreachable = place_unreachable(&mut logs.reports, &names);

    let (end, run, mut stdout) = (*logs.window.end(), logs.run, Stdout::new(false));
    let mut flushed = Ok(());
    let ticks = logs.ticks.chain([Ok(Tick { time: end, unreachable, ..Tick::default() })]);
    let (mut explanation, overflow) = replay(ticks, logs.window, given_names, |traffic, mut findings| {
        if let Some((_, activity)) = &mut html {
            activity.add_tick(traffic);
        }
        findings.retain(|finding| {
            arguments.output == ExplainOutput::Json && !arguments.mute.contains(&finding.kind())
        });
        for finding in findings {
            stdout.entry(Priority::Notable, |out| {
                explain::write_change(out, traffic.time, run, finding, &names)
            });
        }
        if flushed.is_ok() {
            flushed = stdout.flush();
        }
    })
    .context(instances::NO_ROOM)?;
    explanation.findings.retain(|finding| !arguments.mute.contains(&finding.kind()));
    for (limit, turned_away) in overflow.iter().filter(|&(_, turned_away)| turned_away != 0) {
        log::warn!(
            "there was no room for {}; give the logs of fewer machines, or use --since and --until",
            count(turned_away, limit.noun())
        );
    }
    let mut sources = logs.reports;
    keep_seen(&mut sources, &explanation.hosts.iter().map(|host| host.address).collect());

    let report = Report { explanation, sources, names, run };
    let written =
        html.map(|(file, activity)| file.write(|out| Page::of_explanation(&report, &activity).write(out)));
    let detail = if arguments.all { Detail::All } else { Detail::Brief };
    stdout.entry(Priority::Notable, |out| match arguments.output {
        ExplainOutput::Text => explain::write_text(out, &report, detail),
        ExplainOutput::Json => explain::write_json(out, report),
    });
    let printed = flushed.and(stdout.close());
    written.transpose()?;
    Ok(printed?)
}

/// Fails only if no source has given anything.
fn warn(reports: &[SourceReport]) -> Result<()> {
    let problem = |report: &SourceReport| Some(format!("{}: {}", report.source, report.problem.as_ref()?));
    let problems: Vec<_> = reports.iter().filter_map(problem).collect();
    let is_hopeless = reports.iter().all(|report| report.last_seen.is_none());
    if let ([only], true) = (&problems[..], is_hopeless) {
        bail!("cannot use {only}");
    }
    problems.iter().take(WARNING_LIMIT).for_each(|problem| log::warn!("{problem}"));
    if problems.len() > WARNING_LIMIT {
        log::warn!("and {} more; --all or --output json lists them", problems.len() - WARNING_LIMIT);
    }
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
        let host = report.host_name.as_deref().unwrap_or_default();
        let lookups = [host, host.split('.').next().unwrap_or_default()].map(|name| names.addresses(name));
        let found = lookups.into_iter().find(|addresses| !addresses.is_empty()).unwrap_or_default();
        let known: BTreeSet<_> = report.addresses.iter().copied().chain(host.parse()).chain(found).collect();
        report.addresses = known.into_iter().filter(|address| !up.contains(address)).collect();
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

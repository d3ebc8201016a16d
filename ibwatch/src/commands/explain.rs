//! `ibwatch explain`: the rules across hosts, over what several instances have logged or serve.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use ibwatch_common::wire::Address;

use crate::{
    cli::{Explain, ExplainOutput},
    diagnose::replay,
    model::{
        fabric::{Digest, History, HostFact, HostState},
        log::{SourceReport, SourceState},
        names::Names,
    },
    source::{
        instances::{self, Record, Source},
        names_file,
    },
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
    let mut html = html.transpose()?.zip(Some(Activity::of_digests()));
    let mut names = arguments.names.as_deref().map(names_file::read).transpose()?.unwrap_or_default();
    let mut sources = arguments.sources.iter().cloned().map(Source::new).collect::<Result<Vec<_>>>()?;
    if let Some(url) = &arguments.prometheus {
        sources.extend(instances::targets(url)?.into_iter().map(Source::Url));
    }
    let mut records = instances::read(&sources, arguments.since, arguments.until)?;
    warn(&records)?;
    learn_names(&mut names, &records);
    place_unreachable(&mut records, &names);

    let (mut sources, mut histories, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for Record { report, history } in records {
        if report.last_seen.is_some() || !history.digests.is_empty() {
            places.push(sources.len());
            histories.push(history);
        }
        sources.push(report);
    }
    let mut explanation =
        replay(histories, &mut |tick| html.iter_mut().for_each(|(_, activity)| activity.add_digest(tick)));
    for (place, &offset) in places.into_iter().zip(&explanation.clock_offsets) {
        sources[place].clock_offset_ns = offset;
    }
    explanation.findings.retain(|finding| !arguments.mute.contains(&finding.kind()));
    explanation.changes.retain(|(_, finding)| !arguments.mute.contains(&finding.kind()));

    let (report, mut stdout) =
        (Report { explanation, sources, names, lacks_start: arguments.since.is_some() }, Stdout::new(false));
    let written =
        html.map(|(file, activity)| file.write(|out| Page::of_explanation(&report, &activity).write(out)));
    let detail = if arguments.all { Detail::All } else { Detail::Brief };
    stdout.entry(Priority::Notable, |out| match arguments.output {
        ExplainOutput::Text => explain::write_text(out, &report, detail),
        ExplainOutput::Json => explain::write_json(out, report),
    });
    let printed = stdout.close();
    written.transpose()?;
    Ok(printed?)
}

/// Fails only if no source has given anything.
fn warn(records: &[Record]) -> Result<()> {
    let problem =
        |Record { report, .. }: &Record| Some(format!("{}: {}", report.source, report.problem.as_ref()?));
    let problems: Vec<_> = records.iter().filter_map(problem).collect();
    let is_hopeless = records.iter().all(|record| record.report.last_seen.is_none());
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
            records.len()
        );
    }
    Ok(())
}

/// The names of `--names` are there first, and so prevail.
fn learn_names(names: &mut Names, records: &[Record]) {
    for SourceReport { host_name, addresses, .. } in records.iter().map(|record| &record.report) {
        // A URL may hold an address in place of a name.
        if let Some(name) = host_name.as_ref().filter(|name| {
            name.parse::<Address>().is_err() && !["localhost", "(none)"].contains(&name.as_str())
        }) {
            for &address in addresses {
                names.add(address, name);
            }
        }
    }
}

/// Tells the rules which hosts do not answer. A URL counts only for an address that others have seen in RDMA traffic.
fn place_unreachable(records: &mut [Record], names: &Names) {
    let is_unreachable = |record: &Record| record.report.state == SourceState::Unreachable;
    if !records.iter().any(is_unreachable) {
        return;
    }
    let time = records.iter().map(|record| record.history.end).max().unwrap_or_default();
    let paths = records.iter().flat_map(|record| &record.history.digests).flat_map(|digest| &digest.paths);
    let mut seen = BTreeSet::new();
    paths.for_each(|path| seen.extend([path.source, path.destination]));
    // Where one instance of a host answers, the host is up.
    for address in
        records.iter().filter(|record| !is_unreachable(record)).flat_map(|record| &record.report.addresses)
    {
        seen.remove(address);
    }
    for Record { report, history } in records.iter_mut().filter(|record| is_unreachable(record)) {
        let host = report.host_name.as_deref().unwrap_or_default();
        let lookups = [host, host.split('.').next().unwrap_or_default()].map(|name| names.addresses(name));
        let known = report
            .addresses
            .iter()
            .copied()
            .chain(host.parse())
            .chain(lookups.into_iter().find(|found| !found.is_empty()).unwrap_or_default());
        report.addresses =
            known.filter(|address| seen.contains(address)).collect::<BTreeSet<_>>().into_iter().collect();
        if !report.addresses.is_empty() {
            let facts = report.addresses.iter().map(|&address| HostFact {
                address,
                time,
                state: HostState::Unreachable,
            });
            let digests = vec![Digest { time, facts: facts.collect(), ..Digest::default() }];
            *history = History { digests, end: time, ..History::default() };
        }
    }
}

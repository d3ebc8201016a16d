//! `ibwatch explain`: the rules across hosts, over what several instances have logged or serve.

mod follow;
mod once;

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Result, bail, ensure};

use super::FAULT_FOUND;
use crate::{
    cli::{Explain, ExplainOutput},
    diagnose::Diagnosis,
    model::{
        fabric::Explanation, finding::Finding, inventory::Job, job_filter::JobFilter, log::SourceReport,
        names::Names,
    },
    secrets::Token,
    source::{
        instances::{Client, Prometheus},
        names_file,
    },
    units::count,
    view::{
        Detail,
        explain::{self, Report},
        list,
        stdout::{Priority, Stdout},
    },
};

/// How many sources get a warning of their own, and how many jobs an error names.
const NAME_LIMIT: usize = 10;

/// What the arguments' files hold.
struct Setup {
    names: Names,
    client: Client,
    prometheus: Option<Prometheus>,
}

pub fn run(arguments: &Explain) -> Result<ExitCode> {
    let names = arguments.names.as_deref().map(names_file::read).transpose()?.unwrap_or_default();
    let [token, own_token] = [&arguments.token_file, &arguments.prometheus_token_file]
        .map(|file| file.as_deref().map(Token::read).transpose());
    let client = Client::new(token?, arguments.tls_ca.as_deref())?;
    let mut of_prometheus = client.clone();
    of_prometheus.token = own_token?.or(of_prometheus.token);
    let prometheus =
        arguments.prometheus.as_ref().map(|url| Prometheus::new(url, of_prometheus, arguments.label.clone()));
    let setup = Setup { names, client, prometheus: prometheus.transpose()? };
    if arguments.follow { follow::run(arguments, setup) } else { once::run(arguments, setup) }
}

fn chosen<'a>(arguments: &Explain, jobs: &'a [Job]) -> impl Iterator<Item = &'a Job> {
    jobs.iter().filter(|job| arguments.job.iter().any(|id| id.trim() == job.id()))
}

/// A job that was not seen must not pass for a healthy one.
fn check_jobs(arguments: &Explain, jobs: &[Job]) -> Result<()> {
    let found: BTreeSet<_> = chosen(arguments, jobs).map(Job::id).collect();
    let Some(missing) = arguments.job.iter().find(|id| !found.contains(id.trim())) else { return Ok(()) };
    let seen: Vec<_> = jobs.iter().map(Job::id).collect();
    let remedy = if seen.is_empty() {
        "run the instances with --inspect, which reads each rank's job".to_owned()
    } else {
        format!("those that were are {}", list(&seen, NAME_LIMIT))
    };
    bail!("job {missing} was not seen; {remedy}")
}

/// Without what `--mute` and `--job` leave out.
fn shown(arguments: &Explain, mut explanation: Explanation) -> Explanation {
    if !arguments.job.is_empty() {
        explanation =
            JobFilter::new(chosen(arguments, &explanation.jobs), &explanation.machines).narrow(&explanation);
    }
    explanation.findings.retain(|finding| !arguments.mute.contains(&finding.kind()));
    explanation
}

/// The same for the findings that a judgement has changed.
fn shown_changes(arguments: &Explain, diagnosis: &Diagnosis, mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| !arguments.mute.contains(&finding.kind()));
    if !arguments.job.is_empty() && !findings.is_empty() {
        let jobs = diagnosis.jobs();
        let filter = JobFilter::new(chosen(arguments, &jobs), &diagnosis.machines());
        findings.retain(|finding| filter.admits(finding));
    }
    findings
}

fn problem(report: &SourceReport) -> Option<String> {
    Some(format!("{}: {}", report.source, report.problem.as_ref()?))
}

fn warn(problems: &[String]) {
    problems.iter().take(NAME_LIMIT).for_each(|problem| log::warn!("{problem}"));
    if problems.len() > NAME_LIMIT {
        log::warn!("and {} more; --all or --output json lists them", problems.len() - NAME_LIMIT);
    }
}

/// Prints the report, and gives the exit status.
fn conclude(arguments: &Explain, report: Report, mut stdout: Stdout) -> Result<ExitCode> {
    let has_verdict =
        report.explanation.findings.iter().any(|finding| finding.active && finding.is_verdict());
    let unread = report.sources.iter().filter(|source| source.is_unread()).count() as u64;
    stdout.stop_dropping();
    stdout.entry(Priority::Notable, |out| match arguments.output {
        ExplainOutput::Text => {
            explain::write_text(out, &report, if arguments.all { Detail::All } else { Detail::Brief })
        }
        ExplainOutput::Json => explain::write_json(out, report),
    });
    let printed = stdout.close();
    if arguments.check && has_verdict {
        return Ok(FAULT_FOUND.into());
    }
    ensure!(
        !arguments.check || unread == 0,
        "cannot give an all-clear: no verdict is active, but {} could not be read; see the warnings above",
        count(unread, "source")
    );
    printed?;
    Ok(ExitCode::SUCCESS)
}

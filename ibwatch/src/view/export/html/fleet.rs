//! A follower's page: all jobs, and then one job's verdicts, waits and machines.

use std::{cmp::Reverse, collections::BTreeSet};

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{VERDICT_LIMIT, charts, document::document, tables, verdicts::verdict};
use crate::{
    model::{
        fabric::Explanation,
        finding::Finding,
        inventory::{Job, JobState},
        job_filter::JobFilter,
        log::SourceReport,
        time::SECOND,
    },
    units::count,
    view::{
        explain::Report,
        tables::{Cluster, machines},
        verdicts::{Folded, Group, QUIET_JOB, kinds},
        wording::{self, Naming},
    },
};

const REFRESH_SECONDS: u32 = 5;
const JOB_LIMIT: usize = 200;
/// Of the jobs that have ended, and of the verdicts that have resolved.
const PAST_LIMIT: usize = 5;
const UNREAD_LIMIT: usize = 5;
const MACHINE_NAMES: usize = 4;
/// A job that has moved no data for less is only between two steps, or two listings.
const NOTABLE_QUIET: u64 = 10 * SECOND;

/// Without a `report`, the follower is still starting. Without a `choice`, the job in the gravest state is shown.
pub fn fleet_page(report: Option<&Report>, choice: Option<&str>) -> String {
    let Some(report) = report else {
        let title = "Asking the instances for the first time";
        return document(
            title,
            Some(1),
            &html! { h1 { (title) } p.muted { "This takes up to half a minute." } },
        );
    };
    let (whole, naming) = (&report.explanation, Naming::new(&report.names));
    let mut jobs: Vec<_> = whole.jobs.iter().collect();
    jobs.sort_by_key(|job| {
        (job.state != JobState::Ended)
            .then(|| (Reverse(job.state), job.id().len(), job.id()))
            .ok_or(Reverse(job.last_seen))
    });
    let chosen = jobs.iter().copied().find(|job| choice.is_none_or(|id| id == job.id()));
    let own = chosen.map(|job| (job, JobFilter::new([job], &whole.machines).narrow(whole)));

    let folded = Folded::new(&whole.findings);
    let active: Vec<_> = folded.verdicts.iter().filter(|group| group.lead.active).collect();
    let is_shown =
        |lead: &Finding| own.iter().flat_map(|(_, own)| &own.findings).any(|finding| finding.id == lead.id);
    let others: Vec<_> = active.iter().copied().filter(|group| !is_shown(group.lead)).collect();
    let headline = headline(report, &active, folded.has_quiet_job(), naming);
    let body = html! {
        header {
            h1 { (headline) }
            p.muted {
                (count(report.sources.len() as u64, "source")) " · " (count(whole.machines.len() as u64, "machine"))
                " · as of " (wording::date(whole.end)) " UTC · refreshed every " (REFRESH_SECONDS) " s"
            }
        }
        (unread(&report.sources))
        (job_table(&jobs, chosen, &active, whole, naming))
        @if let Some((job, own)) = &own {
            (one_job(job, own, report))
        } @else if let Some(id) = choice {
            p.card.warning { "Job " (id) " is not known. " a href="?" { "Show the one in the gravest state." } }
        }
        @if !others.is_empty() {
            section #others { h2 { @if own.is_some() { "Verdicts beyond this job" } @else { "Verdicts" } } (cards(&others, naming)) }
        }
    };
    document(&headline, Some(REFRESH_SECONDS), &body)
}

fn headline(report: &Report, active: &[&Group<'_>], has_quiet_job: bool, naming: Naming<'_>) -> String {
    let running = report.explanation.jobs.iter().filter(|job| job.state != JobState::Ended).count() as u64;
    match (active, report.unread()) {
        ([], Some(unread)) => format!("No verdict, but {unread}"),
        ([], None) if has_quiet_job => QUIET_JOB.to_owned(),
        ([], None) if running == 0 => "No job is running, and nothing that was seen looks wrong".to_owned(),
        ([], None) => format!("{}, and nothing that was seen looks wrong", count(running, "job")),
        ([only], _) => wording::headline(only.lead, naming),
        ([first, others @ ..], _) => {
            format!(
                "{}, and {}",
                wording::headline(first.lead, naming),
                count(others.len() as u64, "further verdict")
            )
        }
    }
}

fn unread(sources: &[SourceReport]) -> Markup {
    let unread: Vec<_> = sources.iter().filter(|source| source.is_unread()).collect();
    html! {
        @if !unread.is_empty() {
            section #unread.card.warning {
                p { strong { (count(unread.len() as u64, "source")) " could not be read." } " What happens there is in no verdict." }
                ul {
                    @for source in unread.iter().take(UNREAD_LIMIT) {
                        li {
                            @if let Some(name) = source.host_name.as_ref().filter(|&name| !source.source.contains(name)) { (name) ", " }
                            (source.source) ": " (source.problem.as_deref().unwrap_or_default())
                        }
                    }
                    @if unread.len() > UNREAD_LIMIT { li { "and " (unread.len() - UNREAD_LIMIT) " more, which " code { "ibwatch_instance_unread" } " lists" } }
                }
            }
        }
    }
}

fn tone(state: JobState) -> &'static str {
    match state {
        JobState::Running => "",
        JobState::Slowed => "warning",
        JobState::Stalled => "error",
        JobState::Ended => "muted",
    }
}

fn job_table(
    jobs: &[&Job],
    chosen: Option<&Job>,
    active: &[&Group<'_>],
    whole: &Explanation,
    naming: Naming<'_>,
) -> Markup {
    let running = jobs.partition_point(|job| job.state != JobState::Ended);
    let shown = &jobs[..jobs.len().min(running + PAST_LIMIT).min(JOB_LIMIT)];
    let lead = |job: &Job| {
        let filter = JobFilter::new([job], &whole.machines);
        active
            .iter()
            .find(|group| filter.admits(group.lead))
            .map(|group| wording::headline(group.lead, naming))
    };
    html! {
        section #jobs {
            h2 { "Jobs" }
            @if jobs.is_empty() {
                p.muted { "No job has been seen. An instance knows its ranks' jobs only with " code { "--inspect" } "." }
            } @else {
                div.scroll { table {
                    thead { tr { th { "JOB" } th { "STATE" } th.figure { "STEP" } th.figure { "QUIET" } th.figure { "RANKS" } th { "MACHINES" } th { "VERDICT" } } }
                    tbody {
                        @for &job in shown {
                            tr.chosen[chosen.is_some_and(|chosen| std::ptr::eq(chosen, job))] {
                                td { a href={ "?job=" (utf8_percent_encode(job.id(), NON_ALPHANUMERIC)) } { (job.id()) } }
                                td.(tone(job.state)) { (<&str>::from(job.state)) }
                                td.figure { (wording::latency(job.step_ns)) }
                                td.figure { (wording::latency(Some(whole.end.age_of(job.last_seen)).filter(|&quiet| quiet >= NOTABLE_QUIET))) }
                                td.figure { (wording::known(Some(job.ranks.len()).filter(|&ranks| ranks != 0))) }
                                td { (wording::list(&job.machines, MACHINE_NAMES)) }
                                td { @if !active.is_empty() { (lead(job).unwrap_or_default()) } }
                            }
                        }
                    }
                } }
            }
            @if running > JOB_LIMIT { p.muted { "These are the first " (JOB_LIMIT) " of " (running) ", the gravest first." } }
        }
    }
}

fn cards(groups: &[&Group<'_>], naming: Naming<'_>) -> Markup {
    html! {
        @for (number, group) in (1..).zip(groups.iter().take(VERDICT_LIMIT)) { (verdict(number, group, naming, true)) }
        @if let Some(kinds) = kinds(groups.iter().skip(VERDICT_LIMIT).map(|group| group.lead)) { p { "The further verdicts are " (kinds) "." } }
    }
}

fn one_job(job: &Job, own: &Explanation, report: &Report) -> Markup {
    let (naming, folded) = (Naming::new(&report.names), Folded::new(&own.findings));
    let (active, past): (Vec<_>, Vec<_>) = folded.verdicts.iter().partition(|group| group.lead.active);
    let notes = folded.notes.iter().filter(|group| group.lead.active).take(PAST_LIMIT);
    let heard = report.sources.iter().filter(|source| !source.is_unread());
    let heard: BTreeSet<_> =
        heard.flat_map(|source| &source.addresses).map(|&port| naming.machine(port)).collect();
    let unheard: Vec<_> = job.machines.iter().filter(|&machine| !heard.contains(machine)).collect();
    let blame = |machine: &String| {
        active.iter().find(|group| group.lead.attribution.machine.as_ref() == Some(machine))
    };
    // So that gpu100 comes after gpu99.
    let mut machines: Vec<_> = job.machines.iter().collect();
    machines.sort_by_key(|name| (name.trim_end_matches(|last: char| last.is_ascii_digit()), name.len()));
    let waiting: Vec<_> = own.waiting.iter().filter(|waiting| !waiting.machines.is_empty()).collect();
    html! {
        section #job {
            h2 { "Job " (job.id()) " " span.kind.(tone(job.state)) { (<&str>::from(job.state)) } }
            p.muted {
                (count(job.machines.len() as u64, "machine")) " · first seen " (wording::date(job.first_seen))
                " · last moved data " (wording::date(job.last_seen))
            }
            (cards(&active, naming))
            @if active.is_empty() {
                p.card.warning[!unheard.is_empty()] {
                    "No verdict is active" @if !unheard.is_empty() { ", but no instance is heard on " (wording::list(&unheard, MACHINE_NAMES)) } "."
                }
            }
            @for group in notes { p.muted { "Note: " (wording::message(group.lead, naming)) "." } }
            @for group in past.iter().take(PAST_LIMIT) { p.muted { "Resolved: " (wording::message(group.lead, naming)) "." } }
        }
        (charts::waits::figures(&waiting, naming))
        section #machines {
            h2 { "Its machines" }
            ul.tiles {
                @for machine in machines {
                    @let blamed = blame(machine).map(|group| group.lead.severity);
                    li.(blamed.map_or("", Into::into)).unheard[!heard.contains(machine)] { (machine) }
                }
            }
            @if !unheard.is_empty() { p.muted { "A machine with a dashed border has no instance that is heard." } }
            (tables::rows(&machines::table(Cluster::at_present(own, naming))))
        }
    }
}

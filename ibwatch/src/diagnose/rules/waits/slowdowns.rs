//! `straggler` and `job_slowed`: waits that recur.

use super::{about, blaming};
use crate::{
    diagnose::{
        rules::{Context, Rule},
        thresholds::SEVERAL_PEERS,
        waits::Job,
    },
    model::{
        Duration, Instant,
        finding::{
            Detection, Evidence, Severity,
            verdicts::{JobSlowed, Straggler},
        },
    },
};

pub struct Slowdowns;

impl Rule for Slowdowns {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let judged = context.waits.jobs().filter(|(_, job)| job.window_began == context.now);
        let slow = judged.filter_map(|(_, job)| Some((job, job.pace.since?)));
        slow.filter_map(|(job, since)| {
            straggler(job, since, context).or_else(|| job_slowed(job, since, context))
        })
        .collect()
    }
}

fn straggler(job: &Job, since: Instant, context: &Context<'_>) -> Option<Detection> {
    let found = job.pace.straggler?;
    // A machine that is seen with one peer only may itself wait for one that is out of sight.
    let machine = job.machines.get(&found.machine).filter(|machine| machine.peers.len() >= SEVERAL_PEERS)?;
    // A slow port holds back the messages to it as well as its own.
    let is_the_network = |port| {
        context
            .store
            .judged()
            .any(|entry| entry.finding.is_network == Some(true) && entry.scope.contains(&port))
    };
    if job.ports().any(is_the_network) {
        return None;
    }
    let (span, step) = (job.pace.span(), job.mean_step().unwrap_or(job.pace.span()));
    let usual = job.pace.usual_step().filter(|_| job.step.is_some());
    let evidence = Straggler {
        steps: job.mean_step().map_or(0, |step| span.nanos() / step.nanos().max(1)),
        step_ns: step.nanos(),
        added_ns: usual
            .map_or((found.share.min(1.0) * step.nanos() as f64) as u64, |usual| (step - usual).nanos()),
        others_ns: 0,
        usual_step_ns: usual.map(Duration::nanos),
        waits: job.chain(found.machine, |link| {
            Some(link.latest)
                .filter(|&(messages, _)| messages != 0)
                .map(|(messages, waited)| (messages, waited / messages))
        }),
    };
    let seen = [since, context.now];
    Some(blaming(
        machine,
        context.detection(Evidence::Straggler(evidence), Severity::Warning, seen, machine.peers.len()),
    ))
}

fn job_slowed(job: &Job, since: Instant, context: &Context<'_>) -> Option<Detection> {
    let (step, usual) = job.pace.slowed().zip(job.pace.usual_step())?;
    let evidence =
        JobSlowed { step_ns: step.nanos(), usual_step_ns: usual.nanos(), machines: job.machines.len() };
    let severity = if step >= usual * 2 { Severity::Warning } else { Severity::Note };
    let slowed =
        context.detection(Evidence::JobSlowed(evidence), severity, [since, context.now], job.machines.len());
    Some(about(job, slowed, context))
}

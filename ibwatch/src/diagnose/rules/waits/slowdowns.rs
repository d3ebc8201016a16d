//! `straggler` and `job_slowed`: waits that recur.

use super::Case;
use crate::{
    diagnose::{
        rules::{Context, Rule},
        thresholds::{COSTLY_PERCENT, lasts},
        waits::Link,
    },
    model::{
        Duration, Instant,
        finding::{
            Detection, Evidence, Severity,
            verdicts::{JobSlowed, Straggler},
        },
        tick::Basis,
    },
};

pub struct Slowdowns;

impl Rule for Slowdowns {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let judged = Case::all(context)
            .filter(|(_, Case { job, .. })| job.window_began == context.now && job.is_collective());
        let slow = judged.filter_map(|(_, case)| Some((case, case.job.pace.since?)));
        slow.filter_map(|(case, since)| straggler(case, since).or_else(|| job_slowed(case, since))).collect()
    }
}

fn straggler(case @ Case { job, context, .. }: Case<'_>, since: Instant) -> Option<Detection> {
    let found = job.pace.straggler?;
    let machine = job.machines.get(&found.machine).filter(|_| job.has_all_peers_of(found.machine))?;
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
    let usual =
        job.pace.usual_step().filter(|&usual| job.step.is_some() && lasts(step, COSTLY_PERCENT, usual));
    let of_a_step = |share: f64| Duration::from_nanos((share.min(1.0) * step.nanos() as f64) as u64);
    let added = usual.map_or(of_a_step(found.share), |usual| step - usual);
    let wait = |link: &Link| match job.basis {
        // Only the wait for the straggler itself is known.
        Basis::Exchange => (link.machines[0] == found.machine).then_some((1, of_a_step(found.share))),
        Basis::ClearToSend | Basis::Queues => Some(link.latest)
            .filter(|latest| latest.0 != 0)
            .map(|(messages, waited)| (messages, waited / messages)),
    };
    let evidence = Straggler {
        steps: job.mean_step().map_or(0, |step| span.nanos() / step.nanos().max(1)),
        step_ns: step.nanos(),
        added_ns: added.nanos(),
        others_ns: of_a_step(found.runner_up).nanos(),
        usual_step_ns: usual.map(Duration::nanos),
        waits: job.chain(found.machine, wait),
    };
    let seen = [since, context.now];
    Some(case.blaming(
        machine,
        case.suspects(machine).slowest(),
        context.detection(Evidence::Straggler(evidence), Severity::Warning, seen, machine.peers.len()),
    ))
}

fn job_slowed(case @ Case { job, context, .. }: Case<'_>, since: Instant) -> Option<Detection> {
    let (step, usual) = job.pace.slowed().zip(job.pace.usual_step())?;
    let evidence = JobSlowed {
        step_ns: step.nanos(),
        usual_step_ns: usual.nanos(),
        machines: job.machines.len(),
        packet_rates: None,
    };
    let severity = if step >= usual * 2 { Severity::Warning } else { Severity::Note };
    let slowed =
        context.detection(Evidence::JobSlowed(evidence), severity, [since, context.now], job.machines.len());
    Some(case.about_the_job(slowed))
}

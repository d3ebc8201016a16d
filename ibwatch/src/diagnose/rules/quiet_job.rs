//! `job_stalled`: the ranks of a launched job live, on several machines, and none has moved data for a long time. Where their queues
//! show waits, those say more.

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, Rule, as_a_pause, severity_of_hang};
use crate::{
    diagnose::{
        inventory::{Change, Job, JobId, Rank},
        thresholds::{GOES_ON, QUIET_STEPS, QUIET_TIME},
    },
    model::{
        Duration,
        finding::{Detection, Evidence, Severity, verdicts::JobStalled},
        host::Manner,
        inventory::Attribution,
    },
};

/// What was last detected of each job. The inventory bounds it.
#[derive(Default)]
pub struct QuietJobs(BTreeMap<JobId, Detection>);

impl Rule for QuietJobs {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let (mut found, mut earlier) = (Vec::new(), std::mem::take(&mut self.0));
        for (id, job) in context.inventory.jobs.iter() {
            let earlier = earlier.remove(&id);
            if let Some(stall) = stall(id, job, earlier.is_some(), context) {
                found.push(stall.clone());
                self.0.insert(id, stall);
            } else if let Some(pause) = earlier.filter(|pause| has_got_on(job, pause)) {
                found.push(as_a_pause(pause));
            }
        }
        found
    }
}

/// Whether the quiet has turned out to be a pause, such as a checkpoint, or the grace that a cancelled job gets.
fn has_got_on(job: &Job, pause: &Detection) -> bool {
    let is_harmless = |manner| match manner {
        Manner::Finished => true,
        Manner::Cancelled | Manner::Killed => pause.report.severity != Severity::Error,
        Manner::Crashed | Manner::GaveUp => false,
    };
    let mut endings = job.ranks().filter_map(|rank| rank.ending.as_ref()).peekable();
    job.last_active > Some(pause.seen.first.instant())
        || endings.peek().is_some() && endings.all(|ending| ending.manner().is_none_or(is_harmless))
}

fn stall(id: JobId, job: &Job, is_standing: bool, context: &Context<'_>) -> Option<Detection> {
    let (queues, machines) = (context.waits.of_ranks.get(id), &context.inventory.machines);
    if !job.is_launched() || queues.is_some_and(|queues| queues.has_open_waits && queues.is_under_way()) {
        return None;
    }
    // A job that has begun since may take long to start.
    let is_older = |rank: &Rank| rank.is_older_than_the_watch(machines);
    let last = job.last_active.or_else(|| job.ranks().all(is_older).then_some(job.first_seen));
    let last = last.filter(|&last| context.now - last >= QUIET_TIME.max(job.longest_pause * 2))?;
    let ranks = || job.ranks().filter(|rank| rank.ending.is_none());
    // A rank that has failed is another rule's business, and one that has finished shows that the job is ending, unless
    // most of the others stay for long.
    let is_left_behind = |ending: &Change| {
        ending.manner() == Some(Manner::Finished)
            && severity_of_hang(context.now - ending.at, job.longest_pause) == Severity::Error
            && 2 * ranks().count() > job.ranks().count()
    };
    if job
        .ranks()
        .filter_map(|rank| rank.ending.as_ref())
        .any(|ending| ending.at + GOES_ON >= last && !is_left_behind(ending))
    {
        return None;
    }
    let runs: BTreeSet<_> = ranks().map(|rank| rank.run).collect();
    let mut heard: Vec<_> =
        runs.iter().filter_map(|&run| Some(machines.run(run)?.heard_until(context.now))).collect();
    heard.sort_unstable();
    // One instance cannot tell whether its ranks wait or the others work, so it takes two.
    let quiet = *heard.iter().nth_back(1)? - last;
    let period = ranks()
        .flat_map(|rank| &rank.addresses)
        .filter_map(|&port| {
            context.waits.job_of(port).and_then(|job| job.step).or(context.history.host(port)?.period())
        })
        .min()
        .or(job.last_active.is_none().then_some(Duration::ZERO))?;
    let is_suspended = ranks().all(|rank| rank.stop.is_some());
    if is_suspended || quiet < QUIET_TIME.max(job.longest_pause * 2).max(period * QUIET_STEPS) {
        return None;
    }
    let mut errors = context
        .store
        .active()
        .filter(|entry| entry.finding.severity == Severity::Error && entry.last_seen + GOES_ON >= last);
    if !is_standing && errors.any(|error| error.concerns(job.name.as_ref(), &job.ports)) {
        return None;
    }
    let evidence = JobStalled {
        quiet_since: context.clock.timestamp_of(last),
        quiet_ns: quiet.nanos(),
        longest_pause_ns: job.longest_pause.nanos(),
        machines: job.machine_count(),
        ranks: ranks().count(),
        stopped_together: false,
        began_unseen: job.last_active.is_none(),
        is_waiting: queues.map(|queues| queues.has_open_waits),
        waits: Vec::new(),
    };
    // Ranks that wait for no message may be idle, or writing a checkpoint. And PSNs that have never moved may never do.
    let severity = match severity_of_hang(quiet, job.longest_pause) {
        Severity::Error if ranks().any(Rank::is_blocked) => Severity::Error,
        _ if evidence.began_unseen || evidence.is_waiting == Some(false) => Severity::Note,
        severity => severity,
    };
    let count = evidence.ranks;
    let stall = context.detection(Evidence::JobStalled(evidence), severity, [last, context.now], count);
    Some(
        stall
            .covering(job.ports.iter().copied())
            .of(Attribution { job: job.name.clone(), ..Attribution::default() }),
    )
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::testing::Bench, model::finding::Severity};

    #[test]
    fn a_quiet_job_is_a_warning_and_then_an_error_though_another_works_on() {
        let mut bench = Bench::new();
        for job in [100, 200] {
            bench.launch(job, 0..4, 2);
        }
        bench.pass(20);
        bench.set_working(100, false);
        for (seconds, expected) in
            [(9, &[][..]), (2, &["warning job_stalled job 100"]), (110, &["error job_stalled job 100"])]
        {
            bench.pass(seconds);
            assert_eq!(bench.verdicts(), expected);
        }
    }

    #[test]
    fn a_checkpoint_ends_as_a_note_and_the_next_raises_nothing() {
        let mut bench = Bench::new();
        bench.launch(100, 0..4, 2);
        for is_working in [true, false, true, false, true] {
            bench.set_working(100, is_working);
            bench.pass(40);
        }
        let findings: Vec<_> =
            bench.findings().iter().map(|finding| (finding.severity, finding.active)).collect();
        assert_eq!(findings, [(Severity::Note, false)]);
    }
}

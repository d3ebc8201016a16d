//! The verdicts on ranks and jobs.

use super::{Naming, Words, words};
use crate::{
    model::{
        finding::verdicts::{JobSlowed, JobStalled, RankFailed, Wait},
        host::Manner,
    },
    units::{count, duration},
};

const WOULD_SHOW_MORE: &str = "to see who waits for whom takes `--inspect` on mlx5 or rxe, or a mirror port";

pub fn rank_failed(machine: Option<&str>, failed: &RankFailed) -> Words {
    let RankFailed { time, change, together, ended_since, lead_ns } = failed;
    let machine = machine.unwrap_or("its machine");
    let with = if *together == 0 {
        String::new()
    } else {
        format!(", with {} there", count(*together as u64, "other rank"))
    };
    let others = lead_ns.map_or("the rest of its job has stopped".to_owned(), |lead| {
        format!(
            "{} ended after it, the first {} later",
            count(*ended_since as u64, "other rank"),
            duration(lead)
        )
    });
    let hint = match change.manner() {
        Manner::Killed => format!("it is not the network: look for the OOM killer in `dmesg` on {machine}, and at the job's memory limit"),
        Manner::Crashed => format!("it is not the network: read that rank's log and core dump, and `dmesg` on {machine} for a GPU or memory error"),
        _ => "it is not the network: read that rank's log first, since the others' errors only follow from its end".to_owned(),
    };
    let (owner, how, time) = (&change.owner, change.how(), time.in_milliseconds());
    words(format!("on {machine}, {owner} {how} at {time}{with}; {others}"), hint)
}

/// Who waits for whom. `qualifier` follows each time.
pub fn chain(waits: &[Wait], naming: Naming<'_>, qualifier: &str) -> Option<String> {
    let link = |wait: &Wait| {
        let [waiter, awaited] = [wait.waiter, wait.awaited].map(|port| naming.machine(port));
        format!(
            "{waiter} has waited {}{qualifier} for {} from {awaited}",
            duration(wait.waited_ns),
            count(wait.messages, "message")
        )
    };
    (!waits.is_empty()).then(|| waits.iter().map(link).collect::<Vec<_>>().join(", "))
}

fn job_name(job: Option<&str>) -> String {
    job.map_or("a job".to_owned(), |job| format!("job {job}"))
}

pub fn job_stalled(job: Option<&str>, stalled: &JobStalled, naming: Naming<'_>) -> Words {
    let (quiet, since) = (duration(stalled.quiet_ns), stalled.quiet_since.in_milliseconds());
    let since = if stalled.began_unseen { format!("the watch began at {since}") } else { since.to_string() };
    let (start, machines) = (
        format!("{} has moved no data for {quiet}, since {since}", job_name(job)),
        count(stalled.machines as u64, "machine"),
    );
    if stalled.stopped_together {
        return words(
            format!("{start}: its {machines} stopped together, with messages still to come"),
            "that is how a job looks that was cancelled, or whose capture broke off; if it should be running, take a stack trace of every rank",
        );
    }
    let ranks = if stalled.ranks == 0 {
        String::new()
    } else {
        format!("{} on ", count(stalled.ranks as u64, "rank"))
    };
    let waits = chain(&stalled.waits, naming, "").map_or(String::new(), |waits| format!(": {waits}"));
    let trace = "take a stack trace of every rank, and look for the one that is not in a collective";
    let (finding, hint) = match stalled.is_waiting {
        Some(false) => ("waits for a message", "that is how a job looks that is idle or writes a checkpoint; if it should be working, look at what all ranks share, such as their storage".to_owned()),
        Some(true) if stalled.ranks != 0 && stalled.ranks < stalled.machines => ("stands out", format!("give `ibwatch explain` the logs of all its machines; failing that, {trace}")),
        Some(true) => ("stands out", format!("unless it is writing a checkpoint, {trace}")),
        None => ("stands out", format!("unless it is idle or writing a checkpoint, {trace}; {WOULD_SHOW_MORE}")),
    };
    words(format!("{start}, and none of its {ranks}{machines} {finding}{waits}"), hint)
}

pub fn job_slowed(job: Option<&str>, slowed: &JobSlowed) -> Words {
    if let Some([rate, usual]) = slowed.packet_rates {
        return words(
            format!("{} moves {} a second, against {usual} before", job_name(job), count(rate, "packet")),
            format!(
                "unless it has begun other work, such as evaluation, one of its ranks or ports is slow; {WOULD_SHOW_MORE}"
            ),
        );
    }
    let [step, usual] = [slowed.step_ns, slowed.usual_step_ns].map(duration);
    words(
        format!(
            "the steps of {} take {step}, against {usual} before, and none of its {} stands out",
            job_name(job),
            count(slowed.machines as u64, "machine")
        ),
        "unless its batches or sequences have grown, look at what all ranks share: their input, their storage, and the power limits of their GPUs",
    )
}

//! The verdicts on ranks and jobs.

use super::{Words, words};
use crate::{
    model::{
        finding::verdicts::{JobStalled, RankFailed},
        host::Manner,
    },
    units::{count, duration},
};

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

pub fn job_stalled(job: Option<&str>, stalled: &JobStalled) -> Words {
    let job = job.map_or("a job".to_owned(), |job| format!("job {job}"));
    words(
        format!(
            "{job} has moved no data for {}, since {}, and none of its {} on {} stands out",
            duration(stalled.quiet_ns),
            stalled.quiet_since.in_milliseconds(),
            count(stalled.ranks as u64, "rank"),
            count(stalled.machines as u64, "machine"),
        ),
        "unless it is writing a checkpoint, take a stack trace of every rank, and look for the one that is not in a collective",
    )
}

//! Plays the histories of several instances through the rules, as if one instance had seen it all.

use super::{Fabric, clocks, merged::Merged, witnesses::Witnesses};
use crate::model::{
    Timestamp,
    fabric::{Digest, Explanation, History},
    finding::Finding,
    time::SECOND,
};

/// In a long quiet, a tick takes this share of the quiet so far.
const STRIDE_DIVISOR: u64 = 32;

enum Entry {
    Digest(usize, Digest),
    /// One that no history has told.
    Inferred(Digest),
    Finding(usize, Box<Finding>),
}

/// `watch` sees the digest of each tick, in which all has been counted once.
pub fn replay(mut histories: Vec<History>, watch: &mut dyn FnMut(&Digest)) -> Explanation {
    let clock_offsets = clocks::offsets(&histories);
    histories.iter_mut().zip(&clock_offsets).for_each(|(history, &offset)| clocks::shift(history, offset));
    let witnesses = Witnesses::new(&histories);
    let watched_until = histories.iter().map(|history| history.end).max().unwrap_or_default();
    let addresses: Vec<_> = histories.iter().map(|history| history.addresses.clone()).collect();
    let entries = in_order(histories, witnesses.lost_sights());
    let end = entries.last().map_or(watched_until, |&(time, _)| time.max(watched_until));

    let (mut fabric, mut merged, mut changes, mut last_id) =
        (Fabric::new(), Merged::default(), Vec::new(), 0);
    let mut new_id = || {
        last_id += 1;
        last_id
    };
    let mut now = entries.first().map_or(end, |&(time, _)| time);
    let (mut entries, mut busy) = (entries.into_iter().peekable(), now);
    loop {
        let (mut tick, mut raised) = (Digest { time: now, ..Digest::default() }, Vec::new());
        while let Some((time, entry)) = entries.next_if(|&(time, _)| time <= now) {
            busy = now;
            match entry {
                Entry::Digest(history, digest) => witnesses.admit(history, digest, &mut tick),
                Entry::Inferred(digest) => tick.paths.extend(digest.paths),
                Entry::Finding(history, line) => {
                    if let Some(finding) = merged.add(history, time, *line, &mut new_id) {
                        fabric.observe(finding, time, &addresses[history]);
                        raised.push((time, finding.clone()));
                    }
                }
            }
        }
        watch(&tick);
        let mut judgement = fabric.tick(&tick, now == end, &mut new_id);
        let explained: Vec<_> = judgement
            .explained
            .iter()
            .filter_map(|(&id, &cause)| merged.explain(id, cause).cloned())
            .collect();
        for (_, finding) in &mut raised {
            finding.explained_by = judgement.explained.remove(&finding.id).unwrap_or(finding.explained_by);
        }
        let explained = explained
            .into_iter()
            .filter(|finding| finding.active && judgement.explained.contains_key(&finding.id));
        changes.extend(raised);
        changes.extend(judgement.verdicts.into_iter().chain(explained).map(|finding| (now, finding)));
        if now == end {
            break;
        }
        let next = entries.peek().map_or(end, |&(time, _)| time);
        now = now.after((now.age_of(busy) / STRIDE_DIVISOR).min(next.age_of(now)).max(SECOND)).min(end);
    }

    let mut findings: Vec<_> = merged.into_findings().chain(fabric.verdicts().cloned()).collect();
    findings.sort_by_key(|finding| (finding.severity, finding.id));
    Explanation {
        changes,
        findings,
        hosts: fabric.hosts(),
        machines: Vec::new(),
        jobs: Vec::new(),
        clock_offsets,
        end,
    }
}

fn in_order(histories: Vec<History>, inferred: Vec<Digest>) -> Vec<(Timestamp, Entry)> {
    let mut entries = Vec::new();
    for (index, History { digests, findings, .. }) in histories.into_iter().enumerate() {
        entries.extend(digests.into_iter().map(|digest| (digest.time, Entry::Digest(index, digest))));
        entries.extend(
            findings.into_iter().map(|(time, finding)| (time, Entry::Finding(index, Box::new(finding)))),
        );
    }
    entries.extend(inferred.into_iter().map(|digest| (digest.time, Entry::Inferred(digest))));
    entries.sort_by_key(|&(time, _)| time);
    entries
}

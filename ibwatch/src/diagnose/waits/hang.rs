//! Waits that stay open: which machine a quiet job waits for.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{Job, Link, Machine, MachineId};
use crate::{
    diagnose::{
        inventory::only,
        thresholds::{QUIET_STEPS, QUIET_TIME, SEVERAL_PEERS, TOGETHER},
    },
    model::{Duration, Instant, tick::Basis},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hang {
    Culprit(MachineId),
    /// The waits form a cycle, or lead out of sight.
    Unclear,
    /// No machine went on without another, as when a job is cancelled or a capture breaks off.
    StoppedTogether,
}

/// Of a job that is quiet with waits open. `last_request` may be a clear-to-send.
pub fn of_quiet_job(job: &Job, last_request: Instant) -> Hang {
    let heads = heads(job);
    let hang = if job.basis == Basis::Queues {
        by_queues(job, &heads)
            .filter(|id| job.machines.get(id).is_some_and(|machine| !machine.waiters.is_empty()))
            .map_or(Hang::Unclear, Hang::Culprit)
    } else {
        by_step_before(job, &heads, last_request).unwrap_or_else(|| by_open_waits(job, &heads))
    };
    match hang {
        Hang::Culprit(id) if !job.has_all_peers_of(id) => Hang::Unclear,
        hang => hang,
    }
}

/// While the rest of the job goes on: the machines with ports that send nothing, though several others have long waited
/// for them, and that have not long waited themselves. Each comes with those ports, and their last message.
pub fn silent_machines(job: &Job) -> BTreeMap<MachineId, (BTreeSet<Address>, Instant)> {
    let patience = QUIET_TIME.max(job.usual_quiet());
    let waited = |link: &Link| {
        link.waiting_since.map(|since| job.last_message - since).filter(|&time| time >= patience)
    };
    let stuck: Vec<_> = job.links.iter().filter(|(_, link)| waited(link).is_some()).collect();
    let mut waiting: BTreeSet<_> = stuck.iter().map(|(_, link)| link.machines[1]).collect();
    let last = last_of_a_ring(&stuck.iter().map(|&(_, link)| &**link).collect::<Vec<_>>(), &BTreeSet::new());
    waiting.retain(|&id| Some(id) != last);
    let mut silent = BTreeMap::<_, (BTreeSet<_>, Instant)>::new();
    for &(&([port, _], _), link) in stuck.iter().filter(|(_, link)| !waiting.contains(&link.machines[0])) {
        let last = job.links_from(port).map(|link| link.last_message).max().unwrap_or_default();
        let usual_gap = job.links_from(port).map(|link| link.longest_gap).min().unwrap_or_default();
        if waited(link).min(Some(job.last_message - last)) >= Some(patience.max(usual_gap * 2)) {
            let (ports, latest) = silent.entry(link.machines[0]).or_default();
            ports.insert(port);
            *latest = last.max(*latest);
        }
    }
    silent.retain(|&id, _| {
        let waiters: BTreeSet<_> = stuck
            .iter()
            .filter(|(_, link)| link.machines[0] == id)
            .map(|(_, link)| link.machines[1])
            .collect();
        let is_passed_on = stuck.iter().any(|(_, link)| waiters.contains(&link.machines[0]));
        let may_wait = job.links.values().any(|link| link.machines[1] == id && link.is_uncertain);
        (waiters.len() >= SEVERAL_PEERS || is_passed_on) && job.has_all_peers_of(id) && !may_wait
    });
    silent
}

/// The ranks are known to live, so they have not just been cancelled. Their counts are exact, but their times are not.
fn by_queues(job: &Job, heads: &BTreeSet<MachineId>) -> Option<MachineId> {
    let in_use: Vec<_> = links_in_use(job).collect();
    let open: Vec<_> = in_use.iter().copied().filter(|link| link.open != 0).collect();
    last_of_a_ring(&in_use, heads).or_else(|| last_of_a_ring(&open, heads)).or_else(|| {
        let places: Vec<_> = in_use.iter().filter_map(|link| Place::of(link, job)).collect();
        // A sender's queues do not show that it waits to be cleared. Only the place of its message can rule that out.
        let may_wait = |id: MachineId| {
            let is_uncleared = |link: &&&Link| {
                link.machines[0] == id
                    && job.machines.get(&id).is_none_or(|own| !own.waiters.contains(&link.machines[1]))
            };
            in_use.iter().filter(is_uncleared).any(|link| Place::of(link, job).is_none())
        };
        let Some(due) = Place::due(&places).filter(|_| 2 * places.len() > in_use.len()) else {
            return only(heads.iter().copied()).filter(|&id| !may_wait(id));
        };
        // Of the messages that may have come first, some are only held up by others.
        let first = || places.iter().filter(|place| place.may_be_first(due));
        let held: BTreeSet<_> = first().map(|place| place.held).collect();
        let unheld: BTreeSet<_> = first().map(|place| place.holder).filter(|id| !held.contains(id)).collect();
        only(unheld.intersection(heads).copied())
            .filter(|&id| !may_wait(id))
            .or(only(unheld).filter(|_| places.len() == in_use.len()))
    })
}

/// All links of a ring carry the same messages, so the first that is missing is on the link that has carried fewest.
fn last_of_a_ring(links: &[&Link], heads: &BTreeSet<MachineId>) -> Option<MachineId> {
    let modulus = links.iter().map(|link| Some(link.position.filter(|_| !link.is_uncertain)?[1])).min()??;
    let mut pairs = BTreeMap::<[MachineId; 2], (u32, usize, BTreeSet<MachineId>)>::new();
    for link in links {
        let (count, rails, holders) = pairs.entry(link.machines).or_default();
        *count = count.wrapping_add(link.position?[0]).checked_rem(modulus)?;
        *rails += 1;
        holders.insert(holder(link));
    }
    let [senders, receivers] =
        [0, 1].map(|side| pairs.keys().map(|pair| pair[side]).collect::<BTreeSet<_>>());
    let is_ring = senders.len() == pairs.len()
        && senders == receivers
        && pairs.len() > 2
        && only(pairs.values().map(|&(_, rails, _)| rails)).is_some();
    // The counts wrap, so the least is the one from which all are reached within half a turn.
    let counts: BTreeSet<_> = pairs.values().map(|&(count, ..)| count).filter(|_| is_ring).collect();
    let least = *counts
        .iter()
        .find(|&&least| counts.iter().all(|count| count.wrapping_sub(least) % modulus < modulus / 2))?;
    let holders = pairs.into_values().filter(|&(count, ..)| count == least).map(|(.., holders)| holders);
    let holders = holders.reduce(|one, other| &one & &other)?;
    // One rail may be a message ahead of another, and then has not been cleared.
    only(&holders).or(only(holders.intersection(heads))).copied()
}

/// Of a link's next message. One that has not been cleared is held up by its receiver.
fn holder(link: &Link) -> MachineId {
    link.machines[usize::from(link.open == 0)]
}

fn links_in_use(job: &Job) -> impl Iterator<Item = &Link> {
    let span = job.step.map_or(QUIET_TIME, |step| step * QUIET_STEPS);
    job.links
        .values()
        .map(Box::as_ref)
        .filter(move |link| link.open != 0 || job.last_message - link.last_message <= span)
}

/// The machines that are waited for, and wait for nobody.
fn heads(job: &Job) -> BTreeSet<MachineId> {
    let heads = job.machines.iter().filter(|(_, machine)| !machine.waiters.is_empty() && !machine.is_waiting);
    let mut heads: BTreeSet<_> = heads.map(|(&id, _)| id).collect();
    // A server holds its answers back until it has heard from every worker.
    if let Some((id, server)) = job.server().filter(|(_, server)| server.waiters != server.peers)
        && heads.remove(&id)
    {
        heads.extend(only(server.peers.difference(&server.waiters)));
    }
    if heads.is_empty() && job.basis == Basis::Exchange {
        heads.extend(first_in_doubt(job));
    }
    heads
}

/// The machine that stopped before all others, if a chain of waits ends at it or its one peer with which counts are in doubt.
fn first_in_doubt(job: &Job) -> Option<MachineId> {
    let (&first, _) = job.machines.iter().min_by_key(|(_, machine)| machine.last_sent)?;
    let inbound = |id: MachineId| job.links.values().filter(move |link| link.machines[1] == id);
    let peer = only(inbound(first).filter(|link| link.is_uncertain).map(|link| link.machines[0]))?;
    let is_awaited = |id| job.machines.get(&id).is_some_and(|machine| !machine.waiters.is_empty());
    (inbound(first).chain(inbound(peer)).all(|link| link.open == 0)
        && (is_awaited(first) || is_awaited(peer)))
    .then_some(first)
}

fn by_open_waits(job: &Job, heads: &BTreeSet<MachineId>) -> Hang {
    // Without steps, a few messages that are cut off may be all there is to a cancelled job.
    let has_held_up_the_rest = |id: &MachineId, head: &Machine| {
        head.last_sent.is_some_and(|last| job.last_message - last >= TOGETHER)
            || job.machines.iter().all(|(other, machine)| other == id || machine.is_waiting)
    };
    let is_plain = |id: &MachineId| {
        let head = job.machines.get(id).filter(|head| head.waiters.len() >= SEVERAL_PEERS);
        job.step.is_some() || head.is_some_and(|head| has_held_up_the_rest(id, head))
    };
    match only(heads.iter().copied()).filter(is_plain) {
        Some(id) => Hang::Culprit(id),
        None if heads.is_empty() => Hang::Unclear,
        None => Hang::StoppedTogether,
    }
}

/// When a link's last message, and the one that is missing, came in the step before.
struct Place {
    last: Instant,
    next: Instant,
    slack: Duration,
    /// The machine that holds up the missing one, and the link's other.
    holder: MachineId,
    held: MachineId,
}

impl Place {
    fn of(link: &Link, job: &Job) -> Option<Self> {
        let latest = link.step.filter(|&latest| job.is_in_step(latest) && !link.is_uncertain)?;
        let last = link.last_message - Duration::from_nanos(latest.length_ns);
        let [next, slack] = [latest.next_ns?, latest.slack_ns].map(Duration::from_nanos);
        Some(Self {
            last,
            next: last + next,
            slack,
            holder: holder(link),
            held: link.machines[usize::from(link.open != 0)],
        })
    }

    /// By when the first of the missing messages had surely come.
    fn due(places: &[Self]) -> Option<Instant> {
        places.iter().map(|place| place.next + place.slack).min()
    }

    fn may_be_first(&self, due: Instant) -> bool {
        self.next - self.slack <= due
    }
}

/// Receivers clear messages long before they need them, so open waits alone mislead. But of all missing messages, the
/// one that came first in the step before depends only on messages that have come. None where no such place is known.
fn by_step_before(job: &Job, heads: &BTreeSet<MachineId>, last_request: Instant) -> Option<Hang> {
    let step = job.step?;
    let (links, place) = (|| links_in_use(job), |link: &Link| Place::of(link, job));
    let places: Vec<_> = links().filter_map(place).collect();
    let due = Place::due(&places)?;
    let holders: BTreeSet<_> =
        places.iter().filter(|place| place.may_be_first(due)).map(|place| place.holder).collect();

    // The others have gone on without it, or had nothing left to do. One message may only have overtaken another.
    let have_gone_on =
        places.iter().filter(|place| place.last > due).count() > 1 || last_request > due + step + step / 2;
    let head = only(holders.intersection(heads).copied());
    if !have_gone_on && (head.is_none() || heads.len() > 1) {
        return Some(if places.len() == links().count() { Hang::StoppedTogether } else { Hang::Unclear });
    }
    // The first missing message may be on a link whose place is not known.
    let may_be_held_up = |id: MachineId| {
        links().any(|link| place(link).is_none() && link.machines[usize::from(link.open != 0)] == id)
    };
    Some(head.or(only(holders).filter(|&id| !may_be_held_up(id))).map_or(Hang::Unclear, Hang::Culprit))
}

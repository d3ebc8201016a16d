//! Which ranks form a job: those to which a launcher has given one identifier, or else those that talk to each other.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::{Origin, Rank};
use crate::{
    diagnose::thresholds::{FLAPPING_TIME, KILL_SPREAD, LAPSE},
    model::{Duration, Fingerprint, Instant, Limit, Limits, TurnedAway, tick::RunId},
};

/// The ranks of 4,096 machines, twice over.
const RANK_LIMIT: usize = 65_536;

pub type JobId = u64;
type RankId = (Origin, u32);

/// What two ranks have in common if they are of one job.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Link {
    Name(String),
    Connection(Fingerprint),
    /// A launcher's children on one machine, each of which may have a rail to itself.
    Parent(Origin, Option<u32>, String),
    /// Where connections are not known.
    Port(Address),
}

#[derive(Default)]
pub struct Job {
    /// The launcher's identifier.
    pub name: Option<String>,
    ranks: BTreeMap<RankId, Rank>,
    /// Those of its ranks, and of their peers.
    pub ports: BTreeSet<Address>,
    pub first_seen: Instant,
    pub last_active: Option<Instant>,
    /// The longest quiet after which it has gone on.
    pub longest_pause: Duration,
    /// Its latest activity, if it has been watched without a gap since. Only then does the next end a pause.
    watched_since: Option<Instant>,
    /// So far, by the PSNs of its ranks.
    pub packets: u64,
    /// A rank has been stopped, or has ended.
    pub has_changes: bool,
    links: Vec<Link>,
}

impl Job {
    pub fn ranks(&self) -> impl Iterator<Item = &Rank> + Clone {
        self.ranks.values()
    }

    /// Two processes that no launcher has named are a client and its server.
    pub fn is_collective(&self) -> bool {
        self.is_launched() || self.ranks.len() > 2 || self.ports.len() > 2
    }

    pub fn machine_count(&self) -> usize {
        let running = self.ranks().filter(|rank| rank.ending.is_none());
        running.map(|rank| rank.machine.as_ref().ok_or(rank.run)).collect::<BTreeSet<_>>().len()
    }

    pub fn is_launched(&self) -> bool {
        self.name.is_some() || self.ranks().any(|rank| rank.owner.placement.rank.is_some())
    }

    /// When its last rank ended.
    pub fn end(&self) -> Option<Instant> {
        self.has_changes.then(|| last_end(self.ranks()))?
    }

    /// A launcher that starts a job again, or its next step, keeps the identifier. A machine's ranks end before their
    /// successors begin.
    fn is_over_for(&self, origin: &Origin, rank: &Rank) -> bool {
        let beside = self.ranks.range((origin.clone(), 0)..=(origin.clone(), u32::MAX)).map(|(_, rank)| rank);
        rank.is_listed
            && self.has_changes
            && last_end(beside).or(self.end()).is_some_and(|end| rank.first_seen > end)
    }
}

/// None while any runs.
fn last_end<'a>(mut ranks: impl Iterator<Item = &'a Rank>) -> Option<Instant> {
    ranks.try_fold(None, |last, rank| Some(last.max(Some(rank.ending.as_ref()?.at))))?
}

pub struct Jobs {
    by_id: BTreeMap<JobId, Job>,
    /// Until the diagnosis has listed them.
    pub ended: Vec<(JobId, Job)>,
    of_rank: HashMap<RankId, JobId>,
    of_link: HashMap<Link, JobId>,
    last_id: JobId,
    refused: TurnedAway,
}

impl Jobs {
    pub fn new(limits: &Limits) -> Self {
        let (by_id, ended, of_rank, of_link, last_id) = Default::default();
        Self { by_id, ended, of_rank, of_link, last_id, refused: limits.of(Limit::Ranks) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.by_id.iter().map(|(&id, job)| (id, job))
    }

    /// The entries of all its tables.
    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.by_id.len() + self.of_rank.len() + self.of_link.len()
    }

    pub fn contains(&self, id: JobId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.by_id.get(&id)
    }

    pub fn find(&self, origin: Origin, pid: u32) -> Option<(JobId, &Rank)> {
        let id = (origin, pid);
        let &job = self.of_rank.get(&id)?;
        Some((job, self.by_id.get(&job)?.ranks.get(&id)?))
    }

    /// The ranks that had one of these ports at a time.
    pub fn ranks_on<'a>(
        &'a self,
        ports: &'a [Address],
        at: Instant,
    ) -> impl Iterator<Item = (&'a Job, &'a Rank)> {
        let jobs = self.by_id.values().filter(|job| ports.iter().any(|port| job.ports.contains(port)));
        jobs.flat_map(|job| job.ranks().map(move |rank| (job, rank))).filter(move |(_, rank)| {
            rank.addresses.iter().any(|own| ports.contains(own))
                && rank.first_seen <= at + KILL_SPREAD
                && rank.ending.as_ref().is_none_or(|ending| ending.at + KILL_SPREAD >= at)
        })
    }

    pub fn note_activity(&mut self, origin: &Origin, pid: u32, packets: u64, at: Instant) {
        let id = (origin.clone(), pid);
        if let Some(job) = self.of_rank.get(&id).and_then(|job| self.by_id.get_mut(job)) {
            job.ranks.entry(id).and_modify(|rank| rank.last_active = Some(at));
            job.longest_pause = job.longest_pause.max(at - job.watched_since.unwrap_or(at));
            (job.last_active, job.watched_since) =
                (job.last_active.max(Some(at)), job.watched_since.max(Some(at)));
            job.packets = job.packets.saturating_add(packets);
        }
    }

    pub fn note_rank(
        &mut self,
        origin: &Origin,
        mut rank: Rank,
        reach: &dyn Fn(&[Address]) -> BTreeSet<Address>,
    ) {
        let Some(id) = rank.owner.pid.map(|pid| (origin.clone(), pid)) else { return };
        let mut own = self.of_rank.remove(&id);
        if let Some(job) = own.and_then(|own| self.by_id.get_mut(&own))
            && let Some(mut known) = job.ranks.remove(&id).filter(|known| !known.is_replaced_by(&rank))
        {
            job.watched_since.take_if(|_| known.run != rank.run);
            known.update(rank);
            rank = known;
            // A process's place in a job is read a moment after its first QP.
            own = own.filter(|_| job.name == rank.owner.placement.job);
            if own.is_none() && job.ranks.is_empty() {
                job.ports.clear();
            }
        } else if self.of_rank.len() >= RANK_LIMIT {
            return self.refused.add(1);
        } else {
            own = None;
        }
        let is_reached = |job: JobId| rank.addresses.iter().all(|port| self.by_id[&job].ports.contains(port));
        let mut ports: BTreeSet<_> = rank.addresses.iter().chain(&rank.peers).copied().collect();
        let links = |ports: &BTreeSet<Address>| links(origin, &rank, ports);
        if rank.peers.is_empty()
            && !links(&ports).iter().filter_map(|link| self.of_link.get(link)).any(|&job| is_reached(job))
        {
            ports = reach(&rank.addresses);
        }
        let links = links(&ports);
        let job_id = self.join(own, &links, origin, &rank);
        let job =
            self.by_id.entry(job_id).or_insert_with(|| Job { first_seen: rank.first_seen, ..Job::default() });
        job.links.extend(
            links.into_iter().filter(|link| self.of_link.insert(link.clone(), job_id) != Some(job_id)),
        );
        job.name.clone_from(&rank.owner.placement.job);
        job.ports.extend(ports);
        job.has_changes |= rank.stop.is_some() || rank.ending.is_some();
        (job.first_seen, job.last_active) =
            (job.first_seen.min(rank.first_seen), job.last_active.max(rank.last_active));
        self.of_rank.insert(id.clone(), job_id);
        job.ranks.insert(id, rank);
    }

    /// Forgets the ranks of these runs, those that ended long ago, and the jobs that are over.
    pub fn forget(&mut self, runs: &[RunId], now: Instant) {
        for job in self.by_id.values_mut().filter(|job| job.has_changes || !runs.is_empty()) {
            let has_ended = job.end().is_some();
            let is_gone = |_: &RankId, rank: &mut Rank| {
                runs.contains(&rank.run)
                    || !has_ended
                        && rank.ending.as_ref().is_some_and(|ending| now - ending.at > FLAPPING_TIME)
            };
            job.ranks.extract_if(.., is_gone).for_each(|(id, _)| _ = self.of_rank.remove(&id));
            job.has_changes = job.ranks.values().any(|rank| rank.stop.is_some() || rank.ending.is_some());
        }
        let is_over = |_: &JobId, job: &mut Job| {
            job.ranks.is_empty() || job.end().is_some_and(|end| now - end >= LAPSE)
        };
        for (id, mut job) in self.by_id.extract_if(.., is_over) {
            job.ranks.keys().for_each(|rank| _ = self.of_rank.remove(rank));
            for link in std::mem::take(&mut job.links)
                .iter()
                .filter(|link| self.of_link.get(link) == Some(&id))
                .collect::<Vec<_>>()
            {
                self.of_link.remove(link);
            }
            self.ended.push((id, job));
        }
    }

    /// Makes one of all jobs that a rank has a link to.
    fn join(&mut self, own: Option<JobId>, links: &[Link], origin: &Origin, rank: &Rank) -> JobId {
        let holds = |link: &Link| {
            let id = *self.of_link.get(link)?;
            let job = &self.by_id[&id];
            // A shell is the parent of one job after another.
            let is_late = matches!(link, Link::Parent(..)) && rank.first_seen - job.first_seen > LAPSE / 2;
            (!is_late && (own.is_some() || !job.is_over_for(origin, rank))).then_some(id)
        };
        let is_settled = own.is_some() && (rank.owner.placement.job.is_some() || rank.ending.is_some());
        let linked: BTreeSet<_> = links.iter().filter(|_| !is_settled).filter_map(holds).chain(own).collect();
        let Some(&largest) = linked.iter().max_by_key(|id| self.by_id[id].ranks.len()) else {
            self.last_id += 1;
            return self.last_id;
        };
        for id in linked.into_iter().filter(|&id| id != largest) {
            let (Some(other), Some(job)) = (self.by_id.remove(&id), self.by_id.get_mut(&largest)) else {
                continue;
            };
            self.of_rank.extend(other.ranks.keys().map(|rank| (rank.clone(), largest)));
            self.of_link.extend(other.links.iter().map(|link| (link.clone(), largest)));
            job.ranks.extend(other.ranks);
            job.links.extend(other.links);
            job.ports.extend(other.ports);
            job.has_changes |= other.has_changes;
            (job.first_seen, job.last_active) =
                (job.first_seen.min(other.first_seen), job.last_active.max(other.last_active));
        }
        largest
    }
}

fn links(origin: &Origin, rank: &Rank, ports: &BTreeSet<Address>) -> Vec<Link> {
    if let Some(name) = &rank.owner.placement.job {
        return vec![Link::Name(name.clone())];
    }
    // Init adopts the orphans of all. Where neither parent nor connections are known, the program's name has to do.
    let parent = rank
        .parent
        .map_or(rank.connections.is_empty(), |parent| parent != 1)
        .then(|| Link::Parent(origin.clone(), rank.parent, rank.owner.name.clone()));
    let ports = ports
        .iter()
        .filter(|_| rank.connections.is_empty() && rank.parent.is_none())
        .map(|&port| Link::Port(port));
    rank.connections
        .iter()
        .map(|&connection| Link::Connection(connection))
        .chain(parent)
        .chain(ports)
        .collect()
}

//! The lines of one run that follow each other in one source, without a gap.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::last_requests::LastRequests;
use crate::model::{
    Duration, Fingerprint, Timestamp,
    host::{Instance, Owner},
    names::name,
    tick::{Place, RunId, Tick},
};

const RANK_LIMIT: usize = 1024;
/// A released log has no numbers. Lines further apart than this have others missing between them.
pub const RELEASED_GAP: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Segment {
    /// Its index among those of all sources, which its lines bear in the spool.
    pub id: u64,
    pub run: RunId,
    /// For a released log, steady time is the wall clock's.
    pub is_released: bool,
    /// Where its first tick began, and its last ended.
    pub first: Place,
    pub last: Place,
    /// When the run began, by its clock as that stood at the last tick.
    pub began: Timestamp,
    /// It is known to be the end of its run.
    pub has_ended: bool,
    /// With all addresses that it has had, since a port that goes down loses them.
    pub instance: Option<Instance>,
    /// The LIDs of its own ports that a released log has shown in use.
    pub used_lids: BTreeSet<Address>,
    pub has_samples: bool,
    /// The job that it saw last, and its ranks there.
    pub job: Option<String>,
    pub ranks: BTreeSet<u32>,
    pub requests: LastRequests,
}

impl Segment {
    pub fn time_of(&self, place: Place) -> Timestamp {
        self.began.after(place.steady_ns.nanos())
    }

    pub fn note(&mut self, tick: &Tick) {
        self.has_samples |= tick.has_samples;
        self.note_instance(tick.instance.clone());
        let owners =
            tick.ranks.iter().map(|rank| &rank.owner).chain(tick.owners.iter().map(|row| &row.change.owner));
        owners.for_each(|owner| self.note_rank(owner));
        self.requests.note(tick);
    }

    pub fn note_instance(&mut self, instance: Option<Instance>) {
        if let Some(instance) = instance {
            let known = self.instance.take().map(|known| known.addresses).unwrap_or_default();
            self.instance = Some(Instance { host_name: name(&instance.host_name), ..instance.with(known) });
        }
    }

    pub fn note_rank(&mut self, owner: &Owner) {
        let Some(rank) = owner.placement.rank else { return };
        if self.job != owner.placement.job {
            (self.job, self.ranks) = (owner.placement.job.clone(), BTreeSet::new());
        }
        self.ranks.extend((self.ranks.len() < RANK_LIMIT).then_some(rank));
    }

    /// A released log names no run. Its instance stands for that, so that its rotated files find each other.
    pub fn close(&mut self) {
        let Some(Instance { host_name, addresses }) = self.instance.as_mut().filter(|_| self.is_released)
        else {
            return;
        };
        if let Some(first) = addresses.first() {
            self.run = Fingerprint::of((&*host_name, first));
        }
        // A LID counts only within its subnet.
        addresses
            .retain(|own| own.lid().is_none() || self.used_lids.is_empty() || self.used_lids.contains(own));
    }

    /// `next` begins no earlier.
    fn is_continued_by(&self, next: &Self) -> bool {
        match (self.is_released, self.has_ended) {
            (false, _) => next.first.number <= self.last.number.saturating_add(1),
            (true, false) => next.first.steady_ns <= self.last.steady_ns + RELEASED_GAP,
            (true, true) => {
                next.first.steady_ns + RELEASED_GAP < self.last.steady_ns || next.last <= self.last
            }
        }
    }
}

/// Joins the segments of each run that overlap or touch. Returns the joined ones, and for each `id` the index of its own.
/// Neither depends on the order of the sources.
pub fn join(mut segments: Vec<Segment>) -> (Vec<Segment>, BTreeMap<u64, usize>) {
    segments.sort_by_key(|segment| (segment.run, segment.first, segment.last, segment.has_ended));
    let (mut joined, mut places) = (Vec::<Segment>::new(), BTreeMap::new());
    for segment in segments {
        let id = segment.id;
        match joined.last_mut().filter(|last| last.run == segment.run && last.is_continued_by(&segment)) {
            Some(whole) => {
                if segment.last >= whole.last {
                    (whole.last, whole.began, whole.has_ended) =
                        (segment.last, segment.began, segment.has_ended);
                }
                whole.note_instance(segment.instance);
                whole.requests.merge(segment.requests);
            }
            None => joined.push(segment),
        }
        places.insert(id, joined.len() - 1);
    }
    // After a gap, a run may not have introduced itself again yet.
    for run in joined.chunk_by_mut(|one, other| one.run == other.run) {
        let instance = run.iter().find_map(|segment| segment.instance.clone());
        for segment in run {
            segment.instance = segment.instance.take().or(instance.clone());
        }
    }
    (joined, places)
}

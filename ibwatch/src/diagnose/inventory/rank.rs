//! A process with QPs.

use ibwatch_common::wire::Address;

use super::{Machines, only};
use crate::diagnose::thresholds::{FACT_WAIT, TICK};
use crate::model::{
    Fingerprint, Instant, Moment,
    host::{Manner, Owner, OwnerChange, OwnerChangeKind, Stall},
    inventory::Attribution,
    tick::{OwnerRow, RankRow, RunId},
};

/// A stop or an end.
#[derive(Clone)]
pub struct Change {
    pub at: Instant,
    /// None for a rank that has closed its QPs, and is not known to have exited.
    pub how: Option<OwnerChange>,
}

impl Change {
    pub fn manner(&self) -> Option<Manner> {
        self.how.as_ref().map(OwnerChange::manner)
    }
}

#[derive(Clone, Default)]
pub struct Rank {
    pub owner: Owner,
    pub run: RunId,
    pub machine: Option<String>,
    /// Its instance has listed it. Otherwise only its stop or its end is known, as in an older `/summary`.
    pub is_listed: bool,
    pub first_seen: Instant,
    pub last_active: Option<Instant>,
    pub addresses: Vec<Address>,
    pub peers: Vec<Address>,
    pub(super) parent: Option<u32>,
    pub(super) connections: Vec<Fingerprint>,
    pub stop: Option<Change>,
    pub ending: Option<Change>,
    pub stall: Option<Stall>,
}

impl Rank {
    pub(super) fn listed(row: &RankRow, run: RunId, machines: &Machines, clock: Moment) -> Self {
        Self {
            is_listed: true,
            first_seen: clock.instant_of(row.first_seen),
            last_active: row.last_active.map(|last| clock.instant_of(last)),
            peers: row.peers.iter().copied().take(RankRow::LIST_LIMIT).collect(),
            parent: row.parent,
            stall: row.stall.clone(),
            connections: row.connections.iter().copied().take(RankRow::LIST_LIMIT).collect(),
            ending: row.closed.map(|closed| Change { at: clock.instant_of(closed), how: None }),
            ..Self::new(&row.owner, &row.addresses, run, machines)
        }
    }

    pub(super) fn changed(
        OwnerRow { time, change }: &OwnerRow,
        run: RunId,
        machines: &Machines,
        clock: Moment,
    ) -> Self {
        let at = clock.instant_of(*time);
        let (known, rank) = (
            Some(Change { at, how: Some(change.clone()) }),
            Self::new(&change.owner, &change.addresses, run, machines),
        );
        match change.change {
            OwnerChangeKind::Stopped => Self { first_seen: at, stop: known, ..rank },
            OwnerChangeKind::Continued => Self { first_seen: at, ..rank },
            OwnerChangeKind::Exited | OwnerChangeKind::Killed => {
                Self { first_seen: at, ending: known, ..rank }
            }
        }
    }

    fn new(owner: &Owner, addresses: &[Address], run: RunId, machines: &Machines) -> Self {
        let addresses: Vec<_> = addresses.iter().copied().take(RankRow::LIST_LIMIT).collect();
        // A LID may be another machine's too, so the instance knows better than the address, unless that was named.
        let given = only(
            addresses.iter().filter(|own| own.lid().is_none()).filter_map(|&own| machines.given_name(own)),
        );
        let machine = given.map(str::to_owned).or_else(|| machines.run(run)?.machine.clone());
        Self { owner: owner.clone(), run, machine, addresses, ..Self::default() }
    }

    /// Whether `later`, which has this rank's PID, is another process.
    pub(super) fn is_replaced_by(&self, later: &Self) -> bool {
        matches!(&self.ending, Some(Change { at, how: Some(_) }) if later.first_seen > *at + TICK)
    }

    pub(super) fn update(&mut self, later: Self) {
        let ending = match (self.ending.take(), later.ending.clone()) {
            // A rank has left its job when it has closed its QPs, however much later it exits.
            (Some(known), Some(new)) => Some(Change { at: known.at.min(new.at), how: known.how.or(new.how) }),
            (known, new) => new.or(known.filter(|known| known.how.is_some() || !later.is_listed)),
        };
        let stop =
            if later.is_listed { self.stop.take() } else { later.stop.clone() }.filter(|_| ending.is_none());
        let (first_seen, last_active) =
            (self.first_seen.min(later.first_seen), self.last_active.max(later.last_active));
        let addresses =
            Some(later.addresses.clone()).filter(|all| !all.is_empty()).unwrap_or(self.addresses.clone());
        if later.is_listed {
            *self = later;
        }
        (self.first_seen, self.last_active, self.addresses, self.stop, self.ending) =
            (first_seen, last_active, addresses, stop, ending);
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        (self.run, &self.machine) == (other.run, &other.machine)
    }

    pub fn is_blocked(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.is_blocked(self.owner.pid))
    }

    /// Whether it was running when its instance began to watch.
    pub fn is_older_than_the_watch(&self, machines: &Machines) -> bool {
        self.is_listed && machines.run(self.run).is_some_and(|run| self.first_seen <= run.began + FACT_WAIT)
    }

    pub fn attribution(&self) -> Attribution {
        Attribution {
            machine: self.machine.clone(),
            rank: self.owner.placement.rank,
            job: self.owner.placement.job.clone(),
        }
    }
}

//! Which of a machine's ranks holds up the others. Only queues tell, and only where one is set apart.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use crate::{
    diagnose::{
        inventory::{self, Rank, only},
        thresholds::ABOVE_ITS_LIKE,
        waits::{Job, Link, Machine},
    },
    model::{Duration, host::Indices},
};

pub struct Suspects<'a> {
    job: &'a Job,
    machine: &'a Machine,
    pub ranks: Vec<&'a Rank>,
}

impl<'a> Suspects<'a> {
    pub fn on(machine: &'a Machine, job: &'a Job, launched: Option<&'a inventory::Job>) -> Self {
        let is_there = |rank: &&Rank| {
            rank.ending.is_none() && rank.addresses.iter().any(|port| machine.ports.contains(port))
        };
        Self {
            job,
            machine,
            ranks: launched.into_iter().flat_map(inventory::Job::ranks).filter(is_there).collect(),
        }
    }

    pub fn blocked(&self) -> Option<&'a Rank> {
        self.sole(Rank::is_blocked)
    }

    pub fn stuck(&self) -> Option<&'a Rank> {
        let is_awaited = |rank: &Rank| self.outbound(rank).any(|link| link.open != 0);
        let threads = |rank: &Rank| rank.stall.as_ref().map(|stall| stall.threads.clone());
        // The ranks that only wait all do so in the same way.
        let is_odd = |rank: &Rank| {
            self.ranks.len() > 2
                && only(self.others(rank).map(threads))
                    .flatten()
                    .zip(threads(rank))
                    .is_some_and(|(usual, own)| usual != own)
        };
        self.sole(|_| true)
            .or_else(|| self.blocked())
            .or_else(|| self.sole(|rank| self.has_cleared_least(rank)))
            .or_else(|| self.sole(is_awaited))
            .or_else(|| self.sole(is_odd))
    }

    /// The one that is waited for most; or, where they send together, the one that has nothing in its queues for longest.
    pub fn slowest(&self) -> Option<&'a Rank> {
        let awaited = |rank: &Rank| self.outbound(rank).fold(Duration::ZERO, |sum, link| sum + link.latest.1);
        let idle = |rank: &Rank| {
            rank.owner.pid.and_then(|pid| self.machine.idle_ranks.get(&pid).copied()).unwrap_or_default()
        };
        let leader = |time: &dyn Fn(&Rank) -> Duration, lead: f64| {
            self.sole(|rank| {
                self.others(rank).all(|other| time(rank).nanos() as f64 > lead * time(other).nanos() as f64)
            })
        };
        leader(&awaited, 2.0).or_else(|| leader(&idle, ABOVE_ITS_LIKE))
    }

    /// A rank that has launched a collective clears its messages, whether or not its GPU has any to send. On a ring it has then cleared
    /// more than it has sent.
    pub fn has_launched(&self, rank: &Rank) -> Option<bool> {
        let ([cleared, modulus], sent) = (self.cleared(rank)?, position(self.outbound(rank), |_| 0)?);
        let senders: BTreeSet<_> = self.inbound(rank).map(|link| link.machines[0]).collect();
        let is_on_a_ring = self.outbound(rank).all(|link| !senders.contains(&link.machines[1]));
        match cleared.wrapping_sub(sent[0]).checked_rem(modulus.min(sent[1]))? {
            _ if self.inbound(rank).any(|link| link.open != 0) => Some(true),
            0 => Some(false),
            lead => (is_on_a_ring && lead <= Indices::OPEN_LIMIT).then_some(true),
        }
    }

    /// While all others of its machine have cleared equally many.
    fn has_cleared_least(&self, rank: &Rank) -> bool {
        let lag = || {
            let ([own, modulus], [others, _]) =
                (self.cleared(rank)?, only(self.others(rank).map(|other| self.cleared(other)))??);
            let most = Indices::OPEN_LIMIT.saturating_mul(self.inbound(rank).count() as u32);
            Some((1..=most.min(modulus / 4)).contains(&others.wrapping_sub(own).checked_rem(modulus)?))
        };
        lag() == Some(true)
    }

    fn cleared(&self, rank: &Rank) -> Option<[u32; 2]> {
        position(self.inbound(rank), |link| link.open)
    }

    fn inbound(&self, rank: &Rank) -> impl Iterator<Item = &'a Link> {
        let is_its =
            |[_, port]: [Address; 2], pid| rank.owner.pid == Some(pid) && rank.addresses.contains(&port);
        self.job.links.iter().filter(move |&(&(path, pid), _)| is_its(path, pid)).map(|(_, link)| &**link)
    }

    fn outbound(&self, rank: &Rank) -> impl Iterator<Item = &'a Link> {
        rank.addresses.iter().flat_map(|&port| self.job.links_from(port))
    }

    fn others(&self, rank: &Rank) -> impl Iterator<Item = &'a Rank> {
        self.ranks.iter().copied().filter(move |other| other.owner.pid != rank.owner.pid)
    }

    fn sole(&self, is_it: impl Fn(&Rank) -> bool) -> Option<&'a Rank> {
        let mut ranks = self.ranks.iter().copied().filter(|rank| is_it(rank));
        ranks.next().filter(|_| ranks.next().is_none())
    }
}

/// The messages that these links have carried and `more`, and where that count wraps.
fn position<'a>(links: impl Iterator<Item = &'a Link>, more: impl Fn(&Link) -> u32) -> Option<[u32; 2]> {
    let own = |link: &Link| link.position.map(|[count, modulus]| [count.wrapping_add(more(link)), modulus]);
    let sum = |[one, modulus]: [u32; 2], [other, own]: [u32; 2]| [one.wrapping_add(other), modulus.min(own)];
    let [count, modulus] = links.map(own).reduce(|one, other| Some(sum(one?, other?)))??;
    Some([count.checked_rem(modulus)?, modulus])
}

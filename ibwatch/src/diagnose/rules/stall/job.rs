//! The hosts that worked together until one of them went quiet, and how their last step stands.

use std::collections::BTreeMap;

use ibwatch_common::wire::Address;

use crate::{
    diagnose::{
        history::{Fact, History, Host, Path},
        thresholds::{
            EVEN_STEPS_PERCENT, LEAD_PERCENT, QUIET_STEPS, QUIET_TIME, SEVERAL_PEERS, lasts, reaches,
        },
    },
    model::{Duration, Instant, fabric::HostState, tick::Balance},
};

pub struct Job<'a> {
    history: &'a History,
    /// Each with its peers in the job.
    pub hosts: BTreeMap<Address, Vec<Address>>,
    /// Its hosts exchange requests in step, so that their counts can be compared.
    is_counted: bool,
}

impl<'a> Job<'a> {
    pub fn around(address: Address, history: &'a History) -> Option<Self> {
        let first = history.host(address)?;
        let reach = QUIET_TIME.max(first.period().unwrap_or_default() * QUIET_STEPS);
        let since = first.last_step? - reach;
        let (mut job, mut open) =
            (Self { history, hosts: BTreeMap::new(), is_counted: first.exchanges }, vec![address]);
        while let Some(host) = open.pop() {
            if !job.hosts.contains_key(&host) {
                // Storage that a job writes to is no part of it.
                let takes_part = |&peer: &Address| {
                    history.host(peer).is_some_and(|peer| peer.exchanges || !job.is_counted)
                };
                let peers: Vec<_> = history.partners(host, since).filter(takes_part).collect();
                open.extend(peers.iter().filter(|peer| !job.hosts.contains_key(peer)));
                job.hosts.insert(host, peers);
            }
        }
        (job.hosts.len() > 1).then_some(job)
    }

    pub fn members(&self) -> impl Iterator<Item = (Address, &'a Host)> {
        self.hosts.keys().filter_map(|&address| Some((address, self.history.host(address)?)))
    }

    fn paths(&self) -> impl Iterator<Item = &'a Path> {
        self.hosts.iter().flat_map(move |(&host, peers)| {
            peers.iter().filter_map(move |&peer| self.history.path(host, peer))
        })
    }

    fn last_step(&self, host: Address) -> Option<Instant> {
        self.history.host(host)?.last_step
    }

    pub fn last_request(&self) -> Option<Instant> {
        self.members().filter_map(|(_, host)| host.last_step).max()
    }

    pub fn is_all_acknowledged(&self) -> bool {
        self.paths().any(|path| path.requests.is_some()) && !self.is_held_up_by_the_network()
    }

    /// A request has had no answer, or is still being resent.
    pub fn is_held_up_by_the_network(&self) -> bool {
        self.paths().any(|path| {
            path.requests.is_some_and(|requests| requests.unacknowledged)
                || path.last_stall.is_some_and(|stall| {
                    path.last_answer.is_none_or(|answer| (stall - answer) > QUIET_TIME / 2)
                })
        })
    }

    /// The one port whose instance is gone. An instance that has ended while its machine worked on says nothing.
    pub fn unreachable(&self, is_one_machine: impl Fn(Address, Address) -> bool) -> Option<(Address, Fact)> {
        let mut facts = self.members().filter_map(|(address, host)| Some((address, host.fact?)));
        let mut gone = facts.by_ref().filter(|(_, fact)| fact.state == HostState::Unreachable);
        let first = gone.next()?;
        (gone.all(|(other, _)| is_one_machine(first.0, other)) && !self.has_ended_well()).then_some(first)
    }

    /// Whether a process is known to have been stopped or killed at another port than this.
    pub fn has_failed_elsewhere(&self, culprit: Address) -> bool {
        let has_failed = |host: &Host| {
            host.fact.is_some_and(|fact| matches!(fact.state, HostState::Stopped | HostState::Killed))
        };
        self.members().any(|(address, host)| address != culprit && has_failed(host))
    }

    fn balance(&self, host: Address, peer: Address) -> Option<Balance> {
        self.history.path(host, peer)?.requests?.balance
    }

    fn count(&self, host: Address, balance: Option<Balance>) -> usize {
        self.hosts
            .get(&host)
            .into_iter()
            .flatten()
            .filter(|&&peer| self.balance(host, peer) == balance)
            .count()
    }

    fn has_ended_well(&self) -> bool {
        let has_exited =
            self.members().any(|(_, host)| host.fact.is_some_and(|fact| fact.state == HostState::Exited));
        let is_level =
            self.hosts.keys().all(|&host| self.waiting_for(host) == 0) && self.first_by_time().is_none();
        if self.is_counted { is_level && !self.is_held_up_by_the_network() } else { has_exited }
    }

    pub fn waiting_for(&self, host: Address) -> usize {
        self.count(host, Some(Balance::Behind))
    }

    /// With how many peers wait for it. None if the last step is complete, or no one host holds it up.
    pub fn first_to_stop(&self) -> Option<(Address, usize)> {
        if self.is_counted { self.first_by_counts() } else { Some((self.first_by_time()?, 0)) }
    }

    /// The host that others wait for, and that waits for nobody.
    fn first_by_counts(&self) -> Option<(Address, usize)> {
        let is_awaited = |&(&host, _): &(&Address, _)| {
            self.waiting_for(host) != 0 && self.count(host, Some(Balance::Ahead)) == 0
        };
        let awaited: Vec<_> = self.hosts.iter().filter(is_awaited).collect();
        let &(&host, peers) = awaited.iter().min_by_key(|(host, _)| self.last_step(**host))?;
        // Others may seem to wait for nobody only because a count of theirs is not known.
        if awaited.iter().any(|&(&other, _)| other != host && self.count(other, None) == 0) {
            return None;
        }
        // It may itself wait for a host that is out of sight.
        if peers.len() < SEVERAL_PEERS {
            return None;
        }
        let (waiting, stopped) = (self.waiting_for(host), self.last_step(host)?);
        // A server holds its answers back until it has heard from every worker.
        let is_server = peers.iter().all(|peer| self.hosts.get(peer).is_some_and(|peers| peers.len() == 1));
        let is_earlier = |&peer: &Address| {
            self.history.path(peer, host).is_some_and(|path| path.last_active <= Some(stopped))
        };
        let since =
            self.history.host(host)?.period().map_or(stopped, |period| stopped - period * QUIET_STEPS);
        let workers: Vec<_> = self.history.partners(host, since).collect();
        if is_server && workers.len() > SEVERAL_PEERS {
            let mut missing = workers.iter().copied().filter(is_earlier);
            return match (missing.next(), missing.next()) {
                (Some(worker), None) => Some((worker, 1)),
                (None, _) => Some((host, waiting)),
                _ => None,
            };
        }
        // It does not wait for a peer that went on into a step which it never began itself.
        let lead = self
            .history
            .host(host)?
            .period()
            .map_or(Duration::from_nanos(u64::MAX), |period| period / 100 * LEAD_PERCENT);
        let is_cleared = |&peer: &Address| {
            self.balance(host, peer).is_some() || self.last_step(peer) > Some(stopped + lead)
        };
        let is_known = peers.iter().all(is_cleared)
            || awaited.len() == 1 && reaches(waiting as u64, 60, peers.len() as u64);
        if !is_known {
            return self
                .earliest_in_doubt(host)
                .map(|earliest| (earliest, self.waiting_for(earliest).max(1)));
        }
        peers.iter().any(|&peer| self.last_step(peer) > Some(stopped)).then_some((host, waiting))
    }

    /// The peer that an awaited host waits for in turn, though their counts are in doubt: it stopped before all others.
    fn earliest_in_doubt(&self, awaited: Address) -> Option<Address> {
        let (&earliest, peers) = self.hosts.iter().min_by_key(|(host, _)| self.last_step(**host))?;
        let is_in_doubt = peers.contains(&awaited) && self.balance(awaited, earliest).is_none();
        let waits_for_nobody =
            self.count(earliest, Some(Balance::Ahead)) == 0 && self.count(earliest, None) == 1;
        (is_in_doubt && waits_for_nobody && peers.len() >= SEVERAL_PEERS).then_some(earliest)
    }

    /// The one host that left out a step that all the others began.
    fn first_by_time(&self) -> Option<Address> {
        // A listing of QPs may be seconds late.
        if self.paths().any(|path| path.is_from_queues) {
            return None;
        }
        let stops = self.members().map(|(address, host)| Some((host.last_step?, address, host.period()?)));
        let mut stops: Vec<_> = stops.collect::<Option<_>>()?;
        stops.sort_unstable();
        let &[(first, address, period), (second, ..), _, ..] = &stops[..] else { return None };
        let is_in_step =
            stops.iter().all(|&(.., other)| lasts(other.min(period), EVEN_STEPS_PERCENT, other.max(period)))
                && self.members().all(|(_, host)| host.has_even_steps());
        // Those that wait for a rank do not exit.
        let has_exited = |host: &Host| host.fact.is_some_and(|fact| fact.state == HostState::Exited);
        if self.members().any(|(other, host)| other != address && has_exited(host)) {
            return None;
        }
        let is_inside = self.hosts.get(&address)?.len() >= SEVERAL_PEERS;
        (is_in_step && is_inside && lasts(second - first, LEAD_PERCENT, period)).then_some(address)
    }
}

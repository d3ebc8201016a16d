//! Sums the flows by pair of hosts and overall. These sums outlive the flows, and never go backwards.

use foldhash::HashMap;
use ibwatch_common::{
    layout::{Counters, FlowKey},
    wire::Address,
};

use super::{Moment, QpFilter, Tally, flows::Flows, time::IDLE_LIMIT};

/// How many pairs of hosts, counting each direction, have figures of their own.
const PEER_LIMIT: usize = 32_768;

/// One direction between two hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hosts {
    pub source: Address,
    pub destination: Address,
    /// As in a [`FlowKey`]: 0 stands for all flows that found no room in the tables.
    pub protocol: u32,
}

impl Hosts {
    pub fn of(key: &FlowKey) -> Self {
        Self { source: key.source, destination: key.destination, protocol: key.protocol }
    }

    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }
}

/// What was booked at one time. Packets and bytes stand under their sender, and all else under the
/// requester: a NAK is booked in the direction of the request that it refuses.
pub type Deltas = HashMap<Hosts, Tally>;

#[derive(Default)]
pub struct Account {
    pub interval: Tally,
    /// Before the current interval.
    pub earlier: Tally,
    pub opened: u64,
    last_active: u64,
}

impl Account {
    pub fn total(&self) -> Tally {
        let mut total = self.earlier.clone();
        total += &self.interval;
        total
    }

    fn close_interval(&mut self) {
        self.earlier += &std::mem::take(&mut self.interval);
    }
}

#[derive(Default)]
pub struct Ledger {
    pub overall: Account,
    pub peers: HashMap<Hosts, Account>,
    /// Bookings that went to the overall figures only.
    pub turned_away: u64,
    untracked: Counters,
}

impl Ledger {
    pub fn add_untracked(&mut self, counters: &Counters) {
        self.untracked += counters;
    }

    /// Books what is fresh on the flows that `qps` select. The others keep theirs, since pairing may
    /// yet show that they are selected.
    pub fn book(&mut self, flows: &mut Flows, qps: &[QpFilter], now: Moment) -> Deltas {
        let due = flows.iter().filter(|(_, flow)| !flow.fresh.is_empty() && flows.is_selected(flow, qps));
        let due: Vec<_> = due.map(|(id, _)| id).collect();
        let mut deltas = Deltas::default();
        for id in due {
            let flow = &mut flows[id];
            let mut fresh = std::mem::take(&mut flow.fresh);
            flow.interval += &fresh;
            let (hosts, feedback) = (Hosts::of(&flow.key), fresh.take_feedback());
            *deltas.entry(hosts).or_default() += &fresh;
            if !feedback.is_empty() {
                *deltas.entry(hosts.reversed()).or_default() += &feedback;
            }
        }
        for (hosts, delta) in &deltas {
            if self.peers.len() < PEER_LIMIT || self.peers.contains_key(hosts) {
                let peer = self
                    .peers
                    .entry(*hosts)
                    .or_insert_with(|| Account { opened: now.steady, ..Account::default() });
                peer.interval += delta;
                peer.last_active = now.steady;
            } else {
                self.turned_away += 1;
            }
        }
        if !self.untracked.is_zero() && qps.is_empty() {
            deltas.entry(Hosts::default()).or_default().counters = std::mem::take(&mut self.untracked);
        }
        for delta in deltas.values() {
            self.overall.interval += delta;
        }
        deltas
    }

    pub fn close_interval(&mut self) {
        self.overall.close_interval();
        self.peers.values_mut().for_each(Account::close_interval);
    }

    /// Idle peers stay for the summary until their room is needed.
    pub fn expire(&mut self, now: Moment) {
        if self.peers.len() > PEER_LIMIT / 2 {
            self.peers.retain(|_, peer| now.steady.saturating_sub(peer.last_active) <= IDLE_LIMIT);
        }
    }
}

//! Finds the flow whose requests a flow's responses answer. A BTH names only its destination QP, and
//! most AI stacks connect out of band and start every QP at PSN 0, so this has to be inferred.
//!
//! The evidence, strongest first: the connection manager or the host's QP table; UDP source ports that
//! derive from the two QP numbers; which flows had asked for the PSNs that were answered; equal source
//! ports; and the order of the responses.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};

use ibwatch_common::{layout::FlowKey, wire::Psn};

use super::{
    requests::Response,
    source_ports::{self, Ports},
    state::FlowState,
};
use crate::{
    analysis::flows::{FlowId, Flows, PerFlow},
    model::{Hosts, Moment, time::SECOND},
};

type States = PerFlow<FlowState>;

/// An ambiguous response waits this long for better evidence, or until its flow has this many waiting.
const HOLD_TIME: u64 = SECOND;
const HOLD_LIMIT: usize = 64;
/// How many unpaired flows are tried for one response: those nearest in PSN.
const CANDIDATE_LIMIT: usize = 1024;
/// So are this many of the newest, which a crowd of dead flows at the same PSN would otherwise hide.
const NEWCOMER_LIMIT: usize = 64;
/// And this many that have a partner, in case their ports derive from this flow's QP number.
const CLAIM_LIMIT: usize = 64;
/// Unpaired flows are indexed by their latest PSN, in blocks of this many.
const PSN_BLOCK: u32 = 1 << 12;

/// A flow's part in pairing.
#[derive(Default)]
struct Pairing {
    basis: Basis,
    /// A response has contradicted the pairing, so it is open to correction.
    is_doubted: bool,
    /// Where the flow is listed in [`QpPairer::requesters`].
    listed: Option<(List, u32)>,
    held: Vec<Response>,
    /// Responses that no flow had asked for.
    strays: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Basis {
    Handshake,
    DerivedPorts,
    /// No other flow fitted as well.
    #[default]
    Elimination,
    Order,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    /// Flows that lack a trusted partner.
    Waiting,
    /// Flows paired by order alone, which a flow whose own pairing has proved wrong may claim.
    Guessed,
    /// Flows paired by elimination, perhaps before the true partner was seen. Derived ports may claim them.
    Inferred,
}

#[derive(Clone, Copy, Debug)]
struct Candidate {
    id: FlowId,
    /// How many of the responses it had asked for.
    answered: usize,
    ports: Ports,
    /// When it sent the earliest of those requests.
    asked_at: u64,
}

impl Candidate {
    /// Derived ports come first, since a capture may lack any request.
    fn merit(&self) -> (bool, usize, Ports) {
        (self.ports == Ports::Derived, self.answered, self.ports)
    }
}

#[derive(Default)]
pub struct QpPairer {
    pairings: PerFlow<Pairing>,
    /// Flows that have made requests and may yet get a new partner, by the block of their latest PSN.
    requesters: BTreeSet<(Hosts, List, u32, FlowId)>,
    /// The latest to have been listed as waiting, which they may no longer be.
    newcomers: VecDeque<FlowId>,
    /// Flows that hold responses: by the time of the first, and by their hosts.
    holding: BTreeSet<(u64, FlowId)>,
    holding_between: BTreeSet<(Hosts, u64, FlowId)>,
}

impl QpPairer {
    pub fn holding_since(&self) -> Option<u64> {
        self.holding.first().map(|&(since, _)| since)
    }

    /// Flow `id` has made a request.
    pub fn requested(&mut self, flows: &Flows, states: &States, id: FlowId) {
        let list = match &self.pairings[id] {
            pairing if flows.partner(id).is_none() || pairing.is_doubted => List::Waiting,
            Pairing { basis: Basis::Order, .. } => List::Guessed,
            Pairing { basis: Basis::Elimination, listed: None, .. } => List::Inferred,
            _ => return,
        };
        if let Some(psn) = states[id].requests.latest_psn() {
            self.list(flows, id, Some((list, block_of(psn))));
        }
    }

    /// Whether a response on flow `id` can go straight to its partner.
    pub fn is_settled(&mut self, flows: &Flows, states: &States, id: FlowId, response: &Response) -> bool {
        let (pairing, Some(partner)) = (&self.pairings[id], flows.partner(id)) else { return false };
        // The ports change when a QP is connected anew.
        let is_proven = || match pairing.basis {
            Basis::Handshake => true,
            Basis::DerivedPorts => ports(flows, states, partner, id) == Ports::Derived,
            Basis::Elimination | Basis::Order => false,
        };
        if !pairing.is_doubted && states[partner].requests.is_contradicted_by(response) && !is_proven() {
            for id in [id, partner] {
                self.pairings[id].is_doubted = true;
                self.requested(flows, states, id);
            }
        }
        let pairing = &self.pairings[id];
        !pairing.is_doubted && pairing.held.is_empty()
    }

    /// Takes a response that cannot be delivered yet. Returns those that can be now, with their flows.
    pub fn hold(
        &mut self,
        flows: &mut Flows,
        states: &States,
        id: FlowId,
        response: Response,
    ) -> Vec<(FlowId, Response)> {
        let (hosts, pairing) = (hosts_of(flows.key(id)), &mut self.pairings[id]);
        pairing.held.push(response);
        let count = pairing.held.len();
        if count == 1 {
            // A search costs too much to repeat for each response whose request the capture lacks.
            let strays = pairing.strays;
            let is_due = strays < 16 || strays % 16 == 0 || response.nak.is_some();
            if !pairing.is_doubted && (!is_due || self.candidates(flows, states, id).is_empty()) {
                self.pairings[id].strays = strays.wrapping_add(1);
                return self.release(flows, id);
            }
            self.holding.insert((response.at.steady, id));
            self.holding_between.insert((hosts, response.at.steady, id));
        }
        if count >= HOLD_LIMIT {
            return self.settle(flows, states, hosts);
        }
        if count.is_power_of_two()
            && let Some(partner) = self.evident_partner(flows, states, id)
        {
            return self.pair_and_release(flows, states, id, partner, Basis::Elimination);
        }
        Vec::new()
    }

    /// Settles the flows that have held a response long enough by `now`, or all.
    pub fn settle_overdue(
        &mut self,
        flows: &mut Flows,
        states: &States,
        now: Option<Moment>,
    ) -> Vec<(FlowId, Response)> {
        let mut released = Vec::new();
        while let Some(&(since, id)) = self.holding.first()
            && now.is_none_or(|now| now.steady >= since + HOLD_TIME)
        {
            released.extend(self.settle(flows, states, hosts_of(flows.key(id))));
        }
        released
    }

    pub fn pair(&mut self, flows: &mut Flows, states: &States, one: FlowId, other: FlowId, basis: Basis) {
        let former = [one, other].map(|id| flows.partner(id));
        flows.pair(one, other);
        for id in [one, other] {
            let pairing = &mut self.pairings[id];
            (pairing.basis, pairing.is_doubted, pairing.strays) = (basis, false, 0);
            self.list(flows, id, None);
        }
        if let [Some(left), Some(right)] = former
            && flows.partner(left).is_none()
        {
            // Two pairs were crossed, most likely with each other.
            self.pair(flows, states, left, right, Basis::Order);
        }
        former.into_iter().flatten().for_each(|id| self.requested(flows, states, id));
    }

    /// Pairs two flows for certain. Returns the responses that this releases.
    pub fn confirm(
        &mut self,
        flows: &mut Flows,
        states: &States,
        [one, other]: [FlowId; 2],
    ) -> Vec<(FlowId, Response)> {
        if self.pairings[one].basis == Basis::Handshake {
            return Vec::new();
        }
        self.pair(flows, states, one, other, Basis::Handshake);
        [one, other].into_iter().flat_map(|id| self.release(flows, id)).collect()
    }

    pub fn forget(&mut self, flows: &Flows, id: FlowId) {
        self.list(flows, id, None);
        self.release(flows, id);
        self.pairings.take(id);
    }

    /// The partner of flow `id`, if waiting could not bring a better one.
    fn evident_partner(&self, flows: &Flows, states: &States, id: FlowId) -> Option<Candidate> {
        if self.pairings[id].is_doubted {
            return None;
        }
        let &[only] = self.candidates(flows, states, id).as_slice() else { return None };
        let Candidate { answered, ports, .. } = only;
        let is_alone = || self.between(hosts_of(flows.key(id)).reversed(), List::Waiting, 0).nth(1).is_none();
        let fits_all = answered == evidence(&self.pairings[id]).count();
        (ports == Ports::Derived || fits_all && (ports == Ports::Equal || is_alone())).then_some(only)
    }

    /// Pairs all flows between two hosts that hold responses: first by elimination, then by order.
    fn settle(&mut self, flows: &mut Flows, states: &States, hosts: Hosts) -> Vec<(FlowId, Response)> {
        const ELIMINATION_ROUNDS: usize = 4;
        let mut released = Vec::new();
        for round in 0..=ELIMINATION_ROUNDS {
            let holding = self.holding_between.range((hosts, 0, 0)..=(hosts, u64::MAX, FlowId::MAX));
            for id in holding.map(|&(_, _, id)| id).collect::<Vec<_>>() {
                let candidates = self.candidates(flows, states, id);
                if candidates.len() > 1 && round < ELIMINATION_ROUNDS {
                    continue;
                }
                let basis = if candidates.len() > 1 { Basis::Order } else { Basis::Elimination };
                released.extend(match candidates.into_iter().min_by_key(|candidate| candidate.asked_at) {
                    Some(partner) => self.pair_and_release(flows, states, id, partner, basis),
                    None => self.release(flows, id),
                });
            }
        }
        released
    }

    /// The waiting flows that fit the responses of flow `id` best.
    fn candidates(&self, flows: &Flows, states: &States, id: FlowId) -> Vec<Candidate> {
        let (responder, pairing) = (id, &self.pairings[id]);
        let is_taken = flows.partner(responder).is_some() && !pairing.is_doubted;
        let Some(first) = pairing.held.first().filter(|_| !is_taken) else { return Vec::new() };
        let (hosts, near) =
            (hosts_of(flows.key(responder)).reversed(), block_of(first.psn.plus(-(PSN_BLOCK as i32))));
        let mut tried = self.waiting(flows, hosts, near);
        let waiting = tried.len();
        let limit = if pairing.is_doubted { CANDIDATE_LIMIT } else { CLAIM_LIMIT };
        tried.extend(self.between(hosts, List::Guessed, near).take(limit));
        let open = if pairing.is_doubted { tried.len() } else { waiting };
        tried.extend(self.between(hosts, List::Inferred, near).take(CLAIM_LIMIT));
        // Where many flows share a port, some pair of QP numbers yields it by chance.
        let has_same_port =
            |id: &&FlowId| states[**id].profile.source_port == states[responder].profile.source_port;
        let most = if tried.iter().filter(has_same_port).count() > 2 { Ports::Equal } else { Ports::Derived };

        let mut best: Vec<Candidate> = Vec::new();
        for (index, id) in tried.into_iter().enumerate() {
            let ports = ports(flows, states, id, responder).min(most);
            if index >= open && ports != Ports::Derived {
                continue;
            }
            let requests = &states[id].requests;
            // The present partner wins a tie, and is not blamed for requests that the capture missed.
            let asked = evidence(pairing).filter_map(|response| {
                let asked_at = requests.answerable(response);
                if flows.partner(responder) == Some(id) {
                    (asked_at.is_some() || requests.has_skipped(response.psn)).then_some(0)
                } else {
                    asked_at
                }
            });
            let (answered, asked_at) =
                asked.fold((0, u64::MAX), |(count, first), at| (count + 1, first.min(at)));
            let candidate = Candidate { id, answered, ports, asked_at };
            // A wrong partner may have answered all of its requests already.
            if answered == 0 && candidate.ports != Ports::Derived {
                continue;
            }
            best.retain(|other| other.merit() >= candidate.merit());
            if best.first().is_none_or(|other| other.merit() == candidate.merit()) {
                best.push(candidate);
            }
        }
        best
    }

    fn waiting(&self, flows: &Flows, hosts: Hosts, near: u32) -> Vec<FlowId> {
        let mut waiting: Vec<_> = self.between(hosts, List::Waiting, near).take(CANDIDATE_LIMIT).collect();
        if waiting.len() == CANDIDATE_LIMIT {
            let is_waiting = |&&id: &&FlowId| {
                matches!(self.pairings[id].listed, Some((List::Waiting, _)))
                    && hosts_of(flows.key(id)) == hosts
            };
            waiting.extend(self.newcomers.iter().filter(is_waiting));
            waiting.sort_unstable();
            waiting.dedup();
        }
        waiting
    }

    /// The flows of a list between two hosts, from PSN block `from` on and round again.
    fn between(&self, hosts: Hosts, list: List, from: u32) -> impl Iterator<Item = FlowId> {
        let blocks = |start, end| self.requesters.range((hosts, list, start, 0)..(hosts, list, end, 0));
        blocks(from, u32::MAX).chain(blocks(0, from)).map(|&(.., id)| id)
    }

    fn list(&mut self, flows: &Flows, id: FlowId, place: Option<(List, u32)>) {
        let hosts = hosts_of(flows.key(id));
        let listed = std::mem::replace(&mut self.pairings[id].listed, place);
        if listed != place {
            if let Some((list, block)) = listed {
                self.requesters.remove(&(hosts, list, block, id));
            }
            if matches!(place, Some((List::Waiting, _))) {
                self.newcomers.truncate(NEWCOMER_LIMIT - 1);
                self.newcomers.push_front(id);
            }
            self.requesters.extend(place.map(|(list, block)| (hosts, list, block, id)));
        }
    }

    fn pair_and_release(
        &mut self,
        flows: &mut Flows,
        states: &States,
        id: FlowId,
        partner: Candidate,
        basis: Basis,
    ) -> Vec<(FlowId, Response)> {
        let hosts = hosts_of(flows.key(partner.id));
        let basis = match partner.ports {
            Ports::Derived => Basis::DerivedPorts,
            // Elimination among guesses is no better than they are.
            _ if self.between(hosts, List::Guessed, 0).next().is_some() => Basis::Order,
            _ => basis,
        };
        self.pair(flows, states, id, partner.id, basis);
        self.requested(flows, states, partner.id);
        let mut released = self.release(flows, id);
        released.extend(self.release(flows, partner.id));
        released
    }

    fn release(&mut self, flows: &Flows, id: FlowId) -> Vec<(FlowId, Response)> {
        let held = std::mem::take(&mut self.pairings[id].held);
        if let Some(first) = held.first() {
            self.holding.remove(&(first.at.steady, id));
            self.holding_between.remove(&(hosts_of(flows.key(id)), first.at.steady, id));
        }
        held.into_iter().map(|response| (id, response)).collect()
    }
}

/// Regardless of protocol: one end may speak RoCEv1 and the other RoCEv2.
fn hosts_of(key: &FlowKey) -> Hosts {
    Hosts { protocol: None, ..Hosts::of(key) }
}

fn ports(flows: &Flows, states: &States, requester: FlowId, responder: FlowId) -> Ports {
    // Each flow is named after the QP that sends the other.
    let qps = [responder, requester].map(|id| flows.key(id).id);
    source_ports::ports(qps, [requester, responder].map(|id| states[id].profile.source_port))
}

fn block_of(psn: Psn) -> u32 {
    psn.get() / PSN_BLOCK
}

/// The held responses that are weighed: the first and last few, which bounds the cost of a search.
fn evidence(responder: &Pairing) -> impl Iterator<Item = &Response> {
    let held = &responder.held;
    let (first, rest) = held.split_at(held.len().min(8));
    first.iter().chain(&rest[rest.len().saturating_sub(4)..])
}

//! Finds the flow whose requests a flow's responses answer. A BTH names only its destination QP, and
//! most AI stacks connect out of band and start every QP at PSN 0, so this has to be inferred.
//!
//! The evidence, strongest first: the connection manager or the host's QP table; UDP source ports that
//! derive from the two QP numbers; which flows had asked for the PSNs that were answered; equal source
//! ports; and the order of the responses.

use std::collections::{BTreeSet, VecDeque};

use ibwatch_common::{layout::FlowKey, wire::Psn};

use super::{
    requests::Response,
    source_ports::{Ports, ports},
};
use crate::analysis::{
    Hosts, Moment,
    flows::{Flow, FlowId, Flows},
    time::SECOND,
};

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
pub struct Standing {
    basis: Basis,
    /// A response has contradicted the pairing, so it is open to correction.
    is_doubted: bool,
    /// Where the flow is listed in [`Matchmaker::requesters`].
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
pub struct Matchmaker {
    /// Flows that have made requests and may yet get a new partner, by the block of their latest PSN.
    requesters: BTreeSet<(Hosts, List, u32, FlowId)>,
    /// The latest to have been listed as waiting, which they may no longer be.
    newcomers: VecDeque<FlowId>,
    /// Flows that hold responses: by the time of the first, and by their hosts.
    holding: BTreeSet<(u64, FlowId)>,
    holding_between: BTreeSet<(Hosts, u64, FlowId)>,
}

impl Matchmaker {
    pub fn holding_since(&self) -> Option<u64> {
        self.holding.first().map(|&(since, _)| since)
    }

    /// Flow `id` has made a request.
    pub fn requested(&mut self, flows: &mut Flows, id: FlowId) {
        let flow = &flows[id];
        let list = match &flow.roce.standing {
            standing if flow.partner.is_none() || standing.is_doubted => List::Waiting,
            Standing { basis: Basis::Order, .. } => List::Guessed,
            Standing { basis: Basis::Elimination, listed: None, .. } => List::Inferred,
            _ => return,
        };
        if let Some(psn) = flow.roce.requests.latest_psn() {
            self.list(flows, id, Some((list, block_of(psn))));
        }
    }

    /// Whether a response on flow `id` can go straight to its partner.
    pub fn is_settled(&mut self, flows: &mut Flows, id: FlowId, response: &Response) -> bool {
        let (standing, Some(partner)) = (&flows[id].roce.standing, flows[id].partner) else { return false };
        // The ports change when a QP is connected anew.
        let is_proven = || match standing.basis {
            Basis::Handshake => true,
            Basis::DerivedPorts => ports(&flows[partner], &flows[id]) == Ports::Derived,
            Basis::Elimination | Basis::Order => false,
        };
        if !standing.is_doubted && flows[partner].roce.requests.is_contradicted_by(response) && !is_proven() {
            for id in [id, partner] {
                flows[id].roce.standing.is_doubted = true;
                self.requested(flows, id);
            }
        }
        let standing = &flows[id].roce.standing;
        !standing.is_doubted && standing.held.is_empty()
    }

    /// Takes a response that cannot be delivered yet. Returns those that can be now, with their flows.
    pub fn hold(&mut self, flows: &mut Flows, id: FlowId, response: Response) -> Vec<(FlowId, Response)> {
        let (hosts, standing) = (hosts_of(&flows[id].key), &mut flows[id].roce.standing);
        standing.held.push(response);
        let count = standing.held.len();
        if count == 1 {
            // A search costs too much to repeat for each response whose request the capture lacks.
            let strays = standing.strays;
            let is_due = strays < 16 || strays % 16 == 0 || response.nak.is_some();
            if !standing.is_doubted && (!is_due || self.candidates(flows, id).is_empty()) {
                flows[id].roce.standing.strays = strays.wrapping_add(1);
                return self.release(flows, id);
            }
            self.holding.insert((response.at.steady, id));
            self.holding_between.insert((hosts, response.at.steady, id));
        }
        if count >= HOLD_LIMIT {
            return self.settle(flows, hosts);
        }
        if count.is_power_of_two()
            && let Some(partner) = self.evident_partner(flows, id)
        {
            return self.pair_and_release(flows, id, partner, Basis::Elimination);
        }
        Vec::new()
    }

    /// Settles the flows that have held a response long enough by `now`, or all.
    pub fn settle_overdue(&mut self, flows: &mut Flows, now: Option<Moment>) -> Vec<(FlowId, Response)> {
        let mut released = Vec::new();
        while let Some(&(since, id)) = self.holding.first()
            && now.is_none_or(|now| now.steady >= since + HOLD_TIME)
        {
            released.extend(self.settle(flows, hosts_of(&flows[id].key)));
        }
        released
    }

    pub fn pair(&mut self, flows: &mut Flows, one: FlowId, other: FlowId, basis: Basis) {
        let jilted = [one, other].map(|id| flows[id].partner);
        flows.pair(one, other);
        for id in [one, other] {
            let standing = &mut flows[id].roce.standing;
            (standing.basis, standing.is_doubted, standing.strays) = (basis, false, 0);
            self.list(flows, id, None);
        }
        if let [Some(left), Some(right)] = jilted
            && flows[left].partner.is_none()
        {
            // Two pairs were crossed, most likely with each other.
            self.pair(flows, left, right, Basis::Order);
        }
        jilted.into_iter().flatten().for_each(|id| self.requested(flows, id));
    }

    /// Pairs for certain each flow whose opposite is `named`. Returns the responses that this releases.
    pub fn confirm(
        &mut self,
        flows: &mut Flows,
        named: impl Fn(&FlowKey) -> Option<FlowKey>,
    ) -> Vec<(FlowId, Response)> {
        let open = flows.iter().filter(|(_, flow)| flow.roce.standing.basis != Basis::Handshake);
        let pairs: Vec<_> =
            open.filter_map(|(id, flow)| Some([id, flows.find(&named(&flow.key)?)?])).collect();
        let mut released = Vec::new();
        for [one, other] in pairs {
            self.pair(flows, one, other, Basis::Handshake);
            released.extend([one, other].into_iter().flat_map(|id| self.release(flows, id)));
        }
        released
    }

    pub fn forget(&mut self, flows: &mut Flows, id: FlowId) {
        self.list(flows, id, None);
        self.release(flows, id);
    }

    /// The partner of flow `id`, if waiting could not bring a better one.
    fn evident_partner(&self, flows: &Flows, id: FlowId) -> Option<Candidate> {
        if flows[id].roce.standing.is_doubted {
            return None;
        }
        let &[only] = self.candidates(flows, id).as_slice() else { return None };
        let Candidate { answered, ports, .. } = only;
        let is_alone =
            || self.between(hosts_of(&flows[id].key).reversed(), List::Waiting, 0).nth(1).is_none();
        let fits_all = answered == evidence(&flows[id]).count();
        (ports == Ports::Derived || fits_all && (ports == Ports::Equal || is_alone())).then_some(only)
    }

    /// Pairs all flows between two hosts that hold responses: first by elimination, then by order.
    fn settle(&mut self, flows: &mut Flows, hosts: Hosts) -> Vec<(FlowId, Response)> {
        const ELIMINATION_ROUNDS: usize = 4;
        let mut released = Vec::new();
        for round in 0..=ELIMINATION_ROUNDS {
            let holding = self.holding_between.range((hosts, 0, 0)..=(hosts, u64::MAX, FlowId::MAX));
            for id in holding.map(|&(_, _, id)| id).collect::<Vec<_>>() {
                let candidates = self.candidates(flows, id);
                if candidates.len() > 1 && round < ELIMINATION_ROUNDS {
                    continue;
                }
                let basis = if candidates.len() > 1 { Basis::Order } else { Basis::Elimination };
                released.extend(match candidates.into_iter().min_by_key(|candidate| candidate.asked_at) {
                    Some(partner) => self.pair_and_release(flows, id, partner, basis),
                    None => self.release(flows, id),
                });
            }
        }
        released
    }

    /// The waiting flows that fit the responses of flow `id` best.
    fn candidates(&self, flows: &Flows, id: FlowId) -> Vec<Candidate> {
        let responder = &flows[id];
        let standing = &responder.roce.standing;
        let is_taken = responder.partner.is_some() && !standing.is_doubted;
        let Some(first) = standing.held.first().filter(|_| !is_taken) else { return Vec::new() };
        let (hosts, near) =
            (hosts_of(&responder.key).reversed(), block_of(first.psn.plus(-(PSN_BLOCK as i32))));
        let mut tried = self.waiting(flows, hosts, near);
        let waiting = tried.len();
        let limit = if standing.is_doubted { CANDIDATE_LIMIT } else { CLAIM_LIMIT };
        tried.extend(self.between(hosts, List::Guessed, near).take(limit));
        let open = if standing.is_doubted { tried.len() } else { waiting };
        tried.extend(self.between(hosts, List::Inferred, near).take(CLAIM_LIMIT));
        // Where many flows share a port, some pair of QP numbers yields it by chance.
        let has_same_port = |id: &&FlowId| flows[**id].traits.source_port == responder.traits.source_port;
        let most = if tried.iter().filter(has_same_port).count() > 2 { Ports::Equal } else { Ports::Derived };

        let mut best: Vec<Candidate> = Vec::new();
        for (index, id) in tried.into_iter().enumerate() {
            let ports = ports(&flows[id], responder).min(most);
            if index >= open && ports != Ports::Derived {
                continue;
            }
            let requests = &flows[id].roce.requests;
            // The present partner wins a tie, and is not blamed for requests that the capture missed.
            let asked = evidence(responder).filter_map(|response| {
                let asked_at = requests.answerable(response);
                if responder.partner == Some(id) {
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
            let is_waiting = |flow: &Flow| {
                hosts_of(&flow.key) == hosts && matches!(flow.roce.standing.listed, Some((List::Waiting, _)))
            };
            waiting.extend(self.newcomers.iter().filter(|&&id| flows.get(id).is_some_and(is_waiting)));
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

    fn list(&mut self, flows: &mut Flows, id: FlowId, place: Option<(List, u32)>) {
        let hosts = hosts_of(&flows[id].key);
        let listed = std::mem::replace(&mut flows[id].roce.standing.listed, place);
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
        id: FlowId,
        partner: Candidate,
        basis: Basis,
    ) -> Vec<(FlowId, Response)> {
        let hosts = hosts_of(&flows[partner.id].key);
        let basis = match partner.ports {
            Ports::Derived => Basis::DerivedPorts,
            // Elimination among guesses is no better than they are.
            _ if self.between(hosts, List::Guessed, 0).next().is_some() => Basis::Order,
            _ => basis,
        };
        self.pair(flows, id, partner.id, basis);
        self.requested(flows, partner.id);
        let mut released = self.release(flows, id);
        released.extend(self.release(flows, partner.id));
        released
    }

    fn release(&mut self, flows: &mut Flows, id: FlowId) -> Vec<(FlowId, Response)> {
        let held = std::mem::take(&mut flows[id].roce.standing.held);
        if let Some(first) = held.first() {
            self.holding.remove(&(first.at.steady, id));
            self.holding_between.remove(&(hosts_of(&flows[id].key), first.at.steady, id));
        }
        held.into_iter().map(|response| (id, response)).collect()
    }
}

/// Regardless of protocol: one end may speak RoCEv1 and the other RoCEv2.
fn hosts_of(key: &FlowKey) -> Hosts {
    Hosts { protocol: 0, ..Hosts::of(key) }
}

fn block_of(psn: Psn) -> u32 {
    psn.get() / PSN_BLOCK
}

/// The held responses that are weighed: the first and last few, which bounds the cost of a search.
fn evidence(responder: &Flow) -> impl Iterator<Item = &Response> {
    let held = &responder.roce.standing.held;
    let (first, rest) = held.split_at(held.len().min(8));
    first.iter().chain(&rest[rest.len().saturating_sub(4)..])
}

//! Finds the flow whose requests a flow's responses answer. A BTH names only its destination QP, and
//! most AI stacks connect out of band and start every QP at PSN 0, so this has to be inferred.
//!
//! A handshake, the host's table of QPs, and source ports that derive from the two QP numbers pair two
//! flows at once. Other responses are held for a moment, and then all between two hosts are settled
//! together: [`by_port`], [`by_nak`], [`by_psn`], and last [`by_order`], which is a guess.

mod batch;
mod by_nak;
mod by_order;
mod by_port;
mod by_psn;
mod group;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use by_nak::GoBack;
use by_port::{Score, Search, Sender};
use foldhash::HashMap;
use group::Group;

use super::{
    health::Health,
    requests::{Request, Requests, Response},
    state::States,
};
use crate::{
    measure::flows::{FlowId, Flows, PerFlow},
    model::{Hosts, Moment, PairedBy, time::SECOND},
};

/// Responses that wait no longer, each with the flow that it came on.
pub type Released = Vec<(FlowId, Response)>;

/// A response waits this long for evidence.
const HOLD_TIME: u64 = SECOND;
/// Or until its flow holds this many. Settling looks at every open requester between the two hosts,
/// so it also waits until as many responses share that cost, up to the next figure.
const ENOUGH_EVIDENCE: usize = 64;
const FLOW_HOLD_LIMIT: usize = 4096;
/// On all flows together. It also bounds the resends that are kept as evidence between two hosts.
const HOLD_LIMIT: usize = 1 << 16;

#[derive(Default)]
struct Pairing {
    /// The port under which it stands in [`Group::requesters`].
    listed: Option<u16>,
    is_holding: bool,
}

#[derive(Default)]
pub struct QpPairer {
    pairings: PerFlow<Pairing>,
    /// From the requesters' host to the responders'.
    groups: HashMap<Hosts, Group>,
    /// The groups that hold responses, by the time of the first.
    holding: BTreeSet<(u64, Hosts)>,
    held_count: usize,
    derived_by_port: HashMap<u16, Score>,
}

impl QpPairer {
    pub fn holding_since(&self) -> Option<u64> {
        self.holding.first().map(|&(since, _)| since)
    }

    /// The same for the responses that may belong to one requester.
    pub fn holding_for(&self, flows: &Flows, requester: FlowId) -> Option<u64> {
        let group = self.groups.get(&hosts_of(flows, requester))?;
        (!group.held.is_empty()).then_some(group.since)
    }

    /// Whether responses are held on the requester's partner.
    pub fn is_held(&self, flows: &Flows, requester: FlowId) -> bool {
        flows.partner(requester).is_some_and(|partner| self.pairings[partner].is_holding)
    }

    /// Flow `id` has made a request.
    #[inline]
    pub fn requested(&mut self, flows: &Flows, id: FlowId) {
        if !is_proved(flows, id) && self.pairings[id].listed.is_none() {
            self.list(flows, id);
        }
    }

    #[cold]
    fn list(&mut self, flows: &Flows, id: FlowId) {
        let port = flows.profile(id).source_port;
        self.pairings[id].listed = Some(port);
        self.groups.entry(hosts_of(flows, id)).or_default().requesters.insert((port, id));
    }

    #[cold]
    pub fn went_back(&mut self, flows: &Flows, requester: FlowId, health: &Health, request: &Request) {
        if self.pairings[requester].listed.is_some()
            && let Some(Group { go_backs: Some(go_backs), .. }) =
                self.groups.get_mut(&hosts_of(flows, requester))
            && go_backs.len() < HOLD_LIMIT
        {
            let (psn, at, needs_a_nak) =
                (request.first_psn, request.sent, request.operation.is_acknowledged());
            let pause = at.age_of(health.last_request());
            go_backs.push(GoBack { requester, psn, at: at.steady, pause, needs_a_nak });
        }
    }

    /// Whether a response on flow `id` can go straight to its partner, which has these requests.
    #[inline]
    pub fn is_settled(
        &self,
        flows: &Flows,
        id: FlowId,
        (partner, by): (FlowId, PairedBy),
        requests: &Requests,
        response: &Response,
    ) -> bool {
        let fits = || !requests.is_contradicted_by(response);
        // The ports change when a QP is connected anew.
        let sender = |own, other| Sender { qp: flows.key(other).id, port: flows.profile(own).source_port };
        (self.held_count == 0 || !self.pairings[id].is_holding)
            && match by {
                PairedBy::Handshake | PairedBy::Host => true,
                PairedBy::SourcePort => {
                    fits() || by_port::are_derived(sender(id, partner), sender(partner, id))
                }
                PairedBy::Psn => fits(),
                // What follows a NAK will put the guess to the test.
                PairedBy::Order => fits() && response.nak.is_none(),
            }
    }

    /// Takes a response that is not settled.
    #[inline(never)]
    pub fn hold(&mut self, flows: &mut Flows, states: &States, id: FlowId, response: Response) -> Released {
        let hosts = hosts_of(flows, id).reversed();
        let is_first = !self.pairings[id].is_holding;
        if is_first && let Some(partner) = self.derived_partner(flows, hosts, id) {
            let mut released = self.pair(flows, states, [id, partner], PairedBy::SourcePort);
            released.push((id, response));
            return released;
        }
        let Some(group) = self.groups.get_mut(&hosts) else { return vec![(id, response)] };
        if group.held.is_empty() {
            group.since = response.at.steady;
            self.holding.insert((group.since, hosts));
        }
        if response.nak.is_some() {
            group.go_backs.get_or_insert_default();
        }
        let held = group.held.entry(id).or_insert_with(|| Vec::with_capacity(1));
        held.push(response);
        self.pairings[id].is_holding = true;
        (group.held_count, self.held_count) = (group.held_count + 1, self.held_count + 1);

        let is_worth_it = held.len() >= ENOUGH_EVIDENCE && group.held_count >= group.requesters.len();
        if is_worth_it || held.len() >= FLOW_HOLD_LIMIT {
            self.settle(flows, states, hosts)
        } else if let Some(&(_, oldest)) = self.holding.first().filter(|_| self.held_count >= HOLD_LIMIT) {
            self.settle(flows, states, oldest)
        } else {
            Vec::new()
        }
    }

    /// Settles what has been held long enough by `now`, or all.
    pub fn settle_overdue(&mut self, flows: &mut Flows, states: &States, now: Option<Moment>) -> Released {
        let mut released = Vec::new();
        while let Some(&(since, hosts)) = self.holding.first()
            && now.is_none_or(|now| now.steady >= since + HOLD_TIME)
        {
            released.extend(self.settle(flows, states, hosts));
        }
        released
    }

    /// Settles what may belong to a flow that is about to end, unless that is a few responses among very many flows.
    pub fn settle_around(&mut self, flows: &mut Flows, states: &States, id: FlowId) -> Released {
        let (hosts, pairing) = (hosts_of(flows, id), &self.pairings[id]);
        let is_waiting = pairing.listed.is_some() && !states[id].requests.is_empty();
        let concerned = [(hosts, is_waiting), (hosts.reversed(), pairing.is_holding)];
        let mut released = Vec::new();
        for (hosts, _) in concerned.into_iter().filter(|&(_, is_concerned)| is_concerned) {
            if self
                .groups
                .get(&hosts)
                .is_some_and(|group| group.held_count * ENOUGH_EVIDENCE > group.requesters.len())
            {
                released.extend(self.settle(flows, states, hosts));
            }
        }
        released
    }

    pub fn pair(&mut self, flows: &mut Flows, states: &States, pair: [FlowId; 2], by: PairedBy) -> Released {
        let former = pair.map(|id| flows.partner(id).filter(|partner| !pair.contains(partner)));
        flows.pair(pair[0], pair[1], by);
        if let [Some(one), Some(other)] = former {
            // Two pairs were crossed, most likely with each other.
            flows.pair(one, other, PairedBy::Order);
        }
        for id in former.into_iter().flatten().filter(|&id| states[id].requests.latest_psn().is_some()) {
            self.requested(flows, id);
        }
        if by == PairedBy::Order {
            return Vec::new();
        }
        pair.into_iter().flat_map(|id| self.close(flows, id)).collect()
    }

    pub fn forget(&mut self, flows: &Flows, id: FlowId) {
        self.close(flows, id);
    }

    fn derived_partner(&mut self, flows: &Flows, hosts: Hosts, id: FlowId) -> Option<FlowId> {
        let (group, port) = (self.groups.get_mut(&hosts)?, flows.profile(id).source_port);
        let partner = match by_port::search(&group.requesters, flows.key(id).id, port, |id| flows.key(id).id)
        {
            Search::NoCandidate => return None,
            Search::Miss => None,
            Search::Hit(partner) => Some(partner),
        };
        let scores = [&mut group.derived, self.derived_by_port.entry(port).or_default()];
        let is_trusted = scores.map(|score| score.add(partner.is_some())) == [true; 2];
        partner.filter(|_| is_trusted)
    }

    fn settle(&mut self, flows: &mut Flows, states: &States, hosts: Hosts) -> Released {
        let holders = |pairer: &Self| -> Vec<FlowId> {
            pairer.groups.get(&hosts).map(|group| group.held.keys().copied().collect()).unwrap_or_default()
        };
        let mut released = Vec::new();
        // A requester may have shown up since its responder began to hold.
        for id in holders(self) {
            if let Some(partner) = self.derived_partner(flows, hosts, id) {
                released.extend(self.pair(flows, states, [id, partner], PairedBy::SourcePort));
            }
        }
        let group = self.groups.get(&hosts).filter(|group| !group.held.is_empty());
        for (pair, by) in group.map(|group| group.settle(flows, states)).unwrap_or_default() {
            released.extend(self.pair(flows, states, [pair.responder, pair.requester], by));
        }
        for id in holders(self) {
            released.extend(self.release(flows, id));
        }
        released
    }

    /// The flow takes no further part in pairing.
    fn close(&mut self, flows: &Flows, id: FlowId) -> Released {
        if let Some(port) = self.pairings[id].listed.take() {
            self.change_group(hosts_of(flows, id), |group| group.requesters.remove(&(port, id)));
        }
        self.release(flows, id)
    }

    fn release(&mut self, flows: &Flows, id: FlowId) -> Released {
        if !std::mem::take(&mut self.pairings[id].is_holding) {
            return Vec::new();
        }
        let held = self.change_group(hosts_of(flows, id).reversed(), |group| {
            let held = group.held.remove(&id).unwrap_or_default();
            group.held_count -= held.len();
            held
        });
        self.held_count -= held.len();
        held.into_iter().map(|response| (id, response)).collect()
    }

    /// Drops what the change leaves empty.
    fn change_group<T: Default>(&mut self, hosts: Hosts, change: impl FnOnce(&mut Group) -> T) -> T {
        let Some(group) = self.groups.get_mut(&hosts) else { return T::default() };
        let result = change(group);
        if group.held.is_empty() {
            group.go_backs = None;
            self.holding.remove(&(group.since, hosts));
            if group.requesters.is_empty() {
                self.groups.remove(&hosts);
            }
        }
        result
    }
}

fn is_proved(flows: &Flows, id: FlowId) -> bool {
    flows.paired_by(id).is_some_and(|by| by != PairedBy::Order)
}

/// Regardless of protocol: one end may speak RoCEv1 and the other RoCEv2.
fn hosts_of(flows: &Flows, id: FlowId) -> Hosts {
    Hosts { protocol: None, ..Hosts::of(flows.key(id)) }
}

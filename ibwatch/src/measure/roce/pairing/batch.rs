//! The flows between two hosts that are paired together, since each pair that is found narrows the rest.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ibwatch_common::wire::Psn;

use crate::measure::{
    flows::{FlowId, Flows},
    roce::{
        requests::{Requests, Response},
        state::States,
    },
};

/// Flows this near in PSN may be in lockstep.
const NEAR: i32 = 256;
/// A flow that has more PSNs than this pending is looked for by its latest ones.
const SPAN_LIMIT: i32 = 1 << 16;
/// No more than this many flows are looked at for one responder.
const CROWD: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair {
    pub responder: FlowId,
    pub requester: FlowId,
}

pub struct Batch<'a> {
    flows: &'a Flows,
    states: &'a States,
    /// Those that have no partner in this batch yet.
    responders: BTreeMap<FlowId, &'a [Response]>,
    /// Likewise, each with its lowest and highest pending PSN; and by the lowest.
    requesters: HashMap<FlowId, [Psn; 2]>,
    by_psn: BTreeSet<(u32, FlowId)>,
    longest_span: i32,
}

impl<'a> Batch<'a> {
    pub fn new(
        flows: &'a Flows,
        states: &'a States,
        responders: impl Iterator<Item = (FlowId, &'a [Response])>,
        requesters: impl Iterator<Item = FlowId>,
    ) -> Self {
        let pending = |id| {
            let [low, high] = states[id].requests.pending_psns()?;
            Some((id, [high.plus(-high.since(low).clamp(0, SPAN_LIMIT)), high]))
        };
        let requesters: HashMap<_, _> = requesters.filter_map(pending).collect();
        Self {
            flows,
            states,
            responders: responders.collect(),
            by_psn: requesters.iter().map(|(&id, [low, _])| (low.get(), id)).collect(),
            longest_span: requesters.values().map(|[low, high]| high.since(*low)).max().unwrap_or(0),
            requesters,
        }
    }

    pub fn responders(&self) -> impl Iterator<Item = (FlowId, &'a [Response])> {
        self.responders.iter().map(|(&id, &responses)| (id, responses))
    }

    pub fn requesters(&self) -> impl Iterator<Item = FlowId> {
        self.by_psn.iter().map(|&(_, id)| id)
    }

    pub fn is_free(&self, requester: FlowId) -> bool {
        self.requesters.contains_key(&requester)
    }

    pub fn requests(&self, id: FlowId) -> &'a Requests {
        &self.states[id].requests
    }

    pub fn port(&self, id: FlowId) -> u16 {
        self.flows.profile(id).source_port
    }

    /// Takes both flows out of the batch. False if one of them is gone already.
    pub fn take(&mut self, pair: Pair) -> bool {
        let is_free = self.is_free(pair.requester) && self.responders.remove(&pair.responder).is_some();
        if is_free {
            self.leave_out(pair.requester);
        }
        is_free
    }

    pub fn leave_out(&mut self, requester: FlowId) {
        if let Some([low, _]) = self.requesters.remove(&requester) {
            self.by_psn.remove(&(low.get(), requester));
        }
    }

    /// The requesters whose pending PSNs come near a responder's, and whether those are all of them.
    pub fn near(&self, responder: FlowId) -> (Vec<FlowId>, bool) {
        let Some(psn) = self.evidence(responder).last().map(|response| response.psn) else {
            return (Vec::new(), true);
        };
        let (from, to) = (psn.plus(-self.longest_span - NEAR).get(), psn.plus(NEAR).get());
        let ranges = if from <= to { [from..to + 1, 0..0] } else { [from..u32::MAX, 0..to + 1] };
        let tried = ranges.into_iter().flat_map(|psns| self.by_psn.range((psns.start, 0)..(psns.end, 0)));
        let mut near: Vec<_> = tried.map(|&(_, id)| id).take(CROWD + 1).collect();
        let is_all = near.len() <= CROWD;
        near.retain(|id| psn.since(self.requesters[id][1]) <= NEAR);
        (near, is_all)
    }

    /// The responses that are weighed: the last few and the first, which bounds the cost.
    pub fn evidence(&self, responder: FlowId) -> impl Iterator<Item = &'a Response> + use<'a> {
        let held = self.responders.get(&responder).copied().unwrap_or_default();
        let (first, rest) = held.split_at(held.len().min(8));
        first.iter().chain(&rest[rest.len().saturating_sub(4)..])
    }

    /// When the requester sent the first request that the responder has answered, if it sent any.
    pub fn asked_at(&self, pair: Pair) -> Option<u64> {
        self.evidence(pair.responder).find_map(|response| self.requests(pair.requester).answerable(response))
    }
}

/// Leaves out the pairs whose flows are also named in another.
pub fn uncontested(mut pairs: Vec<Pair>) -> Vec<Pair> {
    pairs.sort_unstable();
    pairs.dedup();
    let mut claims: HashMap<FlowId, usize> = HashMap::default();
    for id in pairs.iter().flat_map(|pair| [pair.requester, pair.responder]) {
        *claims.entry(id).or_default() += 1;
    }
    pairs.retain(|pair| claims[&pair.requester] == 1 && claims[&pair.responder] == 1);
    pairs
}

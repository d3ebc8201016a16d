//! What is still open between two hosts, in one direction of requests, and how it is settled.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    batch::{Batch, Pair},
    by_nak::{self, GoBack},
    by_order,
    by_port::{self, Score},
    by_psn,
};
use crate::{
    measure::{
        flows::{FlowId, Flows},
        roce::{requests::Response, state::States},
    },
    model::PairedBy,
};

/// How often the pairs that have been proved are used to prove more.
const ELIMINATION_ROUNDS: usize = 8;

#[derive(Default)]
pub struct Group {
    /// The requesters that have no partner or a guessed one, by their source port.
    pub requesters: BTreeSet<(u16, FlowId)>,
    pub derived: Score,
    /// The responses that wait, by their flow; how many they are; and when the first came.
    pub held: BTreeMap<FlowId, Vec<Response>>,
    pub held_count: usize,
    pub since: u64,
    /// Since a NAK was held.
    pub go_backs: Option<Vec<GoBack>>,
}

impl Group {
    /// The partners of the flows that hold responses, on the best evidence that there is.
    pub fn settle(&self, flows: &Flows, states: &States) -> Vec<(Pair, PairedBy)> {
        // A partner that was proved is given up only if it accounts for none of the responses.
        let is_open = |&(id, responses): &(FlowId, &[Response])| {
            flows.partner(id).filter(|_| !flows.is_guessed(id)).is_none_or(|partner| {
                let requests = &states[partner].requests;
                !(responses.iter())
                    .any(|response| requests.answerable(response).is_some() || requests.has_skipped(response))
            })
        };
        let responders = self.held.iter().map(|(&id, responses)| (id, responses.as_slice())).filter(is_open);
        let mut batch = Batch::new(flows, states, responders, self.requesters.iter().map(|&(_, id)| id));
        let mut found = Vec::new();
        let mut take = |batch: &mut Batch<'_>, pairs: Vec<Pair>, by| {
            let before = found.len();
            found.extend(pairs.into_iter().filter(|&pair| batch.take(pair)).map(|pair| (pair, by)));
            found.len() > before
        };

        let pairs = by_port::equal_ports(&batch);
        take(&mut batch, pairs, PairedBy::SourcePort);
        for _ in 0..ELIMINATION_ROUNDS {
            let mut pairs = by_nak::followed_naks(&batch, self.go_backs.as_deref().unwrap_or_default());
            pairs.extend(by_psn::sole_askers(&batch));
            if !take(&mut batch, pairs, PairedBy::Psn) {
                break;
            }
        }

        // One guess does not break another that nothing has contradicted.
        let is_content =
            |&id: &FlowId| flows.partner(id).is_some_and(|partner| !self.held.contains_key(&partner));
        for id in batch.requesters().filter(is_content).collect::<Vec<_>>() {
            batch.leave_out(id);
        }
        let pairs = by_order::votes(&batch);
        take(&mut batch, pairs, PairedBy::Order);
        for (responder, _) in batch.responders().collect::<Vec<_>>() {
            let pairs = by_order::earliest_asker(&batch, responder).into_iter().collect();
            take(&mut batch, pairs, PairedBy::Order);
        }
        found
    }
}

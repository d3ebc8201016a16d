//! Pairing by elimination: only one requester can have asked for what a responder has answered.

use super::batch::{Batch, Pair, uncontested};
use crate::measure::flows::FlowId;

pub fn sole_askers(batch: &Batch<'_>) -> Vec<Pair> {
    uncontested(batch.responders().filter_map(|(responder, _)| sole_asker(batch, responder)).collect())
}

fn sole_asker(batch: &Batch<'_>, responder: FlowId) -> Option<Pair> {
    let (near, true) = batch.near(responder) else { return None };
    // Where one request is missing or repeated, any may be, and no flow is ruled out.
    if near.len() > 1 && near.iter().any(|&id| batch.requests(id).is_irregular()) {
        return None;
    }
    let may_have_asked = |&&id: &&FlowId| {
        let requests = batch.requests(id);
        let fits = |response| requests.answerable(response).is_some() || requests.has_skipped(response);
        near.len() == 1 || batch.evidence(responder).all(fits)
    };
    let mut possible = near.iter().filter(may_have_asked);
    let pair = Pair { responder, requester: *possible.next()? };
    (possible.next().is_none() && batch.asked_at(pair).is_some()).then_some(pair)
}

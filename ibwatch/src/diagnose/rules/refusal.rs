//! `receiver_stuck`: a host answers all its senders with nothing but RNR NAKs.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::Context;
use crate::{
    diagnose::{
        thresholds::{REFUSING_TIME, RNR_GAP, SEVERAL_PEERS},
        verdicts::Report,
    },
    model::finding::{Evidence, verdicts::ReceiverStuck},
};

#[derive(Default)]
pub struct Refusals {
    /// The hosts of the graph that have lately sent an RNR NAK.
    refusing: BTreeSet<Address>,
}

impl Refusals {
    pub fn tick(&mut self, &Context { now, digest, graph, .. }: &Context<'_>) -> Vec<Report> {
        self.refusing
            .extend(digest.paths.iter().filter(|path| path.rnr_naks != 0).map(|path| path.destination));
        let mut reports = Vec::new();
        self.refusing.retain(|&host| {
            let inbound = || graph.peers(host).filter_map(|peer| graph.path(peer, host));
            let refusals = inbound().filter_map(|path| path.refusal);
            let refusals: Vec<_> = refusals.filter(|refusal| now.age_of(refusal.latest) <= RNR_GAP).collect();
            let lasting: Vec<_> = refusals
                .iter()
                .filter(|refusal| refusal.latest.age_of(refusal.since) >= REFUSING_TIME)
                .collect();
            let accepts = inbound()
                .any(|path| path.last_answer.is_some_and(|answer| now.age_of(answer) < REFUSING_TIME));
            if let Some(since) = lasting.iter().map(|refusal| refusal.since).min()
                && lasting.len() >= SEVERAL_PEERS
                && !accepts
            {
                let rnr_naks = refusals.iter().fold(0, |sum, refusal| refusal.naks.saturating_add(sum));
                let evidence =
                    Evidence::ReceiverStuck(ReceiverStuck { since, senders: refusals.len(), rnr_naks });
                reports.push(Report::blaming(host, evidence, [since, now], refusals.len()));
            }
            !refusals.is_empty()
        });
        reports
    }
}

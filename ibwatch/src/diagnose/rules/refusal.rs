//! `receiver_stuck`: a host answers all its senders with nothing but RNR NAKs.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{Context, Rule};
use crate::{
    diagnose::thresholds::{REFUSING_TIME, RNR_GAP, SEVERAL_PEERS},
    model::finding::{Detection, Evidence, Severity, verdicts::ReceiverStuck},
};

#[derive(Default)]
pub struct Refusals {
    /// The hosts of the history that have lately sent an RNR NAK.
    refusing: BTreeSet<Address>,
}

impl Rule for Refusals {
    fn judge(
        &mut self,
        context @ &Context { now, traffic, history, clock, .. }: &Context<'_>,
    ) -> Vec<Detection> {
        self.refusing
            .extend(traffic.paths.iter().filter(|path| path.rnr_naks != 0).map(|path| path.destination));
        let mut reports = Vec::new();
        self.refusing.retain(|&host| {
            let inbound = || history.peers(host).filter_map(|peer| history.path(peer, host));
            let refusals = inbound().filter_map(|path| path.trouble.as_ref()?.refusal);
            let refusals: Vec<_> = refusals.filter(|refusal| (now - refusal.latest) <= RNR_GAP).collect();
            let lasting: Vec<_> =
                refusals.iter().filter(|refusal| (refusal.latest - refusal.since) >= REFUSING_TIME).collect();
            let accepts =
                inbound().any(|path| path.last_answer.is_some_and(|answer| (now - answer) < REFUSING_TIME));
            if let Some(since) = lasting.iter().map(|refusal| refusal.since).min()
                && lasting.len() >= SEVERAL_PEERS
                && !accepts
            {
                let rnr_naks = refusals.iter().fold(0, |sum, refusal| refusal.naks.saturating_add(sum));
                let evidence = Evidence::ReceiverStuck(ReceiverStuck {
                    since: clock.timestamp_of(since),
                    senders: refusals.len(),
                    rnr_naks,
                });
                reports.push(context.blaming(host, evidence, Severity::Error, [since, now], refusals.len()));
            }
            !refusals.is_empty()
        });
        reports
    }
}

#[cfg(test)]
mod tests {
    use crate::diagnose::testing::Bench;

    #[test]
    fn a_receiver_is_stuck_only_while_it_accepts_nothing_from_anyone() {
        for (refused, expected) in [(2, &[][..]), (3, &["error receiver_stuck 10.0.0.4"])] {
            let mut bench = Bench::new();
            for _ in 0..8 {
                bench.all_to_all(4, |[from, to], path| {
                    if to == 3 && from < refused {
                        (path.rnr_naks, path.requests, path.last_answer) = (50, None, None);
                    }
                });
            }
            assert_eq!(bench.verdicts(), expected);
        }
    }
}

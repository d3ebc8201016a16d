//! Locks that requesters fight over.

use crate::{
    analysis::{
        End, Hex,
        findings::{Board, Kind, Report, Review, Rule, Severity, Spells},
    },
    units::{count, percent},
};

/// Fewer compare-and-swaps than this say nothing.
const FEW: u32 = 32;
/// Several requesters that fail this often, in percent, spend most of their time spinning.
const SPINNING: u32 = 60;

#[derive(Default)]
pub struct Contention {
    last_review: u64,
}

impl Rule for Contention {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let since = std::mem::replace(&mut self.last_review, review.now.steady);
        for hot in review.hot.iter().filter(|hot| hot.last_used.steady >= since) {
            let (tries, failures) = hot.recent;
            let requesters = hot.requesters.len() as u64;
            if tries < FEW || 2 * failures <= tries {
                continue;
            }
            let is_grave = requesters > 1 && 100 * failures >= SPINNING * tries;
            let hint = if requesters > 1 {
                "they spend their round trips spinning on one lock; back off between tries, split the lock, or take tickets with fetch-and-add"
            } else {
                "only one requester is in sight, so it competes with others beyond this vantage point or with the responder's own CPU, or it compares with a stale value"
            };
            let address = Hex(hot.remote_address);
            let severity = if is_grave { Severity::Warning } else { Severity::Note };
            let report = Report::new(Kind::AtomicContention, severity, [End::host(hot.responder)])
                .topic(format!("{} {address}", hot.responder))
                .says(format!(
                    "{} of {} at {address} on {} failed ({}), from {}",
                    hot.failed,
                    count(hot.cmp_swaps, "compare-and-swap"),
                    hot.responder,
                    percent(hot.failed, hot.cmp_swaps),
                    count(requesters, "requester")
                ))
                .hint(hint)
                .with("remote_address", address)
                .with("cmp_swaps", hot.cmp_swaps)
                .with("failed", hot.failed)
                .with("requesters", requesters);
            board.report(review.now, report.count(hot.failed));
        }
    }
}

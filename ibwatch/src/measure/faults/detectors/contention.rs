//! Locks that requesters fight over.

use foldhash::HashMap;

use super::{Detector, Round, warning_if};
use crate::{
    measure::faults::thresholds::{CONTENDED_PERCENT, FEW_CMP_SWAPS, SPINNING_PERCENT},
    model::{
        End, Hex,
        finding::{Detection, Evidence},
    },
};

pub struct Contention;

impl Detector for Contention {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let mut reports = Vec::new();
        let (targets, mut keys) = (&round.context.totals.hot_addresses, HashMap::<_, u32>::default());
        for target in targets.used_in_tick() {
            *keys.entry((target.totals.responder, target.totals.remote_address)).or_default() += 1;
        }
        for target in targets.used_in_tick() {
            let (hot, tries, failures) = (&target.totals, target.recent_cmp_swaps, target.recent_failures);
            if tries < FEW_CMP_SWAPS || 100 * failures <= CONTENDED_PERCENT * tries {
                continue;
            }
            let requesters = hot.requesters.len() as u64;
            let severity = warning_if(requesters > 1 && 100 * failures >= SPINNING_PERCENT * tries);
            let evidence = Evidence::AtomicContention {
                remote_address: Hex(hot.remote_address),
                rkey: Some(hot.rkey),
                is_ambiguous: keys[&(hot.responder, hot.remote_address)] > 1,
                cmp_swaps: hot.cmp_swaps,
                failed: hot.failed,
                requesters,
            };
            reports.push(
                Detection::new(evidence, severity, target.seen)
                    .at([End::host(hot.responder)])
                    .counting(hot.failed),
            );
        }
        reports
    }
}

//! Reads that wait for each other. A latency test does that on purpose, so this is only ever a note.

use super::{Detector, Round};
use crate::{
    measure::{faults::thresholds::BACK_TO_BACK_READS, flows::FlowId},
    model::finding::{Detection, Evidence, Severity},
};

pub struct SerialReads;

impl Detector for SerialReads {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let report = |&id: &FlowId| {
            let profile = context.flows.profile(id);
            let (reads, back_to_back) = (profile.reads.into(), profile.back_to_back_reads.into());
            if profile.deepest_pipeline != 1 || !BACK_TO_BACK_READS.is_reached(back_to_back, reads) {
                return None;
            }
            let (ends, evidence) =
                (context.flows.certain_ends(id), Evidence::SerialReads { reads, back_to_back });
            Some(
                Detection::between(
                    ends,
                    evidence,
                    Severity::Note,
                    context.totals.connections.get(id).seen.span()?,
                )
                .counting(reads)
                .blaming([ends[0].address]),
            )
        };
        context.active.iter().filter_map(report).collect()
    }
}

//! Fetches the state that a replay's next records will need. It changes no result.

use smallvec::SmallVec;

use super::{Measure, flows::FlowId};
use crate::model::{GROUP, Slot};

impl Measure {
    /// Each round finds its state through what an earlier one has fetched. Within one, the records wait for memory together.
    #[inline(never)]
    pub(super) fn look_ahead(&self, [requests, responses]: [&[Slot]; 2]) {
        let Self { flows, roce, totals, .. } = self;
        let mut guesses: SmallVec<[FlowId; GROUP]> =
            responses.iter().chain(requests).map(|&slot| flows.guess(slot)).collect();
        guesses.iter().for_each(|&flow| flows.prefetch(flow));
        let (answered, requesters) = guesses.split_at_mut(responses.len());
        for &flow in &*requesters {
            roce.prefetch(flow);
            totals.paths.prefetch(flow);
        }
        for flow in &mut *answered {
            *flow = flows.partner_if_any(*flow).unwrap_or(*flow);
        }
        for &flow in &*answered {
            roce.prefetch(flow);
            totals.connections.prefetch(flow);
        }
        for &flow in &*requesters {
            totals.paths.prefetch_waits(flow);
        }
        for &flow in &*answered {
            roce.prefetch_oldest_request(flow);
        }
    }
}

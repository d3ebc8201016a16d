//! What a flow's completed reads show: whether they wait for each other, and which PSNs they took.

use ibwatch_common::wire::Psn;

use super::requests::{Request, Response};
use crate::{
    measure::flows::{Profile, PsnReuse},
    model::RefusedRequest,
};

/// A read follows the one before at once if the pause between them is below this share of its latency.
const AT_ONCE: u64 = 4;

#[derive(Clone, Copy)]
pub struct LatestRead {
    read: RefusedRequest,
    /// Of its request, and of its last response.
    psns: [Psn; 2],
    completed: u64,
}

impl LatestRead {
    pub fn new(read: &Request, response: &Response, before: Option<&Self>, profile: &mut Profile) -> Self {
        if !read.resent && !response.is_sampled {
            let pause = before.and_then(|before| read.sent.steady.checked_sub(before.completed));
            let is_at_once = pause.is_some_and(|pause| pause <= response.at.age_of(read.sent) / AT_ONCE);
            profile.reads = profile.reads.saturating_add(1);
            profile.back_to_back_reads = profile.back_to_back_reads.saturating_add(is_at_once.into());
        }
        Self { read: read.refused(), psns: [read.first_psn, response.psn], completed: response.at.steady }
    }

    /// A read takes one PSN for each frame of its response, and the next request must start after those.
    pub fn reused_by(&self, request: &Request) -> Option<PsnReuse> {
        let (psn, [first, last]) = (request.first_psn, self.psns);
        (request.operation.is_acknowledged() && psn.since(first) > 0 && psn.since(last) <= 0)
            .then(|| PsnReuse { psn, request: request.refused(), read: self.read, at: request.sent })
    }
}

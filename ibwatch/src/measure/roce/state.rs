//! What the reliable transport keeps for a flow that makes requests.

use super::{health::Health, latencies::Habit, message::Messages, reads::LatestRead, requests::Requests};
use crate::measure::flows::Sparse;

/// A flow that only answers has none.
pub type States = Sparse<FlowState>;

#[derive(Default)]
pub struct FlowState {
    pub requests: Requests,
    pub messages: Messages,
    pub health: Health,
    pub habit: Habit,
    pub latest_read: Option<Box<LatestRead>>,
    /// How many reads and atomics the handshake has granted it.
    pub agreed_read_depth: Option<u16>,
    pub has_no_rnr_retries: bool,
    /// Its retries have been emitted, and their end has not.
    pub is_retrying: bool,
    /// The connection has restarted, and this flow's first request of the new one is yet to come.
    pub restart_expected: bool,
}

//! What the reliable transport keeps for a flow.

use ibwatch_common::wire::Psn;

use super::{health::Health, requests::Requests};
use crate::analysis::flows::Profile;

#[derive(Default)]
pub struct FlowState {
    pub profile: Profile,
    pub requests: Requests,
    pub health: Health,
    /// The PSN at which it was last reported silent.
    pub silent_at: Option<Psn>,
    /// The connection has restarted, and this flow's first request of the new one is yet to come.
    pub restart_expected: bool,
}

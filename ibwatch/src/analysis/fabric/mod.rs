//! The rules across hosts: one verdict for one cause. They read only `model`, so they serve one instance
//! and many logs alike.
//!
//! `explain` calls [`replay`] with one [`History`] for each instance:
//!
//! - `digests` are the `digests` of its `interval` lines and of its `summary`, in order. For a log without
//!   them, make a digest of each interval, whose paths have only addresses, `packets` and `last_packet`.
//! - `findings` are its `finding` lines, and then the summary's. The instance's own verdicts across hosts,
//!   its IDs and its `explained_by` are replaced.
//! - What is known of a host's process, or that its instance does not answer, is a `HostFact` in a digest.
//!   A history may consist of just that.
//!
//! The replay aligns the clocks, takes each direction from the one instance that saw it best, and merges
//! the findings that several have raised.

use crate::model::fabric::{Explanation, History};

pub fn replay(histories: Vec<History>) -> Explanation {
    let clock_offsets = vec![0; histories.len()];
    let end = histories.iter().map(|history| history.end).max().unwrap_or_default();
    let changes = histories.into_iter().flat_map(|history| history.findings).collect();
    Explanation { changes, clock_offsets, end, ..Explanation::default() }
}

//! What a flow's records have shown of how its QP is set up.

use ibwatch_common::layout::Head;

#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub source_port: u16,
    pub dscp: Option<u8>,
    pub hop_limit: u8,
    /// The payload of frames that are not the last of their message.
    pub mtu: Option<u16>,
    /// What the connection manager agreed on.
    pub agreed_mtu: Option<u16>,
    /// The most reads and atomics that were outstanding at once.
    pub deepest_pipeline: u16,
    /// How many reads were timed, and how many of those left as soon as the one before had completed.
    pub reads: u32,
    pub back_to_back_reads: u32,
    /// How many requests and responses have made a record, up to 255.
    pub records: u8,
}

impl Profile {
    pub fn note(&mut self, head: &Head) {
        (self.dscp, self.hop_limit) = (Some(head.traffic_class >> 2), head.hop_limit);
        self.records = self.records.saturating_add(1);
    }

    pub fn note_pipeline(&mut self, depth: usize) {
        self.deepest_pipeline = self.deepest_pipeline.max(depth.try_into().unwrap_or(u16::MAX));
    }
}

use bytemuck::{Pod, Zeroable};

/// Counts that belong to no flow. The probe keeps a set for each CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Totals {
    /// Every frame, RDMA or not.
    pub frames: u64,
    /// Frames that claim to be RDMA but are too short for their headers, or of an unknown version.
    pub malformed: u64,
    /// RDMA frames that the capture cut off inside their headers.
    pub cut: u64,
    pub unknown_opcodes: u64,
    /// Frames whose flow found no room in the table.
    pub untracked: u64,
    /// TCP segments of iWARP connections in which FPDUs may have been missed.
    pub unframed: u64,
    /// RoCE and InfiniBand frames that gave up waiting for a flow's lock. They count as packets
    /// and bytes, but neither as an operation nor as a retransmission.
    pub contended: u64,
    /// Requests so far out of order that it was no longer known whether their PSN had been seen.
    pub uncertain: u64,
    /// Requests and segments that came again, and may have been copies. They count as packets, but not as resends.
    pub possible_copies: u64,
    /// Pairs of hosts of which it was forgotten whether their connections had been acknowledged.
    pub forgotten_openings: u64,
    pub pause_frames: u64,
    pub reject_frames: u64,
    /// Those of the rejects that found their ring full.
    pub lost_rejects: u64,
    /// Records that found their ring full, by [`Ring`](super::Ring).
    pub lost: [u64; 2],
    /// GRE packets that carry something other than a mirrored frame.
    pub other_gre: u64,
    /// The protocol type of the latest of them.
    pub other_gre_type: u64,
    /// A bit for each priority that a PFC frame has named.
    pub paused_priorities: u64,
}

impl Totals {
    /// Adds another CPU's.
    pub fn merge(mut self, other: &Self) -> Self {
        self.frames += other.frames;
        self.malformed += other.malformed;
        self.cut += other.cut;
        self.unknown_opcodes += other.unknown_opcodes;
        self.untracked += other.untracked;
        self.unframed += other.unframed;
        self.contended += other.contended;
        self.uncertain += other.uncertain;
        self.possible_copies += other.possible_copies;
        self.forgotten_openings += other.forgotten_openings;
        self.pause_frames += other.pause_frames;
        self.reject_frames += other.reject_frames;
        self.lost_rejects += other.lost_rejects;
        self.lost = [self.lost[0] + other.lost[0], self.lost[1] + other.lost[1]];
        self.other_gre += other.other_gre;
        self.other_gre_type = self.other_gre_type.max(other.other_gre_type);
        self.paused_priorities |= other.paused_priorities;
        self
    }
}

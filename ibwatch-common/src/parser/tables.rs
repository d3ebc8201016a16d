//! Fixed-size memory that all flows and all CPUs share.

use bytemuck::{Pod, Zeroable};

use super::{scratch::GATHER, span::Span};
use crate::layout::Shared;

/// Pairs of ports fall into this many classes. One in which no iWARP was seen needs no flow look-up.
pub(super) const PORT_CLASSES: usize = 1 << 14;
/// With those that are displaced, enough for 40,000 frames between one and its copy: 8 million a second for 5 ms.
pub(super) const RECENT_FRAMES: usize = 1 << 16;
pub(super) const DISPLACED_SETS: usize = 1 << 12;
pub(super) const DISPLACED_WAYS: usize = 32;
pub(super) const TAGS_PER_WORD: usize = 4;
const REMEMBERED_FRAMES: usize = RECENT_FRAMES + DISPLACED_SETS * DISPLACED_WAYS;
/// Pairs of hosts fall into this many classes, and so do their responses. A collision matters only
/// to frames that are seen twice within microseconds.
pub(super) const HOST_PAIRS: usize = 1 << 14;
pub(super) const RECENT_RESPONSES: usize = 1 << 14;
/// A command is remembered until about this many others have passed.
pub(super) const RECENT_COMMANDS: usize = 1 << 14;
pub const PARKING_SLOTS: usize = 256;
/// Of a longer segment, only this much is parked.
pub(super) const PARKED_BYTES: usize = 8192;

#[repr(C)]
#[derive(Zeroable)]
pub struct Tables {
    pub(super) iwarp_ports: [Shared<u8>; PORT_CLASSES],
    /// The sets of displaced frames follow the others.
    recent_frames: [RecentFrame; REMEMBERED_FRAMES],
    /// 16 bits of each displaced frame's mark, so that a search reads one cache line and seldom more.
    pub(super) displaced_tags: [[Shared<u64>; DISPLACED_WAYS / TAGS_PER_WORD]; DISPLACED_SETS],
    pub(super) displaced_sets: [DisplacedSet; DISPLACED_SETS],
    /// How long a copy may take, by those that have been seen. In units of 1.024 µs.
    pub(super) copy_delay: Shared<u32>,
    pub(super) host_pairs: [HostPair; HOST_PAIRS],
    /// When each was seen, by its hosts and PSN.
    pub(super) recent_responses: [Shared<u32>; RECENT_RESPONSES],
    /// A hash of the hosts and the identifier of each.
    pub(super) recent_commands: [Shared<u32>; RECENT_COMMANDS],
}

impl Tables {
    #[expect(clippy::large_stack_arrays, reason = "the probe builds them at compile time")]
    pub const fn empty() -> Self {
        Self {
            iwarp_ports: [const { Shared::new(0) }; PORT_CLASSES],
            recent_frames: [const {
                RecentFrame { mark: Shared::new(0), place: Shared::new(0), time: Shared::new(0) }
            }; REMEMBERED_FRAMES],
            displaced_tags: [const { [const { Shared::new(0) }; DISPLACED_WAYS / TAGS_PER_WORD] };
                DISPLACED_SETS],
            displaced_sets: [const { DisplacedSet { next_way: Shared::new(0), forgotten: Shared::new(0) } };
                DISPLACED_SETS],
            copy_delay: Shared::new(0),
            host_pairs: [const {
                HostPair {
                    went_back_at: Shared::new(0),
                    resent_at: Shared::new(0),
                    doubled_at: Shared::new(0),
                    copies: Shared::new(0),
                }
            }; HOST_PAIRS],
            recent_responses: [const { Shared::new(0) }; RECENT_RESPONSES],
            recent_commands: [const { Shared::new(0) }; RECENT_COMMANDS],
        }
    }

    #[inline(always)]
    pub(super) fn recent_frame(&self, index: usize) -> &RecentFrame {
        // A check and not a remainder, whose range the verifier does not work out.
        self.recent_frames.get(index).unwrap_or(&self.recent_frames[0])
    }
}

/// Takes no lock. Where two CPUs use one entry at once, a copy may count as a frame of its own.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct RecentFrame {
    /// 62 bits, since a frame that matches by chance goes uncounted.
    pub mark: Shared<u64>,
    pub place: Shared<u32>,
    pub time: Shared<u32>,
}

impl RecentFrame {
    /// The bits of the mark that count the frame's copies.
    pub const COPIES: u64 = 3;
}

/// Its ways are taken in turn.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct DisplacedSet {
    pub next_way: Shared<u32>,
    /// The time of the youngest frame that it has given up.
    pub forgotten: Shared<u32>,
}

/// What may explain a repeat between two hosts, in either direction. Times are in units of 1.024 µs.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct HostPair {
    /// Of the latest NAK or rewind.
    pub went_back_at: Shared<u32>,
    pub resent_at: Shared<u32>,
    /// When a frame was last seen that can only have been a copy, and how many such frames have.
    pub doubled_at: Shared<u32>,
    pub copies: Shared<u32>,
}

/// A TCP segment that came before the walk could read it. Streams compete for the slots, so each
/// slot has a lock of its own.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Parked {
    /// The fingerprint of its flow.
    pub(super) owner: u64,
    pub(super) span: Span,
    pub(super) bytes: [u8; PARKED_BYTES],
    /// Lets a fixed-size copy start at any of the bytes.
    overrun: [u8; GATHER],
}

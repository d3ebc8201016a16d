//! Fixed-size memory that all flows and all CPUs share.

use bytemuck::{Pod, Zeroable};

use super::{scratch::GATHER, span::Span};
use crate::layout::Shared;

/// Pairs of ports fall into this many classes. One in which no iWARP was seen needs no flow look-up.
pub(super) const PORT_CLASSES: usize = 1 << 14;
/// A copy is recognised until about this many other frames have passed.
pub(super) const RECENT_FRAMES: usize = 1 << 14;
pub const PARKING_SLOTS: usize = 256;
/// Of a longer segment, only this much is parked.
pub(super) const PARKED_BYTES: usize = 8192;

#[repr(C)]
pub struct Tables {
    pub(super) iwarp_ports: [Shared<u8>; PORT_CLASSES],
    pub(super) recent_frames: [RecentFrame; RECENT_FRAMES],
}

impl Tables {
    #[expect(clippy::large_stack_arrays, reason = "the probe builds them at compile time")]
    pub const fn empty() -> Self {
        Self {
            iwarp_ports: [const { Shared::new(0) }; PORT_CLASSES],
            recent_frames: [const {
                RecentFrame { mark: Shared::new(0), place: Shared::new(0), time: Shared::new(0) }
            }; RECENT_FRAMES],
        }
    }
}

/// Takes no lock. Where two CPUs use one entry at once, a copy may count as a frame of its own.
#[repr(C)]
pub(super) struct RecentFrame {
    /// All 64 bits, since a frame that matches by chance goes uncounted.
    pub mark: Shared<u64>,
    pub place: Shared<u32>,
    pub time: Shared<u32>,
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

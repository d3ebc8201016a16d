//! Positions that wrap: TCP sequence numbers, extended PSNs and times.

use bytemuck::{Pod, Zeroable};

/// How far `position` lies beyond `other`; negative if before.
#[inline(always)]
pub(super) fn beyond(position: u32, other: u32) -> i32 {
    position.wrapping_sub(other) as i32
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline(always)]
    pub fn length(self) -> u32 {
        self.end.wrapping_sub(self.start)
    }

    #[inline(always)]
    pub fn contains(self, position: u32) -> bool {
        position.wrapping_sub(self.start) < self.length()
    }
}

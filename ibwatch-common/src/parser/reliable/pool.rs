//! Bitmaps of missing PSNs, which a flow borrows for as long as it is reordered more deeply than its
//! slot can describe.

use bytemuck::{Pod, Zeroable};

use crate::parser::{lock::Lock, span::beyond};

pub const BITMAPS: usize = 8192;
pub(super) const BITMAP_BLOCKS: usize = 64;
/// How many bitmaps a flow tries. With half of them lent, one flow in 65,000 finds all of these taken.
const ATTEMPTS: u32 = 16;
/// The PSNs that a lossy capture lacks never come. So a bitmap in which none has turned up for this
/// long goes to a flow that finds no free one. In units of 1.024 µs.
const IDLE: u32 = 1_000_000;

/// 32 positions, with a bit for each that is missing.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Block {
    pub start: u32,
    pub bits: u32,
}

impl Block {
    pub const PSNS: u32 = u32::BITS;

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.start / Self::PSNS) as usize
    }

    /// Keeps the later of two blocks that compete for this place, and returns the other.
    #[inline(always)]
    pub fn merge(&mut self, other: Self) -> Self {
        if self.start == other.start {
            self.bits |= other.bits;
            Self::default()
        } else if self.bits != 0 && (1..1 << 24).contains(&beyond(self.start, other.start)) {
            other
        } else {
            core::mem::replace(self, other)
        }
    }

    /// Whether `position` was missing. From now on it is not.
    #[inline(always)]
    pub fn take(&mut self, position: u32) -> bool {
        let offset = position % Self::PSNS;
        let bit = self.bits & u32::from(self.start == position - offset) << offset;
        self.bits ^= bit;
        bit != 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bitmap {
    /// The fingerprint of the flow that has it, or 0.
    owner: u64,
    /// When it was lent, or a PSN in it last turned up.
    used_at: u32,
    /// Nonzero while `blocks` are still those of the owner before.
    is_stale: u32,
    blocks: [Block; BITMAP_BLOCKS],
}

pub trait Pool {
    /// `index` counts modulo [`BITMAPS`].
    fn lend(&self, index: usize) -> &impl Lock<Value = Bitmap>;
}

/// The pool, as one frame of one flow uses it.
pub struct PoolAccess<'a, P> {
    pub pool: &'a P,
    pub fingerprint: u64,
    /// In units of 1.024 µs.
    pub now: u32,
}

impl<P: Pool> PoolAccess<'_, P> {
    /// The index of an empty bitmap that is now this flow's; failing that, of one that is not.
    #[inline(always)]
    pub(super) fn borrow(&self) -> u16 {
        let (mut index, stride) = ((self.fingerprint >> 17) as u16, (self.fingerprint >> 40) as u16 | 1);
        let first = index;
        // Once round for a free one, and once more for an idle one.
        for attempt in 0..2 * ATTEMPTS {
            index = first.wrapping_add(stride.wrapping_mul((attempt % ATTEMPTS) as u16));
            if self.claim(index, attempt >= ATTEMPTS) {
                break;
            }
        }
        index
    }

    #[inline(always)]
    fn claim(&self, index: u16, may_evict: bool) -> bool {
        let Some(mut bitmap) = self.pool.lend(index.into()).try_lock() else { return false };
        let is_available = bitmap.owner == 0
            || bitmap.owner == self.fingerprint
            || (may_evict && beyond(self.now, bitmap.used_at).unsigned_abs() > IDLE);
        if is_available {
            // The blocks are cleared by `merge`, outside the loop that the verifier has to follow.
            (bitmap.owner, bitmap.used_at, bitmap.is_stale) = (self.fingerprint, self.now, 1);
        }
        is_available
    }

    /// As [`Block::merge`]. None if the bitmap is not this flow's.
    #[inline(always)]
    pub(super) fn merge(&self, index: u16, block: Block) -> Option<Block> {
        let mut bitmap = self.pool.lend(index.into()).lock()?;
        if bitmap.owner != self.fingerprint {
            return None;
        }
        if core::mem::take(&mut bitmap.is_stale) != 0 {
            bitmap.blocks.iter_mut().for_each(|block| block.bits = 0);
        }
        Some(bitmap.blocks[block.index() % BITMAP_BLOCKS].merge(block))
    }

    /// As [`Block::take`], and gives the bitmap back if that was its last PSN. None if it is not this flow's.
    #[inline(always)]
    pub(super) fn take(&self, index: u16, position: u32, has_only_one: bool) -> Option<bool> {
        let mut bitmap = self.pool.lend(index.into()).lock()?;
        if bitmap.owner != self.fingerprint {
            return None;
        }
        let was_missing = bitmap.blocks[(position / Block::PSNS) as usize % BITMAP_BLOCKS].take(position);
        if was_missing {
            bitmap.used_at = self.now;
            if has_only_one {
                bitmap.owner = 0;
            }
        }
        Some(was_missing)
    }
}

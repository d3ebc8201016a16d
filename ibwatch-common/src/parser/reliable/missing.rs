//! The PSNs that a flow has skipped and may yet send.
//!
//! The flow's slot holds one wide gap and 16 blocks of 32 PSNs. A block that has to make room goes to
//! a bitmap borrowed from the pool, and one that has to make room there is forgotten. Two blocks
//! compete for both places only if they lie 80 blocks apart, so reordering is exact to 2,528 PSNs.

use bytemuck::{Pod, Zeroable};

use super::pool::{BITMAP_BLOCKS, Block, Pool, PoolAccess};
use crate::parser::span::{Span, beyond};

const OWN_BLOCKS: usize = 16;
/// The longest gap that the flow's own blocks can describe, however it is aligned.
const NARROW_GAP: u32 = Block::PSNS * (OWN_BLOCKS as u32 - 1);
/// The most blocks that one gap is cut into.
pub const MOST_BLOCKS: u32 = (OWN_BLOCKS + BITMAP_BLOCKS) as u32;
/// No request comes later than this and still belongs to the connection.
const HORIZON: u32 = 1 << 21;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::parser) struct Missing {
    /// The latest gap that is too wide for `blocks`.
    gap: Span,
    /// How many missing PSNs are in the borrowed bitmap. At 0 the flow has none.
    spilled: u16,
    bitmap: u16,
    /// How many missing PSNs there was no room for, and the range in which they lie.
    forgotten: u32,
    forgotten_in: Span,
    blocks: [Block; OWN_BLOCKS],
}

/// What is known of a position behind the highest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup {
    Missing,
    Seen,
    /// It may be one of those that were forgotten.
    Unknown,
}

impl Missing {
    /// Takes a new gap. Returns what is left for [`Self::mark_block`].
    #[inline(always)]
    pub fn add(&mut self, gap: Span) -> Span {
        if gap.length() > NARROW_GAP { core::mem::replace(&mut self.gap, gap) } else { gap }
    }

    /// Marks the first block of `unmarked`, and takes it off. Returns whether any is left.
    #[inline(always)]
    pub fn mark_block(&mut self, unmarked: &mut Span, borrower: &PoolAccess<'_, impl Pool>) -> bool {
        let excess = unmarked.length().saturating_sub(Block::PSNS * (MOST_BLOCKS - 1));
        if excess != 0 {
            let end = unmarked.start.wrapping_add(excess);
            self.forget(Span { start: unmarked.start, end }, excess);
            unmarked.start = end;
            return true;
        }
        let offset = unmarked.start % Block::PSNS;
        let count = unmarked.length().min(Block::PSNS - offset);
        let block = Block { start: unmarked.start - offset, bits: (((1_u64 << count) - 1) << offset) as u32 };
        unmarked.start = unmarked.start.wrapping_add(count);

        let displaced = self.blocks[block.index() % OWN_BLOCKS].merge(block);
        if displaced.bits != 0 {
            self.spill(displaced, borrower);
        }
        unmarked.length() != 0
    }

    /// Looks `position` up, and takes it out. `unmarked` is set to what is left for [`Self::mark_block`].
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        position: u32,
        unmarked: &mut Span,
        borrower: &PoolAccess<'_, impl Pool>,
    ) -> Lookup {
        if self.gap.contains(position) {
            *unmarked = Span { start: self.gap.start, end: position };
            self.gap.start = position.wrapping_add(1);
            return Lookup::Missing;
        }
        if self.blocks[(position / Block::PSNS) as usize % OWN_BLOCKS].take(position) {
            return Lookup::Missing;
        }
        if self.spilled != 0 {
            match borrower.take(self.bitmap, position, self.spilled == 1) {
                Some(true) => {
                    self.spilled -= 1;
                    return Lookup::Missing;
                }
                Some(false) => {}
                None => self.lose_bitmap(position),
            }
        }
        if self.forgotten == 0 || !self.forgotten_in.contains(position) {
            return Lookup::Seen;
        }
        self.forgotten -= 1;
        Lookup::Unknown
    }

    /// From now on, the forgotten PSNs count as seen.
    #[inline(always)]
    pub fn give_up_forgotten(&mut self) {
        self.forgotten = 0;
    }

    #[inline(always)]
    fn spill(&mut self, block: Block, borrower: &PoolAccess<'_, impl Pool>) {
        let mut displaced = block;
        if self.spilled == 0 {
            self.bitmap = borrower.borrow();
        }
        if let Some(older) = borrower.merge(self.bitmap, block) {
            let (added, removed) = (block.bits.count_ones() as u16, older.bits.count_ones() as u16);
            self.spilled = self.spilled.wrapping_add(added).wrapping_sub(removed);
            displaced = older;
        } else if self.spilled != 0 {
            self.lose_bitmap(block.start);
        }
        if displaced.bits != 0 {
            let Block { start, bits } = displaced;
            self.forget(Span { start, end: start.wrapping_add(Block::PSNS) }, bits.count_ones());
        }
    }

    /// Another flow has taken the bitmap, whose PSNs lay somewhere around `position`.
    #[inline(always)]
    fn lose_bitmap(&mut self, position: u32) {
        let reach = Block::PSNS * MOST_BLOCKS;
        let around = Span { start: position.wrapping_sub(reach), end: position.wrapping_add(reach) };
        self.forget(around, self.spilled.into());
        self.spilled = 0;
    }

    #[inline(always)]
    fn forget(&mut self, span: Span, count: u32) {
        let known = &mut self.forgotten_in;
        if self.forgotten == 0 || beyond(span.start, known.end).unsigned_abs() > HORIZON {
            (*known, self.forgotten) = (span, 0);
        }
        known.start = known.start.wrapping_add_signed(beyond(span.start, known.start).min(0));
        known.end = known.end.wrapping_add_signed(beyond(span.end, known.end).max(0));
        known.start = known.end.wrapping_sub(known.length().min(HORIZON));
        self.forgotten = self.forgotten.saturating_add(count);
    }
}

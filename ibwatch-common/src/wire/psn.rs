use bytemuck::{Pod, Zeroable};

/// A packet sequence number: 24 bits that wrap, so two of them have a distance but no order.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Psn(u32);

impl Psn {
    /// Keeps the low 24 bits of `value`.
    #[inline(always)]
    pub const fn new(value: u32) -> Self {
        Self(value & 0x00ff_ffff)
    }

    #[inline(always)]
    pub const fn get(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub const fn plus(self, steps: i32) -> Self {
        Self::new(self.0.wrapping_add_signed(steps))
    }

    /// How far this lies ahead of `other`, the short way round; negative if behind. A requester
    /// keeps at most 2^23 PSNs outstanding, which is what makes the short way the right one.
    #[inline(always)]
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

#[cfg(test)]
mod tests {
    use super::Psn;

    #[test]
    fn distances_cross_the_wrap() {
        let last = Psn::new(0x00ff_ffff);
        assert_eq!(last.plus(3), Psn::new(2));
        assert_eq!(Psn::new(2).since(last), 3);
        assert_eq!(last.since(Psn::new(2)), -3);
        assert_eq!(Psn::new(0).plus(-1), last);
    }
}

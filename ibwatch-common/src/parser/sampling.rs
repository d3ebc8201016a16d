//! Which operations are timed when there are too many to time them all.
//!
//! The choice goes by host pair and sequence number, never by time. A request and its response
//! agree on both, so they are kept or dropped together without the probe pairing them, and an
//! operation's chance does not depend on how long it takes.

use super::env::Env;
use crate::layout::{FlowKey, Unrecorded, mix};

/// Host pairs fall into this many classes, each with its own sampling level.
pub const CLASSES: usize = 256;

/// At this level one block of numbers in 65,536 is kept.
pub const HIGHEST_LEVEL: u8 = 16;

/// Above its level, a class's setting says how often the quantum of [`Unrecorded`] is doubled.
pub const DOUBLINGS_AT: u8 = 5;

/// The same for both directions.
#[inline(always)]
pub(super) fn host_pair(key: &FlowKey) -> u64 {
    mix((key.source.high ^ key.destination.high) ^ key.source.low.wrapping_add(key.destination.low))
}

#[inline(always)]
pub fn class(key: &FlowKey) -> u8 {
    (host_pair(key) >> 56) as u8
}

/// Storage commands go by their identifiers instead. What one level keeps, all lower ones keep too.
#[inline(always)]
pub fn keeps_command(draw: u16, level: u8) -> bool {
    level <= HIGHEST_LEVEL && u32::from(draw) >> (HIGHEST_LEVEL - level) == 0
}

/// Numbers come in blocks, and blocks in periods of 2^level. One block of each period is kept, at a
/// position that changes from one to the next so that it cannot fall in step with a workload.
#[derive(Clone, Copy)]
pub(super) struct Sampler {
    salt: u64,
    level: u32,
    doublings: u32,
}

impl Sampler {
    #[inline(always)]
    pub fn new(env: &impl Env, key: &FlowKey) -> Self {
        let setting = u32::from(env.sampling_level(class(key)));
        Self {
            salt: host_pair(key),
            level: setting % (1 << DOUBLINGS_AT),
            doublings: setting >> DOUBLINGS_AT,
        }
    }

    #[inline(always)]
    pub fn quantum_ns(self) -> u32 {
        (Unrecorded::QUANTUM as u32) << self.doublings
    }

    #[inline(always)]
    pub fn quantum(self, now: u64) -> Unrecorded {
        Unrecorded::in_quantum((now / Unrecorded::QUANTUM) >> self.doublings)
    }

    #[inline(always)]
    pub fn is_active(self) -> bool {
        self.level != 0
    }

    #[inline(always)]
    pub fn level(self) -> u8 {
        self.level as u8
    }

    /// For [`keeps_command`].
    #[inline(always)]
    pub fn draw(self, id: u32) -> u16 {
        (mix(mix(self.salt ^ u64::from(id))) >> 48) as u16
    }

    #[inline(always)]
    fn kept_block(self, period: u32) -> u32 {
        let fraction = mix(self.salt ^ u64::from(period)) >> 32;
        ((u64::from(period) << 32 | fraction) << self.level >> 32) as u32
    }

    #[inline(always)]
    pub fn keeps(self, block: u32) -> bool {
        self.kept_block(block >> self.level) == block
    }

    /// Whether any of the blocks from `first` through `last` is kept. It may say so wrongly where
    /// the numbers wrap.
    #[inline(always)]
    pub fn keeps_any(self, first: u32, last: u32) -> bool {
        let (first_period, last_period) = (first >> self.level, last >> self.level);
        let within = |period| (first..=last).contains(&self.kept_block(period));
        last < first || last_period - first_period > 1 || within(first_period) || within(last_period)
    }
}

#[cfg(test)]
mod tests {
    use super::Sampler;

    #[test]
    fn keeps_its_share_and_every_range_with_a_kept_block() {
        for level in 0..6 {
            let sampler = Sampler { salt: 7, level, doublings: 0 };
            assert_eq!((0..1024).filter(|&block| sampler.keeps(block)).count(), 1024 >> level);
            for (first, length) in (0..200).flat_map(|first| (0..80).map(move |length| (first, length))) {
                let any = (first..=first + length).any(|block| sampler.keeps(block));
                assert_eq!(sampler.keeps_any(first, first + length), any);
            }
        }
    }
}

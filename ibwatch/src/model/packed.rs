//! Counters as they are kept. Most of a flow's stay at zero, and here only the others take memory.

use std::ops::{AddAssign, Index, Range};

use ibwatch_common::layout::{Counter, Counters};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Packets, bytes, and the count and the payload of one kind of operation.
const USUAL: usize = 4;

const _: () = assert!(Counter::COUNT < u32::BITS as usize);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Counters", into = "Counters")]
pub struct PackedCounters {
    /// A bit for each slot that is not zero.
    slots: u32,
    /// In the order of their slots.
    counts: SmallVec<[u64; USUAL]>,
}

impl PackedCounters {
    /// From counts by their slots. Those that are not zero must have rising slots.
    #[inline]
    pub fn of_rising_slots(counts: impl Iterator<Item = (usize, u64)>) -> Self {
        let mut packed = Self::default();
        for (slot, count) in counts.filter(|&(_, count)| count != 0) {
            packed.slots |= 1 << slot;
            packed.counts.push(count);
        }
        packed
    }

    pub fn is_zero(&self) -> bool {
        self.slots == 0
    }

    /// Of a run of slots.
    #[inline]
    pub fn sum_of(&self, slots: Range<usize>) -> u64 {
        if self.slots & ((1 << slots.end) - (1 << slots.start)) == 0 {
            return 0;
        }
        let [first, end] =
            [slots.start, slots.end].map(|slot| (self.slots & ((1 << slot) - 1)).count_ones() as usize);
        self.counts[first..end].iter().sum()
    }

    pub fn unpack(&self) -> Counters {
        let (mut counters, mut counts) = (Counters::default(), self.counts.iter().copied());
        each_slot(self.slots, |slot| counters.0[slot] = counts.next().unwrap_or(0));
        counters
    }

    /// Adds counters that have other slots.
    fn merge(&mut self, other: &Self) {
        let (mut index, mut added) = (0, other.counts.iter().copied());
        each_slot(self.slots | other.slots, |slot| {
            let count = if other.slots >> slot & 1 == 0 { 0 } else { added.next().unwrap_or(0) };
            if self.slots >> slot & 1 == 0 {
                self.counts.insert(index, count);
            } else {
                self.counts[index] = self.counts[index].wrapping_add(count);
            }
            index += 1;
        });
        self.slots |= other.slots;
    }
}

impl From<Counters> for PackedCounters {
    fn from(counters: Counters) -> Self {
        Self::of_rising_slots(counters.0.into_iter().enumerate())
    }
}

#[inline]
fn each_slot(mut slots: u32, mut each: impl FnMut(usize)) {
    while slots != 0 {
        each(slots.trailing_zeros() as usize);
        slots &= slots - 1;
    }
}

impl From<PackedCounters> for Counters {
    fn from(packed: PackedCounters) -> Self {
        packed.unpack()
    }
}

impl Index<Counter> for PackedCounters {
    type Output = u64;

    #[inline]
    fn index(&self, counter: Counter) -> &u64 {
        let bit = 1 << counter.slot();
        if self.slots & bit == 0 { &0 } else { &self.counts[(self.slots & (bit - 1)).count_ones() as usize] }
    }
}

impl AddAssign<&Counters> for PackedCounters {
    fn add_assign(&mut self, other: &Counters) {
        *self += &Self::from(*other);
    }
}

impl AddAssign<&Self> for PackedCounters {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        if self.slots == other.slots {
            let pairs = self.counts.iter_mut().zip(&other.counts);
            pairs.for_each(|(sum, &count)| *sum = sum.wrapping_add(count));
        } else if self.is_zero() {
            *self = Self { slots: other.slots, counts: SmallVec::from_slice(&other.counts) };
        } else {
            self.merge(other);
        }
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::layout::Trouble;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn they_add_up_as_plain_counters_do(terms in vec(vec((0..Counter::COUNT, 0..1_u64 << 40), 0..7), 0..8)) {
            let (mut plain, mut packed) = (Counters::default(), PackedCounters::default());
            // Each twice, so that sums with the same slots are among them.
            for term in terms.iter().flat_map(|term| [term, term]) {
                let mut counters = Counters::default();
                for &(slot, count) in term {
                    counters.0[slot] = count;
                }
                plain += &counters;
                packed += &PackedCounters::from(counters);
                prop_assert_eq!((packed.unpack(), packed.is_zero()), (plain, plain.is_zero()));
                let troubles = Trouble::ALL.iter().map(|trouble| plain.of(trouble)).sum::<u64>();
                prop_assert_eq!([Counter::TROUBLES, Counter::ALL_OPERATIONS].map(|slots| packed.sum_of(slots)), [troubles, plain.all_operations()]);
                for counter in [Counter::BYTES, Counter::PACKETS, Counter::CNPS, Counter::FILLED] {
                    prop_assert_eq!(packed[counter], plain[counter]);
                }
            }
        }
    }
}

//! Counters as they are kept. Most of a flow's stay at zero, and here only the others take memory.

use std::ops::{AddAssign, Index, Range};

use ibwatch_common::layout::{Counter, Counters};
use serde::{Deserialize, Serialize};

/// Besides packets and bytes: the count and the payload of one kind of operation, and ECN marks or CNPs.
const USUAL: usize = 3;
/// No other counter has the slot of the bytes.
const UNUSED: u8 = Counter::BYTES.slot() as u8;

/// Each counter stands in one place only.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Counters", into = "Counters")]
#[repr(C)]
pub struct PackedCounters {
    packets: u64,
    bytes: u64,
    /// Of the first other counters that have risen.
    slots: [u8; USUAL],
    counts: [u64; USUAL],
    rest: Option<Box<Counters>>,
}

impl PackedCounters {
    #[inline(always)]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        let count = match (counter, self.place_of(counter)) {
            (Counter::PACKETS, _) => &mut self.packets,
            (Counter::BYTES, _) => &mut self.bytes,
            (_, Some(place)) => &mut self.counts[place],
            (_, None) => return self.add_other(counter, amount),
        };
        *count = count.wrapping_add(amount);
    }

    pub fn is_zero(&self) -> bool {
        self.packets | self.bytes == 0 && self.slots[0] == UNUSED
    }

    /// Of a run of slots that has neither packets nor bytes.
    #[inline]
    pub fn sum_of(&self, slots: Range<usize>) -> u64 {
        let usual = self.usual().filter(|(counter, _)| slots.contains(&counter.slot()));
        let rest = self.rest.as_ref().map_or(0, |rest| rest.0[slots.clone()].iter().sum());
        rest + usual.map(|(_, count)| count).sum::<u64>()
    }

    pub fn unpack(&self) -> Counters {
        let mut counters = self.rest.as_deref().copied().unwrap_or_default();
        self.usual().for_each(|(counter, count)| counters[counter] = count);
        (counters[Counter::PACKETS], counters[Counter::BYTES]) = (self.packets, self.bytes);
        counters
    }

    #[inline(always)]
    fn place_of(&self, counter: Counter) -> Option<usize> {
        self.slots.iter().position(|&slot| usize::from(slot) == counter.slot())
    }

    #[inline]
    fn usual(&self) -> impl Iterator<Item = (Counter, u64)> {
        let used = self.slots.into_iter().zip(self.counts).take_while(|&(slot, _)| slot != UNUSED);
        used.map(|(slot, count)| (Counter::in_slot(slot.into()), count))
    }

    #[inline(never)]
    fn add_other(&mut self, counter: Counter, amount: u64) {
        match self.slots.iter().position(|&slot| slot == UNUSED) {
            _ if amount == 0 => {}
            Some(place) => (self.slots[place], self.counts[place]) = (counter.slot() as u8, amount),
            None => {
                let count = &mut self.rest.get_or_insert_default()[counter];
                *count = count.wrapping_add(amount);
            }
        }
    }
}

impl From<Counters> for PackedCounters {
    fn from(counters: Counters) -> Self {
        let mut packed = Self::default();
        packed += &counters;
        packed
    }
}

impl From<PackedCounters> for Counters {
    fn from(packed: PackedCounters) -> Self {
        packed.unpack()
    }
}

/// Equal counts may have risen in different orders.
impl PartialEq for PackedCounters {
    fn eq(&self, other: &Self) -> bool {
        self.unpack() == other.unpack()
    }
}

impl Eq for PackedCounters {}

impl Index<Counter> for PackedCounters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: Counter) -> &u64 {
        match (counter, self.place_of(counter)) {
            (Counter::PACKETS, _) => &self.packets,
            (Counter::BYTES, _) => &self.bytes,
            (_, Some(place)) => &self.counts[place],
            (_, None) => self.rest.as_ref().map_or(&0, |rest| &rest[counter]),
        }
    }
}

impl AddAssign<&Counters> for PackedCounters {
    fn add_assign(&mut self, other: &Counters) {
        for (slot, &count) in other.0.iter().enumerate().filter(|&(_, &count)| count != 0) {
            self.add(Counter::in_slot(slot), count);
        }
    }
}

impl AddAssign<&Self> for PackedCounters {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.add(Counter::PACKETS, other.packets);
        self.add(Counter::BYTES, other.bytes);
        if self.slots[0] == UNUSED {
            (self.slots, self.counts) = (other.slots, other.counts);
        } else {
            other.usual().for_each(|(counter, count)| self.add(counter, count));
        }
        if let Some(rest) = &other.rest {
            *self += &**rest;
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
        fn they_add_up_as_plain_counters_do(terms in vec(vec((0..Counter::COUNT, prop_oneof![0..4_u64, 0..1_u64 << 40]), 0..7), 0..8)) {
            let (mut plain, mut packed) = (Counters::default(), PackedCounters::default());
            // Each twice, so that sums with the same slots are among them.
            for term in terms.iter().flat_map(|term| [term, term]) {
                let mut added = PackedCounters::default();
                for &(slot, count) in term {
                    plain.0[slot] += count;
                    added.add(Counter::in_slot(slot), count);
                }
                packed += &added;
                prop_assert_eq!((packed.unpack(), packed.is_zero()), (plain, plain.is_zero()));
                prop_assert_eq!(&packed, &PackedCounters::from(plain));
                let troubles = Trouble::ALL.iter().map(|trouble| plain.of(trouble)).sum::<u64>();
                prop_assert_eq!([Counter::TROUBLES, Counter::ALL_OPERATIONS].map(|slots| packed.sum_of(slots)), [troubles, plain.all_operations()]);
                prop_assert!((0..Counter::COUNT).all(|slot| packed[Counter::in_slot(slot)] == plain.0[slot]));
            }
        }
    }
}

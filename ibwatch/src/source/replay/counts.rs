//! A flow's counters in a replay. Most flows use four between two collections, and only those have a place in the slot.

use std::cell::{Cell, OnceCell, RefCell};

use ibwatch_common::layout::{Counter, Counters};

use crate::model::PackedCounters;

#[derive(Default)]
pub struct Counts {
    /// In the order of the counters: bytes, the payload of one kind of operation, packets, and one other.
    usual: [Cell<u64>; 4],
    /// The slots of the second and the fourth, which the first frames choose. Zero until then.
    chosen: [Cell<u8>; 2],
    rest: OnceCell<Box<RefCell<Counters>>>,
}

impl Counts {
    #[inline(always)]
    pub fn add(&self, counter: Counter, amount: u64) {
        let (slot, kind) = (counter.slot() as u8, usize::from(counter.slot() > Counter::PACKETS.slot()));
        let place = match counter {
            Counter::BYTES => 0,
            Counter::PACKETS => 2,
            _ if [slot, 0].contains(&self.chosen[kind].get()) => {
                self.chosen[kind].set(slot);
                2 * kind + 1
            }
            _ => return self.add_to_rest(counter, amount),
        };
        self.usual[place].set(self.usual[place].get().wrapping_add(amount));
    }

    #[inline(never)]
    fn add_to_rest(&self, counter: Counter, amount: u64) {
        let count = &mut self.rest.get_or_init(Box::default).borrow_mut()[counter];
        *count = count.wrapping_add(amount);
    }

    #[inline]
    pub fn packed(self) -> PackedCounters {
        let [payload, other] = self.chosen.map(|slot| usize::from(slot.get()));
        let slots = [Counter::BYTES.slot(), payload, Counter::PACKETS.slot(), other];
        let mut packed =
            PackedCounters::of_rising_slots(slots.into_iter().zip(self.usual.map(Cell::into_inner)));
        if let Some(rest) = self.rest.into_inner() {
            packed += &rest.into_inner();
        }
        packed
    }
}

impl From<Counts> for Counters {
    fn from(counts: Counts) -> Self {
        counts.packed().unpack()
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::wire::Operation;
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn counters() -> Vec<Counter> {
        let of_operation = |operation| {
            Counter::operation_bytes(operation).into_iter().chain([Counter::operations(operation)])
        };
        let others = [Counter::BYTES, Counter::PACKETS, Counter::CNPS, Counter::FILLED];
        Operation::ALL.into_iter().flat_map(of_operation).chain(others).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn they_add_up_as_plain_counters_do(terms in vec((select(counters()), 0..3_u64), 0..12)) {
            let (mut plain, counts) = (Counters::default(), Counts::default());
            for (counter, amount) in terms {
                plain[counter] += amount;
                counts.add(counter, amount);
            }
            prop_assert_eq!(counts.packed(), PackedCounters::from(plain));
        }
    }
}

//! What is counted for each flow. A counter is one row of the table below, which gives it its slot and,
//! if it is a sign of trouble, its JSON key and metric.

use core::ops::{AddAssign, Index, IndexMut, Range};

use bytemuck::{Pod, Zeroable};

use crate::wire::{Operation, transport::Nak};

/// A slot of [`Counters`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(pub(crate) usize);

/// A counter that stays at zero on a healthy fabric, and how the outputs show it.
#[derive(Debug, PartialEq, Eq)]
pub struct Trouble {
    slots: Range<usize>,
    /// From which of its slots on it counts a responder's frames. Those are booked under the requester.
    feedback_from: usize,
    /// The names of its slots, if the outputs tell them apart. Otherwise they are summed.
    pub kinds: &'static [&'static str],
    pub key: &'static str,
    /// For sentences, and for where there is little room.
    pub noun: &'static str,
    pub short_noun: &'static str,
    pub metric: &'static str,
    pub help: &'static str,
}

impl Trouble {
    pub fn includes(&self, counter: Counter) -> bool {
        self.slots.contains(&counter.0)
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $visibility:vis $name:ident[$slots:expr] $({ $($field:ident: $value:expr,)* })?;)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms, reason = "the constants' own names")]
        enum Row {
            $($name,)*
        }

        const SLOTS: &[usize] = &[$($slots),*];

        impl Counter {
            $($(#[$doc])* $visibility const $name: Self = Self(slots_before(Row::$name as usize));)*
        }

        impl Trouble {
            pub const ALL: &[Self] = &[$($(Self {
                slots: Counter::$name.0..slots_before(Row::$name as usize + 1),
                $($field: $value,)*
            },)?)*];
        }
    };
}

// Those of bytes come first: they alone take 64 bits in a flow's slot.
counters! {
    pub BYTES[1];
    /// Of sends, writes and reads. Other operations have a fixed size.
    OPERATION_BYTES[Operation::Read as usize + 1];
    pub PACKETS[1];
    OPERATIONS[Operation::ALL.len()];
    pub RETRANSMITTED[1] {
        feedback_from: 1,
        kinds: &[],
        key: "retransmitted_frames",
        noun: "retransmitted frame",
        short_noun: "resent",
        metric: "retransmitted_packets_total",
        help: "Request packets seen again.",
    };
    NAKS[Nak::ALL.len()] {
        feedback_from: 0,
        kinds: &Nak::NAMES,
        key: "naks",
        noun: "NAK",
        short_noun: "NAK",
        metric: "naks_total",
        help: "NAKs, by the requester that received them.",
    };
    /// On requests; the next slot counts those on responses.
    pub MARKED_REQUESTS[2] {
        feedback_from: 1,
        kinds: &[],
        key: "ecn_marked",
        noun: "ECN mark",
        short_noun: "ECN",
        metric: "ecn_marked_packets_total",
        help: "Packets marked as having met congestion, by requester.",
    };
    pub CNPS[1] {
        feedback_from: 0,
        kinds: &[],
        key: "cnps",
        noun: "CNP",
        short_noun: "CNP",
        metric: "cnps_total",
        help: "Congestion notifications, by the host that received them.",
    };
    /// Frames seen a second time because of how they were captured. They count as nothing else.
    pub COPIES[1];
    /// PSNs that a request jumped over; on iWARP, gaps in the TCP stream.
    pub SKIPPED[1];
    /// How many of those turned up later.
    pub FILLED[1];
}

const fn slots_before(row: usize) -> usize {
    if row == 0 { 0 } else { slots_before(row - 1) + SLOTS[row - 1] }
}

impl Counter {
    pub const MARKED_RESPONSES: Self = Self(Self::MARKED_REQUESTS.0 + 1);
    pub const COUNT: usize = slots_before(SLOTS.len());
    pub const ALL_OPERATIONS: Range<usize> = Self::OPERATIONS.0..Self::RETRANSMITTED.0;
    pub const TROUBLES: Range<usize> = Self::RETRANSMITTED.0..Self::COPIES.0;
    /// How many of the first take 64 bits in the probe.
    pub const WIDE: usize = Self::PACKETS.0;

    /// `slot` is below [`Self::COUNT`].
    pub const fn in_slot(slot: usize) -> Self {
        Self(slot)
    }

    pub const fn slot(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub const fn operations(operation: Operation) -> Self {
        Self(Self::OPERATIONS.0 + operation as usize)
    }

    /// None for operations of a fixed size.
    #[inline(always)]
    pub const fn operation_bytes(operation: Operation) -> Option<Self> {
        let slot = Self::OPERATION_BYTES.0 + operation as usize;
        if slot < Self::WIDE { Some(Self(slot)) } else { None }
    }

    #[inline(always)]
    pub const fn naks(nak: Nak) -> Self {
        Self(Self::NAKS.0 + nak as usize)
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Counters(pub [u64; Counter::COUNT]);

impl Counters {
    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|&count| count == 0)
    }

    pub fn operation_bytes(&self, operation: Operation) -> u64 {
        match (Counter::operation_bytes(operation), operation) {
            (Some(bytes), _) => self[bytes],
            (None, Operation::Flush) => 0,
            (None, _) => 8 * self[Counter::operations(operation)],
        }
    }

    pub fn all_operations(&self) -> u64 {
        Operation::ALL.iter().map(|&operation| self[Counter::operations(operation)]).sum()
    }

    pub fn ecn_marked(&self) -> u64 {
        self[Counter::MARKED_REQUESTS] + self[Counter::MARKED_RESPONSES]
    }

    pub fn of(&self, trouble: &Trouble) -> u64 {
        self.0[trouble.slots.clone()].iter().sum()
    }

    pub fn slots_mut(&mut self, trouble: &Trouble) -> &mut [u64] {
        &mut self.0[trouble.slots.clone()]
    }

    /// The count of each of a trouble's kinds; or its one count, if it has no kinds.
    pub fn by_kind(&self, trouble: &Trouble) -> impl Iterator<Item = (Option<&'static str>, u64)> {
        let kinds = trouble.kinds.iter().zip(&self.0[trouble.slots.clone()]);
        let whole = trouble.kinds.is_empty().then(|| (None, self.of(trouble)));
        kinds.map(|(&kind, &count)| (Some(kind), count)).chain(whole)
    }

    /// Takes out what a responder's frames say about the requests that came the other way.
    pub fn take_feedback(&mut self) -> Self {
        let mut feedback = Self::default();
        for slot in Trouble::ALL.iter().flat_map(|row| row.slots.start + row.feedback_from..row.slots.end) {
            feedback.0[slot] = core::mem::take(&mut self.0[slot]);
        }
        feedback
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter.0]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline(always)]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter.0]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.wrapping_add(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn every_counter_has_a_slot_of_its_own() {
        let single = [Counter::PACKETS, Counter::BYTES, Counter::COPIES, Counter::SKIPPED, Counter::FILLED];
        let counters = single
            .into_iter()
            .chain(Operation::ALL.map(Counter::operations))
            .chain(Operation::ALL.into_iter().filter_map(Counter::operation_bytes));
        let troubles = Trouble::ALL.iter().flat_map(|trouble| trouble.slots.clone());
        let mut slots: Vec<_> = counters.map(|counter| counter.0).chain(troubles).collect();
        slots.sort_unstable();
        assert!(slots.into_iter().eq(0..Counter::COUNT));
    }

    #[test]
    fn feedback_is_what_a_responder_sends() {
        let mut sent = Counters([1; Counter::COUNT]);
        let feedback = sent.take_feedback();
        for counter in [Counter::naks(Nak::Rnr), Counter::CNPS, Counter::MARKED_RESPONSES] {
            assert_eq!((sent[counter], feedback[counter]), (0, 1));
        }
        for counter in [Counter::PACKETS, Counter::RETRANSMITTED, Counter::MARKED_REQUESTS] {
            assert_eq!((sent[counter], feedback[counter]), (1, 0));
        }
    }
}

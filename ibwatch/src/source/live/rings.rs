//! Reads the two rings as one sequence, in the order of the frames.

use std::{collections::VecDeque, ops::Deref};

use aya::maps::{MapData, RingBuf};
use ibwatch_common::layout::Record;

/// How many records of each ring one drain takes, so that reports and signals get their turn.
const TIMING_BATCH: usize = 16_384;
const RARE_BATCH: usize = 4096;

/// A record out of its ring, in words so that it stays aligned.
struct Saved {
    time: u64,
    words: Vec<u64>,
}

impl Saved {
    fn of(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            time: Record::from_bytes(bytes)?.head().time,
            words: bytemuck::pod_collect_to_vec(bytes),
        })
    }

    fn hand_on(&self, take: &mut impl FnMut(Record<'_>)) {
        Record::from_bytes(bytemuck::must_cast_slice(&self.words)).into_iter().for_each(take);
    }
}

pub trait RingReader {
    fn next(&mut self) -> Option<impl Deref<Target = [u8]>>;
}

impl RingReader for RingBuf<MapData> {
    fn next(&mut self) -> Option<impl Deref<Target = [u8]>> {
        RingBuf::next(self)
    }
}

pub struct Rings<R> {
    rare: R,
    timing: R,
    /// Taken from their rings, but not due yet.
    early_rare: VecDeque<Saved>,
    early_timing: Option<Saved>,
}

impl<R: RingReader> Rings<R> {
    pub fn new(rare: R, timing: R) -> Self {
        Self { rare, timing, early_rare: VecDeque::new(), early_timing: None }
    }

    /// The time of the next record, if there is one yet.
    pub fn next_time(&mut self) -> Option<u64> {
        self.read_rare();
        while self.early_timing.is_none()
            && let Some(item) = self.timing.next()
        {
            self.early_timing = Saved::of(&item);
        }
        self.early_rare.front().into_iter().chain(&self.early_timing).map(|saved| saved.time).min()
    }

    /// Hands on records from before `until`, which must have passed: a later one might overtake a
    /// record that has yet to appear in the other ring. Returns the time that it has reached.
    pub fn drain(&mut self, mut until: u64, mut take: impl FnMut(Record<'_>)) -> u64 {
        self.read_rare();
        if self.early_rare.len() == RARE_BATCH {
            until =
                self.early_rare.iter().map(|saved| saved.time + 1).max().map_or(until, |end| until.min(end));
        }

        let (mut count, mut reached) = (0, until);
        let rare = &mut self.early_rare;
        let mut take_rare_before = |time: u64, take: &mut _| {
            while let Some(saved) = rare.pop_front_if(|saved| saved.time < time) {
                saved.hand_on(take);
            }
        };
        if let Some(saved) = self.early_timing.take_if(|saved| saved.time < until) {
            take_rare_before(saved.time + 1, &mut take);
            saved.hand_on(&mut take);
        }
        while self.early_timing.is_none()
            && let Some(item) = self.timing.next()
        {
            let Some(record) = Record::from_bytes(&item) else { continue };
            let time = record.head().time;
            count += 1;
            if time >= until || count > TIMING_BATCH {
                (self.early_timing, reached) = (Saved::of(&item), until.min(time));
            } else {
                take_rare_before(time + 1, &mut take);
                take(record);
            }
        }
        take_rare_before(reached, &mut take);
        reached
    }

    fn read_rare(&mut self) {
        while self.early_rare.len() < RARE_BATCH
            && let Some(item) = self.rare.next()
        {
            self.early_rare.extend(Saved::of(&item));
        }
    }
}

#[cfg(test)]
mod tests {
    use ibwatch_common::layout::{Sent, TransportRecord};

    use super::*;

    struct Entry(TransportRecord);

    impl Deref for Entry {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            bytemuck::bytes_of(&self.0)
        }
    }

    /// A ring of records with these times.
    impl RingReader for VecDeque<u64> {
        fn next(&mut self) -> Option<impl Deref<Target = [u8]>> {
            let mut record = TransportRecord::default();
            record.head.time = self.pop_front()?;
            record.set_kind();
            Some(Entry(record))
        }
    }

    fn drain(rings: &mut Rings<VecDeque<u64>>, until: u64) -> (Vec<u64>, u64) {
        let mut times = Vec::new();
        let reached = rings.drain(until, |record| times.push(record.head().time));
        (times, reached)
    }

    #[test]
    fn the_two_rings_are_interleaved_by_time() {
        let mut rings = Rings::new([2, 5, 9].into(), [1, 3, 4, 8].into());
        assert_eq!(rings.next_time(), Some(1));
        assert_eq!(drain(&mut rings, 100), (vec![1, 2, 3, 4, 5, 8, 9], 100));
        assert_eq!(rings.next_time(), None);
    }

    #[test]
    fn a_record_that_is_not_due_waits_for_one_that_the_other_ring_has_yet_to_show() {
        let mut rings = Rings::new([12].into(), [1, 10, 14].into());
        assert_eq!(drain(&mut rings, 10), (vec![1], 10));
        rings.rare.push_back(13);
        assert_eq!(rings.next_time(), Some(10));
        assert_eq!(drain(&mut rings, 20), (vec![10, 12, 13, 14], 20));
    }

    #[test]
    fn a_flood_in_either_ring_comes_in_bounded_batches_whole_and_in_order() {
        const END: u64 = 100_000;
        for rare_in_ten in [1, 9] {
            let (rare, timing) = (1..END).partition(|time| time % 10 < rare_in_ten);
            let (mut rings, mut all, mut now) = (Rings::new(rare, timing), Vec::new(), 0);
            while now < END {
                let times;
                (times, now) = drain(&mut rings, END);
                assert!(times.len() <= TIMING_BATCH + RARE_BATCH + 1);
                all.extend(times);
                assert_eq!(all.len() as u64 + 1, now, "all before the time reached has been handed on");
            }
            assert!(all.into_iter().eq(1..END));
        }
    }
}

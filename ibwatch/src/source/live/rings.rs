//! Reads the two rings as one sequence, in the order of the frames.

use std::collections::VecDeque;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use ibwatch_common::layout::Record;

use super::probe::Probe;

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

pub struct Rings {
    rare: RingBuf<MapData>,
    timing: RingBuf<MapData>,
    /// Taken from their rings, but not due yet.
    early_rare: VecDeque<Saved>,
    early_timing: Option<Saved>,
}

impl Rings {
    pub fn new(probe: &mut Probe) -> Result<Self> {
        let (rare, timing) = (probe.take_map("RARE")?.try_into()?, probe.take_map("TIMING")?.try_into()?);
        Ok(Self { rare, timing, early_rare: VecDeque::new(), early_timing: None })
    }

    /// Hands on records up to time `horizon`, which must have passed: a later one might overtake a
    /// record that has yet to appear in the other ring. Returns their number, and the time reached.
    pub fn drain(&mut self, mut horizon: u64, mut take: impl FnMut(Record<'_>)) -> (usize, u64) {
        while self.early_rare.len() < RARE_BATCH
            && let Some(item) = self.rare.next()
        {
            self.early_rare.extend(Saved::of(&item));
        }
        if self.early_rare.len() == RARE_BATCH {
            horizon = self
                .early_rare
                .iter()
                .map(|saved| saved.time)
                .max()
                .map_or(horizon, |latest| horizon.min(latest));
        }

        let (mut count, mut reached) = (0, horizon);
        let rare = &mut self.early_rare;
        let mut take_rare_until = |time: u64, take: &mut _| {
            while let Some(saved) = rare.pop_front_if(|saved| saved.time <= time) {
                saved.hand_on(take);
            }
        };
        if let Some(saved) = self.early_timing.take_if(|saved| saved.time <= horizon) {
            take_rare_until(saved.time, &mut take);
            saved.hand_on(&mut take);
        }
        while self.early_timing.is_none()
            && let Some(item) = self.timing.next()
        {
            let Some(record) = Record::from_bytes(&item) else { continue };
            let time = record.head().time;
            count += 1;
            if time > horizon || count > TIMING_BATCH {
                (self.early_timing, reached) = (Saved::of(&item), horizon.min(time));
            } else {
                take_rare_until(time, &mut take);
                take(record);
            }
        }
        take_rare_until(reached, &mut take);
        (count, reached)
    }
}

//! Deals out the sightings of each frame among the points of a doubled interface.

use std::collections::VecDeque;

use foldhash::HashMap;

/// How many frames may wait for their copies.
const WAITING_LIMIT: usize = 1 << 20;

/// Which of a frame's sightings belongs to a tap.
#[derive(Clone, Copy)]
pub struct Rank {
    pub own: u8,
    pub points: u8,
    /// How long after the first sighting the last may come.
    pub reach: u64,
    /// The clocks agree, so the point that is first to see a request is last to see its response.
    pub is_nested: bool,
    /// If not, they might also be resends.
    pub is_certain: bool,
}

/// Counts how often each recent frame has been seen.
pub struct Sightings {
    rank: Rank,
    /// By fingerprint: the stamp of the first sighting, and how many there have been.
    counts: HashMap<u64, (u64, u8)>,
    order: VecDeque<(u64, u64)>,
    /// Frames that were forgotten while a copy might still come.
    pub forgotten: u64,
}

impl Sightings {
    pub fn new(rank: Rank) -> Self {
        Self { rank, counts: HashMap::default(), order: VecDeque::new(), forgotten: 0 }
    }

    pub fn is_own(&mut self, fingerprint: u64, is_response: bool, stamp: u64) -> bool {
        let Rank { own, points, reach, is_nested, .. } = self.rank;
        while let Some(&(oldest, first)) = self.order.front() {
            let is_waiting = self.counts.get(&oldest).is_some_and(|&(latest, _)| latest == first);
            let is_in_reach = stamp.abs_diff(first) <= reach;
            if is_waiting && is_in_reach && self.order.len() < WAITING_LIMIT {
                break;
            }
            if is_waiting {
                self.forgotten += u64::from(is_in_reach);
                self.counts.remove(&oldest);
            }
            self.order.pop_front();
        }
        let (_, count) = self.counts.entry(fingerprint).or_insert_with(|| {
            self.order.push_back((fingerprint, stamp));
            (stamp, 0)
        });
        let earlier = std::mem::replace(count, *count + 1);
        if earlier + 1 == points {
            self.counts.remove(&fingerprint);
        }
        own == if is_nested && is_response { points - 1 - earlier } else { earlier }
    }
}

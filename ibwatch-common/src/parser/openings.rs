//! Whether a connection's first messages have been acknowledged, without knowing its partner flow.
//!
//! For each requester and responder, this counts the flows that have sent two messages against those
//! that have answered twice. Whenever the two agree, every connection so far has been acknowledged,
//! even among QPs in lockstep. Two, because a single ACK is too easily seen and then lost.

use bytemuck::{Pod, Zeroable};

use crate::{layout::mix, wire::Address};

/// Room for twice the 131,072 pairs that are promised, in buckets so large that none fills by chance before that.
pub const OPENING_BUCKETS: usize = 1 << 12;
const WAYS: usize = 64;
/// A flow that has waited this long no longer holds up newer ones. In units of 2^30 ns.
const PATIENCE: u16 = 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Openings {
    pairs: [Pair; WAYS],
    /// The ways are taken in turn, so this one is free or else the oldest.
    next: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Pair {
    /// Stands for the two hosts, and is 0 in a free entry.
    tag: u32,
    /// Negative where a capture began between requests and their responses.
    waiting: i32,
    changed_at: u16,
    /// How often no flow was left waiting.
    round: u16,
}

/// The bucket and the tag of a pair of hosts.
#[inline(always)]
pub(super) fn locate(seed: u64, requester: Address, responder: Address) -> (usize, u32) {
    let fold = |hash: u64, address: Address| mix(mix(hash ^ address.high) ^ address.low);
    let hash = fold(fold(seed, requester), responder);
    (hash as usize % OPENING_BUCKETS, (hash >> 32) as u32 | 1)
}

impl Openings {
    /// A flow has sent its second message. Returns the round in which it starts to wait.
    #[inline(always)]
    pub(super) fn await_answers(&mut self, way: usize, now: u16) -> u8 {
        let pair = &mut self.pairs[way % WAYS];
        if now.wrapping_sub(pair.changed_at) > PATIENCE {
            pair.waiting = pair.waiting.min(0);
        }
        (pair.waiting, pair.changed_at) = (pair.waiting.saturating_add(1), now);
        pair.round as u8
    }

    /// A flow has given its second answer. If it went back to do so, that may also be for a read that
    /// was resent, and then nobody waits for it.
    #[inline(always)]
    pub(super) fn note_answers(&mut self, way: usize, now: u16, went_back: bool) {
        let pair = &mut self.pairs[way % WAYS];
        pair.round = pair.round.wrapping_add((pair.waiting == 1).into());
        if pair.waiting > 0 || !went_back {
            (pair.waiting, pair.changed_at) = (pair.waiting.saturating_sub(1), now);
        }
    }

    /// Whether a flow that started to wait in `round` has had its answers.
    #[inline(always)]
    pub(super) fn was_answered(&self, tag: u32, round: u8) -> bool {
        self.pairs.iter().any(|pair| pair.tag == tag && (pair.waiting <= 0 || pair.round as u8 != round))
    }

    /// The way of the pair's own entry, or else the one that it would take; modulo the number of ways.
    #[inline(always)]
    pub(super) fn way_for(&self, tag: u32) -> usize {
        self.pairs.iter().position(|pair| pair.tag == tag).unwrap_or(self.next as usize)
    }

    /// Makes an entry the pair's. Returns whether that displaced another.
    #[inline(always)]
    pub(super) fn claim(&mut self, way: usize, tag: u32, now: u16) -> bool {
        let pair = &mut self.pairs[way % WAYS];
        let former = pair.tag;
        if former != tag {
            *pair = Pair { tag, waiting: 0, changed_at: now, round: 0 };
            self.next = self.next.wrapping_add(1);
        }
        former != tag && former != 0
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;
    use core::net::{IpAddr, Ipv4Addr};

    use super::*;

    #[test]
    fn no_pair_is_forgotten_up_to_the_stated_number() {
        const HOSTS: u32 = 362;
        let host = |number| Address::from(IpAddr::from(Ipv4Addr::from_bits(0x0a00_0000 + number)));
        for seed in 0..2 {
            let mut buckets = vec![Openings::zeroed(); OPENING_BUCKETS];
            for pair in 0..HOSTS * HOSTS {
                let (index, tag) = locate(seed, host(pair / HOSTS), host(pair % HOSTS));
                let way = buckets[index].way_for(tag);
                assert!(!buckets[index].claim(way, tag, 0), "pair {pair} with seed {seed}");
            }
        }
    }

    #[test]
    fn a_full_bucket_forgets_its_oldest() {
        let mut bucket = Openings::zeroed();
        let displaced =
            (1..=WAYS as u32 + 1).filter(|&tag| bucket.claim(bucket.way_for(tag), tag, 0)).count();
        assert_eq!((displaced, [1, 2].map(|tag| bucket.was_answered(tag, 0))), (1, [false, true]));
    }
}

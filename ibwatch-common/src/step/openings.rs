//! Whether a connection's first messages have been acknowledged, without knowing its partner flow.
//!
//! For each requester and responder, this counts the flows that have sent two messages against those
//! that have answered twice. Whenever the two agree, every connection so far has been acknowledged,
//! even among QPs in lockstep. Two, because a single ACK is too easily seen and then lost.

use bytemuck::{Pod, Zeroable};

use crate::{layout::mix, wire::Address};

pub const OPENING_BUCKETS: usize = 1 << 14;
const WAYS: usize = 8;
/// A flow that has waited this long no longer holds up newer ones. In units of 2^30 ns.
const PATIENCE: u16 = 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Openings([Pair; WAYS]);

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
        let pair = &mut self.0[way % WAYS];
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
        let pair = &mut self.0[way % WAYS];
        pair.round = pair.round.wrapping_add((pair.waiting == 1).into());
        if pair.waiting > 0 || !went_back {
            (pair.waiting, pair.changed_at) = (pair.waiting.saturating_sub(1), now);
        }
    }

    /// Whether a flow that started to wait in `round` has had its answers.
    #[inline(always)]
    pub(super) fn was_answered(&self, tag: u32, round: u8) -> bool {
        self.0.iter().any(|pair| pair.tag == tag && (pair.waiting <= 0 || pair.round as u8 != round))
    }

    /// The way of the pair's own entry, or else of a free one, or else of the oldest; modulo the number of ways.
    #[inline(always)]
    pub(super) fn way_for(&self, tag: u32, now: u16) -> usize {
        let rank = |(way, pair): (usize, &Pair)| {
            let age = usize::from(now.wrapping_sub(pair.changed_at));
            let class = if pair.tag == tag { 2 } else { usize::from(pair.tag == 0) };
            (class << 16 | age) * WAYS + way
        };
        self.0.iter().enumerate().map(rank).fold(0, usize::max)
    }

    /// Makes an entry the pair's. Returns whether that displaced another.
    #[inline(always)]
    pub(super) fn claim(&mut self, way: usize, tag: u32, now: u16) -> bool {
        let pair = &mut self.0[way % WAYS];
        let former = pair.tag;
        if former != tag {
            *pair = Pair { tag, waiting: 0, changed_at: now, round: 0 };
        }
        former != tag && former != 0
    }
}

//! The pairs of hosts that have labels of their own.

use ibwatch_common::wire::Address;

use crate::model::{Table, TurnedAway, time::SECOND};

/// Prometheus regards a series as gone after this long. One that came back sooner, perhaps between
/// two scrapes, would seem to have gone backwards.
const ABSENCE: u64 = 300 * SECOND;

/// Both directions are one pair, so that their series join.
pub type Pair = [Address; 2];

pub fn pair(one: Address, other: Address) -> Pair {
    [one.min(other), one.max(other)]
}

pub struct LabelledPairs {
    pairs: Table<Pair, ()>,
    /// Those that have lately given way. There are no more than there are labels, since a pair
    /// stays here no longer than its successor keeps them.
    absent: Table<Pair, ()>,
    limit: usize,
    /// After how long an idle pair may give way.
    idle: Option<u64>,
    now: u64,
}

impl LabelledPairs {
    pub fn new(limit: usize, idle: Option<u64>) -> Self {
        let [pairs, absent] = [(); 2].map(|()| Table::new(TurnedAway::default(), limit + limit / 2));
        Self { pairs, absent, limit, idle, now: 0 }
    }

    pub fn advance(&mut self, now: u64) {
        self.now = self.now.max(now);
        self.absent.expire(self.now, self.idle.unwrap_or(0).min(ABSENCE));
    }

    /// Notes that a pair is not idle, and says whether it has labels.
    pub fn touch(&mut self, pair: Pair) -> bool {
        self.pairs.find(&pair).map(|index| self.pairs.touch(index, self.now)).is_some()
    }

    /// Half as many pairs again are let in if they have errors.
    pub fn has_room(&self, has_errors: bool) -> bool {
        self.pairs.len() < self.limit + if has_errors { self.limit / 2 } else { 0 }
    }

    pub fn is_absent(&self, pair: Pair) -> bool {
        self.absent.find(&pair).is_some()
    }

    pub fn add(&mut self, pair: Pair) {
        self.pairs.insert(pair, (), self.now);
    }

    pub fn can_give_way(&self) -> bool {
        self.idlest().is_some()
    }

    /// Takes the labels from the pair that has been idle longest, if that is long enough.
    pub fn give_way(&mut self) -> Option<Pair> {
        let (pair, ()) = self.pairs.remove_at(self.idlest()?);
        self.absent.insert(pair, (), self.now);
        Some(pair)
    }

    fn idlest(&self) -> Option<usize> {
        let (idle, index) = self.idle.zip(self.pairs.oldest_first().next())?;
        (self.pairs.idle(index, self.now) > idle).then_some(index)
    }
}

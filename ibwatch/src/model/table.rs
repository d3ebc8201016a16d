//! The bounded table, which counts what it has no room for.

use std::{
    hash::{BuildHasher, Hash},
    iter::successors,
    num::NonZeroU32,
    ops::{Index, IndexMut},
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{TurnedAway, prefetch};

const IN_USE: &str = "an index is kept only while its entry is in use";

/// For a map that is walked. A hash map's order differs from run to run, and the output must not.
pub type OrderedMap<K, V> = indexmap::IndexMap<K, V, RandomState>;

/// A map that knows which of its entries has been idle longest, so that expiry and eviction need no search.
///
/// Each entry has a small index, which stays the same until it is removed. Times are steady.
pub struct Table<K, V> {
    capacity: usize,
    /// By the hash of the key, which only the entry holds.
    indices: HashTable<u32>,
    hasher: RandomState,
    entries: Vec<Entry<K, V>>,
    vacant: Vec<u32>,
    /// The ordinary entries, and the protected ones.
    lists: [List; 2],
    pub turned_away: TurnedAway,
}

/// Where a key was found before. It spares the search if the key is still there, and does no harm if not.
#[derive(Clone, Copy, Default)]
pub struct Hint(u32);

impl Hint {
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The ends of a list through some entries, in the order in which they joined it.
#[derive(Clone, Copy, Default)]
struct List {
    oldest: Link,
    newest: Link,
}

/// The index of an entry, plus one.
type Link = Option<NonZeroU32>;

fn link_to(index: usize) -> Link {
    NonZeroU32::new(index as u32 + 1)
}

fn follow(link: Link) -> Option<usize> {
    link.map(|link| link.get() as usize - 1)
}

/// A look-up touches only its start.
#[repr(C)]
struct Entry<K, V> {
    key: K,
    /// None while the entry is vacant.
    value: Option<V>,
    used: u64,
    older: Link,
    newer: Link,
}

impl<K: Clone + Hash + Eq, V> Table<K, V> {
    pub fn new(turned_away: TurnedAway, capacity: usize) -> Self {
        let (indices, hasher, entries, vacant, lists) = Default::default();
        Self { capacity, indices, hasher, entries, vacant, lists, turned_away }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn len(&self) -> usize {
        self.indices.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= self.capacity
    }

    #[inline]
    pub fn find(&self, key: &K) -> Option<usize> {
        let is_match = |&index: &u32| self.entries[index as usize].key == *key;
        self.indices.find(self.hasher.hash_one(key), is_match).map(|&index| index as usize)
    }

    /// The same, and brings the hint up to date.
    #[inline]
    pub fn find_at(&self, hint: &mut Hint, key: &K) -> Option<usize> {
        if self.is_at(*hint, key) { Some(hint.index()) } else { self.search(hint, key) }
    }

    /// The same for keys that mostly come in the order in which they were added. `hint` is that of the key before.
    #[inline]
    pub fn find_after(&self, hint: &mut Hint, key: &K) -> Option<usize> {
        if self.is_at(*hint, key) {
            return Some(hint.index());
        }
        hint.0 += 1;
        self.find_at(hint, key)
    }

    /// Where the key is likely to be. It reads nothing of the entry, since that would wait for it.
    #[inline]
    pub fn guess(&self, key: &K) -> Hint {
        Hint(self.indices.find(self.hasher.hash_one(key), |_| true).copied().unwrap_or(0))
    }

    /// Starts to fetch an entry, if there is one, up to so many bytes of its value.
    #[inline]
    pub fn prefetch(&self, index: usize, bytes: usize) {
        self.entries.get(index).into_iter().for_each(|entry| prefetch(entry, size_of::<K>() + bytes));
    }

    /// None if the index is not in use.
    #[inline]
    pub fn at(&self, index: usize) -> Option<&V> {
        self.entries.get(index)?.value.as_ref()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.find(key).map(|index| &self[index])
    }

    /// The entry stays as idle as it was.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.find(key).map(|index| &mut self[index])
    }

    /// None if they are the same.
    pub fn both_mut(&mut self, indices: [usize; 2]) -> Option<[&mut V; 2]> {
        let [one, other] = self.entries.get_disjoint_mut(indices).ok()?;
        Some([one.value.as_mut()?, other.value.as_mut()?])
    }

    pub fn contains(&self, index: usize) -> bool {
        self.at(index).is_some()
    }

    pub fn key(&self, index: usize) -> &K {
        &self.entries[index].key
    }

    pub fn idle(&self, index: usize, now: u64) -> u64 {
        now.saturating_sub(self.entries[index].used)
    }

    /// Finds an entry, or adds one if there is room. One that is found stays as idle as it was.
    #[inline]
    pub fn find_or_add(&mut self, key: &K, now: u64, new: impl FnOnce() -> V) -> Option<usize> {
        self.find(key).or_else(|| self.add_if_room(key, now, new))
    }

    /// The same, for an entry that is used `now`.
    pub fn touch_or_add(&mut self, key: &K, now: u64, new: impl FnOnce() -> V) -> Option<usize> {
        self.find_or_add(key, now, new).inspect(|&index| self.touch(index, now))
    }

    /// The same by [`Self::find_after`].
    #[inline]
    pub fn touch_or_add_after(&mut self, hint: &mut Hint, key: &K, now: u64) -> Option<usize>
    where
        V: Default,
    {
        let index = self.find_after(hint, key).or_else(|| self.add_if_room(key, now, V::default))?;
        self.touch(index, now);
        Some(index)
    }

    /// The value of such an entry.
    pub fn entry(&mut self, key: &K, now: u64, new: impl FnOnce() -> V) -> Option<&mut V> {
        self.touch_or_add(key, now, new).map(|index| &mut self[index])
    }

    /// For a key that is not there.
    #[cold]
    pub fn add_if_room(&mut self, key: &K, now: u64, new: impl FnOnce() -> V) -> Option<usize> {
        if self.is_full() {
            self.refuse();
            return None;
        }
        Some(self.add(key.clone(), new(), now))
    }

    /// Adds or replaces an entry. In a full table the longest idle one gives way, and is returned.
    pub fn insert(&mut self, key: K, value: V, now: u64) -> Option<V> {
        self.remove(&key);
        let oldest = self.oldest_first().chain(self.protected()).next();
        let evicted = oldest.filter(|_| self.is_full()).map(|oldest| self.evict(oldest));
        self.add(key, value, now);
        evicted
    }

    #[inline]
    pub fn touch(&mut self, index: usize, now: u64) {
        self.entries[index].used = now;
        if self.lists[0].newest != link_to(index) {
            self.unlink(index);
            self.link(index, false);
        }
    }

    /// Until it is next touched, the entry does not expire, and is the last to give way.
    pub fn protect(&mut self, index: usize) {
        self.unlink(index);
        self.link(index, true);
    }

    /// Counts a newcomer for which the table's owner has no room.
    pub fn refuse(&mut self) {
        self.turned_away.add(1);
    }

    /// Removes an entry to make room, and counts that.
    pub fn evict(&mut self, index: usize) -> V {
        self.turned_away.add(1);
        self.remove_at(index).1
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.find(key).map(|index| self.remove_at(index).1)
    }

    pub fn remove_at(&mut self, index: usize) -> (K, V) {
        self.unlink(index);
        let Entry { key, value, .. } = &mut self.entries[index];
        let (key, value) = (key.clone(), value.take().expect(IN_USE));
        self.vacant.push(index as u32);
        if let Ok(found) =
            self.indices.find_entry(self.hasher.hash_one(&key), |&other| other as usize == index)
        {
            found.remove();
        }
        (key, value)
    }

    /// The entries that are not protected.
    pub fn oldest_first(&self) -> impl Iterator<Item = usize> {
        self.walk(self.lists[0].oldest, |entry| entry.newer)
    }

    /// In the order in which they were protected.
    pub fn protected(&self) -> impl Iterator<Item = usize> {
        self.walk(self.lists[1].oldest, |entry| entry.newer)
    }

    /// All entries, the protected ones last.
    pub fn newest_first(&self) -> impl Iterator<Item = usize> {
        self.lists.into_iter().flat_map(|list| self.walk(list.newest, |entry| entry.older))
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().filter_map(|entry| entry.value.as_ref())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().filter_map(|entry| entry.value.as_mut())
    }

    /// Removes the entries that have been idle for `idle` or longer, the oldest first.
    pub fn expire(&mut self, now: u64, idle: u64) -> Vec<(K, V)> {
        let expired: Vec<_> =
            self.oldest_first().take_while(|&index| self.idle(index, now) >= idle).collect();
        expired.into_iter().map(|index| self.remove_at(index)).collect()
    }

    /// The same where each entry has its own time limit, which takes a look at every one.
    pub fn expire_if(&mut self, now: u64, is_due: impl Fn(&V, u64) -> bool) -> Vec<(K, V)> {
        let due: Vec<_> =
            self.oldest_first().filter(|&index| is_due(&self[index], self.idle(index, now))).collect();
        due.into_iter().map(|index| self.remove_at(index)).collect()
    }

    #[inline]
    fn is_at(&self, hint: Hint, key: &K) -> bool {
        self.entries.get(hint.index()).is_some_and(|entry| entry.key == *key && entry.value.is_some())
    }

    #[inline(never)]
    fn search(&self, hint: &mut Hint, key: &K) -> Option<usize> {
        self.find(key).inspect(|&index| *hint = Hint::at(index))
    }

    fn walk(&self, first: Link, next: fn(&Entry<K, V>) -> Link) -> impl Iterator<Item = usize> {
        successors(follow(first), move |&index| follow(next(&self.entries[index])))
    }

    fn add(&mut self, key: K, value: V, now: u64) -> usize {
        if self.indices.len() == self.indices.capacity() {
            self.rebuild_indices();
        }
        let entry = Entry { key, value: Some(value), used: now, older: None, newer: None };
        let index = self.vacant.pop().map_or(self.entries.len(), |index| index as usize);
        match self.entries.get_mut(index) {
            Some(vacant) => *vacant = entry,
            None => self.entries.push(entry),
        }
        let hash = |&index: &u32| self.hasher.hash_one(&self.entries[index as usize].key);
        self.indices.insert_unique(hash(&(index as u32)), index as u32, hash);
        self.link(index, false);
        index
    }

    /// Left to itself, the hash table would grow by reading the keys in its own order, and wait for each.
    #[cold]
    fn rebuild_indices(&mut self) {
        let mut indices = HashTable::with_capacity(self.len() * 3 / 2 + 1);
        let hash = |&index: &u32| self.hasher.hash_one(&self.entries[index as usize].key);
        for index in self.newest_first().map(|index| index as u32) {
            indices.insert_unique(hash(&index), index, hash);
        }
        self.indices = indices;
    }

    fn link(&mut self, index: usize, is_protected: bool) {
        let (list, entry) = (&mut self.lists[usize::from(is_protected)], &mut self.entries[index]);
        let older = std::mem::replace(&mut list.newest, link_to(index));
        (entry.older, entry.newer) = (older, None);
        match follow(older) {
            Some(older) => self.entries[older].newer = list.newest,
            None => list.oldest = list.newest,
        }
    }

    fn unlink(&mut self, index: usize) {
        let (Entry { older, newer, .. }, lists) = (&self.entries[index], &mut self.lists);
        let (older, newer, own) = (*older, *newer, link_to(index));
        // Only at an end does it matter which list the entry is in, and there the list itself tells.
        match follow(older) {
            Some(older) => self.entries[older].newer = newer,
            None => lists[usize::from(lists[0].oldest != own)].oldest = newer,
        }
        match follow(newer) {
            Some(newer) => self.entries[newer].older = older,
            None => lists[usize::from(lists[0].newest != own)].newest = older,
        }
    }
}

impl<K, V> Index<usize> for Table<K, V> {
    type Output = V;

    fn index(&self, index: usize) -> &V {
        self.entries[index].value.as_ref().expect(IN_USE)
    }
}

impl<K, V> IndexMut<usize> for Table<K, V> {
    fn index_mut(&mut self, index: usize) -> &mut V {
        self.entries[index].value.as_mut().expect(IN_USE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_table_agrees_with_a_plain_list(steps in vec((0..4, 0..12_u8), 0..200)) {
            const CAPACITY: usize = 5;
            let (mut table, mut list, mut turned_away) = (Table::new(TurnedAway::default(), CAPACITY), Vec::new(), 0);
            for (now, (step, key)) in (0..).zip(steps) {
                if step < 3 {
                    list.retain(|&(other, _)| other != key);
                }
                let is_full = list.len() == CAPACITY;
                match step {
                    0 => {
                        let evicted = is_full.then(|| list.remove(0).0);
                        prop_assert_eq!(table.insert(key, key, now), evicted);
                        list.push((key, now));
                    }
                    1 => {
                        prop_assert_eq!(table.entry(&key, now, || key).is_none(), is_full);
                        list.extend((!is_full).then_some((key, now)));
                    }
                    2 => drop(table.remove(&key)),
                    _ => {
                        list.retain(|&(_, used)| now - used < 9);
                        table.expire(now, 9);
                    }
                }
                turned_away += u64::from(step < 2 && is_full);
                prop_assert!(table.oldest_first().map(|index| table[index]).eq(list.iter().map(|&(key, _)| key)));
                prop_assert_eq!((table.newest_first().count(), table.turned_away.count()), (list.len(), turned_away));
            }
        }
    }

    #[test]
    fn a_protected_entry_gives_way_last_and_expires_only_once_touched() {
        let mut table = Table::new(TurnedAway::default(), 2);
        table.insert('a', 'a', 0);
        table.protect(table.find(&'a').unwrap());
        table.insert('b', 'b', 1);
        assert_eq!(table.insert('c', 'c', 2), Some('b'));
        assert_eq!(table.expire(100, 9), [('c', 'c')]);
        table.touch(table.find(&'a').unwrap(), 100);
        assert_eq!(table.expire(200, 9), [('a', 'a')]);
    }

    #[test]
    fn a_hint_outlives_its_entry_without_harm() {
        let (mut table, mut hint) = (Table::new(TurnedAway::default(), 3), Hint::default());
        for key in ['a', 'b'] {
            table.insert(key, key, 0);
        }
        assert_eq!((table.find_at(&mut hint, &'b'), hint.index()), (Some(1), 1));
        table.remove(&'b');
        assert_eq!(table.find_at(&mut hint, &'b'), None);
        for key in ['c', 'b'] {
            table.insert(key, key, 0);
        }
        assert_eq!(table.find_at(&mut hint, &'b').map(|index| table[index]), Some('b'));
    }

    #[test]
    fn keys_are_found_after_one_another_in_any_order() {
        let mut table = Table::<char, ()>::new(TurnedAway::default(), 3);
        let mut hint = Hint::default();
        let indices: Vec<_> =
            "abcaabcbacd".chars().map(|key| table.touch_or_add_after(&mut hint, &key, 0)).collect();
        assert_eq!(indices[..10], [0, 1, 2, 0, 0, 1, 2, 1, 0, 2].map(Some));
        assert_eq!(indices[10], None);
    }
}

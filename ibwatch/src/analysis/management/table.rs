//! The bounded table behind everything that waits for a later datagram.

use std::hash::Hash;

use indexmap::IndexMap;

use crate::analysis::Moment;

/// Holds at most `LIMIT` entries. When full it turns the longest idle away, not the newcomer: an
/// exchange lasts milliseconds, so a flood does not hide the real ones in its midst.
pub struct Table<K, V, const LIMIT: usize> {
    entries: IndexMap<K, Entry<V>, foldhash::fast::RandomState>,
    pub turned_away: u64,
}

struct Entry<V> {
    seen: Moment,
    value: V,
}

impl<K, V, const LIMIT: usize> Default for Table<K, V, LIMIT> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), turned_away: 0 }
    }
}

impl<K: Hash + Eq, V, const LIMIT: usize> Table<K, V, LIMIT> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// The entry stays as idle as it was.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).map(|entry| &mut entry.value)
    }

    /// Returns what had to make room.
    pub fn insert(&mut self, key: K, value: V, at: Moment) -> Vec<V> {
        let mut evicted = Vec::new();
        if self.entries.len() == LIMIT && !self.entries.contains_key(&key) {
            // An eighth at a time, so that a flood pays for few sorts.
            self.entries.sort_by_key(|_, entry| entry.seen.steady);
            evicted.extend(self.entries.drain(..LIMIT.div_ceil(8)).map(|(_, entry)| entry.value));
            self.turned_away += evicted.len() as u64;
        }
        self.entries.insert(key, Entry { seen: at, value });
        evicted
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.swap_remove(key).map(|entry| entry.value)
    }

    /// Removes the entries that are `due`, given how long they have been idle. The oldest comes first.
    pub fn expire(&mut self, now: Moment, due: impl Fn(&V, u64) -> bool) -> Vec<(K, V)> {
        let mut expired: Vec<_> =
            self.entries.extract_if(.., |_, entry| due(&entry.value, now.age_of(entry.seen))).collect();
        expired.sort_by_key(|(_, entry)| entry.seen.steady);
        expired.into_iter().map(|(key, entry)| (key, entry.value)).collect()
    }
}

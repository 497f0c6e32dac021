//! A cache that forgets what was used longest ago.

/// Entries are few, so they are searched in order. The last is the most recent.
pub struct Recent<K, V> {
    most: usize,
    entries: Vec<(K, V)>,
}

/// With no limit but what [`Recent::shrink_to`] sets.
impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl<K, V> Recent<K, V> {
    pub fn new(most: usize) -> Self {
        Self { most, entries: Vec::new() }
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        let at = self.entries.iter().rposition(|(stored, _)| stored == key)?;
        self.entries[at..].rotate_left(1);
        self.entries.last_mut().map(|(_, value)| value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.entries.len() == self.most {
            self.entries.remove(0);
        }
        self.entries.push((key, value));
    }

    pub fn remove(&mut self, key: &K) {
        self.entries.retain(|(stored, _)| stored != key);
    }

    /// Forgets entries until the weights of those left come to at most `cap`.
    pub fn shrink_to(&mut self, cap: u64, weight: impl Fn(&V) -> u64) {
        let mut total = 0;
        let over = self.entries.iter().rposition(|(_, value)| {
            total += weight(value);
            total > cap
        });
        self.entries.drain(..over.map_or(0, |at| at + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_least_recently_used() {
        let mut cache = Recent::new(3);
        [("a", 1), ("b", 2), ("c", 3)].into_iter().for_each(|(key, value)| cache.insert(key, value));
        cache.get(&"a");
        cache.insert("d", 4);
        assert_eq!(cache.get(&"b"), None);
        cache.shrink_to(7, |&value| value);
        assert_eq!(["a", "c", "d"].map(|key| cache.get(&key).copied()), [Some(1), None, Some(4)]);
    }
}

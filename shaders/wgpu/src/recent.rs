//! A cache that forgets what was used longest ago.

/// Entries are few, so they are searched in order. The last is the most recent.
pub(crate) struct Recent<K, V> {
    entries: Vec<(K, V)>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new() }
    }
}

impl<K: PartialEq, V: Clone> Recent<K, V> {
    pub(crate) fn get(&mut self, key: &K) -> Option<V> {
        let at = self.entries.iter().rposition(|(own, _)| own == key)?;
        self.entries[at..].rotate_left(1);
        self.entries.last().map(|(_, value)| value.clone())
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        self.entries.push((key, value));
    }

    #[cfg(target_family = "wasm")]
    pub(crate) fn remove(&mut self, key: &K) {
        self.entries.retain(|(own, _)| own != key);
    }

    /// Forgets entries until the weights of those left come to at most `cap`.
    pub(crate) fn shrink_to(&mut self, cap: u64, weight: impl Fn(&V) -> u64) {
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
        let mut cache = Recent::default();
        [("a", 1), ("b", 2), ("c", 3)].into_iter().for_each(|(key, value)| cache.insert(key, value));
        assert_eq!(cache.get(&"a"), Some(1));
        cache.shrink_to(4, |&value| value);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(&key)), [Some(1), None, Some(3)]);
    }
}

//! A cache that forgets what was used longest ago.

/// Entries are few, so they are searched in order. The last is the most recent.
pub(crate) struct Recent<K, V> {
    cap: usize,
    entries: Vec<(K, V)>,
}

impl<K: PartialEq, V> Recent<K, V> {
    pub(crate) fn new(cap: usize) -> Self {
        Self { cap, entries: Vec::new() }
    }

    pub(crate) fn get(&mut self, key: &K) -> Option<&mut V> {
        let at = self.entries.iter().rposition(|(own, _)| own == key)?;
        self.entries[at..].rotate_left(1);
        self.entries.last_mut().map(|(_, value)| value)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        if self.entries.len() == self.cap {
            self.entries.remove(0);
        }
        self.entries.push((key, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_least_recently_used() {
        let mut cache = Recent::new(2);
        cache.insert("a", 1);
        cache.insert("b", 2);
        cache.get(&"a");
        cache.insert("c", 3);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(&key).copied()), [Some(1), None, Some(3)]);
    }
}

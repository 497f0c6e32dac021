//! The weights that one device has packed or uploaded, which all its programs share.
//!
//! The key is what a weight is: its source, view and layout. The store holds nothing alive, so a weight goes with the
//! last program that uses it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use tensorweft_graph::{Identity, Result};

use crate::lock;

type Entries<T> = Mutex<HashMap<Identity, Weak<StoredWeight<T>>>>;

pub struct WeightStore<T>(Arc<Entries<T>>);

/// It can be found in its store for as long as it lives.
pub struct StoredWeight<T> {
    weight: T,
    identity: Identity,
    entries: Arc<Entries<T>>,
}

impl<T> Default for WeightStore<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> WeightStore<T> {
    pub fn get(&self, identity: Identity) -> Option<Arc<StoredWeight<T>>> {
        lock(&self.0).get(&identity)?.upgrade()
    }

    /// If another thread has been quicker, its weight is returned, and this one dropped.
    pub fn insert(&self, identity: Identity, weight: T) -> Arc<StoredWeight<T>> {
        let mut entries = lock(&self.0);
        if let Some(earlier) = entries.get(&identity).and_then(Weak::upgrade) {
            return earlier;
        }
        let stored = Arc::new(StoredWeight { weight, identity, entries: self.0.clone() });
        entries.insert(identity, Arc::downgrade(&stored));
        stored
    }

    /// No lock is held during `make`.
    pub fn get_or_make(&self, identity: Identity, make: impl FnOnce() -> Result<T>) -> Result<Arc<StoredWeight<T>>> {
        match self.get(identity) {
            Some(stored) => Ok(stored),
            None => Ok(self.insert(identity, make()?)),
        }
    }
}

impl<T> Deref for StoredWeight<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.weight
    }
}

impl<T> Drop for StoredWeight<T> {
    fn drop(&mut self) {
        let mut entries = lock(&self.entries);
        // Another thread may have stored the weight again already.
        if entries.get(&self.identity).is_some_and(|entry| entry.strong_count() == 0) {
            entries.remove(&self.identity);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_is_shared_while_it_is_used_and_leaves_nothing_behind() {
        let store = WeightStore::default();
        let identity = Identity::of(&"a weight");
        let first = store.insert(identity, 1);
        assert_eq!(**store.insert(identity, 2), 1);
        assert_eq!(**store.get_or_make(identity, || Ok(3)).unwrap(), 1);
        assert!(store.get(Identity::of(&"another")).is_none());
        drop(first);
        assert!(lock(&store.0).is_empty());
        assert_eq!(**store.get_or_make(identity, || Ok(3)).unwrap(), 3);
    }
}

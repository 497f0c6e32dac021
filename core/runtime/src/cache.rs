//! LRU caches of compiled programs.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use tensorweft_graph::Result;

use crate::{Program, lock};

/// Programs share their weights, so this only bounds the plans of a model that needs another for each size.
const CACHED_VARIANTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// Programs that threads share, by key.
pub(crate) struct ProgramCache<K>(Mutex<LruCache<K, Arc<Program>>>);

impl<K: Hash + Eq> ProgramCache<K> {
    pub(crate) fn new(capacity: NonZeroUsize) -> Self {
        Self(LruCache::sparse(capacity).into())
    }

    /// The lock is not held while compiling, so other threads keep running what is cached.
    pub(crate) fn get_or(&self, key: K, compile: impl FnOnce() -> Result<Program>) -> Result<Arc<Program>> {
        if let Some(program) = lock(&self.0).get(&key) {
            return Ok(program.clone());
        }
        let program = Arc::new(compile()?);
        lock(&self.0).put(key, program.clone());
        Ok(program)
    }
}

/// The variants of one program. They have no key, since it takes a variant's guards to say whether it fits a run.
pub(crate) struct Variants<T>(LruCache<usize, Arc<T>>);

impl<T> Default for Variants<T> {
    fn default() -> Self {
        Self(LruCache::sparse(CACHED_VARIANTS))
    }
}

impl<T> Variants<T> {
    /// The most recently used first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.iter().map(|(_, variant)| variant)
    }

    /// The first answer that `fit` gives. Its variant becomes the most recently used.
    pub(crate) fn find<R>(&mut self, fit: impl Fn(&Arc<T>) -> Option<R>) -> Option<R> {
        let (address, found) = self.0.iter().find_map(|(&address, variant)| Some((address, fit(variant)?)))?;
        self.0.promote(&address);
        Some(found)
    }

    pub(crate) fn insert(&mut self, variant: Arc<T>) {
        self.0.put(Arc::as_ptr(&variant).addr(), variant);
    }

    pub(crate) fn remove(&mut self, variant: &Arc<T>) {
        self.0.pop(&Arc::as_ptr(variant).addr());
    }
}

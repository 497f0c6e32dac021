//! A small cache of compiled programs, which forgets the one used longest ago.

use std::sync::{Arc, Mutex};

use tensorweft_graph::Result;

use crate::{Program, lock};

pub(crate) struct ProgramCache<K> {
    capacity: usize,
    /// The most recently used is last.
    entries: Mutex<Vec<(K, Arc<Program>)>>,
}

impl<K: PartialEq> ProgramCache<K> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    fn get(&self, key: &K) -> Option<Arc<Program>> {
        let mut entries = lock(&self.entries);
        let position = entries.iter().rposition(|(own, _)| own == key)?;
        entries[position..].rotate_left(1);
        entries.last().map(|(_, program)| program.clone())
    }

    fn insert(&self, key: K, program: Program) -> Arc<Program> {
        let mut entries = lock(&self.entries);
        if entries.len() == self.capacity {
            entries.remove(0);
        }
        let program = Arc::new(program);
        entries.push((key, program.clone()));
        program
    }

    /// The lock is not held while compiling, so other threads keep running what is cached.
    pub(crate) fn get_or(&self, key: K, compile: impl FnOnce() -> Result<Program>) -> Result<Arc<Program>> {
        self.get(&key).map_or_else(|| Ok(self.insert(key, compile()?)), Ok)
    }
}

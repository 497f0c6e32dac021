//! What a weight is, in a form that is the same in each compilation and keeps nothing alive.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

/// Things that have the same identity have the same bytes. It is 128 bits of a hash, and means nothing to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity([u64; 2]);

impl Identity {
    /// `description` must tell its bytes from all others, so it starts with a word for what is done.
    pub fn of(description: &impl Hash) -> Self {
        Self([0u8, 1].map(|seed| {
            let mut hasher = DefaultHasher::new();
            seed.hash(&mut hasher);
            description.hash(&mut hasher);
            hasher.finish()
        }))
    }

    /// Unlike an address, it is never used again.
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self([NEXT.fetch_add(1, Ordering::Relaxed), 0])
    }
}

//! A device's global memory.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::POISON;

/// Allocations are this far apart, so no index reaches from one into another.
const SPACING_BITS: u32 = 40;

/// Where an allocation starts in its span: aligned to 256 and no more, and so that addresses carry past 32 bits.
const START: u64 = (1 << 39) - 256;

#[derive(Default)]
pub struct Heap {
    allocations: BTreeMap<u64, Vec<u8>>,
    pub used: usize,
}

impl Heap {
    /// No address is given twice in a process, so one that was freed, or is another device's, is never valid.
    pub fn allocate(&mut self, bytes: usize) -> u64 {
        static SPANS: AtomicU64 = AtomicU64::new(1);
        let start = (SPANS.fetch_add(1, Ordering::Relaxed) << SPACING_BITS) + START;
        self.allocations.insert(start, vec![POISON as u8; bytes]);
        self.used += bytes;
        start
    }

    /// False if no allocation starts there.
    pub fn free(&mut self, start: u64) -> bool {
        self.allocations.remove(&start).map(|bytes| self.used -= bytes.len()).is_some()
    }

    /// The start and the bytes of the allocation that an address is near.
    pub fn near(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        let start = (address >> SPACING_BITS << SPACING_BITS) + START;
        Some((start, self.allocations.get_mut(&start)?))
    }

    pub fn slice(&mut self, address: u64, len: usize) -> Option<&mut [u8]> {
        let (start, bytes) = self.near(address)?;
        bytes.get_mut(address.checked_sub(start)? as usize..)?.get_mut(..len)
    }
}

//! Memory on Linux's huge pages, which take fewer faults to fill and fewer TLB entries to stream through.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw, UncheckedAdvice};
use tensorweft_graph::{Result, out_of_memory};

use crate::block::CACHE_LINE;

/// Bytes of a mapping that no other part has.
pub struct Part {
    map: Arc<MmapRaw>,
    range: Range<usize>,
}

pub fn suit(len: usize) -> bool {
    len >= 2 << 20 && !crate::fences::ON
}

/// Zeroed parts of one mapping, each on cache lines of its own. The caller has made sure that there is room.
pub fn map(lens: &[usize]) -> Result<Vec<Part>> {
    let total = lens.iter().map(|len| len.next_multiple_of(CACHE_LINE)).sum();
    let map = Arc::new(MmapRaw::from(MmapMut::map_anon(total).map_err(|_| out_of_memory(total))?));
    _ = map.advise(Advice::HugePage);
    let mut next = 0;
    let part = |&len: &usize| {
        let start = next;
        next += len.next_multiple_of(CACHE_LINE);
        Part { map: map.clone(), range: start..start + len }
    };
    Ok(lens.iter().map(part).collect())
}

impl Part {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is within the mapping, and is written only through `bytes_mut`.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(self.range.start), self.range.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the range is within the mapping, and no other part overlaps it.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.range.start), self.range.len()) }
    }
}

/// Gives its pages back, since the other parts may keep the mapping for much longer.
impl Drop for Part {
    fn drop(&mut self) {
        // SAFETY: it has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let start = self.range.start.next_multiple_of(page);
        let end = self.range.end / page * page;
        if start < end && Arc::strong_count(&self.map) > 1 {
            // SAFETY: these pages lie wholly within this part, which nothing borrows any more.
            _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_part_gives_back_its_pages_and_none_of_its_neighbours() {
        let mut parts = map(&[100, 1 << 20, 100]).unwrap();
        parts.iter_mut().for_each(|part| part.bytes_mut().fill(1));
        drop(parts.remove(1));
        assert!(parts.iter().all(|part| part.bytes() == [1; 100]));
        let middle = Part { map: parts[0].map.clone(), range: 1 << 19..(1 << 19) + 1 };
        assert_eq!(middle.bytes(), [0]);
    }
}

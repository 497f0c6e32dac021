//! What the instructions of sm_90 do to a block's memory. An mbarrier counts as 8 bytes that its users read.

use std::ops::Range;

use super::{Intent, Memory, outside_heap};
use crate::machine::{Finding, Lanes, Row, TensorMap, swizzled};

/// One warp's `wgmma`s.
#[derive(Clone, Default)]
pub struct Wgmmas {
    /// Whether a fence has come since the warp last had its accumulators.
    pub fenced: bool,
    pub committed_groups: usize,
    /// Their registers hold poison meanwhile.
    pub in_flight: Vec<Accumulators>,
}

#[derive(Clone)]
pub struct Accumulators {
    pub rows: Vec<Row>,
    pub values: Vec<Lanes<f32>>,
    /// Of the latest `wgmma` that adds to them.
    pub group: usize,
}

impl Memory<'_> {
    /// Runs an operation of the proxy on the offset of an mbarrier.
    pub fn on_barrier<T>(
        &mut self,
        (lane, address): (usize, u64),
        intent: Intent,
        operation: impl FnOnce(&mut crate::machine::Proxy, usize) -> Result<T, String>,
    ) -> Result<T, Finding> {
        let thread = 32 * self.warp + lane;
        let offset = self.layout.offset(address, 8, thread)?;
        let outcome = self.races.record(intent, thread, offset, 8).and_then(|()| operation(&mut self.proxy, offset));
        outcome.map_err(|with| self.layout.race(thread, address, with))
    }

    /// The offsets of the shared addresses from `first` up to `end`, which the proxy is about to use.
    fn claim(&mut self, first: u64, end: u64, writes: bool) -> Result<Range<usize>, Finding> {
        let thread = 32 * self.warp;
        let range = self.layout.offset(first, 16, thread)?..self.layout.offset(end - 16, 16, thread)? + 16;
        let free = self.races.check(&range, writes).and_then(|()| self.proxy.check(&range, self.warp, writes));
        free.map(|()| range).map_err(|with| self.layout.race(thread, first, with))
    }

    pub fn copy_box(
        &mut self,
        lane: usize,
        map: &TensorMap,
        corner: &[i32],
        to: u64,
        barrier: u64,
    ) -> Result<(), Finding> {
        let (thread, size) = (32 * self.warp + lane, map.element_bytes);
        // A swizzle's pattern starts anew after 8 lines.
        super::aligned(to, (8 * map.swizzle).max(128) as usize, thread)?;
        let range = self.claim(to, to + map.box_elements() * size, true)?;
        for element in 0..map.box_elements() {
            let at = range.start + (swizzled(to + element * size, map.swizzle) - to) as usize;
            let target = &mut self.shared[at..][..size as usize];
            let Some(from) = map.locate(corner, element) else {
                target.fill(0);
                continue;
            };
            match self.heap.slice(from, target.len()) {
                Some(bytes) => target.copy_from_slice(bytes),
                None => return Err(outside_heap(self.heap, thread, from, target.len())),
            }
            self.traffic.add_loaded(size as usize);
        }
        if self.faults.silent_copies {
            return Ok(());
        }
        self.on_barrier((lane, barrier), Intent::Read, |proxy, offset| proxy.copy(range, offset))
    }

    /// The halves that a `wgmma` of the running warp reads at these addresses, of which it knows the low 18 bits.
    pub fn read_for_wgmma(&mut self, addresses: &[u64]) -> Result<Vec<u16>, Finding> {
        let upper = self.layout.dynamic_address().unwrap_or(0) & !0x3_ffff;
        let (least, most) = addresses.iter().fold((u64::MAX, 0), |(least, most), &at| (at.min(least), at.max(most)));
        let range = self.claim(upper + (least & !15), upper + (most | 15) + 1, false)?;
        let bytes = &self.shared[range.clone()];
        let halves = addresses.iter().map(|&at| (at - (least & !15)) as usize);
        let halves = halves.map(|at| u16::from_le_bytes([bytes[at], bytes[at + 1]])).collect();
        self.proxy.start_wgmma(range, self.warp, self.wgmmas[self.warp].committed_groups);
        Ok(halves)
    }

    /// Whether the running warp is one of four whole ones that start at a multiple of four.
    pub fn is_in_warpgroup(&self) -> bool {
        128 * (self.warp / 4 + 1) <= self.copies.len()
    }
}

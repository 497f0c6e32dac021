//! Allocations, and the checks on each access that a kernel makes.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::BTreeMap;
use std::ops::Range;

/// Memory that was never written reads as NaN in every float type.
pub const POISON: u8 = 0xff;

/// The length of each allocation, by its address.
#[derive(Default)]
pub struct Heap(BTreeMap<usize, usize>);

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes.max(1), 256).expect("the size was checked against the card's")
}

impl Heap {
    pub fn used(&self) -> usize {
        self.0.values().sum()
    }

    pub fn allocate(&mut self, bytes: usize) -> usize {
        // SAFETY: the layout is not empty, and a null pointer is not written through.
        let address = unsafe {
            let pointer = alloc(layout(bytes));
            assert!(!pointer.is_null(), "the host is out of memory");
            pointer.write_bytes(POISON, bytes);
            pointer as usize
        };
        self.0.insert(address, bytes);
        address
    }

    pub fn free(&mut self, address: usize) -> Option<()> {
        // SAFETY: this is the allocation's address and layout.
        self.0.remove(&address).map(|bytes| unsafe { dealloc(address as *mut u8, layout(bytes)) })
    }

    pub fn holds(&self, address: usize, bytes: usize) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(start, len)| address + bytes <= start + len)
    }
}

/// Who has touched a byte of shared memory in one phase, which is the time from one barrier to the next.
#[derive(Clone, Copy, Default)]
struct Touches {
    phase: u64,
    writer: Option<u16>,
    /// Two are enough for one to differ from any writer.
    readers: [Option<u16>; 2],
}

pub struct Checker<'a> {
    heap: &'a Heap,
    shared: Range<usize>,
    touches: Vec<Touches>,
    phase: u64,
}

impl<'a> Checker<'a> {
    pub fn new(heap: &'a Heap, shared: Range<usize>) -> Self {
        Self { heap, touches: vec![Touches::default(); shared.len()], shared, phase: 0 }
    }

    pub fn next_phase(&mut self) {
        self.phase += 1;
    }

    pub fn access(&mut self, thread: u16, address: usize, bytes: usize, writes: bool) -> Result<(), String> {
        let verb = if writes { "writes" } else { "reads" };
        if !address.is_multiple_of(bytes) {
            return Err(format!("thread {thread} {verb} {bytes} bytes at the misaligned address {address:#x}"));
        }
        if !self.shared.contains(&address) || address + bytes > self.shared.end {
            let outside = || format!("thread {thread} {verb} {bytes} bytes out of bounds, at {address:#x}");
            return self.heap.holds(address, bytes).then_some(()).ok_or_else(outside);
        }
        let offset = address - self.shared.start;
        for touches in &mut self.touches[offset..offset + bytes] {
            if touches.phase != self.phase {
                *touches = Touches { phase: self.phase, ..Touches::default() };
            }
            let another = |who: Option<u16>| who.filter(|&other| other != thread);
            let reader = || another(touches.readers[0]).or(another(touches.readers[1]));
            if let Some(other) = another(touches.writer).or_else(|| reader().filter(|_| writes)) {
                return Err(format!(
                    "a race: thread {thread} {verb} shared memory at {offset} with no barrier after thread {other}"
                ));
            }
            match touches.readers {
                _ if writes => touches.writer = Some(thread),
                [first, _] if first != Some(thread) => touches.readers = [Some(thread), first],
                _ => {}
            }
        }
        Ok(())
    }
}

//! The memory of outputs that have been dropped, for the next run's. Fresh pages cost more to fault in than a training
//! step's update takes to fill them. No more is kept than the latest run's outputs took.

use std::sync::{Arc, Mutex, Weak};

use tensorweft_compiler::lock;
use tensorweft_compiler::retention::justifies;
use tensorweft_graph::{Result, Storage, ensure_room};

use crate::block::Block;

/// The allocator itself reuses smaller ones. wasm has no pages to fault in.
fn worth_keeping(len: usize) -> bool {
    !cfg!(target_family = "wasm") && len >= 64 << 10
}

#[derive(Default)]
pub struct Spares(Arc<Mutex<Shelf>>);

#[derive(Default)]
struct Shelf {
    blocks: Vec<Block>,
    /// What the latest outputs took, and how much of that the blocks leave.
    capacity: usize,
    room: usize,
    needed_at: usize,
}

/// Its contents are arbitrary at first.
pub struct Output {
    block: Option<Block>,
    shelf: Weak<Mutex<Shelf>>,
}

impl Spares {
    pub fn outputs(&self, lens: &[usize], now: usize) -> Result<Vec<Output>> {
        let (room, mut spare) = (
            lens.iter().filter(|&&len| worth_keeping(len)).fold(0, |sum: usize, &len| sum.saturating_add(len)),
            Vec::new(),
        );
        if room > 0 {
            let shelf = Shelf { blocks: Vec::new(), capacity: room, room, needed_at: now };
            spare = std::mem::replace(&mut *lock(&self.0), shelf).blocks;
        }
        let reused: Vec<_> = lens
            .iter()
            .map(|&len| spare.iter().position(|block| block.bytes().len() == len).map(|at| spare.swap_remove(at)))
            .collect();
        drop(spare);
        let fresh = reused.iter().zip(lens).filter(|(block, _)| block.is_none());
        ensure_room(fresh.fold(0, |sum: usize, (_, &len)| sum.saturating_add(len)))?;
        let output = |(block, &len): (Option<Block>, _)| {
            let shelf = if worth_keeping(len) { Arc::downgrade(&self.0) } else { Weak::new() };
            Ok(Output { block: Some(block.map_or_else(|| Block::new(len), Ok)?), shelf })
        };
        reused.into_iter().zip(lens).map(output).collect()
    }

    /// The most that can be kept.
    pub fn capacity(&self) -> usize {
        lock(&self.0).capacity
    }

    /// Notes that a run whose outputs took `bytes` has ended.
    pub fn note_need(&self, bytes: usize, now: usize) {
        let mut shelf = lock(&self.0);
        if justifies(bytes, shelf.capacity) {
            shelf.needed_at = now;
        }
    }

    /// Keeps nothing until the next outputs, if the capacity and the time of its last need are stale.
    pub fn clear_if(&self, is_stale: impl Fn(usize, usize) -> bool) -> bool {
        let mut shelf = lock(&self.0);
        let stale = is_stale(shelf.capacity, shelf.needed_at);
        if stale {
            *shelf = Shelf::default();
        }
        stale
    }
}

impl Output {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], Block::bytes_mut)
    }
}

impl Storage for Output {
    fn bytes(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], Block::bytes)
    }

    fn bytes_to_change(&mut self) -> Option<&mut [u8]> {
        Some(self.bytes_mut())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let (Some(block), Some(shelf)) = (self.block.take(), self.shelf.upgrade()) else { return };
        let mut shelf = lock(&shelf);
        if let Some(room) = shelf.room.checked_sub(block.bytes().len()) {
            shelf.room = room;
            shelf.blocks.push(block);
        }
    }
}

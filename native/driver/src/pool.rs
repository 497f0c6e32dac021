//! Device memory. Drivers are slow to allocate, and wait for the queue when they free, so blocks are used again.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tensorweft_compiler::retention::{Ageing, MAX_AGE, Timer, is_large, start_timer};
use tensorweft_graph::{Error, ErrorKind, Result};
use tensorweft_kernels::buffer_bytes;

use crate::link::{Link, Owned};
use crate::{Failure, Handle, Kind, lock};

/// Kernels count on this alignment of every buffer.
const ALIGNMENT: usize = 256;

/// At most this many blocks are idle, in at most one such part of the card's memory.
const IDLE_BLOCKS: usize = 1024;
const IDLE_PARTS: usize = 8;

pub(crate) struct Pool {
    link: Arc<Link>,
    idle_bytes: usize,
    /// The longest idle first.
    idle: Mutex<VecDeque<Block>>,
    timer: Timer,
}

struct Block {
    memory: Owned,
    bytes: usize,
    /// The ticks for which it has been idle.
    age: usize,
}

/// Goes back to the pool on drop. Work that is already queued may still use it, since its next user queues later.
pub(crate) struct Buffer {
    pool: Arc<Pool>,
    address: Handle,
    len: usize,
    block: Option<Block>,
    /// What keeps the memory, if it is another library's.
    _owner: Option<Box<dyn Any + Send + Sync>>,
}

/// Where tensors of these sizes lie side by side in one buffer, and that buffer's size.
pub(crate) fn pack(sizes: impl IntoIterator<Item = usize>) -> (Vec<usize>, usize) {
    let mut total = 0;
    let place = |bytes| {
        let offset = total;
        total += (buffer_bytes(bytes) as usize).next_multiple_of(ALIGNMENT);
        offset
    };
    (sizes.into_iter().map(place).collect(), total)
}

/// Rounds up by at most an eighth or 2 MiB, so that nearby sizes share blocks.
fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of((1 << bytes.ilog2().saturating_sub(3)).clamp(ALIGNMENT, 2 << 20))
}

impl Pool {
    pub(crate) fn new(link: Arc<Link>) -> Result<Arc<Self>> {
        let (_, total) = link.call(|driver| driver.memory())?;
        Ok(Arc::new(Self { link, idle_bytes: total / IDLE_PARTS, idle: Mutex::default(), timer: Timer::default() }))
    }

    /// A buffer for `len` bytes of data.
    pub(crate) fn allocate(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let bytes = size_class(buffer_bytes(len) as usize);
        let block = match self.reuse(bytes) {
            Some(block) => block,
            None => Block { memory: self.fresh(bytes, len)?, bytes, age: 0 },
        };
        Ok(Buffer { pool: self.clone(), address: block.memory.handle(), len, block: Some(block), _owner: None })
    }

    /// `None` unless kernels can read it. Their last vector may pass its end, but not the end of its page.
    pub(crate) fn foreign(
        self: &Arc<Self>,
        address: usize,
        len: usize,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Option<Buffer> {
        (len > 0 && address.is_multiple_of(ALIGNMENT)).then_some(())?;
        Some(Buffer { pool: self.clone(), address: Handle(address), len, block: None, _owner: Some(owner) })
    }

    /// Takes the lowest address, so that a run that is repeated gets the same ones, and can replay its graph.
    fn reuse(&self, bytes: usize) -> Option<Block> {
        let mut idle = lock(&self.idle);
        let fitting = idle.iter().enumerate().filter(|(_, block)| block.bytes == bytes);
        let (at, _) = fitting.min_by_key(|(_, block)| block.memory.handle())?;
        idle.remove(at)
    }

    fn fresh(&self, bytes: usize, asked: usize) -> Result<Owned> {
        let attempt = || self.link.own(Kind::Memory, |driver| driver.allocate(bytes));
        let outcome = after_out_of_memory(attempt(), || {
            lock(&self.idle).clear();
            attempt()
        });
        after_out_of_memory(outcome, || Err(self.exhausted(asked)?))
    }

    fn exhausted(&self, asked: usize) -> Result<Error> {
        let (free, total) = self.link.call(|driver| driver.memory())?;
        let [asked, free, total] =
            [asked, free, total].map(|bytes| format!("{bytes} bytes ({:.1} MiB)", bytes as f64 / f64::from(1 << 20)));
        Ok(Failure::OutOfMemory.error(format!("asked for {asked}, with {free} free of {total}")).at(&self.link.id))
    }

    fn give_back(self: &Arc<Self>, block: Block) {
        if block.bytes > self.idle_bytes {
            return;
        }
        let mut idle = lock(&self.idle);
        if is_large(block.bytes) {
            start_timer(self);
        }
        idle.push_back(Block { age: 0, ..block });
        let mut bytes: usize = idle.iter().map(|block| block.bytes).sum();
        while idle.len() > IDLE_BLOCKS || bytes > self.idle_bytes {
            bytes -= idle.pop_front().map_or(0, |block| block.bytes);
        }
    }
}

impl Ageing for Pool {
    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn tick(&self) -> bool {
        let mut idle = lock(&self.idle);
        idle.iter_mut().for_each(|block| block.age += 1);
        let (stale, kept): (VecDeque<_>, _) =
            idle.drain(..).partition(|block| is_large(block.bytes) && block.age >= MAX_AGE);
        *idle = kept;
        let holds_more = idle.iter().any(|block| is_large(block.bytes));
        // Freeing waits for the queue, which must not hold up other threads.
        drop(idle);
        drop(stale);
        holds_more
    }
}

/// `outcome`, unless memory ran out; then what `next` gives.
pub(crate) fn after_out_of_memory<T>(outcome: Result<T>, next: impl FnOnce() -> Result<T>) -> Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => next(),
        outcome => outcome,
    }
}

impl Buffer {
    pub(crate) fn address(&self) -> Handle {
        self.address
    }

    /// Gives its memory to the driver, and not to the pool.
    pub(crate) fn free(mut self) {
        self.block = None;
    }

    /// The bytes that were asked for.
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.pool.give_back(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_tensors_are_aligned_and_apart() {
        assert_eq!(pack([0, 256, 257, 4]), (vec![0, 256, 512, 1024], 1280));
    }

    #[test]
    fn size_classes_waste_little() {
        assert_eq!([32, 256, 4097, 1 << 30, (1 << 30) + 1].map(size_class), [256, 256, 4608, 1 << 30, 513 << 21]);
    }
}

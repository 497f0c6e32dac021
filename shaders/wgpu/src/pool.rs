//! Buffers that nothing uses any more. A run that is repeated gets the same ones, and so keeps its bind groups.

use std::collections::VecDeque;
use std::sync::Mutex;

use tensorweft_compiler::retention::{self, MAX_AGE};
use wgpu::BufferUsages;

use crate::buffer::Buffer;
use crate::{IN_BROWSER, lock};

const IDLE_BUFFERS: usize = 1024;
const IDLE_BYTES: u64 = if IN_BROWSER { 64 << 20 } else { 256 << 20 };
/// A buffer that has been idle for this many submits is of a size that is no longer used.
const IDLE_SUBMITS: u64 = 64;
const LARGE_BYTES: u64 = retention::LARGE_BYTES as u64;

#[derive(Default)]
pub(crate) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// The longest idle first.
    buffers: VecDeque<(Buffer, Moment)>,
    bytes: u64,
    now: Moment,
}

#[derive(Clone, Copy, Default)]
struct Moment {
    submits: u64,
    ticks: usize,
}

impl Idle {
    fn trim(&mut self) {
        while let Some((oldest, since)) = self.buffers.front() {
            let is_recent = self.now.submits - since.submits <= IDLE_SUBMITS;
            if self.buffers.len() <= IDLE_BUFFERS && self.bytes <= IDLE_BYTES && is_recent {
                break;
            }
            self.bytes -= oldest.size();
            self.buffers.pop_front();
        }
    }

    fn retain(&mut self, keep: impl FnMut(&(Buffer, Moment)) -> bool) {
        self.buffers.retain(keep);
        self.bytes = self.buffers.iter().map(|(buffer, _)| buffer.size()).sum();
    }
}

impl Pool {
    /// Of those that fit, the one that was made first, whatever the order in which they came back.
    pub(crate) fn take(&self, size: u64, usage: BufferUsages) -> Option<Buffer> {
        let mut idle = lock(&self.0);
        let fitting = idle.buffers.iter().enumerate().filter(|(_, (buffer, _))| buffer.is(size, usage));
        let (at, _) = fitting.min_by_key(|(_, (buffer, _))| buffer.id())?;
        idle.bytes -= size;
        idle.buffers.remove(at).map(|(buffer, _)| buffer)
    }

    /// Work that has been submitted may still use `buffer`, since its next user submits later.
    pub(crate) fn give_back(&self, buffer: Buffer) {
        if buffer.size() > IDLE_BYTES {
            return;
        }
        let idle = &mut *lock(&self.0);
        idle.bytes += buffer.size();
        idle.buffers.push_back((buffer, idle.now));
        idle.trim();
    }

    pub(crate) fn note_submit(&self) {
        let mut idle = lock(&self.0);
        idle.now.submits += 1;
        idle.trim();
    }

    pub(crate) fn free_large(&self) {
        lock(&self.0).retain(|(buffer, _)| buffer.size() < LARGE_BYTES);
    }

    /// Whether its buffers are large together.
    pub(crate) fn holds_much(&self) -> bool {
        lock(&self.0).bytes >= LARGE_BYTES
    }

    /// One tick of the timer.
    pub(crate) fn age(&self) {
        let mut idle = lock(&self.0);
        idle.now.ticks += 1;
        let now = idle.now.ticks;
        if idle.bytes >= LARGE_BYTES {
            idle.retain(|(_, since)| now - since.ticks < MAX_AGE);
        }
    }

    /// Frees all. Returns whether there were any.
    pub(crate) fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.0)).buffers.is_empty()
    }
}
